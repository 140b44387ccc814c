"""Neighbour search, sampling and clustering of points for PyG."""
