"""Times segfold against its peers. See `python -m benchmarks --help` and `benchmarks.suites`."""
