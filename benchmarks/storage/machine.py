"""Linux's view of memory and of the disk."""

from __future__ import annotations

import mmap
import os
import re
import time
from collections.abc import Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from functools import partial
from pathlib import Path

from adaptive_gnn.storage.format.files import drop_cached

_BLOCK = 2**20


def _bytes(file: str, field: str) -> int:
    (found,) = re.findall(rf"^{field}:\s+(\d+) kB", Path(file).read_text(), re.MULTILINE)
    return 1024 * int(found)


def resident() -> int:
    return _bytes("/proc/self/status", "VmRSS")


def peak_resident() -> int:
    return _bytes("/proc/self/status", "VmHWM")


def make_cold(files: Iterable[Path]) -> None:
    for file in files:
        with file.open("rb") as opened:
            os.fsync(opened.fileno())
            drop_cached(opened.fileno(), 0, 0)


@contextmanager
def leaving_only(budget: int) -> Iterator[None]:
    """Takes up the rest of the machine's memory, so that the page cache too must fit the budget."""
    if _bytes("/proc/meminfo", "SwapTotal"):
        raise OSError("limiting the page cache needs a machine without swap")
    Path("/proc/self/oom_score_adj").write_text("1000")  # if memory runs out, this process goes
    size = max(_bytes("/proc/meminfo", "MemAvailable") - budget, 1)
    with mmap.mmap(-1, size, mmap.MAP_PRIVATE | mmap.MAP_POPULATE):
        yield


def _read_every(fd: int, blocks: int, step: int, until: float, first: int) -> int:
    done = 0
    with mmap.mmap(-1, _BLOCK) as buffer:
        for block in range(first, blocks, step):
            done += os.preadv(fd, [buffer], block * _BLOCK)
            if time.perf_counter() > until:
                break
    return done


def disk_rate(file: Path, seconds: float = 3) -> float:
    """Bytes a second in direct reads of 1 MiB, with the best of 4, 16 and 32 at once."""
    fd, blocks, rates = os.open(file, os.O_RDONLY | os.O_DIRECT), file.stat().st_size // _BLOCK, []
    try:
        for part, threads in enumerate((4, 16, 32)):
            with ThreadPoolExecutor(threads) as pool:
                start, first = time.perf_counter(), part * blocks // 3
                read = partial(_read_every, fd, blocks, threads, start + seconds)
                done = sum(pool.map(read, range(first, first + threads)))
                rates.append(done / (time.perf_counter() - start))
    finally:
        os.close(fd)
    return max(rates)
