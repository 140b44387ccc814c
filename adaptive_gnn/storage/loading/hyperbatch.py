"""Samples as many mini-batches as the budgets hold, and gathers their rows in one pass."""

from __future__ import annotations

from collections.abc import Callable
from functools import partial
from itertools import pairwise

import numpy as np

from adaptive_gnn.storage.format.integers import Array
from adaptive_gnn.storage.format.manifest import PAGE
from adaptive_gnn.storage.kernels import caching
from adaptive_gnn.storage.loading.crew import Crew
from adaptive_gnn.storage.loading.group import Sample
from adaptive_gnn.storage.loading.memory import carve, mapped, whole_pages
from adaptive_gnn.storage.loading.meter import Meter
from adaptive_gnn.storage.loading.requests import Fetch, Pack, Requests, Span
from adaptive_gnn.storage.loading.row_cache import Choice
from adaptive_gnn.storage.loading.sampler import Sampler
from adaptive_gnn.storage.loading.scanner import Scanner
from adaptive_gnn.storage.loading.schedule import Schedule
from adaptive_gnn.storage.loading.setup import Setup
from adaptive_gnn.storage.loading.spill import Spill

_IN_MEMORY_BATCHES = 16
"""Where nothing has to be read, a large hyperbatch would only keep training waiting."""


def _is_worth_adding(count: int, held: int, left: int) -> bool:
    """Whether more passes over the topology may save a hyperbatch among the ``left`` mini-batches.

    Later ones can be a little smaller, since they find part of the cache pinned.
    """
    if held + count >= left:
        return count > 0
    return count > held // 16 and -(-left // (held + count)) < -(-left // (held - held // 8))


class Preparer:
    """Makes hyperbatches. ``is_serving()`` tells if the last is in use; ``wait()`` outlasts it."""

    def __init__(
        self,
        setup: Setup,
        crews: tuple[Crew, Crew],
        meter: Meter,
        is_serving: Callable[[], bool],
        wait: Callable[[], None],
    ) -> None:
        self._is_serving, self._wait = is_serving, wait
        self._setup, self._crew, self._meter = setup, crews[1], meter
        self._bounds, self._plan, self._cache = setup.bounds, setup.plan, setup.cache
        self._tables = setup.tables
        self._arena = mapped(self._plan.arena)
        self._rows = self._arena.view(self._bounds.row_dtype)
        scanning = self._plan.slots, setup.buffer, crews, meter, setup.reads_blocks
        self._scanner = Scanner(list(self._tables.values()), *scanning)
        self._sampler = Sampler(setup, self._arena, self._scanner, self._crew)
        # For one mini-batch, as last seen. Too low a guess wastes only early hops.
        self._kept_each, self._spilled_each = self._bounds.nodes, self._bounds.spill_bytes() // 4

    def prepare(self, schedule: Schedule, first: int, spill: Spill) -> list[Sample]:
        """The mini-batches from step ``first`` on, at least one. Earlier ones may be in use."""
        spill.used, before = 0, self._meter["bytes_read"]
        samples, choice = self._sample(schedule, first, spill)
        free = self._arena[whole_pages(self._rows.itemsize * self._spans(samples)[-1][1]) :]
        tray = min(len(free) // len(samples) // PAGE * PAGE, self._plan.piece)
        trays = free[: len(samples) * tray].reshape(-1, tray)
        for name in self._bounds.columns:
            if name == "features" and choice is not None:
                self._gather_features(samples, choice, spill, trays)
            else:
                self._gather(name, samples, self._spans(samples), spill, trays)
        self._meter.add(hyperbatches=1)
        self._setup.is_warm = self._meter["bytes_read"] == before
        return samples

    def _spans(self, samples: list[Sample]) -> list[Span]:
        size = self._rows.itemsize
        return [(sample.at // size, sample.at // size + sample.size) for sample in samples]

    def _sample(
        self, schedule: Schedule, first: int, spill: Spill
    ) -> tuple[list[Sample], Choice | None]:
        most = min(self._plan.batches, max(len(self._arena) // (2 * self._bounds.tray), 1))
        most = min(most, _IN_MEMORY_BATCHES) if self._setup.is_warm else most
        group, needed, samples = self._sampler.new_group(spill), 0, list[Sample]()
        while True:
            step = first + len(samples)
            # Half of the arena stays free for sampling, unless less spares the epoch a last pass.
            is_last = group.base + (len(schedule) - step) * self._kept_each < 0.7 * len(self._arena)
            room = len(self._arena) if is_last else len(self._arena) // 2
            in_arena = (room - group.base) // max(self._kept_each, 1)
            in_spill = (spill.room - needed) // max(self._spilled_each, 1)
            count = min(most - len(samples), len(schedule) - step, in_arena, in_spill)
            if samples and not (
                group.can_go_on and _is_worth_adding(count, len(samples), len(schedule) - first)
            ):
                group.give_up()
                return self._trim(samples, spill)
            self._setup.buffer.next_round()
            samples += self._sampler.sample(group, schedule, range(step, step + max(count, 1)))
            needed = self._spill_needed(samples, spill, None)
            if needed > spill.room // 2:  # close enough to be worth counting the cache's hits
                needed = self._spill_needed(samples, spill, self._choose(samples))
            self._kept_each, self._spilled_each = group.base // len(samples), needed // len(samples)

    def _trim(self, samples: list[Sample], spill: Spill) -> tuple[list[Sample], Choice | None]:
        """Keeps the mini-batches whose trays fit the arena, and whose rows fit the spill."""
        while True:
            choice = self._choose(samples)
            needed = self._spill_needed(samples, spill, choice)
            end = whole_pages(self._rows.itemsize * self._spans(samples)[-1][1])
            count = (len(self._arena) - end) // self._bounds.tray
            if needed > spill.room:
                count = min(count, len(samples) * spill.room // needed)
            if count >= len(samples) or len(samples) == 1:
                return samples, choice
            spill.discard(sample.shelf for sample in samples[max(count, 1) :])
            del samples[max(count, 1) :]

    def _make_room(self, samples: list[Sample]) -> None:
        """Takes back from the cache what these mini-batches need, and a margin."""
        sizes = ((s.size, sum(hop.picks for hop, _ in s.hops)) for s in samples)
        largest, cache = max(self._bounds.batch_bytes(*size) for size in sizes), self._cache
        if largest > self._setup.batch_room:
            room = largest + largest // 16
            rows = self._plan.cached_rows(room + min(room, 2**21))  # for a huge page
            if rows < cache.slots - cache.gpu_rows:
                self._wait()
                cache.shrink(rows)
            self._setup.batch_room = room

    def _choose(self, samples: list[Sample]) -> Choice | None:
        self._make_room(samples)
        if not self._cache.slots:
            return None
        return self._cache.choose(self._rows, self._spans(samples), self._is_serving())

    def _spill_needed(self, samples: list[Sample], spill: Spill, choice: Choice | None) -> int:
        rows, needed = sum(sample.size for sample in samples), spill.used
        for name, size in self._bounds.columns.items():
            hits = choice.hits if choice and name == "features" else 0
            needed += self._bounds.packed_bytes((rows - hits) * size, len(samples))
        ends = len(samples) * (spill.slab - PAGE)  # of each shelf's last slab
        return needed + ends + sum(whole_pages(4 * sample.size) for sample in samples)

    def _gather(
        self,
        name: str,
        samples: list[Sample],
        spans: list[Span],
        spill: Spill,
        trays: Array,
        *others: Requests,
    ) -> None:
        table = self._tables[name]
        for sample in samples:
            sample.pieces[name] = []

        def deliver(b: int, tray: Array, rows: int) -> None:
            piece = spill.write(samples[b].shelf, tray, rows * table.row_size)
            samples[b].pieces[name].append(piece)

        pack = Pack(self._rows, spans, 0, trays, deliver)
        self._scanner.scan(table, [pack, *others])
        pack.finish(self._crew)

    def _gather_features(
        self, samples: list[Sample], choice: Choice, spill: Spill, trays: Array
    ) -> None:
        cache, spans = self._cache, self._spans(samples)
        to_device, to_ram = cache.admit(self._rows, spans, choice)

        def note_slots(b: int, scratch: Array) -> None:
            (codes,), (begin, end) = carve(scratch, (samples[b].size, np.int32)), spans[b]
            spans[b] = begin, begin + caching.keep_misses(self._rows[begin:end], codes)
            samples[b].pieces["codes"] = [spill.write(samples[b].shelf, scratch, codes.nbytes)]

        self._sampler.with_scratch(note_slots, len(samples))
        cuts = np.linspace(*to_ram, self._crew.size + 1).astype(np.int64).tolist()
        shares = list(pairwise(cuts))
        origins = [-cache.gpu_rows * self._plan.row_size] * len(shares)
        others: list[Requests] = [Fetch(cache.keys, shares, cache.shift, cache.rows, origins)]
        upload = None
        if to_device[0] < to_device[1]:
            deliver = partial(self._upload, [to_device[0]])
            upload = Pack(
                cache.keys, [to_device], cache.shift, mapped(self._plan.piece)[None], deliver
            )
            others.append(upload)
        self._gather("features", samples, spans, spill, trays, *others)
        if upload is not None:
            upload.finish(self._crew)
        cache.commit()

    def _upload(self, cursor: list[int], _: int, tray: Array, rows: int) -> None:
        assert self._setup.transfers is not None
        keys, cursor[0] = self._cache.keys[cursor[0] :][:rows], cursor[0] + rows
        self._setup.transfers.cache_rows(keys & (1 << self._cache.shift) - 1, tray)
