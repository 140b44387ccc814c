"""What the seams that reduce over edges have in common."""

from __future__ import annotations

from typing import Any

from torch import Tensor

from adaptive_gnn import reporting
from adaptive_gnn.capture.lazy import tensor as lazy
from adaptive_gnn.capture.lazy.message import End, Message
from adaptive_gnn.graph import cache
from adaptive_gnn_pyg import bypass, eligibility, sightings

REDUCTIONS = {
    "sum": "sum",
    "add": "sum",
    "mean": "mean",
    "max": "max",
    "amax": "max",
    "min": "min",
    "amin": "min",
}


def pending(src: Any, dim: int) -> Message | None:
    """The message of a lazy tensor that has its edges along ``dim``."""
    message = lazy.pending(src)
    if message is None or dim not in (message.axis, message.axis - len(message.shape)):
        return None
    return message


def computed(src: Any, reason: str) -> Any:
    return lazy.plain(src, reason)


def check_for_stock(index: Any, size: Any) -> sightings.Sighting | None:
    """Raises for an id on which stock code would fault on a GPU."""
    index = eligibility.unwrap(index)
    if size is None or type(index) is not Tensor or index.is_cpu:
        return None
    seen = sightings.sight(index)
    if seen is not None and seen.bound(index) > size and not eligibility.index_obstacle(index):
        eligibility.check_range(cache.lookup(index), size, "index")
    return seen


def can_serve(where: str, src: Any, index: Any, dim: int, message: Message | None) -> bool:
    """Whether our kernels can reduce ``src``; if not, the report says why."""
    reason = eligibility.index_obstacle(index)
    if reason is None:
        reason = eligibility.features_obstacle(message.terms[0].tensor if message else src, index)
    if reason is None and not (message or -src.dim() <= dim < src.dim()):
        reason = f"the input has no dimension {dim}"
    if reason is not None:
        reporting.fall_back(where, reason)
    return reason is None


def end_of_index(index: Tensor, size: Any, message: Message | None = None) -> End:
    """With a ``message`` that gathers by the same ids, the size is taken from there."""
    known = cache.lookup(index)
    size = max(known.ids.highest + 1, 0) if size is None else int(size)
    eligibility.check_range(known, size, "index")
    bypass.pass_on_familiarity(index, known)
    gathered = [end for end in message.ends if end[0] is known] if message else ()
    return gathered[0] if gathered else (known, size)


def end_of_offsets(where: str, ptr: Tensor, count: int) -> End | None:
    try:
        return cache.lookup_offsets(ptr, count, "ptr"), ptr.shape[0] - 1
    except ValueError:
        if not ptr.is_cpu:  # stock code would fault
            offsets = cache.lookup(ptr)
            eligibility.check_range(offsets, count + 1, "ptr")
            if not offsets.ids.ascending:
                raise
    reporting.fall_back(where, "ptr does not cover the input")
    return None


def message_for(where: str, src: Any, dim: int, message: Message | None, dst: End) -> Message:
    """The lazy tensor's message if it can be reduced onto ``dst``; otherwise its values."""
    if message is not None and message.reaches(dst):
        return message
    src = computed(src, f"a {where} by a third index")
    return Message.of_rows(src, dim % src.dim(), None, where)
