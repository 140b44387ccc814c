"""Samples a group of mini-batches together, so that each hop passes over the topology once."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field

import numpy as np

from adaptive_gnn.cpu import relabel
from adaptive_gnn.sampling.randomness import Key
from adaptive_gnn.storage.errors import StoreError
from adaptive_gnn.storage.format.integers import Array
from adaptive_gnn.storage.format.tables import Table
from adaptive_gnn.storage.kernels import hops, pages
from adaptive_gnn.storage.loading.bounds import Bounds, Hop
from adaptive_gnn.storage.loading.crew import Crew
from adaptive_gnn.storage.loading.memory import carve, mapped, whole_pages
from adaptive_gnn.storage.loading.requests import Fetch, shift_for, sort_keys
from adaptive_gnn.storage.loading.scanner import Scanner
from adaptive_gnn.storage.loading.spill import Piece, Spill


@dataclass
class Sample:
    """A mini-batch on its way. Its nodes are in the arena, and everything else in the spill."""

    number: int
    num_nodes: list[int]
    at: int = 0
    """Where its stored ids start in the arena: by place as int64, and in the end sorted."""
    hops: list[tuple[Hop, Piece]] = field(default_factory=list)
    pieces: dict[str, list[Piece]] = field(default_factory=dict)
    """``order`` has the place of each sorted node, and ``codes`` its slot in the cache or -1.
    A column has the rows that are not cached, in sorted order."""

    @property
    def size(self) -> int:
        return sum(self.num_nodes)


class Sampler:
    """Each stage gives every mini-batch a zone of the arena. The last ones of a group drop out
    where room runs short, but room for the largest possible mini-batch is kept for the first."""

    def __init__(
        self,
        tables: Mapping[str, Table],
        bounds: Bounds,
        arena: Array,
        scanner: Scanner,
        crew: Crew,
        labellers: int,
    ) -> None:
        self._tables, self._bounds, self._scanner, self._crew = tables, bounds, scanner, crew
        self._arena, self._words = arena, arena.view(np.int64)
        self._scratch = [mapped(bounds.scratch_bytes()) for _ in range(labellers)]
        self._record = bounds.largest_record()
        self._reserve, self._spill_reserve = bounds.arena_bytes(), bounds.spill_bytes()
        self._base = self._top = 0
        self._group: list[Sample] = []
        self._need = self._reserve // 4
        """Of one mini-batch, as last seen. Too low a guess wastes only the early hops."""

    def capacity(self, base: int) -> int:
        """About how many mini-batches fit in the arena from ``base`` on."""
        room = len(self._arena) - self._reserve - base
        return 0 if room < 0 else 1 + room // max(self._need, 1)

    def sample(
        self, seeds: Sequence[tuple[int, Array]], key: Key, base: int, spill: Spill
    ) -> tuple[list[Sample], int]:
        """The first of these numbered mini-batches, and where their sorted nodes end."""
        self._base, self._top, self._need = base, base, 0
        self._group = [Sample(number, [len(ids)]) for number, ids in seeds]
        self._look_up([ids for _, ids in seeds])
        for hop in range(len(self._bounds.fanouts)):
            self._hop(key._replace(hop=hop), spill)
        self._sort(spill)
        return self._group, self._top

    def with_scratch(self, work: Callable[[int, Array], None], tasks: int) -> None:
        self._crew.run(lambda b, hand: work(b, self._scratch[hand]), tasks, len(self._scratch))

    def _keep(self, sizes: Sequence[int], used: int, room: int) -> list[int]:
        """Drops the mini-batches that do not fit, and returns where the others start and end."""
        starts = [used]
        for size in sizes[: len(self._group)]:
            if len(starts) > 1 and starts[-1] + size > room:
                break
            starts.append(starts[-1] + size)
        del self._group[len(starts) - 1 :]
        return starts

    def _zones(self, sizes: Sequence[int]) -> list[int]:
        wanted = self._top - self._base + sum(sizes)
        self._need = max(self._need, wanted // len(self._group))
        *zones, self._top = self._keep(sizes, self._top, len(self._arena) - self._reserve)
        return zones

    def _each(self, work: Callable[[int, Array], None]) -> None:
        self.with_scratch(work, len(self._group))

    def _ids(self, at: int, count: int) -> Array:
        return self._words[at // 8 : at // 8 + count]

    def _fetch(self, name: str, zones: list[int], counts: Sequence[int], rows: int = 1) -> None:
        """A zone starts with its keys, and the rows arrive behind them."""
        table = self._tables[name]
        spans = [(at // 8, at // 8 + count) for at, count in zip(zones, counts, strict=False)]
        target = self._arena, [8 * end for _, end in spans]
        self._scanner.scan(table, [Fetch(self._words, spans, shift_for(table.rows), *target)], rows)

    def _gather_up(self, zones: list[int], itemsize: int) -> None:
        """Moves the nodes from the start of each zone to the base, and frees the rest."""
        self._top, arena = self._base, self._arena.data
        for sample, at in zip(self._group, zones, strict=False):
            size, sample.at = itemsize * sample.size, self._top
            arena[self._top : self._top + size] = arena[at : at + size]
            self._top += -(-size // 8) * 8

    def _check(self, holds: bool, name: str) -> None:
        if not holds:
            raise StoreError(f"{self._tables[name].file} does not agree with the manifest")

    def _look_up(self, seeds: Sequence[Array]) -> None:
        table, counts = self._tables["stored_ids"], [len(ids) for ids in seeds]
        zones = self._zones([16 * count + 8 for count in counts])
        for at, ids in zip(zones, seeds, strict=False):
            sort_keys(ids, shift_for(table.rows), self._ids(at, len(ids)))
        self._fetch("stored_ids", zones, counts)
        for at, count in zip(zones, counts, strict=False):
            ids = self._ids(at, count)
            pages.widen(self._arena[at + 8 * count :], table.row_size, table.row_size, ids)
            self._check(0 <= ids.min() <= ids.max() < table.rows, "stored_ids")
        self._gather_up(zones, 8)

    def _find_lists(self, number: int) -> tuple[list[Array], list[Hop]]:
        """Where the list of each entry of each frontier begins and ends, and the hop's sizes."""
        bounds, group, table = self._bounds, self._group, self._tables["offsets"]
        entries = [s.size if bounds.expand == "all" else s.num_nodes[-1] for s in group]
        zones = self._zones([bounds.spans_bytes(count) for count in entries])

        def ask(b: int, _: Array) -> None:
            frontier = self._ids(group[b].at, group[b].size)[group[b].size - entries[b] :]
            sort_keys(frontier, shift_for(table.rows), self._ids(zones[b], entries[b]))

        self._each(ask)
        self._fetch("offsets", zones, entries, rows=2)
        spans, sizes = [], []
        for sample, at, count in zip(group, zones, entries, strict=False):
            stored = self._arena[at + 8 * count :]
            wide = self._ids(at + bounds.spans_bytes(count) - 16 * count, 2 * count)
            pages.widen(stored, table.row_size, table.row_size, wide)
            picks = hops.count_picks(wide, bounds.fanouts[number], bounds.manifest.num_edges)
            self._check(0 <= picks <= bounds.hops[number].picks, "offsets")
            spans.append(wide)
            sizes.append(Hop(sample.size, count, picks))
        return spans, sizes

    def _hop(self, key: Key, spill: Spill) -> None:
        bounds, group = self._bounds, self._group
        spans, sizes = self._find_lists(key.hop)
        records = [bounds.record_bytes(size) for size in sizes]
        self._keep(records, spill.used, spill.room - self._spill_reserve)
        zones = self._zones([bounds.picks_bytes(size) for size in sizes[: len(group)]])

        def pick(b: int, _: Array) -> None:
            keys, random = self._ids(zones[b], sizes[b].picks), (key.seed, group[b].number, key.hop)
            hops.pick_positions(spans[b], bounds.fanouts[key.hop], random, keys)
            sort_keys(keys, shift_for(bounds.manifest.num_edges), keys)

        def label(b: int, scratch: Array) -> None:
            self._label(group[b], sizes[b], spans[b], zones[b], scratch)
            group[b].hops.append((sizes[b], spill.write(scratch, records[b])))

        self._each(pick)
        self._fetch("edges", zones, [size.picks for size in sizes])
        self._each(label)
        self._gather_up(zones, 8)

    def _label(self, sample: Sample, hop: Hop, counts: Array, at: int, scratch: Array) -> None:
        """Leaves the hop's record in ``scratch``, and all nodes so far at the start of the zone."""
        bounds, manifest, most = self._bounds, self._bounds.manifest, self._bounds.most_nodes(hop)
        picked, places, edge_ids = carve(scratch, *bounds.record(hop))
        parts = (2 * most + 1, np.int32), (most, np.int64), (hop.picks, np.int64)
        table, nodes, wide = carve(scratch[self._record :], *parts)
        edges, width = self._arena[at + 8 * hop.picks :], manifest.node_width
        picked[:] = counts[: hop.entries]
        pages.widen(edges[width:], bounds.edge_size, manifest.edge_width, wide)
        edge_ids[:] = wide
        pages.widen(edges, bounds.edge_size, width, wide)
        self._check(wide.view(np.uint64).max(initial=0) < manifest.num_nodes, "edges")
        if direct := manifest.num_nodes <= len(table):
            table = table[: manifest.num_nodes]
        table[:], nodes[: hop.known] = relabel._EMPTY, self._ids(sample.at, hop.known)
        relabel.insert_keys(table, direct, nodes[: hop.known])
        known = relabel.label_keys(table, direct, nodes, hop.known, wide)
        if known > bounds.nodes:
            raise ValueError(
                f"mini-batch {sample.number} reaches at least {known} nodes, but max_batch_nodes "
                f"allows {bounds.nodes}"
            )
        places[:], self._ids(at, known)[:] = wide, nodes[:known]
        sample.num_nodes.append(known - hop.known)

    def _sort(self, spill: Spill) -> None:
        group, dtype = self._group, self._bounds.row_dtype
        shift = shift_for(self._bounds.manifest.num_nodes)
        orders = [whole_pages(4 * sample.size) for sample in group]
        self._keep(orders, spill.used, spill.room - self._spill_reserve)

        def sort(b: int, scratch: Array) -> None:
            sample = group[b]
            (keys,) = carve(scratch[self._record :], (sample.size, np.int64))
            sort_keys(self._ids(sample.at, sample.size), shift, keys)
            (order,) = carve(scratch, (sample.size, np.int32))
            (rows,) = carve(self._arena[sample.at :], (sample.size, dtype))
            np.bitwise_and(keys, (1 << shift) - 1, out=order, casting="unsafe")
            np.right_shift(keys, shift, out=rows, casting="unsafe")
            sample.pieces["order"] = [spill.write(scratch, order.nbytes)]

        self._each(sort)
        self._gather_up([sample.at for sample in group], dtype.itemsize)
