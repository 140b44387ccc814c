"""One record for each index tensor, the graphs made from those, and their layouts."""

from adaptive_gnn.graph.graph import Graph

__all__ = ["Graph"]
