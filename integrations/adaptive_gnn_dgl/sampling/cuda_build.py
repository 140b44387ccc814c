"""Which calls on a GPU are left to DGL's CUDA build: those that it gets right, and sooner.

We wait and launch from Python for each hop and edge type, which only large calls earn back.
"""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor

from adaptive_gnn import reporting
from adaptive_gnn_dgl.build import HAS_CUDA
from adaptive_gnn_dgl.sampling import arguments
from adaptive_gnn_dgl.sampling.layout import allows, layout_of

FASTER = "DGL's CUDA build is faster"
_SEEDS, _STEPS = 2**20, 2**23
_FANOUT = 2**10
"""It allocates the whole fan-out for every seed, whatever its degree."""
_LARGEST_WEIGHT = 2.0**-3, 2.0**10
"""It ranks edges by ``u ** (1 / weight)`` in float32, which ties at other scales."""
_CATEGORIES = 2**24
"""The most that ``torch.multinomial`` takes."""
_FLOATS = torch.float32, torch.float64


def competes(g: Any) -> bool:
    return HAS_CUDA and not reporting.strict and not layout_of(g).is_on_host


def _reads(g: Any, direction: str, excluded: Sequence[Tensor | None] = ()) -> bool:
    """Its kernels need the lists in their own format, and leave exclusions to slow Python."""
    return competes(g) and allows(g, direction) and all(ids is None for ids in excluded)


def _weighs(g: Any, weights: list[Tensor | None]) -> bool:
    if any(values is not None and values.dtype not in _FLOATS for values in weights):
        return False
    low, high = _LARGEST_WEIGHT
    return all(low <= peak <= high for _, peak in arguments.check_values_once(g, weights))


def for_hop(
    g: Any,
    seeds: int,
    fanouts: Sequence[int],
    direction: str,
    weights: list[Tensor | None],
    excluded: Sequence[Tensor | None],
) -> str | None:
    is_small = 0 < seeds < _SEEDS and max(fanouts) <= _FANOUT
    return FASTER if is_small and _reads(g, direction, excluded) and _weighs(g, weights) else None


def for_sampler(g: Any, sampler: Any, seed_nodes: Any, exclude_eids: Any) -> str | None:
    """For one mini-batch of several hops."""
    if not len(sampler.fanouts) or not _reads(g, "out"):  # from which it induces subgraphs
        return None
    fanouts = [k for fanout in sampler.fanouts for k in arguments.fanouts(g, fanout)]
    weights, excluded = arguments.weights(g, sampler.prob), arguments.exclusions(g, exclude_eids)
    return for_hop(g, arguments.count(seed_nodes), fanouts, "in", weights, excluded)


def for_labor(g: Any, seeds: int, direction: str, excluded: Sequence[Tensor | None]) -> str | None:
    return FASTER if seeds and _reads(g, direction, excluded) else None


def for_block(g: Any) -> str | None:
    return FASTER if competes(g) and layout_of(g).total_edges else None


def for_saint_nodes(g: Any) -> str | None:
    """Its other two modes mix host and device memory."""
    layout = layout_of(g)
    fits = layout.is_homogeneous and 0 < layout.num_nodes[0] <= _CATEGORIES
    return FASTER if fits and _reads(g, "out") else None


def for_walk(g: Any, steps: int, prob: Any, stops: float | Tensor) -> str | None:
    """It reads weights by an edge's place in its list, and not by its id."""
    if isinstance(stops, Tensor):
        can_stop = stops.dtype in _FLOATS and stops.device == layout_of(g).device
    else:
        can_stop = stops < 1
    return FASTER if 0 < steps < _STEPS and prob is None and can_stop and _reads(g, "out") else None
