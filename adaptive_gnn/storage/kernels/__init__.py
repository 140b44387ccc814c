"""The loader's Numba kernels. They check no bounds, so their callers must."""
