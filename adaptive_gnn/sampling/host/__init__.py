"""The sampling kernels for the CPU, written in Numba."""
