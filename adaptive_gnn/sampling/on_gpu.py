"""Launches the CUDA sampling kernels. Nothing here waits for the device."""

from __future__ import annotations

import struct
from typing import Any

import torch
from torch import Tensor

from adaptive_gnn.device import launcher
from adaptive_gnn.ir.operator import dtype_name
from adaptive_gnn.sampling.adjacency import Adjacency
from adaptive_gnn.sampling.methods import LANES
from adaptive_gnn.sampling.randomness import Key
from adaptive_gnn.sampling.weights import Weights
from adaptive_gnn.sampling.work import Frontier, Hop, Leg, Spans
from cupy_kernels.geometry import sampling_blocks
from cupy_kernels.source import SamplingSettings, sampling_source

_NO_SPANS = (None,) * 5


def _word(value: Any) -> Any:
    if isinstance(value, Tensor):
        return value.data_ptr()
    if isinstance(value, float):
        return struct.unpack("q", struct.pack("d", value))[0]
    return value or 0


def _launch(name: str, settings: SamplingSettings, like: Tensor, blocks: int, *fields: Any) -> None:
    """``fields`` are those of the kernel's ``Args``, in order."""
    if blocks:
        kernel = launcher.load(sampling_source, like.get_device(), name, settings)
        launcher.launch(kernel, blocks, list(map(_word, fields)))


def _settings(adjacency: Adjacency, weights: Weights | None, *rest: Any) -> SamplingSettings:
    weight = "float32" if weights is None else dtype_name(weights.values.dtype)
    return SamplingSettings(dtype_name(adjacency.dtype), weight, *rest)


def _spans(spans: Spans) -> tuple[Any, ...]:
    return spans.values, spans.begin, spans.end, spans.values.stride(0), spans.bound


def _lists_and_key(work: Hop | Leg) -> tuple[Any, ...]:
    lists, weights = work.adjacency, work.weights
    tables: tuple[Tensor | None, ...] = (None,) * 5
    if weights is not None:
        positives = weights.positives if isinstance(work, Hop) else None
        tables = (weights.values, positives, *weights.tables(work.method.algorithm))
    return lists.offsets, lists.neighbours, lists.edge_ids, *tables, lists.num_rows, *work.key[:3]


def _per_edge(name: str, weights: Weights, peak_tickets: float = 0.0, **tables: Tensor) -> None:
    lists = weights.adjacency
    fields = (
        *(lists.offsets, lists.neighbours, lists.rows, weights.values),
        *map(tables.get, ("peaks", "tickets", "deficits", "surpluses", "buckets")),
        *(peak_tickets, lists.num_edges),
    )
    blocks = sampling_blocks(1, lists.num_edges)
    _launch(name, _settings(lists, weights), lists.offsets, blocks, *fields)


def find_peaks(weights: Weights) -> Tensor:
    peaks = weights.values.new_zeros(weights.adjacency.num_rows, dtype=torch.float64)
    _per_edge("find_peaks", weights, peaks=peaks)
    return peaks


def issue_tickets(weights: Weights, peak_tickets: float) -> Tensor:
    tickets = weights.values.new_empty(len(weights.values) + 1, dtype=torch.int64)
    _per_edge("issue_tickets", weights, peak_tickets, peaks=weights.peaks, tickets=tickets)
    return tickets


def fill_buckets(weights: Weights, tickets: Tensor) -> Tensor:
    sums = {"deficits": torch.empty_like(tickets), "surpluses": torch.empty_like(tickets)}
    _per_edge("split_tickets", weights, 0.0, tickets=tickets, **sums)
    for counts in sums.values():
        counts.cumsum_(0)
    buckets = weights.adjacency.neighbours.new_empty(len(weights.values), 4)
    _per_edge("fill_buckets", weights, 0.0, tickets=tickets, buckets=buckets, **sums)
    return buckets


def _hop(hop: Hop) -> tuple[Any, ...]:
    fanouts, fanout = (hop.fanout, 0) if isinstance(hop.fanout, Tensor) else (None, hop.fanout)
    per_entry = fanouts, *(hop.window or (None, None)), *(hop.streams or (None, None))
    return *_lists_and_key(hop), *_spans(hop.frontier), *per_entry, fanout, hop.replace


def count_picks(hop: Hop) -> Tensor:
    """``[batches * frontier.bound + 1]``: where each entry's edges start, over all batches."""
    nodes, _, _, bound = hop.frontier
    starts = nodes.new_empty(len(nodes) * bound + 1)
    settings, blocks = _settings(hop.adjacency, None), sampling_blocks(len(nodes), bound)
    _launch("count_picks", settings, nodes, blocks, *_hop(hop), starts, *_NO_SPANS, 0, 0, 0)
    return starts.cumsum_(0)


def pick_edges(hop: Hop, starts: Tensor, edges: Spans, owners: Tensor, edge_ids: Tensor) -> None:
    """Fills ``edges`` with neighbours and sets its ends. The other two are laid out alike."""
    batches, lanes = len(owners), LANES[hop.method.granularity]
    scratch = starts.new_empty(batches * edges.bound) if hop.races else None
    fields = *_hop(hop), starts, *_spans(edges), owners, edge_ids, scratch
    settings = _settings(hop.adjacency, hop.weights, hop.method.algorithm, lanes)
    blocks = sampling_blocks(batches, hop.frontier.bound, lanes)
    _launch("pick_edges", settings, starts, blocks, *fields)
    blocks = sampling_blocks(batches, edges.bound)
    _launch("gather_picks", _settings(hop.adjacency, None), starts, blocks, *fields)


def insert_keys(table: Tensor, direct: bool, nodes: Spans) -> None:
    """Enters nodes that are numbered from 0 into an empty table."""
    fields = *_spans(nodes), *_spans(nodes), table, table.shape[1], direct, 0, 0, 0, 0
    blocks = sampling_blocks(len(table), nodes.bound)
    _launch("insert_keys", SamplingSettings(), table, blocks, *fields)


def label_keys(table: Tensor, direct: bool, nodes: Spans, keys: Spans) -> None:
    """Replaces ``keys`` by numbers, and puts the new ones in ``nodes``, whose ends it sets."""
    batches, tiles = len(table), -(-keys.bound // 32)
    slots, ranks = table.new_empty(2, batches * keys.bound)
    masks, starts = table.new_empty(batches * tiles), keys.values.new_empty(batches * tiles + 1)
    scratch = slots, ranks, masks, starts
    fields = *_spans(keys), *_spans(nodes), table, table.shape[1], direct, *scratch
    launch = SamplingSettings(), table, sampling_blocks(batches, keys.bound)
    _launch("insert_keys", *launch, *fields)
    _launch("mark_firsts", *launch, *fields)
    starts.cumsum_(0)
    _launch("label_keys", *launch, *fields)


def walk(leg: Leg, nodes: Tensor, edge_ids: Tensor | None) -> None:
    stops = (leg.stop, 0.0) if isinstance(leg.stop, Tensor) else (None, leg.stop)
    ordered = leg.adjacency.sorted_neighbours if leg.factors else None
    fields = (
        *(*_lists_and_key(leg), ordered, nodes, edge_ids, *stops, leg.restart),
        *(leg.factors or (1.0, 1.0, 1.0)),
        *(leg.stay, leg.reverse_test, len(nodes), nodes.shape[1] - 1, *leg.steps),
    )
    flags = leg.factors is not None, edge_ids is not None
    settings = _settings(leg.adjacency, leg.weights, leg.method.algorithm, 1, *flags)
    _launch("walk", settings, nodes, sampling_blocks(1, len(nodes)), *fields)


def draw_variates(key: Key, ids: Tensor, batches: Tensor | None, out: Tensor) -> None:
    fields = *key[:3], ids, batches, out, len(ids)
    _launch("draw_variates", SamplingSettings(), ids, sampling_blocks(1, len(ids)), *fields)


def _scan(name: str, lists: Adjacency, frontier: Frontier, weight: str, *fields: Any) -> None:
    count, settings = len(frontier.ids), SamplingSettings(dtype_name(lists.dtype), weight)
    columns = lists.offsets, lists.neighbours, frontier.ids, frontier.batches, count, lists.num_cols
    _launch(name, settings, frontier.ids, sampling_blocks(1, count, 32), *columns, *fields)


def mark_neighbours(
    lists: Adjacency, frontier: Frontier, marks: Tensor, values: Tensor | None, sums: Tensor | None
) -> None:
    """Sets the frontier's neighbours in ``marks``, ``[batches * num_cols]``.

    ``values``, by position, are added to ``sums``, which is float64 and laid out like ``marks``.
    """
    weight = "float32" if values is None else dtype_name(values.dtype)
    _scan("mark_neighbours", lists, frontier, weight, marks, values, sums, 0, 0, 0)


def find_marked(
    lists: Adjacency, frontier: Frontier, marks: Tensor, starts: Tensor, out: Tensor | None
) -> None:
    """Without ``out``, counts each entry's edges to marked neighbours in ``starts[1:]``.

    Given the running totals, it fills ``out`` with their neighbours, owners and positions.
    """
    total = 0 if out is None else out.shape[1]
    _scan("find_marked", lists, frontier, "float32", marks, 0, 0, starts, out, total)
