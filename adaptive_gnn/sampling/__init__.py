"""Neighbour sampling and random walks, on the device that holds the graph.

The names in ``__all__`` are the public interface. Every submodule is private.
"""

from adaptive_gnn.sampling.api import random_walk, sample_neighbors
from adaptive_gnn.sampling.neighbor_sampler import NeighborSampler

__all__ = ["NeighborSampler", "random_walk", "sample_neighbors"]
