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
from adaptive_gnn_dgl.sampling import arguments
from adaptive_gnn_dgl.sampling.arguments import Request
from adaptive_gnn_dgl.sampling.graphs import Sample
from adaptive_gnn_dgl.sampling.layout import layout_of

_NEIGHBOR, _LABOR = module("sampling.neighbor"), module("sampling.labor")
_TO_BLOCK, _WALKS = module("transforms.to_block"), module("sampling.randomwalks")
_ABSENT = ndarray.array([])


@lru_cache(maxsize=256)
def _on_host(*values: int, dtype: torch.dtype = torch.int64) -> Any:
    return F.to_dgl_nd(torch.tensor(values, dtype=dtype, device="cpu"))


def _arrays(tensors: Sequence[Tensor | None]) -> list[Any]:
    return [_ABSENT if tensor is None else F.to_dgl_nd(tensor) for tensor in tensors]


def _tensors(arrays: Any) -> list[Tensor]:
    return [F.from_dgl_nd(array) for array in arrays]


def _hop(seeds: Sequence[Tensor], request: Request, number: int) -> tuple[Any, ...]:
    """The arguments with which both samplers begin. The last, the excluded edges, is empty."""
    fanouts = _on_host(*request.fanouts[number])
    return _arrays(seeds), fanouts, request.direction, _arrays(request.weights), []


def neighbours(g: Any, seeds: Sequence[Tensor], request: Request, number: int = 0) -> Sample:
    hop = _hop(seeds, request, number)
    sample = _NEIGHBOR._CAPI_DGLSampleNeighbors(g._graph, *hop, request.replace)
    return sample.graph, sample.induced_edges


def labors(
    g: Any, seeds: list[Tensor], request: Request, iterations: int, random_seed: Any, blend: float
) -> tuple[Sample, list[Tensor]]:
    """A uniform LABOR hop, and the importances of its edges."""
    if random_seed is None:
        random_seed = F.to_dgl_nd(dgl.random.choice(1e18, 1))
    sample, *importances = _LABOR._CAPI_DGLSampleLabors(
        g._graph, *_hop(seeds, request, 0), iterations, random_seed, blend, [_ABSENT] * len(seeds)
    )
    return (sample.graph, sample.induced_edges), _tensors(importances)


def block(
    gidx: GraphIndex, destinations: Sequence[Tensor], include: bool = True
) -> tuple[GraphIndex, list[Tensor], Any]:
    """The block, its sources, and DGL's arrays of the ids that its edges have in ``gidx``."""
    index, sources, ids = _TO_BLOCK._CAPI_DGLToBlock(gidx, _arrays(destinations), include, [])
    return index, _tensors(sources), ids


def blocks(
    g: Any, seeds: list[Tensor], request: Request
) -> Iterator[tuple[GraphIndex, list[Tensor], list[Tensor], list[Tensor]]]:
    """From the seeds outwards: each block, its sources, its destinations and its edges' ids."""
    arguments.check_values_once(g, request.weights)
    for number in range(len(request.fanouts)):
        frontier, edge_ids = neighbours(g, seeds, request, number)
        index, sources, _ = block(frontier, seeds)
        yield index, sources, seeds, edge_ids
        seeds = sources


def walk(g: Any, starts: Tensor, etypes: Sequence[int], stops: float | Tensor) -> list[Tensor]:
    """The nodes, the edges and the node types of uniform walks."""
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
