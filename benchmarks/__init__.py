"""The benchmark suites: `python -m benchmarks.run`, then `benchmarks.tables` or `benchmarks.page`."""
