"""Runs a hop or a walk on DGL's own kernels. Going round its Python code pays for our checks.

Seeds must be in range. Lists go by node type or by edge type.
"""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from functools import lru_cache
from typing import Any

import dgl
import torch
from dgl import backend as F
from dgl import ndarray
from torch import Tensor

from adaptive_gnn_dgl.relations import GraphIndex
from adaptive_gnn_dgl.replacing import module
from adaptive_gnn_dgl.sampling import arguments, graphs
from adaptive_gnn_dgl.sampling.layout import hand_down, layout_of

_NEIGHBOR, _LABOR = module("sampling.neighbor"), module("sampling.labor")
_TO_BLOCK, _WALKS = module("transforms.to_block"), module("sampling.randomwalks")
_ABSENT = ndarray.array([])

Sample = tuple[GraphIndex, list[Tensor]]
"""A graph, and the ids of its edges."""


@lru_cache(maxsize=256)
def _on_host(*values: int, dtype: torch.dtype = torch.int64) -> Any:
    return F.to_dgl_nd(torch.tensor(values, dtype=dtype, device="cpu"))


def _arrays(tensors: Sequence[Tensor | None]) -> list[Any]:
    return [_ABSENT if tensor is None else F.to_dgl_nd(tensor) for tensor in tensors]


def _tensors(arrays: Any) -> list[Tensor]:
    return [F.from_dgl_nd(array) for array in arrays]


def neighbours(
    g: Any,
    seeds: Sequence[Tensor],
    fanouts: Sequence[int],
    direction: str,
    weights: Sequence[Tensor | None],
    replace: bool,
) -> Sample:
    sample = _NEIGHBOR._CAPI_DGLSampleNeighbors(
        g._graph, _arrays(seeds), _on_host(*fanouts), direction, _arrays(weights), [], replace
    )
    return sample.graph, sample.induced_edges


def labors(
    g: Any,
    seeds: Sequence[Tensor],
    fanouts: Sequence[int],
    direction: str,
    iterations: int,
    random_seed: Any,
    contribution: float,
) -> tuple[Sample, list[Tensor]]:
    """Uniform, and with the importances."""
    if random_seed is None:
        random_seed = F.to_dgl_nd(dgl.random.choice(1e18, 1))
    hop = _arrays(seeds), _on_host(*fanouts), direction, [_ABSENT] * len(fanouts)
    sample, *importances = _LABOR._CAPI_DGLSampleLabors(
        g._graph, *hop, [], iterations, random_seed, contribution, [_ABSENT] * len(seeds)
    )
    return (sample.graph, sample.induced_edges), _tensors(importances)


def as_frontier(
    g: Any,
    seeds: Sequence[Tensor],
    sample: Sample,
    direction: str,
    copy_ndata: bool,
    copy_edata: bool,
) -> Any:
    gidx, edge_ids = sample
    frontier = graphs.frontier_around(g, gidx, edge_ids if copy_edata else None, copy_ndata)
    hand_down(g, frontier, [ids.shape[0] for ids in edge_ids], seeds if direction == "in" else [])
    return frontier


def block(
    gidx: GraphIndex, destinations: Sequence[Tensor], include: bool = True
) -> tuple[GraphIndex, list[Tensor], Any]:
    """The block, its sources, and DGL's arrays of the ids that its edges have in ``gidx``."""
    index, sources, ids = _TO_BLOCK._CAPI_DGLToBlock(gidx, _arrays(destinations), include, [])
    return index, _tensors(sources), ids


def blocks(
    g: Any, sampler: Any, seeds: list[Tensor]
) -> Iterator[tuple[GraphIndex, list[Tensor], list[Tensor], list[Tensor]]]:
    """From the seeds outwards: each block, its sources, its destinations and its edges' ids."""
    weights = arguments.weights(g, sampler.prob)
    arguments.check_values_once(g, weights)
    for fanout in reversed(sampler.fanouts):
        fanouts = arguments.fanouts(g, fanout)
        frontier, edge_ids = neighbours(g, seeds, fanouts, "in", weights, sampler.replace)
        index, sources, _ = block(frontier, seeds)
        yield index, sources, seeds, edge_ids
        seeds = sources


def walk(g: Any, starts: Tensor, etypes: Sequence[int], stops: float | Tensor) -> list[Tensor]:
    """Uniform. The nodes, the edges and the node types."""
    layout = layout_of(g)
    uniform = [F.to_dgl_nd(torch.empty(0, dtype=torch.float32, device=layout.device))]
    path = _on_host(*etypes, dtype=layout.dtype), uniform * len(layout.types)
    given = g._graph, F.to_dgl_nd(starts), *path
    if isinstance(stops, Tensor):
        found = _WALKS._CAPI_DGLSamplingRandomWalkWithStepwiseRestart(*given, F.to_dgl_nd(stops))
    elif stops:
        found = _WALKS._CAPI_DGLSamplingRandomWalkWithRestart(*given, stops)
    else:
        found = _WALKS._CAPI_DGLSamplingRandomWalk(*given)
    return _tensors(found)
