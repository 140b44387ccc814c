"""Graph sampling and random walks, on the device that holds the graph.

The names in ``__all__`` are the public interface. Every submodule is private.
"""

from adaptive_gnn.sampling.algorithms.labor import sample_labor
from adaptive_gnn.sampling.algorithms.negatives import sample_negatives
from adaptive_gnn.sampling.algorithms.pinsage import sample_visited
from adaptive_gnn.sampling.algorithms.saint import SaintSampler
from adaptive_gnn.sampling.algorithms.shadow import sample_shadow
from adaptive_gnn.sampling.api import random_walk, sample_neighbors
from adaptive_gnn.sampling.groups import NeighborSampler
from adaptive_gnn.sampling.programs.sampler import ProgramSampler
from adaptive_gnn.sampling.temporal import TemporalSampler

__all__ = [
    "NeighborSampler",
    "ProgramSampler",
    "SaintSampler",
    "TemporalSampler",
    "random_walk",
    "sample_labor",
    "sample_negatives",
    "sample_neighbors",
    "sample_shadow",
    "sample_visited",
]
