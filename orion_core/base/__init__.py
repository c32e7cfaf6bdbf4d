"""Errors, names, settings, files, JIT compilation and graph algorithms, for all layers."""
