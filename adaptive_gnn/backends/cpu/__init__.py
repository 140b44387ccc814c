"""The operator kernels for the CPU."""
