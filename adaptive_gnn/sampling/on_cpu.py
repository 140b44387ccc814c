"""Runs the Numba sampling kernels on the thread pool. on_gpu.py documents the functions."""

from __future__ import annotations

from functools import partial
from itertools import accumulate, pairwise
from typing import Any

import numpy as np
import torch
from torch import Tensor

from adaptive_gnn.device.host import memory
from adaptive_gnn.device.host.pool import run_ranges
from adaptive_gnn.sampling.adjacency import Adjacency
from adaptive_gnn.sampling.host import picks, relabel, scans, variates, walks, weight_tables
from adaptive_gnn.sampling.host.draws import ALGORITHMS, Array, Bias, Lists
from adaptive_gnn.sampling.randomness import Key
from adaptive_gnn.sampling.weights import Weights
from adaptive_gnn.sampling.work import Frontier, Hop, Leg, Spans

_EDGES_PER_TASK = 2**16
_ENTRIES_PER_TASK = 2**12
_NO_IDS = np.empty(0, np.int64)


def _array(tensor: Tensor | None, dtype: Any, *trailing: int) -> Array:
    return np.empty((0, *trailing), dtype) if tensor is None else tensor.numpy()


def _cut(first: int, last: int, step: int) -> list[tuple[int, int]]:
    return list(pairwise([*range(first, last, step), last]))


def _rows(spans: Spans) -> list[Array]:
    ends = zip(spans.values.numpy(), spans.begin.tolist(), spans.end.tolist(), strict=True)
    return [row[begin:end] for row, begin, end in ends]


def _key(key: Key, row: int) -> tuple[int, int, int]:
    return key.seed, key.batch + row, key.hop


def _lists(work: Hop | Leg) -> Lists:
    lists, weights = work.adjacency, work.weights
    offsets = lists.offsets.numpy()
    values = positives = peaks = tickets = buckets = None
    if weights is not None:
        values, (peaks, tickets, buckets) = weights.values, weights.tables(work.method.algorithm)
        positives = weights.positives if isinstance(work, Hop) else None
    wide = values is not None and values.dtype == torch.float64
    return Lists(
        offsets,
        lists.neighbours.numpy(),
        _array(lists.edge_ids, offsets.dtype),
        _array(None if wide else values, np.float32),
        _array(values if wide else None, np.float64),
        _array(positives, offsets.dtype),
        _array(peaks, np.float64),
        _array(tickets, np.int64).view(np.uint64),
        _array(buckets, offsets.dtype, 4),
        ALGORITHMS.index(work.method.algorithm),
    )


def _per_row(kernel: Any, weights: Weights, *arguments: Any) -> None:
    offsets = weights.adjacency.offsets.numpy()
    marks = np.arange(0, offsets[-1], _EDGES_PER_TASK, dtype=offsets.dtype)
    cuts = sorted({0, *offsets.searchsorted(marks).tolist(), len(offsets) - 1})
    run_ranges(partial(kernel, offsets, *arguments), list(pairwise(cuts)))


def find_peaks(weights: Weights) -> Tensor:
    peaks = memory.empty((weights.adjacency.num_rows,), torch.float64)
    _per_row(weight_tables.find_peaks, weights, weights.values.numpy(), peaks.numpy())
    return peaks


def issue_tickets(weights: Weights, peak_tickets: float) -> Tensor:
    tickets = memory.empty((len(weights.values) + 1,), torch.int64)
    tickets[0] = 0
    arguments = weights.values.numpy(), weights.peaks.numpy(), peak_tickets, tickets.numpy()
    _per_row(weight_tables.issue_tickets, weights, *arguments)
    return tickets


def fill_buckets(weights: Weights, tickets: Tensor) -> Tensor:
    lists = weights.adjacency
    buckets = memory.empty((lists.num_edges, 4), lists.dtype)
    arguments = lists.neighbours.numpy(), tickets.numpy().view(np.uint64), buckets.numpy()
    _per_row(weight_tables.fill_buckets, weights, *arguments)
    return buckets


def _frontiers(hop: Hop) -> list[picks.Frontier]:
    fanouts, fanout = (hop.fanout, 0) if isinstance(hop.fanout, Tensor) else (None, hop.fanout)
    per_entry = fanouts, *(hop.window or (None, None)), *(hop.streams or (None, None))

    def of(tensor: Tensor | None, batch: int) -> Array:
        return _NO_IDS if tensor is None else tensor.numpy()[batch]

    return [
        picks.Frontier._make((nodes, *(of(t, b) for t in per_entry), fanout, hop.replace))
        for b, nodes in enumerate(_rows(hop.frontier))
    ]


def count_picks(hop: Hop) -> Tensor:
    lists, frontiers, bound = _lists(hop), _frontiers(hop), hop.frontier.bound
    starts = np.zeros(len(frontiers) * bound + 1, np.int64)
    for batch, frontier in enumerate(frontiers):
        picks.count_picks(lists.offsets, lists.positives, frontier, starts[batch * bound + 1 :])
    return torch.from_numpy(starts).cumsum_(0)


def pick_edges(hop: Hop, starts: Tensor, edges: Spans, owners: Tensor, edge_ids: Tensor) -> None:
    lists, frontiers, bound = _lists(hop), _frontiers(hop), hop.frontier.bound
    totals, first_owners, begins = starts.numpy(), hop.frontier.begin.tolist(), edges.begin.tolist()
    edges.end.numpy()[:] = edges.begin.numpy() + np.diff(totals[::bound])
    scratch = np.empty(totals[-1] if hop.races else 0)
    planes = edges.values.numpy(), owners.numpy(), edge_ids.numpy()

    def work(first: int, last: int) -> None:
        b, first_entry = divmod(first, bound)
        out = tuple(plane[b, begins[b] :] for plane in planes)
        arguments = lists, frontiers[b], _key(hop.key, b), totals[b * bound :], out, scratch
        picks.pick_edges(*arguments, first_owners[b], first_entry, last - b * bound)

    spans = ((b * bound, b * bound + len(frontier.nodes)) for b, frontier in enumerate(frontiers))
    run_ranges(work, [task for span in spans for task in _cut(*span, _ENTRIES_PER_TASK)])


def insert_keys(table: Tensor, direct: bool, nodes: Spans) -> None:
    for slots, row in zip(table.numpy(), _rows(nodes), strict=True):
        relabel.insert_keys(slots, direct, row)


def label_keys(table: Tensor, direct: bool, nodes: Spans, keys: Spans) -> None:
    slots, values, ends = table.numpy(), nodes.values.numpy(), nodes.end.numpy()
    known, rows = nodes.begin.tolist(), _rows(keys)

    def work(b: int, _: int) -> None:
        ends[b] = relabel.label_keys(slots[b], direct, values[b], known[b], rows[b])

    run_ranges(work, _cut(0, len(rows), 1))


def walk(leg: Leg, nodes: Tensor, edge_ids: Tensor | None) -> None:
    lists, length = _lists(leg), nodes.shape[1] - 1
    ordered = leg.adjacency.sorted_neighbours if leg.factors else None
    back, near, far = leg.factors or (1.0, 1.0, 1.0)
    bias = Bias(_array(ordered, lists.offsets.dtype), back, near, far, leg.reverse_test)
    stops = leg.stop.numpy() if isinstance(leg.stop, Tensor) else np.full(length, leg.stop)
    out = nodes.numpy(), _array(edge_ids, np.int64, length)
    arguments = lists, bias, _key(leg.key, 0), out, stops, leg.restart, leg.stay, leg.steps

    def work(first: int, last: int) -> None:
        walks.walk(*arguments, np.empty((4, walks.ABREAST), np.int64), first, last)

    per_task = max(_EDGES_PER_TASK // (leg.steps[1] - leg.steps[0]), walks.ABREAST)
    run_ranges(work, _cut(0, len(nodes), per_task))


def draw_variates(key: Key, ids: Tensor, batches: Tensor | None, out: Tensor) -> None:
    arguments = key[:3], ids.numpy(), _array(batches, np.int64), out.numpy()
    run_ranges(partial(variates.draw_variates, *arguments), _cut(0, len(ids), _EDGES_PER_TASK))


def _columns(lists: Adjacency, frontier: Frontier) -> scans.Columns:
    entries = frontier.ids.numpy(), frontier.batches.numpy()
    return lists.offsets.numpy(), lists.neighbours.numpy(), *entries, lists.num_cols


def mark_neighbours(
    lists: Adjacency, frontier: Frontier, marks: Tensor, values: Tensor | None, sums: Tensor | None
) -> None:
    tables = marks.numpy(), _array(values, np.float32), _array(sums, np.float64)
    work = partial(scans.mark_neighbours, _columns(lists, frontier), *tables)
    run_ranges(work, list(pairwise([0, *accumulate(frontier.counts)])))


def find_marked(
    lists: Adjacency, frontier: Frontier, marks: Tensor, starts: Tensor, out: Tensor | None
) -> None:
    tables = marks.numpy(), starts.numpy(), _array(out, np.int64, 0)
    work = partial(scans.find_marked, _columns(lists, frontier), *tables)
    run_ranges(work, _cut(0, len(frontier.ids), _ENTRIES_PER_TASK))
