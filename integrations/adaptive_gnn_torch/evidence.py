"""Tells graph code from embeddings, permutations and the routing of tokens, which index too."""

from __future__ import annotations

import threading
import weakref
from collections import deque
from typing import Any, NamedTuple

import torch
from torch import Tensor

from adaptive_gnn.capture.eligibility import index_obstacle
from adaptive_gnn.device import mode
from adaptive_gnn.graph import recent
from adaptive_gnn.ir.operator import PLAIN_TYPES
from adaptive_gnn.planning import policy
from adaptive_gnn_torch.sites import Site

_RECENT = 4


class Use(NamedTuple):
    """A gather from a table, or a scatter onto one."""

    site: Site
    table: Tensor
    index: Tensor  # type: ignore[assignment]
    count: int  # type: ignore[assignment]
    rows: int
    is_gather: bool

    @property
    def work(self) -> int:
        return self.count * (self.table.numel() // self.rows)


class _Past(NamedTuple):
    """A use that keeps no tensor alive."""

    site: Site
    storage: weakref.ref[Any]
    view: tuple[Any, ...]
    dtype: torch.dtype
    rows: int
    is_gather: bool


class _Memory(threading.local):
    def __init__(self) -> None:
        self.uses: deque[_Past] = deque(maxlen=_RECENT)
        self.lengths: deque[int] = deque(maxlen=_RECENT)
        """Of the edge lists that were served last."""


_memory = _Memory()
_edge_lists: weakref.WeakKeyDictionary[Any, int] = weakref.WeakKeyDictionary()
"""The length of each, by its storage."""


def forget() -> None:
    global _memory
    _memory = _Memory()
    _edge_lists.clear()


def note_edges(count: int) -> None:
    if count not in _memory.lengths:
        _memory.lengths.append(count)


def knows_no_edges() -> bool:
    return not _memory.lengths and recent.is_empty()


def is_ruled_out(site: Site, table: Any, dim: Any, index: Any) -> bool:
    """The first test, which is all that most calls in a program without graphs pay."""
    if type(table) not in PLAIN_TYPES or type(index) not in PLAIN_TYPES:
        return True
    try:
        return index.numel() <= table.shape[dim] and not site.is_graph_code and knows_no_edges()
    except (IndexError, RuntimeError):  # no such dimension, or a nested tensor
        return True


def _is_half_of_a_pair(use: Use) -> bool:
    """A row of ``[2, E]`` or a column of ``[E, 2]``. A view in inference mode has no ``_base``."""
    index, count = use.index, use.count
    if index.untyped_storage().nbytes() != 2 * count * index.itemsize:
        return False
    if index.stride(0) == 2:  # which may also be each token's two experts
        return policy.may_be_nodes(use.rows) or policy.serves_every_size()
    return index.stride(0) == 1 and index.storage_offset() in (0, count)


def _mark(site: Site, storage: Any, count: int) -> None:
    site.is_graph_code, _edge_lists[storage] = True, count


def _has_other_end(use: Use) -> bool:
    """Whether a recent use has as many ids, but other ones, as two ends of the edges have."""
    site, index, storage = use.site, use.index, use.index.untyped_storage()
    view, is_round_trip = (index.storage_offset(), index.shape, index.stride()), False
    for past in _memory.uses:
        other = past.storage()
        if (
            other is None
            or past.site is site
            or (past.view[1], past.dtype, other.device) != (view[1], index.dtype, index.device)
            or (past.rows != use.rows and past.is_gather == use.is_gather)
        ):
            continue
        is_same = past.site in site.refuted or (other is storage and past.view == view)
        if not (is_same or index.equal(index.new_empty(0).set_(other, *past.view))):
            _mark(past.site, other, use.count)
            return True
        site.refuted.add(past.site)
        past.site.refuted.add(site)
        is_round_trip |= past.is_gather and not use.is_gather
    if is_round_trip:  # tokens are back from their experts, and the next layer has other ids
        _memory.uses.clear()
    else:
        now = _Past(site, weakref.ref(storage), view, index.dtype, use.rows, use.is_gather)
        _memory.uses.append(now)
    return False


def has_length_of_edges(use: Use) -> bool:
    if mode.must_repeat() or not (use.is_gather or use.count > use.rows):
        return False
    if use.count in _memory.lengths:
        return True
    return policy.may_repay_plain(use.table, use.count, use.work) and recent.has_pair(use.count)


def is_graph_code(use: Use) -> bool:
    site, table, index, count, rows, _ = use
    if count > rows and (_is_half_of_a_pair(use) or policy.is_huge(table, count, rows)):
        if not site.is_graph_code and policy.may_repay_plain(table, count, use.work):
            _mark(site, index.untyped_storage(), count)
        return True
    if mode.must_repeat():
        return False
    if site.is_graph_code:
        return True
    if not policy.may_repay_plain(table, count, use.work):
        return count in _memory.lengths and has_length_of_edges(use)
    if _edge_lists.get(index.untyped_storage()) == count or has_length_of_edges(use):
        return True
    if (
        count > rows
        and policy.may_be_nodes(rows)
        and type(table) is Tensor  # a parameter is an embedding
        and not (mode.replayed_step() or index_obstacle(index))
        and _has_other_end(use)
    ):
        _mark(site, index.untyped_storage(), count)
    return site.is_graph_code
