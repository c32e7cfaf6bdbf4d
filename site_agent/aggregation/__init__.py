"""Secure aggregation: masks that hide a share, and cancel in the total of a group of sites."""
