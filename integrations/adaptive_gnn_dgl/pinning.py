"""Pinned tensors and graphs, for a DGL without CUDA.

A GPU reads a pinned tensor where it lies. A pinned graph takes ids that are on a GPU, as in a CUDA
build: our samplers then get its twin there, which has the same edges and features.
"""

from __future__ import annotations

import copy
from collections.abc import Mapping
from typing import Any

import torch
from dgl import DGLError, DGLGraph, frame, ndarray, utils
from dgl import heterograph_index as indices
from torch import Tensor

from adaptive_gnn import reporting
from adaptive_gnn.capture.seams import Override
from adaptive_gnn.device import availability
from adaptive_gnn.ir.operator import INDEX_DTYPES
from adaptive_gnn.planning import sampling_policy as policy
from adaptive_gnn.sampling import pinned
from adaptive_gnn_dgl import boundary
from adaptive_gnn_dgl.build import HAS_CUDA
from adaptive_gnn_dgl.guards import check_ids
from adaptive_gnn_dgl.relations import GraphIndex, kept
from adaptive_gnn_dgl.replacing import module

_STAYS = "_adaptive_gnn_stays"


def _current_gpu() -> torch.device:
    if not torch.cuda.is_available():
        raise DGLError("pinning needs a GPU, but PyTorch finds no CUDA device")
    device = torch.device("cuda", torch.cuda.current_device())
    if reason := availability.obstacle(device):
        raise DGLError(f"this DGL pins through CuPy: {availability.problem(device) or reason}")
    return device


class Pin:
    """Keeps a tensor pinned, until it is dropped or ``unpin_memory_`` is called."""

    def __init__(self, tensor: Tensor) -> None:
        if not tensor.is_cpu or tensor.layout is not torch.strided:
            raise DGLError(f"only a dense tensor on the CPU can be pinned, got {tensor.type()}")
        self._tensor = tensor
        self._views: dict[torch.device, Tensor] = {}
        self._form: tuple[Any, ...] = ()
        self.pin_memory_()

    def view(self, device: torch.device) -> Tensor:
        """``share_memory_()`` may have moved the tensor since the last call."""
        form = self._tensor.data_ptr(), self._tensor.shape, self._tensor.stride()
        if form != self._form:
            self._views, self._form = {}, form
        if device not in self._views:
            with torch.inference_mode(False):
                self._views[device] = _view(self._tensor, device)
        return self._views[device]

    def pin_memory_(self) -> None:
        try:
            self.view(_current_gpu())
        except pinned.CannotPin as reason:
            raise DGLError(f"cannot pin the tensor in place: {reason}") from None

    def unpin_memory_(self) -> None:
        self._views = {}


def _view(tensor: Tensor, device: torch.device) -> Tensor:
    tensor = tensor.detach()
    if tensor.is_conj() or tensor.is_neg():
        raise pinned.CannotPin("it is a conjugated or negated view")
    return pinned.device_view(tensor, device) if tensor.numel() else tensor.to(device)


def _reachable(tensor: Tensor, rows: Tensor) -> Tensor:
    """``tensor`` as the GPU of ``rows`` sees it, or itself where the host has to do the work."""
    if not tensor.is_cpu or not (tensor.is_pinned() or not tensor.numel()):
        raise DGLError("the tensor must be in pinned memory: see dgl.utils.pin_memory_inplace")
    if not rows.is_cuda or rows.dim() != 1 or rows.dtype not in INDEX_DTYPES:
        raise DGLError(f"rows must be a vector of ids on a GPU, got {rows.type()} {[*rows.shape]}")
    check_ids(rows, len(tensor), "rows")
    try:
        if tensor.requires_grad:
            raise pinned.CannotPin("it needs a gradient")
        if reason := availability.obstacle(rows.device):
            raise pinned.CannotPin(reason)
        return _view(tensor, rows.device)
    except pinned.CannotPin as reason:
        reporting.fall_back("pinned features", f"a tensor is indexed on the host: {reason}")
        return tensor


def gather_pinned_tensor_rows(tensor: Tensor, rows: Tensor) -> Tensor:
    source = _reachable(tensor, rows)
    out = source.index_select(0, rows.to(source.device)).to(rows.device)
    pinned.finish_reading(rows.device)
    return out


def scatter_pinned_tensor_rows(dest: Tensor, rows: Tensor, source: Tensor) -> None:
    target, shape = _reachable(dest, rows), (len(rows), *dest.shape[1:])
    if (source.shape, source.dtype, source.device) != (shape, dest.dtype, rows.device):
        raise DGLError(
            f"source must be {dest.dtype} {[*shape]} on {rows.device}, "
            f"got {source.dtype} {[*source.shape]} on {source.device}"
        )
    values = source.detach().to(target.device)
    target.detach().index_copy_(0, rows.to(target.device, torch.int64), values)
    pinned.finish_reading(rows.device)


def _on_host(gidx: GraphIndex) -> GraphIndex:
    """Another handle on the same arrays, with no label or mark."""
    host = ndarray.cpu()
    return indices._CAPI_DGLHeteroCopyTo(gidx, host.device_type, host.device_id)


def _twins(gidx: GraphIndex) -> dict[torch.device, GraphIndex]:
    return kept(gidx, "twins", dict)


def _pin_graph(gidx: GraphIndex) -> GraphIndex:
    _current_gpu()
    gidx.__dict__[boundary.PINNED] = True
    return gidx


def _unpin_graph(gidx: GraphIndex) -> GraphIndex:
    gidx.__dict__.pop(boundary.PINNED, None)
    _twins(gidx).clear()
    return gidx


def _is_pinned(gidx: GraphIndex) -> bool:
    return boundary.PINNED in vars(gidx)


def _column_on(column: Any, name: str, device: torch.device) -> Any:
    """One that was assigned after the graph was pinned is pinned now."""
    if not isinstance(column, frame.Column):
        return column
    data = column.data
    try:
        if data.requires_grad:
            raise pinned.CannotPin("it needs a gradient")
        if column._data_nd is None:
            column._data_nd, column.pinned_by_dgl = Pin(data), True
        return frame.Column(column._data_nd.view(device), column.scheme)
    except (pinned.CannotPin, DGLError) as reason:
        reporting.fall_back("pinned features", f"'{name}' is gathered on the host: {reason}")
        return column.to(device)


def _frame_on(parent: Any, device: torch.device) -> Any:
    shown = parent.clone()
    shown._columns = {key: _column_on(col, key, device) for key, col in parent._columns.items()}
    return shown


def twin(g: Any, device: torch.device) -> Any:
    """A pinned graph as if it were on that GPU, with the features that it has now; any other as
    it is."""
    if HAS_CUDA or device.type != "cuda" or not (isinstance(g, DGLGraph) and _is_pinned(g._graph)):
        return g
    twins, shown = _twins(g._graph), copy.copy(g)
    if device not in twins:
        handle = boundary.labelled(_on_host(g._graph), device)
        gpu_bytes = torch.cuda.get_device_properties(device).total_memory
        vars(handle)[_STAYS] = not policy.copies_pinned_edges(g.num_edges(), gpu_bytes)
        twins.setdefault(device, handle)
    shown._graph = twins[device]
    shown._node_frames = [_frame_on(parent, device) for parent in g._node_frames]
    shown._edge_frames = [_frame_on(parent, device) for parent in g._edge_frames]
    return shown


def holder_of_lists(gidx: GraphIndex) -> GraphIndex | None:
    """For a twin whose edges are too many to copy: the graph on the host that has them."""
    return _on_host(gidx) if vars(gidx).get(_STAYS) else None


def read_in_place(array: Tensor, device: torch.device) -> Tensor:
    try:
        return _view(array, device)
    except pinned.CannotPin as reason:
        reporting.fall_back("pinned edges", f"they are copied to the GPU: {reason}")
        return array.to(device)


def beside(g: Any, ids: Any) -> Any:
    """The graph that a sampler is to read for these ids, a tensor or a dict of them."""
    if isinstance(ids, Mapping):
        ids = next(iter(ids.values()), None)
    return twin(g, ids.device) if isinstance(ids, Tensor) and ids.is_cuda else g


_USERS = utils, frame, module("storages.pytorch_tensor"), module("optim.pytorch.sparse_optim")
_FUNCTIONS = {
    "pin_memory_inplace": Pin,
    "gather_pinned_tensor_rows": gather_pinned_tensor_rows,
    "scatter_pinned_tensor_rows": scatter_pinned_tensor_rows,
}
_METHODS = {"pin_memory_": _pin_graph, "unpin_memory_": _unpin_graph, "is_pinned": _is_pinned}
OVERRIDES = [
    *(Override(module("utils.pin_memory"), name, f, _USERS) for name, f in _FUNCTIONS.items()),
    *(Override(indices.HeteroGraphIndex, name, f) for name, f in _METHODS.items()),
]
