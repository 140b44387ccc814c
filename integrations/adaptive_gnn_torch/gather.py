"""``x[index]``, ``index_select``, ``gather`` and ``embedding``, which become lazy in graph code."""

from __future__ import annotations

import sys
from types import FrameType
from typing import Any

import torch.nn.functional as F
from torch import Tensor

from adaptive_gnn.capture.lazy import disguise, shapes
from adaptive_gnn.capture.lazy import tensor as lazy
from adaptive_gnn.capture.lazy.message import Message
from adaptive_gnn.planning import policy
from adaptive_gnn_torch import evidence, indices, sites
from adaptive_gnn_torch.evidence import Use
from adaptive_gnn_torch.kernels import Kernel
from adaptive_gnn_torch.sites import Site

_EMBEDDING = F.embedding.__code__


def _use(site: Site, table: Tensor, axis: int, index: Tensor) -> Use:
    return Use(site, table, index, index.shape[0], table.shape[axis], True)


def _is_row_major(table: Tensor) -> bool:
    """The result of a subscript has its dimensions in the order of the table's."""
    pairs = zip(table.shape, table.stride(), strict=True)
    strides = [stride for size, stride in pairs if size > 1 and stride]
    return strides == sorted(strides, reverse=True)


def _gathered(
    caller: FrameType, use: Use, axis: int, whole: Tensor | None = None, wraps: bool = False
) -> Tensor | None:
    site, table, _, count, rows, _ = use
    if not indices.is_worthwhile(use, caller):
        return None
    if wraps and not (table.is_contiguous() or _is_row_major(table)):
        return indices.leave(site, "the table is transposed")
    if (known := indices.ids_of(use, axis, whole, wraps)) is None:
        return None
    known.ids.usage.is_heavy |= policy.repays_following(table, count, use.work)
    source = table, axis, (known, rows), site.where
    if policy.repays_deferring(rows, count, table.numel() // rows, True):
        out = lazy.defer(Message.of_rows(*source, "always")._replace(strict=False))
    else:
        message = Message.of_rows(*source)
        out = lazy.follow(message.evaluate(), message._replace(copies="always", strict=False))
    disguise.hand_over(caller)
    return out


def _by_rows(caller: FrameType, site: Site, table: Any, dim: int, index: Any) -> Tensor | None:
    if evidence.is_ruled_out(site, table, dim, index):
        return None
    if (axis := indices.axis_of(table, dim, index)) is None or index.dim() != 1:
        return None
    use, wraps = _use(site, table, axis, index), site.callee == sites.SUBSCRIPT
    return _gathered(caller, use, axis, wraps=wraps) if evidence.is_graph_code(use) else None


def subscript(caller: FrameType | None, table: Any, given: Any) -> Tensor | None:
    if caller is None or (site := sites.of(caller)).callee != sites.SUBSCRIPT:
        return None
    return _by_rows(caller, site, table, *indices.only_index(given))


def index_select(caller: FrameType | None, table: Any, dim: int, index: Any) -> Tensor | None:
    if caller is None or (site := sites.of(caller)).callee != "index_select":
        return None
    return _by_rows(caller, site, table, dim, index)


def gather(
    caller: FrameType | None, table: Any, dim: int, index: Any, sparse_grad: bool = False
) -> Tensor | None:
    if caller is None or (site := sites.of(caller)).callee != "gather" or sparse_grad:
        return None
    if evidence.is_ruled_out(site, table, dim, index):
        return None
    axis = indices.axis_of(table, dim, index)
    if axis is None or (found := indices.column_of(table, axis, index)) is None:
        return None
    use, whole = _use(site, table, axis, found[0]), found[1]
    return _gathered(caller, use, axis, whole) if indices.is_graph_code(use, whole) else None


def embedding(caller: FrameType | None, table: Any, index: Any, *options: Any) -> Tensor | None:
    """The dispatcher leaves out options that have their defaults."""
    if options or evidence.knows_no_edges() or caller is None or caller.f_code is not _EMBEDDING:
        return None
    if indices.axis_of(table, 0, index) is None or (index.dim(), table.dim()) != (1, 2):
        return None
    use = _use(sites.outside_torch(caller), table, 0, index)
    if use.site.callee is None or not evidence.has_length_of_edges(use):
        return None
    return _gathered(caller, use, 0)


def _of_lazy(func: Any, table: Any, key: Any) -> Any:
    """A value per edge may be the table of a further gather, as on a line graph."""
    if type(key) is not Tensor or lazy.pending(table) is None:
        return shapes.view(func, table, key)
    if key.dim() != 1:  # an id without dimensions gives a view
        return NotImplemented
    rows, caller = lazy.contents(table), sites.frame_of_user(sys._getframe())
    site = sites.of(caller)
    out = _by_rows(caller, site, rows, 0, key) if site.callee == sites.SUBSCRIPT else None
    return rows[key] if out is None else out


HANDLERS = {Tensor.__getitem__: _of_lazy}
KERNELS = (
    Kernel("index.Tensor", subscript),
    Kernel("index_select", index_select),
    Kernel("gather", gather),
    Kernel("embedding", embedding),
)
