"""Scores and independence tests for discrete families, from contingency tables."""
