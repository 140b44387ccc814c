"""Graphs to train and measure on: `.npz` files and seeded synthetic graphs."""

from adaptive_gnn.tools.datasets.graph_data import GraphData
from adaptive_gnn.tools.datasets.npz import DatasetError, find_graph, load_graph, named_graphs
from adaptive_gnn.tools.datasets.synthetic import (
    SYNTHETIC_GRAPHS,
    planted_communities,
    synthetic_graph,
)

__all__ = [
    "SYNTHETIC_GRAPHS",
    "DatasetError",
    "GraphData",
    "find_graph",
    "load_graph",
    "named_graphs",
    "planted_communities",
    "synthetic_graph",
]
