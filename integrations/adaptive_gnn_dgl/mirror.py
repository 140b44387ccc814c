"""Graphs on a GPU for a DGL without CUDA: DGL holds the structure on the host, we on the device."""

from __future__ import annotations

from collections.abc import Callable
from functools import partial
from types import SimpleNamespace
from typing import Any

import torch
from dgl import DGLError, ndarray
from dgl import backend as F
from dgl import heterograph_index as indices
from dgl.utils import Filter
from torch import Tensor

from adaptive_gnn.capture.eligibility import device_obstacle
from adaptive_gnn.capture.seams import Override
from adaptive_gnn_dgl import boundary, matmul, pinning
from adaptive_gnn_dgl.build import HAS_CUDA
from adaptive_gnn_dgl.relations import GraphIndex, listed_edges, relation_of
from adaptive_gnn_dgl.replacing import module, opaque


def _snapshot(gidx: GraphIndex) -> GraphIndex:
    """A graph shares memory with the tensors that it was made from, but its copy must not."""
    states = indices._CAPI_DGLHeteroForkingPickle(gidx)
    arrays = [F.to_dgl_nd(F.from_dgl_nd(array).clone()) for array in states.arrays]
    states = indices._CAPI_DGLCreateHeteroPickleStates(states.version, states.meta, arrays)
    return indices._CAPI_DGLHeteroForkingUnpickle(states)


def _copy_to(gidx: GraphIndex, ctx: Any) -> GraphIndex:
    if ctx == gidx.ctx:
        return gidx  # with the structure that it has cached
    device = F.to_backend_ctx(ctx)
    if HAS_CUDA or device.type == "cpu":
        return _COPY_TO.original(gidx, ctx)
    try:
        torch.empty(0, device=device)
    except (AssertionError, RuntimeError) as error:
        raise DGLError(f"cannot move the graph to {device}: {error}") from error
    return boundary.labelled(_snapshot(_COPY_TO.original(gidx, ndarray.cpu())), device)


def _edges(
    original: Callable[..., Any], gidx: GraphIndex, etype: int, order: str | None = None
) -> tuple[Tensor, ...]:
    """User-defined functions ask on every call, so the ids come from the device, not the host."""
    if listed := listed_edges(gidx, etype, order):
        return listed
    device = boundary.label_of(gidx)
    if device is None or order != "eid" or device_obstacle(device):
        return tuple(original(gidx, etype, order))
    graph, dtype = relation_of(gidx, int(etype)).graph, getattr(torch, gidx.dtype)
    src, dst = (graph.ids(side).values.to(dtype, copy=True) for side in "uv")
    return src, dst, torch.arange(graph.num_edges, dtype=dtype, device=device)


def _filter_by(original: Callable[..., None], id_filter: Any, ids: Tensor) -> None:
    """DGL filters, for example the edges that a sampler is to leave out, only with CUDA."""
    id_filter._ids = ids.clone()


def _find(original: Callable[..., Tensor], id_filter: Any, test: Tensor, *, invert: bool) -> Tensor:
    return torch.isin(test, id_filter._ids, invert=invert).nonzero().view(-1).to(test.dtype)


def _multiply_segments(a: Tensor, b: Tensor, lengths: Tensor) -> Tensor:
    return matmul.multiply_segments(a, b, lengths.tolist())


class _Lasting:
    """Outlasts the patch for as long as a graph on a GPU depends on it."""

    def switch(self, active: bool) -> None:
        if active or boundary.close():
            for override in (_COPY_TO, *boundary.ENTRANCES, *_ONLY_IN_CUDA_BUILDS):
                override.switch(active)


_COPY_TO = Override(indices.HeteroGraphIndex, "copy_to", _copy_to)
_SPARSE = module("backend.pytorch.sparse")
_ONLY_IN_CUDA_BUILDS = [
    Override(_SPARSE, "SEGMENTMM", SimpleNamespace(apply=_multiply_segments)),
    Override(_SPARSE, "GATHERMM", SimpleNamespace(apply=matmul.multiply_rows)),
    opaque(Filter, "__init__", _filter_by),
    opaque(Filter, "find_included_indices", partial(_find, invert=False)),
    opaque(Filter, "find_excluded_indices", partial(_find, invert=True)),
    *pinning.OVERRIDES,
]
SEAMS = [_COPY_TO if HAS_CUDA else _Lasting(), opaque(indices.HeteroGraphIndex, "edges", _edges)]
