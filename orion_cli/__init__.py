"""The `orion` command."""
