"""Puts one mini-batch together from the spill and the cache."""

from __future__ import annotations

import math
from collections.abc import Iterator
from functools import partial
from itertools import accumulate
from typing import Any

import numpy as np
import torch
from torch import Tensor

from adaptive_gnn.storage.format.integers import Array
from adaptive_gnn.storage.format.manifest import DTYPES, RowType
from adaptive_gnn.storage.kernels import caching, hops, pages
from adaptive_gnn.storage.loading.crew import Crew
from adaptive_gnn.storage.loading.group import Sample
from adaptive_gnn.storage.loading.memory import carve, mapped, output, whole_pages
from adaptive_gnn.storage.loading.meter import Meter
from adaptive_gnn.storage.loading.setup import Setup
from adaptive_gnn.storage.loading.spill import Piece, Spill

_IN_ORDER = np.empty(0, np.int32)

Part = tuple[Piece | Array, Array]
"""Some rows, as a spilled piece or as slots of the cache in RAM, and their places."""


def typed(data: Tensor, count: int, kind: RowType) -> Tensor:
    dtype, shape = DTYPES[kind.dtype], (count, *kind.shape)
    if not math.prod(shape):
        return torch.empty(shape, dtype=dtype, device=data.device)
    return data.view(-1).view(torch.uint8).view(dtype).view(shape)


class Assembler:
    def __init__(self, setup: Setup, spill: Spill, crew: Crew, meter: Meter) -> None:
        self._setup, self._bounds, self._crew, self._meter = setup, setup.bounds, crew, meter
        self._spill, self._record = spill, mapped(self._bounds.largest_record())
        self._order = mapped(whole_pages(4 * self._bounds.nodes))
        self._indices = mapped(5 * (self._bounds.nodes + 1), np.int32).reshape(5, -1)
        self._pieces = [mapped(setup.plan.piece) for _ in range(crew.size)]

    def assemble(self, sample: Sample) -> tuple[dict[str, Tensor], Any]:
        """Its tensors by name, and the event after which they are complete, if there is one."""
        transfers = self._setup.transfers
        if transfers is None:
            return self._tensors(sample), None
        with transfers.streaming():
            return self._tensors(sample), transfers.mark()

    def _tensors(self, sample: Sample) -> dict[str, Tensor]:
        manifest, transfers, count = self._bounds.manifest, self._setup.transfers, sample.size
        place = torch.from_numpy if transfers is None else transfers.upload
        order = self._spill.read(sample.pieces["order"][0], self._order).view(np.int32)
        edge_index, edge_ids = self._edges(sample)
        tensors = {"edge_index": place(edge_index), "edge_ids": place(edge_ids)}
        node_ids, stored = output(count, np.int64), self._indices.reshape(-1).view(np.uint8)
        self._column("user_ids", sample, order, stored)
        pages.widen(stored, manifest.node_width, manifest.node_width, node_ids)
        tensors["node_ids"] = place(node_ids)
        if manifest.labels is not None:
            labels = output(count * manifest.labels.size)
            self._column("labels", sample, order, labels)
            tensors["y"] = typed(place(labels), count, manifest.labels)
        if manifest.features is not None:
            tensors["x"] = typed(self._features(sample, order), count, manifest.features)
        return tensors

    def _edges(self, sample: Sample) -> tuple[Array, Array]:
        count, setup, at = sum(hop.picks for hop, _ in sample.hops), self._setup, 0
        # The largest tensor comes from the recycler, which so learns when a mini-batch is dropped.
        is_largest = setup.transfers is None and not setup.plan.row_size
        memory = setup.recycler.lend(16 * count) if is_largest else output(16 * count)
        edge_index, edge_ids = memory.view(np.int64).reshape(2, count), output(count, np.int64)
        for hop, piece in sample.hops:
            record = self._spill.read(piece, self._record)
            counts, places, ids = carve(record, *self._bounds.record(hop))
            edge_index[0, at : at + hop.picks], edge_ids[at : at + hop.picks] = places, ids
            hops.repeat_owners(counts, hop.known - hop.entries, edge_index[1, at:])
            at += hop.picks
        return edge_index, edge_ids

    def _spilled(self, name: str, sample: Sample, places: Array) -> Iterator[Part]:
        for piece in sample.pieces[name]:
            rows = piece.size // self._bounds.columns[name]
            yield piece, places[:rows]
            places = places[rows:]

    def _copy(self, parts: list[Part], size: int, out: Array, packed: bool = False) -> None:
        """Copies rows of ``size`` bytes to their places, or if ``packed`` one after another."""
        starts = [0, *accumulate(len(places) * size for _, places in parts)]

        def copy(i: int, hand: int) -> None:
            source, places = parts[i]
            target = (out[starts[i] :], _IN_ORDER) if packed else (out, places)
            if not isinstance(source, Piece):
                pages.move_rows(self._setup.cache.rows, source, *target, size)
            elif packed:
                out[starts[i] : starts[i + 1]] = self._spill.read(source, self._pieces[hand])
            else:
                rows = self._spill.read(source, self._pieces[hand])
                pages.move_rows(rows, _IN_ORDER, *target, size)

        self._crew.run(copy, len(parts))

    def _column(self, name: str, sample: Sample, order: Array, out: Array) -> None:
        self._copy(list(self._spilled(name, sample, order)), self._bounds.columns[name], out)

    def _sources(self, sample: Sample, order: Array) -> tuple[list[Part], Array, Array]:
        """The parts that come from the host, and the places and slots of those on the device."""
        cache, found = self._setup.cache, [order[:0]] * 4
        misses = order
        if "codes" in sample.pieces:
            codes = self._spill.read(sample.pieces["codes"][0], self._record).view(np.int32)
            *hits, misses = self._indices
            misses = misses[: caching.select(codes, order, -1, 0, hits[0], misses)]
            for at, low, high in ((0, cache.gpu_rows, cache.slots), (2, 0, cache.gpu_rows)):
                if low < high:
                    count = caching.select(codes, order, low, high, hits[at], hits[at + 1])
                    found[at : at + 2] = hits[at][:count], hits[at + 1][:count]
        slots, places, gpu_slots, gpu_places = found
        self._meter.add(feature_rows=len(order), ram_hits=len(slots), gpu_hits=len(gpu_slots))
        parts = list(self._spilled("features", sample, misses))
        step = self._setup.plan.piece // self._setup.plan.row_size
        parts += [(slots[i : i + step], places[i : i + step]) for i in range(0, len(slots), step)]
        # Mixed, so that some threads copy while the others wait for the disk.
        spilled = len(sample.pieces["features"])
        turns = [i / spilled for i in range(spilled)]
        turns += [i / (len(parts) - spilled) for i in range(len(parts) - spilled)]
        return [parts[i] for i in np.argsort(turns)], gpu_places, gpu_slots

    def _features(self, sample: Sample, order: Array) -> Tensor:
        transfers, size = self._setup.transfers, self._setup.plan.row_size
        if not size:
            return torch.empty(0, device=transfers.device if transfers else "cpu")
        parts, gpu_places, gpu_slots = self._sources(sample, order)
        if transfers is None:
            memory = self._setup.recycler.lend(sample.size * size)
            self._copy(parts, size, memory)
            return torch.from_numpy(memory)
        out, step = transfers.empty_rows(sample.size), transfers.stage // self._setup.plan.piece
        if len(gpu_slots):
            transfers.copy_cached(out, gpu_places, gpu_slots)
        if parts:
            joined = self._record.view(np.int32)[: sample.size - len(gpu_slots)]
            places = transfers.upload(np.concatenate([p for _, p in parts], out=joined)).long()
        for first in range(0, len(parts), step):
            chunk = parts[first : first + step]
            rows = sum(len(some) for _, some in chunk)
            transfers.put_rows(out, places[:rows], partial(self._copy, chunk, size, packed=True))
            places = places[rows:]
        return out
