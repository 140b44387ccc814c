"""Leaves small calls to stock code, which spends less time in Python.

Work is edges x features. On a GPU the selector knows the sizes at which our kernels break even.
A replayed step spends no time in Python, so there every call is ours.
"""

from __future__ import annotations

import torch
from torch import Tensor

from adaptive_gnn import reporting
from adaptive_gnn.device import scope
from adaptive_gnn.device.mode import saved_tensor_hooks
from adaptive_gnn.graph.cache import Known
from adaptive_gnn.planning import selector
from adaptive_gnn.planning.selector.break_even import BreakEven
from adaptive_gnn_pyg import sightings
from adaptive_gnn_pyg.sightings import Sighting

CPU_WORK, CPU_WIDTH = 2**18, 8
"""On the CPU, our kernels take a call that reaches both figures."""
UNTUNED = BreakEven()
"""On the CPU, they also take a familiar gather of these sizes."""

FAMILIAR_AFTER = 12
CPU_CACHED_EDGES, CPU_CACHED_AFTER = 2**13, 3
_EXACT_IN_BFLOAT16 = 256

_deterministic = torch._C._get_deterministic_algorithms


def _break_even(tensor: Tensor) -> BreakEven:
    return selector.for_device(tensor.get_device()).break_even if tensor.is_cuda else UNTUNED


def _stock_work(features: Tensor, work: int) -> int:
    """In a training step, stock code spends a third as long on features that get no gradient."""
    return work // 3 if torch.is_grad_enabled() and not features.requires_grad else work


def _is_replayed(is_large: bool = False) -> bool:
    """A large call must not be captured as stock code, which would cost more than replay saves."""
    step = scope.current()
    if step is not None:
        step.needs_kernels |= is_large
    return step is not None


def is_large(features: Tensor, num_edges: int, work: int) -> bool:
    """Whether a call is ours whatever its history."""
    large = _is_large(features, num_edges, work)
    return large if scope.active is None else _is_replayed(large) or large


def _is_large(features: Tensor, num_edges: int, work: int) -> bool:
    if reporting.strict or (features.itemsize == 2 and num_edges > _EXACT_IN_BFLOAT16):
        return True  # a stock sum in half precision could stall
    if features.is_cpu:
        if work >= CPU_WORK and work >= CPU_WIDTH * num_edges:
            return True
        return num_edges >= UNTUNED.familiar_edges and _deterministic()  # one path on every call
    sizes = _break_even(features)
    if work >= sizes.new_work and _stock_work(features, work) >= sizes.new_work:
        return True
    return num_edges >= sizes.new_edges or _deterministic()


def is_familiar(seen: Sighting | None, after: int = FAMILIAR_AFTER) -> bool:
    """Never under checkpointing, which must take the same path when it runs a block again."""
    if scope.active is not None and _is_replayed():
        return seen is not None
    if seen is None or seen.count < after:
        return False
    return not seen.is_slice and not saved_tensor_hooks(False)


def repays_reuse(seen: Sighting | None, features: Tensor, num_edges: int, work: int) -> bool:
    if scope.active is not None and _is_replayed():
        return True
    sizes = _break_even(features)
    if num_edges >= sizes.familiar_edges:
        return is_familiar(seen)
    least = sizes.familiar_work
    return work >= least and is_familiar(seen) and _stock_work(features, work) >= least


def repays_caching(edge_index: Tensor) -> bool:
    """Whether to keep the loops and normalisation of this graph."""
    num_edges = edge_index.shape[1]
    large = reporting.strict or num_edges >= _break_even(edge_index).new_edges
    if (scope.active is not None and _is_replayed(large)) or large:
        return True
    if edge_index.is_cpu:
        seen = sightings.sight(edge_index, 2)
        return num_edges >= CPU_CACHED_EDGES and is_familiar(seen, CPU_CACHED_AFTER)
    return is_familiar(sightings.sight(edge_index, 2))


def pass_on_familiarity(index: Tensor, known: Known) -> None:
    """Tells the selector what the count has shown."""
    if not known.ids.reused:
        known.ids.reused = is_familiar(sightings.recall(index))


def note(where: str, reason: str = "small input") -> None:
    reporting.fallback_calls[where, reason] += 1
