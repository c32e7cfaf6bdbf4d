"""Comparison of the MARS kernel with two other implementations of MARS."""
