"""The Numba kernels for point clouds."""
