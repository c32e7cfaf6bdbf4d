"""Run time and peak memory of the library, the command line and the REST API."""
