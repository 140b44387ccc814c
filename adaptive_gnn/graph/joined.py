"""The edges of several types as one list, in a number of calls that does not depend on theirs.

The types of a mini-batch take less time to join than to recognise one by one. So only the latest
list is kept, for the next layer, which compares its ids with a copy.
"""

from __future__ import annotations

import threading
from collections.abc import Callable, Sequence
from itertools import accumulate, chain
from typing import Any, TypeVar
from weakref import WeakKeyDictionary

import numpy as np
import torch
from torch import Tensor

from adaptive_gnn.device import devices, scope
from adaptive_gnn.graph import records
from adaptive_gnn.graph.graph import Graph
from adaptive_gnn.graph.ids import NARROW_LIMIT, Ids, building
from adaptive_gnn.graph.refillable import Refillable

_T = TypeVar("_T")

Layout = tuple[int, ...]
"""Of one type: how many edges it has, and then pairs of a number for the sources and one for the
destinations: how many there are, a step, and a start in each numbering. An id becomes
``start + step * id``."""

SPARE_ROWS = 64
"""In a padded capture, ends have a third row. It is 0 for a real edge. For any other it is one of
so many rows, counted from 1, that have to take its message in the place of either end."""


class _Latest:
    """It goes with the first index, and serves only the thread and the stream that made it."""

    def __init__(self) -> None:
        self.entries: WeakKeyDictionary[Any, tuple[Any, Tensor, Any]] = WeakKeyDictionary()
        records.dependants.add(self)

    def forget(self) -> None:
        self.entries = WeakKeyDictionary()


_latest = _Latest()


def sent(numbers: Any, device: torch.device) -> Tensor:
    """Integers from the host, without a wait for what the device has yet to do."""
    return torch.from_numpy(np.array(numbers, np.int64)).to(device, non_blocking=True)


def _ends(ids: Tensor, layouts: Sequence[Layout]) -> Tensor | None:
    table, total = sent([*zip(*layouts, strict=True)], ids.device), ids.shape[1]
    pairs = len(layouts[0]) // 2
    types = torch.repeat_interleave(table[0], output_size=total).expand(2 * pairs, total)
    spread = torch.gather(table[1:], 1, types, out=ids.new_empty(2 * pairs, total))
    spread = spread.view(pairs, 2, total)
    if not torch.equal(ids.remainder(spread[0]), ids):
        return None
    return torch.addcmul(spread[2:], ids, spread[1])


def _refilled_ends(
    step: scope.Scope, indices: Sequence[Tensor | None], layouts: Sequence[Layout]
) -> Tensor | None:
    """As :func:`_ends`, without a wait in the replays. See :data:`SPARE_ROWS` for padding."""
    given = [index for index in indices if index is not None]
    columns, device = [*zip(*layouts, strict=True)], given[0].device
    limits = [*accumulate(columns[0])]
    numbers = [*chain(limits, [0, *limits[:-1]], *columns[3:])]
    table = step.sent(numbers, device).view(-1, len(layouts))

    def located() -> tuple[Tensor, Tensor, Tensor, Tensor]:
        """Each edge's ids, whether it is real, its real numbers of nodes, and its numberings."""
        edges = torch.arange(limits[-1], device=device)
        types = torch.searchsorted(table[0, :-1], edges, right=True)
        real = step.real_lengths([*chain(*columns[:3])], device).view(3, -1)
        spread = torch.cat([real, table[1:]]).index_select(1, types)
        ids = _with_loops(indices, layouts, given[0])
        return ids, edges.sub_(spread[3]) < spread[0], spread[1:3], spread[4:]

    def are_valid() -> Tensor:
        ids, is_real, sizes, _ = located()
        return ~(((ids < 0) | (ids >= sizes)) & is_real).any()

    if not step.assumes(are_valid, given):
        return None
    ids, is_real, _, spread = located()
    spread = spread.view(len(spread) // 2, 2, limits[-1])
    ends = torch.addcmul(spread[1:], ids * is_real, spread[0])
    if not step.padding:
        return ends
    spare = torch.arange(limits[-1], device=device).remainder_(SPARE_ROWS).add_(1)
    return torch.cat([ends, spare.masked_fill_(is_real, 0).expand(len(ends), 1, -1)], 1)


def _with_loops(
    indices: Sequence[Tensor | None], layouts: Sequence[Layout], like: Tensor
) -> Tensor:
    pairs = [*zip(indices, layouts, strict=True)]
    longest = max([layout[0] for index, layout in pairs if index is None], default=0)
    loops = torch.arange(longest, device=like.device).expand(2, longest)
    return torch.cat([loops.narrow(1, 0, n) if ids is None else ids for ids, (n, *_) in pairs], 1)


def join(
    indices: Sequence[Tensor | None],
    layouts: Sequence[Layout],
    derive: Callable[[Tensor], _T],
    key: Any = None,
) -> _T | None:
    """``derive(ends)``, or None if an id is no node of its type. On a GPU it waits for their check.

    Args:
        indices: for each type an int64 ``edge_index``, or None for a loop on each node.
        derive: gets ``[numberings, 2, edges]``, each edge's source and destination.
        key: all else that ``derive`` depends on. With None, its result is not kept.
    """
    if any(layout[0] and not (layout[1] and layout[2]) for layout in layouts):
        return None
    given = [index for index in indices if index is not None]
    if step := scope.current():
        ends = _refilled_ends(step, indices, layouts)
        return None if ends is None else derive(ends)
    with building(given[0]):
        ids, storage = torch.cat(given, 1), given[0].untyped_storage()
        if key is not None:
            place = (threading.get_ident(), devices.current_stream(ids.get_device()))
            key = (key, place, layouts, [index is None for index in indices])
            kept = _latest.entries.get(storage)
            if kept is not None and kept[0] == key and torch.equal(kept[1], ids):
                found: _T = kept[2]
                return found
        _latest.forget()
        ends = _ends(
            _with_loops(indices, layouts, ids) if len(given) < len(indices) else ids, layouts
        )
        if ends is None:
            return None
        derived = derive(ends)
    if key is not None:
        _latest.entries[storage] = (key, ids, derived)
    return derived


def graph_of(src: Tensor, dst: Tensor, num_src: int, num_dst: int) -> Graph:
    """Of ends that :func:`join` has made."""
    dtype = torch.int32 if max(num_src, num_dst, src.shape[0]) < NARROW_LIMIT else torch.int64
    if scope.current():
        sides = [Refillable(ids.to(dtype), True, is_ours=True) for ids in (src, dst)]
        sides[0].highest, sides[1].highest = num_src - 1, num_dst - 1
        return Graph.of_ids(sides[0], sides[1], num_src, num_dst)
    with building(src):
        sources = Ids(src.to(dtype), 0, num_src - 1, False)
        return Graph.of_ids(sources, sources.like(dst.to(dtype), num_dst - 1), num_src, num_dst)
