"""The steps that keep edges by their order: those up to a time, and the top k.

Each destination's edges come out ascending by value, and those with equal values by id.
"""

from __future__ import annotations

import torch
from torch import Tensor

from adaptive_gnn.sampling import arguments
from adaptive_gnn.sampling.programs import columns
from adaptive_gnn.sampling.programs.frames import Extraction, Part, Selection, Whole, Window
from adaptive_gnn.sampling.randomness import Key
from adaptive_gnn.sampling.temporal import Timeline

_ALL = 2**31


def _widened(values: Tensor) -> Tensor:
    """Exactly, in a type that every device sorts alike. Adding 0 turns -0.0 into 0.0."""
    return values.detach().double() + 0.0 if values.is_floating_point() else values.long()


def _comparable(values: Tensor) -> Tensor:
    if values.is_floating_point() and values.isnan().any():
        raise ValueError("the values that order the edges must not be NaN")
    return _widened(values)


def _ascending(frame: Part, values: Tensor, places: Tensor) -> Tensor:
    """``places``, sorted by destination, value and position."""
    keys = [values, frame.edges.owners]
    if not isinstance(frame, Extraction):
        keys.insert(0, frame.edges.edge_ids)
    for key in keys:
        places = places.index_select(0, key.index_select(0, places).argsort(stable=True))
    return places


def _top(begin: Tensor, end: Tensor, k: int | Tensor, largest: bool) -> tuple[Tensor, Tensor]:
    """The last or first ``k`` of each range."""
    if isinstance(k, Tensor):
        k = arguments.fanout_of_each(k, "k")
        k = k.masked_fill(k < 0, _ALL)
    elif k < 0:
        k = _ALL
    return (torch.maximum(begin, end - k), end) if largest else (begin, end.minimum(begin + k))


def keep_until(frame: Part, times: Tensor, cutoffs: Tensor) -> Selection:
    times = _comparable(times)
    kept = times <= _widened(cutoffs).to(times.dtype).index_select(0, frame.edges.owners)
    return Selection.at(frame, _ascending(frame, times, kept.nonzero().squeeze(1)))


def keep_top(frame: Part, values: Tensor, k: int | Tensor, largest: bool) -> Selection:
    offsets, owners = frame.offsets("edge", "dst"), frame.edges.owners
    begin, end = _top(offsets[:-1], offsets[1:], k, largest)
    ranks = torch.arange(len(owners), device=owners.device)
    kept = (ranks >= begin.index_select(0, owners)) & (ranks < end.index_select(0, owners))
    order = _ascending(frame, _comparable(values), ranks)
    return Selection.at(frame, order.index_select(0, kept.nonzero().squeeze(1)))


def sort_lists(whole: Whole, values: Tensor) -> Timeline:
    timeline = Timeline(whole.lists, _comparable(values))
    timeline.adjacency.max_degree = whole.lists.max_degree
    return timeline


def _starts(frame: Part, shift: int = 0) -> Tensor:
    return frame.lists.offsets[shift:].index_select(0, frame.frontier.ids).long()


def until_in_place(frame: Extraction, timeline: Timeline, cutoffs: Tensor) -> Window:
    """``keep_until`` by a search in the graph's sorted lists."""
    _, end = timeline.window(frame.frontier.ids, _widened(cutoffs).to(timeline.dtype))
    return Window(frame, timeline.adjacency, (_starts(frame), end))


def top_in_place(
    frame: Extraction | Window, timeline: Timeline, k: int | Tensor, largest: bool
) -> Selection:
    """``keep_top`` straight from the graph's sorted lists, in which a window lies too."""
    bounds = frame.bounds if isinstance(frame, Window) else (_starts(frame), _starts(frame, 1))
    window = _top(*bounds, k, largest)
    edges = columns.pick(timeline.adjacency, frame.frontier, -1, Key(0), window=window)
    return Selection(frame, edges)
