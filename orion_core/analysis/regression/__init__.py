"""Regressions and meta-analyses that pool the summary statistics of the sites."""
