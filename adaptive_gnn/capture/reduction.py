"""What the seams that reduce over edges have in common."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any, TypeVar

from torch import Tensor

from adaptive_gnn.capture import eligibility
from adaptive_gnn.capture.lazy import tensor as lazy
from adaptive_gnn.capture.lazy.compounds import Value
from adaptive_gnn.capture.lazy.message import End, Message
from adaptive_gnn.capture.seams import Declined
from adaptive_gnn.graph import records
from adaptive_gnn.graph.presumed import on_index
from adaptive_gnn.graph.records import Known
from adaptive_gnn.ir.reducers import Reducer
from adaptive_gnn.ops import autograd, extremes

_T = TypeVar("_T")
_V = TypeVar("_V", bound=Value)


def along(value: _V | None, dim: int) -> _V | None:
    """That of a lazy tensor, if it has floats and its edges along ``dim``."""
    if value is None or dim not in (value.axis, value.axis - len(value.shape)):
        return None
    return value if value.dtype.is_floating_point else None


def pending(src: Any, dim: int) -> Value | None:
    return along(lazy.pending(src), dim)


def rows_to_reduce(src: Any, index: Any, dim: int, message: Value | None, size: Any) -> int:
    """Along ``dim``. It declines what our kernels cannot reduce. The ``size`` of the result is
    None where it depends on the ids."""
    features = message.terms[0].tensor if message else src
    reason = eligibility.index_obstacle(index, may_refill=size is not None)
    reason = reason or eligibility.padding_obstacle(index, size)
    if reason := reason or eligibility.features_obstacle(features, index):
        raise Declined(reason)
    if not (message or -src.dim() <= dim < src.dim()):
        raise Declined(f"the input has no dimension {dim}")
    return (message or src).shape[dim]


def _end(known: Known, size: Any, count: int, message: Value | None) -> End:
    if count != known.ids.count:
        raise Declined("the index and the input differ in length")
    size = max(known.ids.highest + 1, 0) if size is None else int(size)
    known.ids.check(size, "'index'")
    gathered = [end for end in message.ends if end[0] is known] if message else ()
    return gathered[0] if gathered else (known, size)


def end_of_index(index: Tensor, size: Any, count: int, message: Value | None = None) -> End:
    """The checked destinations. A ``message`` that gathers by the same ids gives their size."""
    return _end(records.lookup(index, size is not None), size, count, message)


def onto_index(
    index: Tensor, size: Any, count: int, work: Callable[[End], _T], message: Value | None = None
) -> _T:
    """``work`` of :func:`end_of_index`. It starts during the check, and so may run twice."""
    return on_index(index, size is not None, lambda known: work(_end(known, size, count, message)))


def onto_offsets(ptr: Tensor, count: int, work: Callable[[End], _T]) -> _T:
    """Likewise for the rows that start at these offsets."""

    def end(offsets: Known) -> End:
        try:
            return records.rows_of_offsets(offsets, count, "ptr"), ptr.shape[0] - 1
        except ValueError:
            if not ptr.is_cpu:  # stock code would fault
                offsets.ids.check(count + 1, "'ptr'")
                if not offsets.ids.ascending:
                    raise
        raise Declined("ptr does not cover the input")

    return on_index(ptr, False, lambda offsets: work(end(offsets)))


def message_for(where: str, src: Any, dim: int, message: _V | None, dst: End) -> _V | Message:
    """The lazy tensor's message if it can be reduced onto ``dst``; otherwise its values."""
    if message is not None and message.reaches(dst):
        return message
    src = lazy.plain(src, f"a {where} by a fourth index")
    return Message.of_rows(src, dim % src.dim(), None, where)


def reduced(
    where: str, src: Any, dim: int, message: Value | None, reduce: Reducer, ties: str, dst: End
) -> Tensor:
    return message_for(where, src, dim, message, dst).aggregate(dst, reduce, ties)


def winners(message: Message, dst: End, reduce: Reducer, bound: float) -> tuple[Tensor, Tensor]:
    """As :func:`adaptive_gnn.ops.extremes.winners`, in the message's shape."""
    positions: list[Tensor] = []

    def consume(value: Message) -> Tensor:
        op, graph = value.operator(dst, reduce, "first"), value.graph(dst)
        if autograd.wants_gradient(value.tensors()):
            value = value.safe_until_backward(op.gradients(graph.index_dtype))
        best, edges = extremes.winners(op, graph, value.tensors(), value.constants, bound)
        positions[:] = [value.presented(edges)]
        return value.presented(best)

    origin = message.origin
    best = consume(message) if origin is None else origin.fuse(consume, message, is_linear=False)
    return best, positions.pop()
