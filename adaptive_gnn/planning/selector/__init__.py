"""Picks the schedule of an operator on a graph: ``for_device(index).choose(problem)``."""

from adaptive_gnn.planning.selector.choice import for_device
from adaptive_gnn.planning.selector.problem import Problem

__all__ = ["Problem", "for_device"]
