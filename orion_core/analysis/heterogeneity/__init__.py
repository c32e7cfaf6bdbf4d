"""Differences between sites: removed edges, rare events and mechanism shifts."""
