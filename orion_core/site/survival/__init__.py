"""A site's part of the survival curves and of the test of proportional hazards."""
