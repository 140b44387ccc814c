"""The steps that treat each type of a destination's edges by itself. Those edges are a *run*."""

from __future__ import annotations

from typing import NamedTuple

import torch
from torch import Tensor

from adaptive_gnn.sampling import arguments
from adaptive_gnn.sampling.adjacency import Adjacency
from adaptive_gnn.sampling.one_hop import Edges
from adaptive_gnn.sampling.programs import columns
from adaptive_gnn.sampling.programs.frames import Extraction, Frame, Part, Selection, Whole
from adaptive_gnn.sampling.randomness import Key
from adaptive_gnn.sampling.weights import Weights
from adaptive_gnn.sampling.work import Frontier


class Runs(NamedTuple):
    of_nodes: Adjacency
    """The runs of each destination."""
    lists: Adjacency
    """The edges of each run."""
    types: Tensor


def table(whole: Whole, numbers: tuple[int, ...]) -> Tensor:
    return torch.tensor(numbers, dtype=torch.int64, device=whole.lists.device)


def _keys(frame: Frame, whole: Whole) -> tuple[Tensor, int]:
    """``destination * types + type`` for each edge, and the number of types."""
    owners = frame.links("edge", "dst")
    if whole.types is None:
        return owners.long(), 1
    ids, ranges = frame.ids("edge"), whole.types.edges
    ids = torch.arange(len(owners), device=owners.device) if ids is None else ids
    return ranges.of(ids).add_(owners, alpha=len(ranges)), len(ranges)


def count(frame: Part, side: str) -> Tensor:
    """For each edge, the length of its run."""
    keys, types = _keys(frame, frame.whole)
    lengths = keys.new_zeros(frame.size("dst") * types)
    return lengths.index_add_(0, keys, torch.ones_like(keys)).index_select(0, keys)


def _runs(frame: Frame, keys: Tensor, types: int, neighbours: Tensor) -> Runs:
    """From keys that ascend, with one wait."""
    starts = keys.diff(prepend=keys[:1] - 1).nonzero().squeeze(1)
    keys, device = keys.index_select(0, starts), keys.device
    firsts = torch.searchsorted(keys, torch.arange(frame.size("dst") + 1, device=device) * types)
    of_nodes = Adjacency(firsts, torch.arange(len(keys), device=device), None, len(keys))
    offsets = torch.cat([starts, starts.new_full((1,), len(neighbours))])
    lists = Adjacency(offsets, neighbours, None, frame.lists.num_cols)
    of_nodes.max_degree = types
    return Runs(of_nodes, lists, keys % types)


def find_runs(whole: Whole) -> Runs:
    return _runs(whole, *_keys(whole, whole), whole.lists.neighbours)


def _pick(
    runs: Runs,
    frontier: Frontier,
    weights: Weights | None,
    fanout: int | Tensor,
    by_type: Tensor | None,
    replace: bool,
    key: Key,
) -> Edges:
    """The fan-out is one number, one for each destination, or else ``by_type``."""
    ids, owners, _ = columns.pick(runs.of_nodes, frontier, -1, Key(0))
    offsets = torch.searchsorted(owners, frontier.offsets)
    rows = Frontier(ids, frontier.batches.index_select(0, owners), offsets, offsets.diff().tolist())
    if by_type is not None:
        fanout = by_type.index_select(0, runs.types.index_select(0, ids))
    elif isinstance(fanout, Tensor):
        fanout = arguments.fanout_of_each(fanout).index_select(0, owners)
    edges = columns.pick(runs.lists, rows, fanout, key, weights, replace)
    return edges._replace(owners=owners.index_select(0, edges.owners))


def pick_edges(
    frame: Part,
    probs: Tensor | None,
    fanout: int | Tensor,
    by_type: Tensor | None,
    replace: bool,
    key: Key,
    label: str,
) -> Selection:
    """Samples from each run of the frame's own edges."""
    keys, types = _keys(frame, frame.whole)
    keys, order = keys.sort(stable=True)
    runs = _runs(frame, keys, types, frame.edges.neighbours.index_select(0, order))
    weights = None
    if probs is not None:
        weights = Weights(runs.lists, probs.index_select(0, order), name="probs")
    rows = frame.frontier._replace(ids=torch.arange(frame.size("dst"), device=keys.device))
    picked = _pick(runs, rows, weights, fanout, by_type, replace, key.derive(label))
    return Selection.at(frame, order.index_select(0, picked.edge_ids))


def pick_in_place(
    frame: Extraction,
    runs: Runs,
    fanout: int | Tensor,
    by_type: Tensor | None,
    replace: bool,
    key: Key,
    label: str,
) -> Selection:
    """A uniform ``pick_edges`` straight from the graph's lists."""
    options = fanout, by_type, replace, key.derive(label)
    return Selection(frame, _pick(runs, frame.frontier, None, *options))
