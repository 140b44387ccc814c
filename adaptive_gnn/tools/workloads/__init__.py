"""The means to train and time a framework's stock models with and without the patch.

The `demo` and `bench` commands and the benchmark suites all run this code. Each integration
supplies its models as a `Framework`.
"""
