"""The immutable results of jobs, and their loading from JSON."""
