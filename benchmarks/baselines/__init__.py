"""Comparison of ORION with other causal discovery packages."""
