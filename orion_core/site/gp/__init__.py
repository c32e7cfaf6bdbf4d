"""Gaussian process fits of one outcome, for Causal GP."""
