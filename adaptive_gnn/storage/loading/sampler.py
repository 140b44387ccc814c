"""Samples a group of mini-batches together, so that each hop passes over the topology once."""

from __future__ import annotations

from collections.abc import Callable, Sequence

import numpy as np

from adaptive_gnn.sampling.host import relabel
from adaptive_gnn.sampling.randomness import Key
from adaptive_gnn.storage.errors import StoreError
from adaptive_gnn.storage.format.integers import Array
from adaptive_gnn.storage.kernels import hops, pages
from adaptive_gnn.storage.loading.bounds import Hop
from adaptive_gnn.storage.loading.crew import Crew
from adaptive_gnn.storage.loading.group import Group, Sample
from adaptive_gnn.storage.loading.memory import carve, mapped, whole_pages
from adaptive_gnn.storage.loading.requests import Fetch, shift_for, sort_keys
from adaptive_gnn.storage.loading.scanner import Scanner
from adaptive_gnn.storage.loading.schedule import Schedule
from adaptive_gnn.storage.loading.setup import Setup
from adaptive_gnn.storage.loading.spill import Spill


class Sampler:
    def __init__(self, setup: Setup, arena: Array, scanner: Scanner, crew: Crew) -> None:
        self._tables, self._scanner, self._crew = setup.tables, scanner, crew
        self._bounds = bounds = setup.bounds
        self._arena, self._words = arena, arena.view(np.int64)
        self._scratch = [mapped(bounds.scratch_bytes()) for _ in range(setup.plan.labellers)]
        self._record = bounds.largest_record()
        self._needs = [bounds.picks_bytes(hop) // 4 for hop in bounds.hops]
        """Of one mini-batch in each hop, as last seen. Too low a guess wastes a little work."""

    def new_group(self, spill: Spill) -> Group:
        return Group(self._bounds, self._arena, spill, self._scratch[0])

    def sample(self, group: Group, schedule: Schedule, steps: range) -> list[Sample]:
        """Some of the first of these steps, which must follow those that ``group`` last gave."""
        if not group.resume(len(steps), self._needs):
            self._look_up(group, [schedule.seeds(step) for step in steps])
        for hop in range(len(group.members[0].hops), len(self._needs)):
            self._hop(group, schedule.key._replace(hop=hop))
        self._sort(group)
        return group.members

    def with_scratch(self, work: Callable[[int, Array], None], tasks: int) -> None:
        self._crew.run(lambda b, hand: work(b, self._scratch[hand]), tasks, len(self._scratch))

    def _ids(self, at: int, count: int) -> Array:
        return self._words[at // 8 : at // 8 + count]

    def _fetch(self, name: str, zones: list[int], counts: Sequence[int], rows: int = 1) -> None:
        """A zone starts with its keys, and the rows arrive behind them."""
        table = self._tables[name]
        spans = [(at // 8, at // 8 + count) for at, count in zip(zones, counts, strict=False)]
        target = self._arena, [8 * end for _, end in spans]
        self._scanner.scan(table, [Fetch(self._words, spans, shift_for(table.rows), *target)], rows)

    def _check(self, holds: bool, name: str) -> None:
        if not holds:
            raise StoreError(f"{self._tables[name].file} does not agree with the manifest")

    def _look_up(self, group: Group, seeds: Sequence[tuple[int, Array]]) -> None:
        table, counts = self._tables["stored_ids"], [len(ids) for _, ids in seeds]
        samples = [Sample(number, [len(ids)]) for number, ids in seeds]
        zones = group.first_zones(samples, [16 * count + 8 for count in counts])
        for at, (_, ids) in zip(zones, seeds, strict=False):
            sort_keys(ids, shift_for(table.rows), self._ids(at, len(ids)))
        self._fetch("stored_ids", zones, counts)
        for at, count in zip(zones, counts, strict=False):
            ids = self._ids(at, count)
            pages.widen(self._arena[at + 8 * count :], table.row_size, table.row_size, ids)
            self._check(0 <= ids.min() <= ids.max() < table.rows, "stored_ids")
        group.gather_up(zones)

    def _find_lists(self, group: Group, number: int) -> tuple[list[Array], list[Hop]]:
        """Where the list of each entry of each frontier begins and ends, and the hop's sizes."""
        bounds, members, table = self._bounds, group.members, self._tables["offsets"]
        entries = [s.size if bounds.expand == "all" else s.num_nodes[-1] for s in members]
        zones = group.zones([bounds.spans_bytes(count) for count in entries])

        def ask(b: int, _: Array) -> None:
            frontier = self._ids(members[b].at, members[b].size)[members[b].size - entries[b] :]
            sort_keys(frontier, shift_for(table.rows), self._ids(zones[b], entries[b]))

        self.with_scratch(ask, len(members))
        self._fetch("offsets", zones, entries, rows=2)
        spans, sizes = [], []
        for sample, at, count in zip(members, zones, entries, strict=False):
            wide = self._ids(at + bounds.spans_bytes(count) - 16 * count, 2 * count)
            pages.widen(self._arena[at + 8 * count :], table.row_size, table.row_size, wide)
            picks = hops.count_picks(wide, bounds.fanouts[number], bounds.manifest.num_edges)
            self._check(0 <= picks <= bounds.hops[number].picks, "offsets")
            spans.append(wide)
            sizes.append(Hop(sample.size, count, picks))
        return spans, sizes

    def _hop(self, group: Group, key: Key) -> None:
        bounds, members = self._bounds, group.members
        group.narrow([max(self._needs[key.hop] - 8 * sample.size, 0) for sample in members])
        group.gather_up([sample.at for sample in members])
        spans, sizes = self._find_lists(group, key.hop)
        self._needs[key.hop] = sum(map(bounds.hop_bytes, sizes)) // len(sizes)
        zones = group.zones([bounds.picks_bytes(size) for size in sizes])
        records = [bounds.record_bytes(size) for size in sizes]
        group.fit_spill(records)

        def pick(b: int, _: Array) -> None:
            keys = self._ids(zones[b], sizes[b].picks)
            random = key.seed, members[b].number, key.hop
            hops.pick_positions(spans[b], bounds.fanouts[key.hop], random, keys)
            sort_keys(keys, shift_for(bounds.manifest.num_edges), keys)

        def label(b: int, scratch: Array) -> None:
            self._label(members[b], sizes[b], spans[b], zones[b], scratch)
            piece = group.spill.write(members[b].shelf, scratch, records[b])
            members[b].hops.append((sizes[b], piece))

        self.with_scratch(pick, len(members))
        self._fetch("edges", zones[: len(members)], [size.picks for size in sizes])
        self.with_scratch(label, len(members))
        group.gather_up(zones)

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

    def _sort(self, group: Group) -> None:
        members, dtype = group.members, self._bounds.row_dtype
        shift = shift_for(self._bounds.manifest.num_nodes)
        group.fit_spill([whole_pages(4 * sample.size) for sample in members])

        def sort(b: int, scratch: Array) -> None:
            sample = members[b]
            (keys,) = carve(scratch[self._record :], (sample.size, np.int64))
            sort_keys(self._ids(sample.at, sample.size), shift, keys)
            (order,) = carve(scratch, (sample.size, np.int32))
            (rows,) = carve(self._arena[sample.at :], (sample.size, dtype))
            np.bitwise_and(keys, (1 << shift) - 1, out=order, casting="unsafe")
            np.right_shift(keys, shift, out=rows, casting="unsafe")
            sample.pieces["order"] = [group.spill.write(sample.shelf, scratch, order.nbytes)]

        self.with_scratch(sort, len(members))
        group.finish(dtype.itemsize)
