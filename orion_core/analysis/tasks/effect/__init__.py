"""Estimation of a treatment effect, from one effect request to each site."""
