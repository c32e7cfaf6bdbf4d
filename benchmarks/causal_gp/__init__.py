"""Benchmarks of `find_causes`: accuracy, interval coverage and speed."""
