"""Preparation of a typed table for fitting: shuffling, imputation, scaling and encoding."""
