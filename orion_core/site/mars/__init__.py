"""MARS on Gram matrices, compiled with Numba."""
