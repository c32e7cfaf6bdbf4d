"""Code lengths and conditional independence tests of families."""
