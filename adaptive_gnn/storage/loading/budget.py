"""Divides the budgets among everything that a loader holds."""

from __future__ import annotations

import os
from collections.abc import Collection, Sequence
from dataclasses import dataclass

from adaptive_gnn.storage.format.manifest import PAGE
from adaptive_gnn.storage.format.tables import Table
from adaptive_gnn.storage.loading import scanner
from adaptive_gnn.storage.loading.bounds import Bounds
from adaptive_gnn.storage.loading.memory import whole_pages
from adaptive_gnn.storage.loading.requests import shift_for
from adaptive_gnn.storage.loading.row_cache import SLOT_BYTES, SWEEP_BYTES
from adaptive_gnn.storage.sizes import format_size

MAX_BATCHES = 1024
CODE_BYTES = 200 * 2**20
"""Numba and the kernels, when they have to be compiled."""
_PYTHON_BYTES = 4 * 2**20
"""Threads, and small objects."""
_SHUFFLE_BYTES = 56
_SLAB_NOTES, _SPILLED_PER_NOTE = 48, 640
"""Bytes of bookkeeping for a slab, and the spilled bytes that one more byte of it describes."""
_PIECE, _STAGE, _READ_AHEAD = 2**20, 2**24, 2**26


def local_processes() -> int:
    """How many processes ``torchrun`` started on this machine, to share its cores and disks."""
    count = os.environ.get("LOCAL_WORLD_SIZE", "")
    return max(int(count), 1) if count.isdecimal() else 1


def _cores() -> int:
    usable = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count()
    return max((usable or 1) // local_processes(), 1)


@dataclass(frozen=True)
class Wishes:
    memory: int
    gpu: int
    spill: int
    seeds: int
    shuffle: bool
    batches: int
    staged: bool
    """Whether mini-batches are put together on their device, from staged chunks."""
    without: Collection[str]


class _Purse:
    def __init__(self, left: int) -> None:
        self.left = left

    def buy(self, most: int, each: int, share: float) -> int:
        """Up to ``most`` things of ``each`` bytes, for no more than a share of what is left."""
        count = max(min(most, int(self.left * share) // max(each, 1)), 0)
        self.left -= count * each
        return count


class Plan:
    """The least that one mini-batch needs, and then shares of the rest. Sizes are in bytes."""

    def __init__(self, bounds: Bounds, tables: Sequence[Table], wishes: Wishes) -> None:
        self.row_size = bounds.columns.get("features", 0)
        self.batches = 1 if "hyperbatch" in wishes.without else min(wishes.batches, MAX_BATCHES)
        self.on_disk = wishes.spill // bounds.slab * bounds.slab
        self.in_memory = max(bounds.spill_bytes() - self.on_disk, 0)
        self.arena, self.slots = bounds.arena_bytes(), scanner.least_slots(tables)
        longest = whole_pages(bounds.nodes * max(bounds.columns.values()))
        self.piece = max(min(longest, _PIECE), bounds.tray)
        self.stage = 1 << (max(min(longest, _STAGE), self.piece) - 1).bit_length()
        self.x_bytes = whole_pages(bounds.nodes * self.row_size)
        rest = bounds.batch_bytes(bounds.nodes, bounds.edges, with_features=False)
        self._batch = 0 if wishes.staged else bounds.batch_bytes(bounds.nodes, bounds.edges)
        serving = bounds.largest_record() + 24 * bounds.nodes + self.piece + 8 * PAGE
        parts = {
            "mini-batches": rest + 2 * self.stage if wishes.staged else 2 * self._batch,
            "sampling": self.arena + bounds.scratch_bytes() + serving,
            "reading": self.slots * scanner.slot_size(tables[0]) + scanner.planning_bytes(tables),
            "seeds": wishes.seeds * (_SHUFFLE_BYTES if wishes.shuffle else 17),
            "what spill_budget does not hold": self.in_memory,
            "the rest": _PYTHON_BYTES + SWEEP_BYTES,
        }
        self.least = sum(parts.values())
        if wishes.memory < self.least:
            listed = ", ".join(f"{format_size(n)} for {name}" for name, n in parts.items() if n)
            raise ValueError(
                f"memory_budget must be at least {format_size(self.least)} ({self.least} bytes), "
                f"got {format_size(wishes.memory)}. It takes {listed}. A mini-batch can reach "
                f"{bounds.nodes} nodes: lower batch_size or fanouts, or set max_batch_nodes."
            )
        purse = _Purse(wishes.memory - self.least)
        purse.buy(CODE_BYTES, 1, 0.75)
        self._buy_speed(purse, bounds, tables)
        self._buy_room(purse, bounds, tables, wishes)

    def cached_rows(self, largest_batch: int) -> int:
        """How many rows RAM caches. The cache borrows what mini-batches leave of their room."""
        unused = self.live_batches * max(self._batch - largest_batch, 0)
        return min(self._ram_rows + unused // (self.row_size + SLOT_BYTES), self._most_rows)

    def _buy_speed(self, purse: _Purse, bounds: Bounds, tables: Sequence[Table]) -> None:
        slot, thread, cores = scanner.slot_size(tables[0]), 2**18, _cores()
        # Notes on pieces and blocks grow with the budget, and on the former with the spill too.
        notes = purse.buy(purse.left, 1, 0.05)
        slabs = notes // (_SLAB_NOTES + bounds.slab // _SPILLED_PER_NOTE)
        self.on_disk = min(self.on_disk, max(slabs * bounds.slab, bounds.spill_bytes()))
        useful = min(_READ_AHEAD, 2 * PAGE * max(table.pages for table in tables))
        self.slots += purse.buy(useful // slot - self.slots, slot, 0.15)
        self.readers = 2 + purse.buy(min(self.slots // 2, 16) - 2, thread, 0.05)
        self.workers = 2 + purse.buy(min(cores + 2, 12) - 2, thread, 0.05)
        self.labellers = 1 + purse.buy(min(cores, 12) - 1, bounds.scratch_bytes(), 0.12)
        # These mostly wait for the spill, and so are not limited by the cores.
        self.servers = 1 + purse.buy(_STAGE // _PIECE - 1, self.piece + thread, 0.05)
        self.live_batches = 2 + purse.buy(2, self._batch, 0.08)

    def _buy_room(
        self, purse: _Purse, bounds: Bounds, tables: Sequence[Table], wishes: Wishes
    ) -> None:
        nodes, block = bounds.manifest.num_nodes, bounds.manifest.block_size
        blocks = sum(-(-t.pages // t.block_pages) for t in tables if t.name != "features")
        blocks = 0 if "blocks" in wishes.without else blocks
        rows = 0 if "cache" in wishes.without or not self.row_size else nodes
        rows = min(rows, 2**31 - 1, 2 ** shift_for(nodes))
        self.gpu_rows = min(rows, wishes.gpu // max(self.row_size, 1))
        if self.gpu_rows and purse.buy(1, 2 * self.piece, 0.5):
            self.gpu_rows = purse.buy(self.gpu_rows, SLOT_BYTES, 0.3)
        else:
            self.gpu_rows = 0
        self.blocks = purse.buy(blocks, block, 0.25 if blocks * block < purse.left / 4 else 0.1)
        each = bounds.arena_bytes() + max(self.piece, 4 * bounds.tray)
        wanted = self.batches * each if self.batches > 1 else 0
        # The more rows the GPU caches, the less one more in RAM saves against a larger hyperbatch.
        caches = purse.left + self._batch + self.gpu_rows * self.row_size
        arena = purse.buy(min(wanted, caches * 3 // 10), 1, 0.6)
        # Without a disk to spill to, the spill's memory decides the size of a hyperbatch.
        share = 0.5 if self.in_memory else 0.98
        self._most_rows = rows - self.gpu_rows
        self._ram_rows = purse.buy(self._most_rows, self.row_size + SLOT_BYTES, share)
        self.blocks += purse.buy(blocks - self.blocks, block, share * 0.7)
        self.arena += (arena + purse.buy(wanted - arena, 1, 0.3)) // PAGE * PAGE
        spilled = 2 * self.batches * bounds.spill_bytes() - self.in_memory
        slab = bounds.slab
        self.in_memory += slab * purse.buy(spilled // slab, slab + _SLAB_NOTES, 1)
