"""The measurements on the host. Each runs in a new process, whose peak memory is then its own."""

from __future__ import annotations

import math
import shutil
import time
from collections.abc import Iterable
from contextlib import ExitStack
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import torch
import xxhash

import adaptive_gnn as ag
from benchmarks.case import Record
from benchmarks.storage import machine, peers
from benchmarks.storage.dataset import FANOUTS, Dataset

_PEER_WARM_UP = 4
"""Mini-batches that are not timed. They fill the peer's cache."""


@dataclass(frozen=True)
class Setting:
    data: Dataset
    budget: int
    seconds: float
    """After so long, an epoch in which each mini-batch costs the same is cut short."""
    device: torch.device

    @property
    def store(self) -> Path:
        return self.data.folder / "store"

    def make_cold(self) -> None:
        machine.make_cold(file for file in self.data.folder.rglob("*") if file.is_file())

    def disk_rate(self) -> float:
        return machine.disk_rate(max(self.store.iterdir(), key=lambda file: file.stat().st_size))

    def loader(self, **options: Any) -> Any:
        """The seeds are shuffled already."""
        arguments = ag.storage.open(self.store), self.data.seeds(), FANOUTS, self.data.batch_size
        options["spill_budget"] = shutil.disk_usage(self.store).free * 9 // 10
        return ag.storage.BlockLoader(*arguments, self.budget, shuffle=False, **options)


def convert(setting: Setting, reorder: bool = True) -> Record:
    data, start, idle = setting.data, time.perf_counter(), machine.resident()
    inputs = (data.mapped("sources"), data.mapped("destinations")), data.file("features")
    store = ag.storage.convert(
        setting.store,
        *inputs,
        data.file("labels"),
        memory_budget=setting.budget,
        reorder=reorder,
        progress=False,
    )
    return {
        "seconds": time.perf_counter() - start,
        "peak_bytes": machine.peak_resident() - idle,
        "store_bytes": store.describe()["bytes"],
        "edges": store.num_edges,
    }


def _consume(batches: Iterable[Any], seconds: float, warm_up: int = 0) -> Record:
    """The digest is of the first mini-batch, which must be the same for every contender."""
    start, digest, count, rows = time.perf_counter(), xxhash.xxh3_64(), 0, 0
    for number, batch in enumerate(batches):
        if number == 0:
            digest.update(batch.node_ids.numpy().data)
            digest.update(batch.x.numpy().data)
        if number < warm_up:
            start = time.perf_counter()
            continue
        count, rows = count + 1, rows + len(batch.x)
        if (elapsed := time.perf_counter() - start) > seconds:
            break
    return {
        "batches": count,
        "seconds_per_batch": elapsed / count,
        "rows_per_batch": rows // count,
        "digest": digest.hexdigest(),
    }


def loader(setting: Setting, without: tuple[str, ...] = ()) -> Record:
    idle = machine.resident()
    batches = setting.loader(_without=without)
    record = _consume(batches, setting.seconds if "hyperbatch" in without else math.inf)
    peak = machine.peak_resident() - idle
    return record | {
        "epoch_batches": len(batches),
        "peak_bytes": peak,
        "stats": batches.stats(),
        "disk_bytes_per_second": setting.disk_rate(),
    }


def peer(setting: Setting, name: str) -> Record:
    warm_up = min(_PEER_WARM_UP, (len(setting.data.seeds()) - 1) // setting.data.batch_size)
    with ExitStack() as stack:
        if name == "memmap":
            stack.enter_context(machine.leaving_only(setting.budget))
        batches = getattr(peers, name)(setting.data, setting.budget)
        return _consume(batches, setting.seconds, warm_up)
