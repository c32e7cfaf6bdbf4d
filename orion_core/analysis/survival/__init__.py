"""Survival curves, measures at a horizon, and the test of proportional hazards."""
