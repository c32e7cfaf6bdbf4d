"""The benchmarks reported in docs/benchmarks.md. Run `python -m benchmarks --help`."""
