"""Simulated and stored benchmark cases with a known ground truth."""
