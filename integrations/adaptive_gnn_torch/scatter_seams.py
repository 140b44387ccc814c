"""The functions of ``torch_scatter``, real or ours, where they reduce whole rows.

The others are made of these. What the kernels cannot take is the package's own to do, also in
strict mode, once its ids are known to be safe.
"""

from __future__ import annotations

import math
from collections.abc import Callable
from functools import partial
from typing import Any, NamedTuple, NoReturn, TypeVar

import torch
from torch import Tensor

from adaptive_gnn import import_hook
from adaptive_gnn.capture import reduction
from adaptive_gnn.capture.eligibility import (
    check_for_stock,
    features_obstacle,
    index_obstacle,
    padding_obstacle,
)
from adaptive_gnn.capture.lazy import attention
from adaptive_gnn.capture.lazy import tensor as lazy
from adaptive_gnn.capture.lazy.compounds import Value, upcast_by_autocast
from adaptive_gnn.capture.lazy.message import End, Message
from adaptive_gnn.capture.seams import Bypassed, Declined, count
from adaptive_gnn.graph import frameworks, records
from adaptive_gnn.graph.ids import check_range, checked_extent
from adaptive_gnn.graph.usage import Usage
from adaptive_gnn.ir.operator import INDEX_DTYPES, PLAIN_TYPES
from adaptive_gnn.ir.reducers import MAX, MEAN, MIN, SUM, Reducer
from adaptive_gnn.planning import policy
from adaptive_gnn_torch.extension import Extension
from adaptive_gnn_torch.indices import with_rows
from adaptive_gnn_torch.stand_ins.scatter.utils import onto

_NAME = "torch_scatter"
_T = TypeVar("_T")


class Call(NamedTuple):
    src: Any
    axis: int
    ids: Tensor | None
    """Those of whole rows, if the index has no others."""
    size: int | None
    usage: Usage | None
    extent: int | None = None
    """The size, if checking the ids has found it. The package would wait for it again."""


def _column(src: Any, index: Tensor, axis: int) -> Tensor | None:
    if index.dim() == 1:
        return index if index.shape[0] == src.shape[axis] else None
    if not axis < index.dim() <= src.dim() or index.shape[axis] != src.shape[axis]:
        return None
    for dim, (size, stride) in enumerate(zip(index.shape, index.stride(), strict=True)):
        if dim != axis and size != 1 and (stride or size != src.shape[dim]):
            return None
    return index.as_strided((index.shape[axis],), (index.stride(axis),)) if index.numel() else None


def _as_plain(index: Any) -> Tensor:
    """The package raises its own errors for what is no index."""
    if not (isinstance(index, Tensor) and index.dtype in INDEX_DTYPES and index.dim()):
        raise Declined
    return index if type(index) in PLAIN_TYPES else frameworks.plain_index(index)


def _check_all(index: Tensor, size: int | None, name: str) -> None:
    if not index_obstacle(index, index.dim()):
        checked_extent(index, size, name)


def _read(src: Any, index: Any, dim: Any, out: Any, size: Any) -> Call:
    index = _as_plain(index)
    is_small = type(src) is Tensor and not policy.is_large(src, max(index.shape), src.numel())
    if is_small and src.is_cpu:
        raise Bypassed("small input")
    if not (lazy.is_tensor(src) and type(dim) is int and -src.dim() <= dim < src.dim()):
        raise Declined
    axis = dim % src.dim()
    if out is not None and not (lazy.is_tensor(out) and out.dim() == src.dim()):
        raise Declined
    size = out.shape[axis] if out is not None else None if size is None else int(size)
    if size is not None and size < 0:
        raise ValueError(f"dim_size must not be negative, got {size}")
    if (ids := _column(src, index, axis)) is None:
        _check_all(index, size, "'index'")
        return Call(src, axis, None, size, None)
    if not is_small:
        return Call(src, axis, ids, size, None)
    extent = records.extent(ids) if size is None and not index_obstacle(ids) else None
    return Call(src, axis, ids, size, check_for_stock(ids, size, "'index'"), extent)


def _admit(call: Call, out: Any = None) -> Value | None:
    """Raises unless the call is ours. Gives the value of a lazy ``src``."""
    src, axis, ids, size, usage, _ = call
    if ids is None:
        raise Bypassed("an index for each feature")
    message = reduction.along(lazy.held(src), axis)
    features = message.terms[0].tensor if message else lazy.plain(src, "torch_scatter")
    reason = index_obstacle(ids, may_refill=size is not None) or features_obstacle(features, ids)
    reason = reason or padding_obstacle(ids, size)
    if out is not None and not reason:
        kind = type(out), out.dtype, out.device, out.shape
        if kind != (Tensor, src.dtype, src.device, with_rows(src.shape, axis, out.shape[axis])):
            reason = "out differs from the result in type or shape"
    if reason:
        check_for_stock(ids, size, "'index'")
        raise Bypassed(reason) if src.is_floating_point() else Declined
    if message is None and not policy.is_large(src, src.shape[axis], work := src.numel()):
        if usage is not None:
            policy.note_use(usage, _NAME)
        if not policy.repays_reuse(usage, src, src.shape[axis], work):
            raise Bypassed("small input")
    return message


def _leave(call: Call) -> NoReturn:
    if call.ids is not None:
        check_for_stock(call.ids, call.size, "'index'")
    raise Declined


def _onto(call: Call, message: Value | None, work: Callable[[End], _T]) -> _T:
    assert call.ids is not None
    return reduction.onto_index(call.ids, call.size, len(call.ids), work, message)


def _single(call: Call, dst: End, purpose: str) -> Message:
    message = reduction.along(lazy.elementwise(call.src, purpose), call.axis)
    return reduction.message_for(purpose, call.src, call.axis, message, dst)


def _summed(call: Call, reducer: Reducer, dst: End) -> Tensor:
    message = reduction.pending(call.src, call.axis)
    return reduction.reduced("scatter", call.src, call.axis, message, reducer, "none", dst)


def _winners(call: Call, reducer: Reducer, bound: float, dst: End) -> tuple[Tensor, Tensor]:
    return reduction.winners(_single(call, dst, "scatter"), dst, reducer, bound)


def _lowest(call: Call, reducer: Reducer) -> float:
    return math.copysign(torch.finfo(call.src.dtype).max, reducer.identity)


def _scatter(
    reducer: Reducer,
    original: Callable[..., Any],
    src: Any,
    index: Any,
    dim: Any = -1,
    out: Any = None,
    dim_size: Any = None,
) -> Any:
    call = _read(src, index, dim, out, dim_size)
    if reducer is MEAN and out is not None:
        _leave(call)
    is_reworked = out is not None or not reducer.is_linear
    try:
        if is_reworked and call.size and not policy.repays_every_row(call.size, src.shape[dim]):
            check_for_stock(call.ids, call.size, "'index'")
            raise Bypassed("few elements for the size of the result")
        message = _admit(call, out)
    except Bypassed as refusal:
        if call.extent is None:
            raise
        count(refusal, "torch_scatter")
        return original(src, index, dim, out, call.extent)
    if reducer.is_linear:
        total = _onto(call, message, partial(_summed, call, reducer))
        return total if out is None else out.add_(total)
    bound = _lowest(call, reducer) if out is None else reducer.identity
    found = _onto(call, message, partial(_winners, call, reducer, bound))
    return found if out is None else onto(out, *found, src.shape[dim], reducer is MAX)


def _check_only(
    _: Any, src: Any, index: Any, dim: Any = -1, out: Any = None, dim_size: Any = None
) -> Any:
    _leave(_read(src, index, dim, out, dim_size))


def _segment_coo(
    reducer: Reducer, original: Any, src: Any, index: Any, out: Any = None, dim_size: Any = None
) -> Any:
    def as_scatter(src: Any, index: Any, _: int, *rest: Any) -> Any:
        return original(src, index, *rest)

    return _scatter(reducer, as_scatter, src, index, _as_plain(index).dim() - 1, out, dim_size)


def _gather_coo(_: Any, src: Any, index: Any, out: Any = None) -> Any:
    index = _as_plain(index)
    if lazy.is_tensor(src) and src.dim() >= index.dim() == 1:
        check_for_stock(index, src.shape[0], "'index'")
    elif lazy.is_tensor(src) and src.dim() >= index.dim():
        _check_all(index, src.shape[index.dim() - 1], "'index'")
    raise Declined


def _softmax(_: Any, src: Any, index: Any, dim: Any = -1, dim_size: Any = None) -> Tensor:
    try:
        call = _read(src, index, dim, None, dim_size)
        dst = _onto(call, _admit(call), lambda end: end)
    except Bypassed:
        raise Declined from None  # its parts are counted
    if call.axis == 0 and (out := attention.softmax(src, dst, False)) is not None:
        return out
    scores = _single(call, dst, "softmax")
    return scores.softmax(dst, upcast_by_autocast(scores), masked_rows_are_zero=False)


def _check_offsets(indptr: Tensor, length: int | None) -> None:
    is_real = not import_hook.is_stand_in(_NAME)
    if is_real and indptr.is_cpu:  # the check would take longer than a small call
        return
    if is_real and indptr.dim() == 1:
        check_for_stock(indptr, None if length is None else length + 1, "'indptr'")
    elif indptr.numel() and not index_obstacle(indptr, indptr.dim()):
        steps = indptr.diff(prepend=indptr[..., :1])
        step, lowest, highest = torch.stack([steps.min(), *indptr.aminmax()]).tolist()
        check_range(lowest, highest, (highest if length is None else length) + 1, "'indptr'")
        if step < 0:
            raise ValueError("indptr must not decrease")


def _segment_winners(call: Call, reducer: Reducer, dst: End) -> tuple[Tensor, Tensor]:
    (known, rows), bound = dst, _lowest(call, reducer)
    best, positions = _winners(call, reducer, bound, dst)
    has_items = (known.ids.degrees(rows) > 0).view(rows, *[1] * (best.dim() - call.axis - 1))
    return best.masked_fill(has_items & (positions == known.ids.count), bound), positions


def _segment_csr(reducer: Reducer, _: Any, src: Any, indptr: Any, out: Any = None) -> Any:
    indptr = _as_plain(indptr)
    if not (lazy.is_tensor(src) and src.dim() >= indptr.dim()):
        raise Declined
    axis, rows = indptr.dim() - 1, indptr.shape[-1] - 1
    is_shared = rows >= 0 and indptr.numel() == rows + 1
    offsets = (indptr.flatten() if axis else indptr) if is_shared else None
    try:
        if out is not None and (not lazy.is_tensor(out) or out.shape[axis : axis + 1] != (rows,)):
            raise Declined
        usage = None if indptr.is_cpu else check_for_stock(offsets, None, "'indptr'")
        _admit(call := Call(src, axis, offsets, None, usage), out)
        assert offsets is not None
        work = _summed if reducer.is_linear else _segment_winners
        found: Any = reduction.onto_offsets(offsets, src.shape[axis], partial(work, call, reducer))
    except Declined as refusal:
        _check_offsets(indptr, src.shape[axis])
        raise Bypassed(*refusal.args) from None
    if out is None:
        return found
    return out.copy_(found) if reducer.is_linear else (out.copy_(found[0]), found[1])


def _gather_csr(_: Any, src: Any, indptr: Any, out: Any = None) -> Any:
    indptr = _as_plain(indptr)
    is_given = lazy.is_tensor(out) and out.dim() >= indptr.dim()
    _check_offsets(indptr, out.shape[indptr.dim() - 1] if is_given else None)
    raise Declined


_REDUCERS = {"sum": SUM, "mean": MEAN, "min": MIN, "max": MAX}
_SERVED: dict[str, Callable[..., Any]] = {
    **{f"scatter_{name}": partial(_scatter, reducer) for name, reducer in _REDUCERS.items()},
    **{
        f"segment_{name}_{form}": partial(serve, reducer)
        for name, reducer in (_REDUCERS | {"add": SUM}).items()
        for form, serve in (("coo", _segment_coo), ("csr", _segment_csr))
    },
    "scatter_mul": _check_only,  # the real one has another gradient at a zero
    "scatter_softmax": _softmax,
    "gather_coo": _gather_coo,
    "gather_csr": _gather_csr,
}
_extension = Extension(_NAME, _SERVED)
install, uninstall = _extension.install, _extension.uninstall
