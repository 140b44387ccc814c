"""A sum over neighbours and a linear map commute. This picks the order that costs less."""

from __future__ import annotations

import torch
from torch import Tensor

from adaptive_gnn.device import scope
from adaptive_gnn.graph import Graph

HOST_WORK = 2**26
"""The edges x features that a GPU sums in the time that the host takes over one more call."""
_EXACT = (torch.float32, torch.float64)
_LEAST_GAIN = 1.1

_deterministic = torch._C._get_deterministic_algorithms


def may_reorder(x: Tensor, weight: Tensor) -> bool:
    """Not in 16 bits, where the order decides what overflows, nor where every bit has to repeat."""
    return (
        x.dtype in _EXACT
        and x.dtype is weight.dtype
        and not torch._C._is_any_autocast_enabled()
        and not _deterministic()
    )


def _cost_of_a_call(x: Tensor) -> int:
    """A replayed step spends no time on the host."""
    return HOST_WORK if x.is_cuda and not (scope.active and scope.current()) else 0


def projects_first(
    graph: Graph, x: Tensor, weight: Tensor, in_stock: bool, more_calls: int = 0
) -> bool:
    """Depends on no history, since a checkpoint must take the same route when it runs again.

    Features that need no gradient are summed once, but their projection would be summed each way.
    ``more_calls`` are the host's, which only projecting first needs.
    """
    outputs, inputs = weight.shape
    rows, fixed = graph.num_edges + 2 * graph.num_dst, _cost_of_a_call(x)
    summed_first, projected_first = rows * inputs + fixed, rows * outputs + fixed
    if torch.is_grad_enabled() and weight.requires_grad and not x.requires_grad:
        projected_first *= 2
    projected_first += more_calls * fixed
    if in_stock:
        return projected_first <= _LEAST_GAIN * summed_first or not may_reorder(x, weight)
    return _LEAST_GAIN * projected_first < summed_first and may_reorder(x, weight)


def projects_together(weight: Tensor) -> bool:
    """Whether to apply two such matrices as one, which passes over the features and their
    gradient once, but has to part the two results and to join their gradients."""
    outputs, inputs = weight.shape
    return inputs >= 4 * outputs
