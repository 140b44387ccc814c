"""``utils.softmax``, which also takes scores that are still lazy."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

from torch import Tensor
from torch_geometric.utils import _softmax

from adaptive_gnn import reporting
from adaptive_gnn.capture.lazy.functions import upcast_by_autocast
from adaptive_gnn.capture.lazy.message import End, Message
from adaptive_gnn_pyg import bypass, eligibility, reduction, shortcuts
from adaptive_gnn_pyg.rebinding import scriptable


def _rows(
    src: Any, index: Any, ptr: Any, num_nodes: Any, dim: int, message: Message | None
) -> End | None:
    # Given both, stock code uses ptr. A layer's index says the same, and is what it gathered by.
    by_offsets = ptr is not None and (message is None or index is None)
    plain = eligibility.unwrap(ptr if by_offsets else index)
    if not reduction.can_serve("softmax", src, plain, dim, message):
        return None
    if ptr is not None and dim not in (0, -src.dim()):
        reporting.fall_back("softmax", "ptr along a dimension other than the first")
        return None
    count = message.shape[dim] if message else src.shape[dim]
    if by_offsets:
        return reduction.end_of_offsets("softmax", plain, count)
    if count != plain.shape[0]:
        reporting.fall_back("softmax", "the index and the input differ in length")
        return None
    return reduction.end_of_index(plain, num_nodes if ptr is None else None, message)


def softmax(
    original: Callable[..., Any],
    src: Any,
    index: Any = None,
    ptr: Any = None,
    num_nodes: Any = None,
    dim: int = 0,
) -> Any:
    is_plain = type(src) is Tensor and -src.dim() <= dim < src.dim()
    if is_plain and not bypass.is_large(src, src.shape[dim], src.numel()):
        # On a familiar graph the kernels replace so many launches that they win at any size.
        seen = reduction.check_for_stock(index, num_nodes)
        if not bypass.is_familiar(seen):
            bypass.note("softmax")
            if seen and ptr is None and shortcuts.fits(src, index, dim, num_nodes):
                return shortcuts.softmax(src, index, num_nodes)
            return original(src, index, ptr, num_nodes, dim)
    message = reduction.pending(src, dim)
    if message is None:
        src = reduction.computed(src, f"softmax along dimension {dim}")
    dst = None if index is None and ptr is None else _rows(src, index, ptr, num_nodes, dim, message)
    if dst is None:
        return original(src, index, ptr, num_nodes, dim)
    message = reduction.message_for("softmax", src, dim, message, dst)
    return message.softmax(dst, upcast_by_autocast(message), masked_rows_are_zero=ptr is not None)


_SOFTMAX = scriptable(_softmax, "softmax", softmax)
SEAMS = (_SOFTMAX,)
