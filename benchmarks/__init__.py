"""The benchmark suites: `python -m benchmarks.run`, then `.tables` or `.page`."""
