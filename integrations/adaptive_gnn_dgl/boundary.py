"""Makes DGL's CPU-only library answer as its CUDA build would.

An array or graph "on a GPU" is host memory with a label that names the device. Tensors are copied
to the host on their way into the library, whatever it computes from labelled arguments takes their
label, and a labelled array is copied to its device on the way out. DGL's Python code, which decides
where everything else goes, sees only the labels and runs unchanged.

A graph that was sampled on the GPU owes the host its edges until the library first reads them.
"""

from __future__ import annotations

import warnings
import weakref
from collections.abc import Iterable, Iterator
from typing import Any

import torch
from dgl import DGLError, container, ndarray
from dgl import backend as F
from dgl import heterograph_index as indices
from dgl._ffi.function import Function
from dgl._ffi.object import ObjectBase
from torch import Tensor

from adaptive_gnn.capture.seams import Override
from adaptive_gnn.device import devices
from adaptive_gnn_dgl.replacing import module

_LABEL, _STAGED, _OWED = "_adaptive_gnn_device", "_adaptive_gnn_staged", "_adaptive_gnn_owed"
PINNED = "_adaptive_gnn_pinned"
"""Marks a graph on the host that takes ids from any GPU, and answers there."""
_CARRIERS = frozenset(
    {
        ndarray.NDArray,
        indices.HeteroGraphIndex,
        indices.HeteroSubgraphIndex,
        indices.FlattenedHeteroGraph,
        indices.HeteroPickleStates,
        container.List,
        container.Value,
        Function,
    }
)
"""Graphs and arrays, and what DGL returns them in."""
_HOST_RESULTS = ("_CAPI_DGLHeteroCopyTo", "_CAPI_DGLHeteroCopyToSharedMem")
_VIEWS = frozenset({"_CAPI_DGLHeteroGetRelationGraph", "_CAPI_DGLHeteroReverse"})
_READ_NO_EDGES = _VIEWS | {
    f"_CAPI_DGLHetero{query}"
    for query in (
        *("NumVertices", "NumEdges", "DataType", "Context", "IsPinned"),
        *("GetMetaGraph", "IsMetaGraphUniBipartite", "GetAllowedFormats", "GetCreatedFormats"),
    )
}
_GPU = ndarray.gpu().device_type

_labelled_graphs: weakref.WeakValueDictionary[int, Any] = weakref.WeakValueDictionary()


def label_of(value: Any) -> torch.device | None:
    return value.__dict__.get(_LABEL) if type(value) in _CARRIERS else None


def labelled(value: Any, device: torch.device | None) -> Any:
    if device is not None and type(value) in _CARRIERS:
        if not _CALL.active:
            for override in _TRACKING:
                override.switch(True)
        value.__dict__[_LABEL] = device
        if type(value) is indices.HeteroGraphIndex:
            _labelled_graphs[id(value)] = value
    return value


def owing(gidx: Any, device: torch.device, copies: list[tuple[Tensor, Tensor]]) -> Any:
    """Labels a graph whose host arrays are blank. Each is listed with the tensor that fills it."""
    gidx.__dict__[_OWED] = copies
    return labelled(gidx, device)


def _pay(copies: list[tuple[Tensor, Tensor]]) -> None:
    with torch.inference_mode():  # in which the arrays may have been made
        for blank, ids in copies.copy():
            devices.current_stream(ids.get_device())
            blank.copy_(ids.cpu())
    copies.clear()


def _carriers(arguments: Iterable[Any]) -> Iterator[Any]:
    for argument in arguments:
        kind = type(argument)
        if kind in _CARRIERS:
            yield argument
        elif kind is list or kind is tuple:
            yield from _carriers(argument)


def _common_device(function: Any, arguments: tuple[Any, ...]) -> torch.device | None:
    """Arrays of settings, such as fan-outs, stay on the host in a CUDA build too."""
    device, others = function.__dict__.get(_LABEL), []
    for carrier in _carriers(arguments):
        label, owed = carrier.__dict__.get(_LABEL), carrier.__dict__.get(_OWED)
        if owed and _name(function) not in _READ_NO_EDGES:
            _pay(owed)
        if device is None and label is not None:
            device = label
        elif (label != device or label is None) and PINNED not in carrier.__dict__:
            others.append(carrier)
    if device is None or not others:
        return device
    makes_graph = "CreateUnitGraph" in _name(function)
    for other in others:
        is_edges = makes_graph and type(other) is ndarray.NDArray and len(other) > 0
        if label_of(other) or is_edges or type(other) is indices.HeteroGraphIndex:
            raise DGLError(
                "expected all graphs and their ids on one device, "
                f"got {device} and {label_of(other) or 'cpu'}"
            )
    return device


def _name(function: Any) -> str:
    name: str = function.__dict__.get("__name__", "")
    return name


def _copy_back(function: Any, arguments: tuple[Any, ...]) -> None:
    """A function that returns nothing has written its result into one of its arguments."""
    for carrier in _carriers(arguments):
        if staged := carrier.__dict__.get(_STAGED):
            staged[0].data.copy_(staged[1])
    if "Kernel" in _name(function):
        warnings.warn(
            "DGL has no CUDA and this call did not take adaptive-gnn's kernels, so it ran on the "
            "CPU, which is slow. Keep adaptive_gnn.patch() on; adaptive_gnn.report() says more.",
            RuntimeWarning,
            stacklevel=1,
        )


def _call(function: Any, *arguments: Any) -> Any:
    device = _common_device(function, arguments)
    result = _CALL.original(function, *arguments)
    if device is None:
        return result
    if result is None:
        _copy_back(function, arguments)
    elif type(result) in _CARRIERS and _name(function) not in _HOST_RESULTS:
        labelled(result, device)
        if _name(function) in _VIEWS:
            result.__dict__[_OWED] = arguments[0].__dict__.get(_OWED)
    return result


def _construct(instance: Any, constructor: Any, *arguments: Any) -> None:
    device = _common_device(constructor, arguments)
    _CONSTRUCT.original(instance, constructor, *arguments)
    labelled(instance, device)


def _attribute(flattened: Any, name: str) -> Any:
    value = _ATTRIBUTE.original(flattened, name)
    return value if name == "__dict__" else labelled(value, label_of(flattened))


def _context(owner: type) -> Override:
    host_context = owner.ctx.fget  # type: ignore[attr-defined]

    def context(value: Any) -> Any:
        device = value.__dict__.get(_LABEL)
        return host_context(value) if device is None else ndarray.gpu(device.index)

    return Override(owner, "ctx", property(context))


def _to_library(data: Tensor) -> Any:
    if not data.is_cuda:
        return _TO_LIBRARY.original(data)
    host = data.detach().cpu()
    array = labelled(_TO_LIBRARY.original(host), data.device)
    if data.is_contiguous() and data.dtype != torch.bool:
        array.__dict__[_STAGED] = (data, host)
    return array


def _from_library(data: Any) -> Tensor:
    tensor: Tensor = _FROM_LIBRARY.original(data)
    device = label_of(data)
    return tensor if device is None else tensor.to(device)


def _empty(shape: Any, dtype: str = "float32", ctx: Any = None) -> Any:
    if ctx is None or ctx.device_type != _GPU:
        return _EMPTY.original(shape, dtype, ctx or ndarray.cpu())
    return labelled(_EMPTY.original(shape, dtype), torch.device("cuda", ctx.device_id))


def _record_stream(gidx: Any, stream: Any) -> None:
    """The device holds none of DGL's arrays, and ours follow the streams that use them."""
    if label_of(gidx) is None:
        _RECORD_STREAM.original(gidx, stream)


_BACKENDS = (module("backend.pytorch"), module("backend.pytorch.tensor"))
_TO_LIBRARY = Override(F, "zerocopy_to_dgl_ndarray", _to_library, _BACKENDS)
_FROM_LIBRARY = Override(F, "zerocopy_from_dgl_ndarray", _from_library, _BACKENDS)
_EMPTY = Override(ndarray, "empty", _empty)
_CALL = Override(Function, "__call__", _call)
_CONSTRUCT = Override(ObjectBase, "__init_handle_by_constructor__", _construct)
_ATTRIBUTE = Override(indices.FlattenedHeteroGraph, "__getattribute__", _attribute)
_RECORD_STREAM = Override(indices.HeteroGraphIndex, "record_stream", _record_stream)

ENTRANCES = [_TO_LIBRARY, _EMPTY]
_TRACKING = [
    _FROM_LIBRARY,
    _CONSTRUCT,
    _ATTRIBUTE,
    _RECORD_STREAM,
    _context(ndarray.NDArray),
    _context(indices.HeteroGraphIndex),
    _CALL,
]
"""These cost time on every call into the library, so they start with the first label."""


def close() -> bool:
    """Stops tracking, unless a labelled graph lives: that would silently be on the CPU."""
    if _labelled_graphs:
        return False
    for override in _TRACKING:
        override.switch(False)
    return True
