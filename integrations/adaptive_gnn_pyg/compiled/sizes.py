"""Whether a graph is large enough for our ops, which cost host time and interrupt CUDA graphs.

The answer becomes a guard. A limit on edges x features would split the graphs at another size for
each layer's width, and so use up the compiler's few recompilations.
"""

from __future__ import annotations

from typing import Any

from torch.fx.experimental.symbolic_shapes import guard_or_true, statically_known_true

WIDE, LEAST_EDGES, LEAST_WIDE_EDGES, LEAST_CPU_EDGES = 256, 2**20, 2**18, 2**15
_UNBOUNDED = 2**48


def repay(device_type: str, num_edges: Any, width: Any) -> bool:
    """True also if the number of edges depends on data."""
    least = LEAST_CPU_EDGES
    if device_type != "cpu":
        least = LEAST_WIDE_EDGES if guard_or_true(width >= WIDE) else LEAST_EDGES
    if statically_known_true(num_edges < _UNBOUNDED):  # no guard may narrow a declared range
        return not statically_known_true(num_edges < least)
    return guard_or_true(num_edges >= least)
