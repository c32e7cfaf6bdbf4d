"""Benchmarks of effect estimation and of discovery with censored variables."""
