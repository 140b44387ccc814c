"""The steps of a program that keep some edges. Those that give a frame take its parent first."""

from __future__ import annotations

import math
from typing import NamedTuple

import torch
from torch import Tensor

from adaptive_gnn.sampling import arguments
from adaptive_gnn.sampling.adjacency import Adjacency
from adaptive_gnn.sampling.methods import Method, choose_method, describe
from adaptive_gnn.sampling.programs import columns, compute
from adaptive_gnn.sampling.programs.frames import (
    IN_PLACE,
    Extraction,
    Part,
    Selection,
    Whole,
    Window,
)
from adaptive_gnn.sampling.randomness import Key, variates
from adaptive_gnn.sampling.weights import Weights
from adaptive_gnn.sampling.work import Frontier

_SURE = 4.0
"""``exp(-exp(x))`` is below float64's precision from here on."""


class Drawn(NamedTuple):
    keys: Tensor
    """Of the sources, ascending. Of a key that repeats, the first counts."""
    importance: Tensor
    """A source's has the expectation 1, counting 0 where it is not drawn."""


class Urn(NamedTuple):
    """Candidates for draws with replacement, in one row or in a row for each mini-batch."""

    weights: Weights
    chances: Tensor


def extract(whole: Whole, frontier: Frontier, layout: str) -> Extraction:
    return Extraction(whole, frontier, layout)


def keep_edges(frame: Part, mask: Tensor) -> Selection:
    return Selection.at(frame, mask.nonzero().squeeze(1))


def _checked(fanout: int | Tensor) -> int | Tensor:
    return arguments.fanout_of_each(fanout) if isinstance(fanout, Tensor) else fanout


def pick_edges(
    frame: Part,
    probs: Tensor | None,
    fanout: int | Tensor,
    replace: bool,
    key: Key,
    label: str,
    method: Method | None,
) -> Selection:
    """Samples from the frame's own edges, with a row for each frontier entry."""
    ids = frame.frontier.ids
    lists = Adjacency(frame.offsets("edge", "dst"), frame.edges.neighbours, None, frame.stride)
    if isinstance(frame, Extraction):
        lists.max_degree = frame.lists.max_degree  # a bound, which spares a wait
    weights = None if probs is None else Weights(lists, probs, name="probs")
    rows = frame.frontier._replace(ids=torch.arange(len(ids), device=ids.device))
    options = _checked(fanout), key.derive(label), weights, replace, method
    picked = columns.pick(lists, rows, *options)
    return Selection.at(frame, picked.edge_ids)


def prepare(whole: Whole, probs: Tensor) -> Weights:
    return Weights(whole.lists, probs, uses=whole.lists.num_rows, name="probs")


def pick_in_place(
    frame: Extraction | Window,
    weights: Weights | None,
    fanout: int | Tensor,
    replace: bool,
    key: Key,
    label: str,
    method: Method | None,
) -> Selection:
    """``pick_edges`` straight from the graph's lists. A window's draws are uniform."""
    lists, window = (frame.rows, frame.bounds) if isinstance(frame, Window) else (frame.lists, None)
    options = _checked(fanout), key.derive(label), weights, replace, method, window
    return Selection(frame, columns.pick(lists, frame.frontier, *options))


def fill_urn(frame: Part | Whole, probs: Tensor) -> Urn:
    nodes, places = frame.lists.num_cols, torch.arange(len(probs), device=probs.device)
    if isinstance(frame, Part):
        offsets = frame.offsets("src", "layer")
    else:
        offsets = torch.arange(2, device=probs.device) * nodes
    lists = Adjacency(offsets, places, None, len(places))
    lists.max_degree, wide = nodes, probs.double()
    weights = Weights(lists, wide, name="probs")
    totals = compute.reduce(frame, "layer", "sum", wide, "src")
    totals = totals.masked_fill(totals == 0, 1)
    return Urn(weights, wide / totals.index_select(0, frame.links("src", "layer")))


def draw_from_urn(
    frame: Part, urn: Urn, whole_graph: bool, size: int, key: Key, label: str
) -> Drawn:
    """Independent draws. A source's importance is its count over its expected count."""
    lists, batches, key = urn.weights.adjacency, frame.size("layer"), key.derive(label)
    rows = torch.arange(batches, device=lists.device)
    entries = Frontier.cut(torch.zeros_like(rows) if whole_graph else rows, 1)
    method = choose_method(describe(lists, urn.weights, key, batches, size))
    picked = columns.pick(
        lists, entries, size, key, urn.weights, True, method._replace(algorithm="inverse")
    )
    if whole_graph:
        keys = picked.edge_ids.add(picked.owners, alpha=frame.stride)
        keys, counts = keys.unique(return_counts=True)
        places = keys % frame.stride
    else:
        places, counts = picked.edge_ids.unique(return_counts=True)
        keys = frame.source_keys.index_select(0, places)
    return Drawn(keys, counts / (size * urn.chances.index_select(0, places)))


def draw_by_race(
    frame: Part,
    probs: Tensor,
    whole_graph: bool,
    size: int,
    key: Key,
    label: str,
    by_type: Tensor | None,
) -> Drawn:
    """Draws without replacement: the sources with the smallest ``-log(u) / probs``.

    Given the best value that lost, a source wins with a known probability. Its inverse is an
    unbiased importance, which ``1 / (size * probability of one draw)`` is not (Chen et al.,
    *Calibrate and Debias Layer-wise Sampling*).

    With ``by_type``, each type of node has a race of its own, for so many of at most ``size``.
    """
    count, probs = frame.size("layer"), probs.double()
    if whole_graph:
        keys, probs = torch.arange(count * len(probs), device=probs.device), probs.repeat(count)
    else:
        keys = frame.source_keys
    if not len(keys):
        return Drawn(keys, probs)
    batches, fixed = keys // frame.stride, probs.detach()
    races = batches
    if by_type is not None:
        assert frame.whole.types is not None
        races = frame.whole.types.nodes.of(keys % frame.stride).add_(batches, alpha=len(by_type))
        by_type, count = by_type.repeat(count), count * len(by_type)
    firsts = torch.searchsorted(races, torch.arange(count, device=keys.device))
    ranks = torch.arange(len(keys), device=keys.device).sub_(firsts.index_select(0, races))
    *extremes, last = torch.stack([*fixed.aminmax(), ranks.max().double()]).tolist()
    arguments.check_weights(extremes, "probs")

    noise = variates(keys % frame.stride, key.derive(label), batches).log_().neg_().log_()
    scores, width = fixed.log().sub_(noise), int(last) + 2
    padded = scores.new_full((count * width,), -math.inf)
    padded.index_copy_(0, ranks.add_(races, alpha=width), scores)
    best = padded.view(count, width).topk(min(size + 1, width), sorted=by_type is not None).values
    if by_type is not None:
        best = best.gather(1, by_type.clamp(max=width - 1)[:, None])
    bars = best.amin(1).index_select(0, races)
    won = (scores > bars).nonzero().squeeze(1)
    margins = probs.index_select(0, won).log() - bars.index_select(0, won)
    return Drawn(keys.index_select(0, won), -1 / (-margins.clamp(max=_SURE).exp()).expm1())


def add_seeds(frame: Part, drawn: Drawn, seeds: Frontier) -> Drawn:
    """The mini-batch's own nodes are there for certain, so their importance is 1."""
    certain = seeds.ids.add(seeds.batches, alpha=frame.stride)
    keys, order = torch.cat([certain, drawn.keys]).sort(stable=True)
    factors = torch.cat([drawn.importance.new_ones(len(certain)), drawn.importance])
    return Drawn(keys, factors.index_select(0, order))


def keep_sources(frame: Part, drawn: Drawn) -> Selection:
    if frame.layout == IN_PLACE:
        return Selection(frame, columns.edges_from(frame.lists, frame.frontier, drawn.keys))
    found = frame.sources_among(drawn.keys)
    return keep_edges(frame, found.index_select(0, frame.links("edge", "src")))


def importance(frame: Part, side: str, drawn: Drawn, dtype: torch.dtype) -> Tensor:
    places = torch.searchsorted(drawn.keys, frame.source_keys)
    return drawn.importance.index_select(0, places).to(dtype)
