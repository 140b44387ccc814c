"""What the seams that reduce over edges have in common."""

from __future__ import annotations

from typing import Any, TypeVar

import torch_geometric.typing
from torch import Tensor

from adaptive_gnn.capture import eligibility
from adaptive_gnn.capture.lazy import tensor as lazy
from adaptive_gnn.capture.lazy.compounds import Value
from adaptive_gnn.capture.lazy.message import End, Message
from adaptive_gnn.capture.seams import Declined
from adaptive_gnn.device import mode
from adaptive_gnn.graph import records
from adaptive_gnn.graph.usage import Usage
from adaptive_gnn.ir.reducers import Reducer
from adaptive_gnn.ops.conventions import shares_ties
from adaptive_gnn_pyg.indices import unwrap

_V = TypeVar("_V", bound=Value)


def along(value: _V | None, dim: int) -> _V | None:
    """That of a lazy tensor, if it has floats and its edges along ``dim``."""
    if value is None or dim not in (value.axis, value.axis - len(value.shape)):
        return None
    return value if value.dtype.is_floating_point else None


def pending(src: Any, dim: int) -> Value | None:
    return along(lazy.pending(src), dim)


def ties_of(reduce: Reducer, index: Tensor) -> str | None:
    """Who gets the gradient of a tied maximum in PyG's ``scatter``. None if its rule is not ours,
    as torch-scatter's is not for a zero in a product."""
    if reduce.is_linear:
        return "none"
    if torch_geometric.typing.WITH_TORCH_SCATTER and index.is_cuda and not mode.is_compiling():
        return "first" if reduce.is_extreme else None
    if not reduce.is_extreme:
        return "none"
    return "share" if shares_ties(index.device) else None


def check_for_stock(index: Any, size: Any) -> Usage | None:
    """Checks the range of an index on a GPU, and gives its usage.

    On the CPU, stock code raises by itself, and no reduction is ours for its history.
    """
    index = unwrap(index)
    if type(index) is not Tensor or index.is_cpu:
        return None
    return eligibility.check_for_stock(index, size, "'index'")


def rows_to_reduce(src: Any, index: Any, dim: int, message: Value | None, sized: bool) -> int:
    """Along ``dim``. It declines what our kernels cannot reduce; ``sized`` says that the size of
    the result does not depend on the ids."""
    features = message.terms[0].tensor if message else src
    reason = eligibility.index_obstacle(index, may_refill=sized)
    if reason := reason or eligibility.features_obstacle(features, index):
        raise Declined(reason)
    if not (message or -src.dim() <= dim < src.dim()):
        raise Declined(f"the input has no dimension {dim}")
    return (message or src).shape[dim]


def end_of_index(index: Tensor, size: Any, count: int, message: Value | None = None) -> End:
    """The checked destinations. A ``message`` that gathers by the same ids gives their size."""
    if count != index.shape[0]:
        raise Declined("the index and the input differ in length")
    known = records.lookup(index, may_refill=size is not None)
    size = max(known.ids.highest + 1, 0) if size is None else int(size)
    known.ids.check(size, "'index'")
    gathered = [end for end in message.ends if end[0] is known] if message else ()
    return gathered[0] if gathered else (known, size)


def end_of_offsets(ptr: Tensor, count: int) -> End:
    try:
        return records.lookup_offsets(ptr, count, "ptr"), ptr.shape[0] - 1
    except ValueError:
        if not ptr.is_cpu:  # stock code would fault
            offsets = records.lookup(ptr).ids
            offsets.check(count + 1, "'ptr'")
            if not offsets.ascending:
                raise
    raise Declined("ptr does not cover the input")


def message_for(where: str, src: Any, dim: int, message: _V | None, dst: End) -> _V | Message:
    """The lazy tensor's message if it can be reduced onto ``dst``; otherwise its values."""
    if message is not None and message.reaches(dst):
        return message
    src = lazy.plain(src, f"a {where} by a fourth index")
    return Message.of_rows(src, dim % src.dim(), None, where)
