"""Makes existing graph neural networks faster with one line: ``adaptive_gnn.patch()``.

The names in ``__all__`` are the public interface. Every other submodule is private.
"""

from adaptive_gnn import geometry, sampling, storage
from adaptive_gnn.graph import Graph
from adaptive_gnn.ops.api import (
    edge_softmax,
    gsddmm,
    gspmm,
    scatter_reduce,
    schedules,
    segment_reduce,
)
from adaptive_gnn.patching import invalidate, patch, unpatch
from adaptive_gnn.replaying.step import replay
from adaptive_gnn.reporting import Unsupported, report, reset_report

__all__ = [
    "Graph",
    "Unsupported",
    "edge_softmax",
    "geometry",
    "gsddmm",
    "gspmm",
    "invalidate",
    "patch",
    "replay",
    "report",
    "reset_report",
    "sampling",
    "scatter_reduce",
    "schedules",
    "segment_reduce",
    "storage",
    "unpatch",
]
