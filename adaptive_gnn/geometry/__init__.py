"""Graphs, samples and clusters of point clouds, on the CPU and on a GPU."""

from adaptive_gnn.geometry.api import (
    fps,
    graclus_cluster,
    grid_cluster,
    knn,
    knn_graph,
    knn_interpolate,
    nearest,
    radius,
    radius_graph,
)

__all__ = [
    "fps",
    "graclus_cluster",
    "grid_cluster",
    "knn",
    "knn_graph",
    "knn_interpolate",
    "nearest",
    "radius",
    "radius_graph",
]
