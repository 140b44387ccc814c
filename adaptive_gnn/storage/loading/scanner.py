"""Serves the requests of many mini-batches in one pass over a table, reading ahead on threads.

Reads are direct, or buffered where the file system refuses. A block that is barely needed is read
by the page.
"""

from __future__ import annotations

from collections import deque
from collections.abc import Iterator, Sequence
from concurrent.futures import Future
from functools import partial

import numpy as np

from adaptive_gnn.storage.errors import StoreError
from adaptive_gnn.storage.format.files import drop_cached
from adaptive_gnn.storage.format.integers import Array
from adaptive_gnn.storage.format.manifest import PAGE, PAYLOAD
from adaptive_gnn.storage.format.tables import Table
from adaptive_gnn.storage.kernels import pages
from adaptive_gnn.storage.loading.block_buffer import BlockBuffer
from adaptive_gnn.storage.loading.crew import Crew, settle
from adaptive_gnn.storage.loading.memory import mapped
from adaptive_gnn.storage.loading.meter import Meter
from adaptive_gnn.storage.loading.requests import Requests

SEGMENT_PAGES = 2**18
"""Reads are planned for so many pages at a time, so that planning takes bounded memory."""
_GAP_PAGES = 16
_LEAST_SLOT = 2**17

Run = tuple[int, int]


def slot_size(table: Table) -> int:
    return max(table.block_pages * PAGE, _LEAST_SLOT)


def least_slots(tables: Sequence[Table]) -> int:
    """The fewest slots that hold a row, though half empty, with some left to read ahead."""
    return 4 + 2 * max(table.row_size for table in tables) // slot_size(tables[0])


def _planned_pages(table: Table) -> int:
    return min(table.pages, SEGMENT_PAGES + 2 * (table.block_pages + table.row_size // PAYLOAD + 2))


def planning_bytes(tables: Sequence[Table]) -> int:
    return 17 * max(map(_planned_pages, tables)) + 3 * PAGE


class Scanner:
    """A slot is memory for one job of reads. Jobs are served in order, half the slots at once."""

    def __init__(
        self,
        tables: Sequence[Table],
        slots: int,
        buffer: BlockBuffer,
        crews: tuple[Crew, Crew],
        meter: Meter,
        blocks: bool = True,
    ) -> None:
        self._slots = mapped(slots * slot_size(tables[0])).reshape(slots, -1)
        planned = max(map(_planned_pages, tables))
        self._marks, self._where = mapped(planned), mapped(planned, np.int64)
        self._runs = mapped(2 * planned, np.int32).reshape(-1, 2)
        self._readers, self._crew = crews
        self._buffer, self._meter, self._blocks = buffer, meter, blocks

    def scan(self, table: Table, requests: Sequence[Requests], rows_each: int = 1) -> None:
        """Each request gets ``rows_each`` rows, from its own on."""
        stride, size = table.row_size, table.row_size * rows_each
        while size and (reach := [row for lists in requests for row in lists.reach()]):
            if not 0 <= min(reach) <= max(reach) <= table.rows - rows_each:
                raise StoreError(f"{table.file} lacks a row that another table refers to")
            limit = min(min(reach) + max(SEGMENT_PAGES * PAYLOAD // stride, 1), max(reach) + 1)
            block = table.block_pages
            first = min(reach) * stride // PAYLOAD // block * block
            end = min(-(-((limit - 1) * stride + size) // (PAYLOAD * block)) * block, table.pages)
            window, marks = (self._where, first, limit, stride, size), self._marks[: end - first]
            marks[:] = 0
            for lists in requests:
                self._crew.share(partial(pages.mark_pages, window, lists.lists, marks), lists.count)
            shape = (_GAP_PAGES, block) if self._blocks else (0, -(-size // PAYLOAD))
            runs = self._runs[: pages.find_runs(marks, block, *shape, self._runs)]
            checked = False
            try:
                self._stream(table, requests, window, self._jobs(runs, first))
                checked = True
            finally:
                self._buffer.settle(checked)

    def _jobs(self, runs: Array, origin: int) -> Iterator[list[Run]]:
        job: list[Run] = []
        room = left = self._slots.shape[1] // PAGE
        for begin in range(0, len(runs), 1024):
            for first, count in runs[begin : begin + 1024].tolist():
                if count > left:
                    yield job
                    job, left = [], room
                job.append((origin + first, count))
                left -= count
        yield job

    def _stream(
        self,
        table: Table,
        requests: Sequence[Requests],
        window: pages.Window,
        jobs: Iterator[list[Run]],
    ) -> None:
        where, origin, limit, stride, size = window
        free = list(self._slots)[::-1]
        reading: deque[tuple[Future[None] | None, int, Array]] = deque()
        arrived: deque[tuple[int, Array]] = deque()

        def serve() -> None:
            self._crew.check()
            for _ in range(min(len(reading), len(self._slots) // 2)):
                future, end, slot = reading[0]
                if future is not None:
                    future.result()
                reading.popleft()
                arrived.append((end * PAYLOAD, slot))
            ready = min((arrived[-1][0] - size) // stride + 1, limit)
            for lists in requests:
                lists.serve((where, origin, ready, stride, size), self._crew)
            while arrived and arrived[0][0] <= ready * stride:
                free.append(arrived.popleft()[1])

        try:
            for job in jobs:
                while not free:
                    serve()
                slot = free.pop()
                reads = self._place(table, job, slot, origin)
                future = self._readers.submit(self._read, table, reads) if reads else None
                reading.append((future, sum(job[-1]), slot))
            while reading:
                serve()
        finally:
            settle(future for future, _, _ in reading if future is not None)

    def _place(
        self, table: Table, job: list[Run], slot: Array, origin: int
    ) -> list[tuple[int, Array]]:
        """Notes where each page will lie, and returns the reads that are needed for that."""
        reads, buffered = [], table.name != "features"
        for first, count in job:
            number, skipped = divmod(first, table.block_pages)
            memory = self._buffer.find((table.name, number)) if buffered else None
            if memory is not None:
                memory = memory[skipped * PAGE :]
            else:
                is_whole = not skipped and count == min(table.block_pages, table.pages - first)
                if buffered and is_whole:
                    memory = self._buffer.reserve((table.name, number))
                if memory is None:
                    memory, slot = slot, slot[count * PAGE :]
                reads.append((first, memory[: count * PAGE]))
            address = memory.ctypes.data
            self._where[first - origin :][:count] = np.arange(address, address + count * PAGE, PAGE)
        if buffered:
            self._meter.add(topology_blocks=len(job), topology_hits=len(job) - len(reads))
        return reads

    def _read(self, table: Table, reads: list[tuple[int, Array]]) -> None:
        for first, memory in reads:
            with self._meter.timing("read_seconds", "io_seconds"):
                table.read_pages(table.direct_fd or table.fd, first, memory)
            if not table.direct_fd:
                drop_cached(table.fd, first * PAGE, len(memory))
            self._meter.add_read(table.name, len(memory))
            seed = np.uint64((table.salt + first) % 2**64)
            if (page := pages.find_damaged(memory.view(np.uint64), seed)) >= 0:
                raise table.damaged(first + page)
