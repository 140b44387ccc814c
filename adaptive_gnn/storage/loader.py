"""Epochs of mini-batches from a store, within a memory budget."""

from __future__ import annotations

import os
import threading
import weakref
from collections.abc import Collection, Iterator, Sequence
from contextlib import ExitStack
from typing import TYPE_CHECKING, Any

import torch

from adaptive_gnn import checks
from adaptive_gnn.sampling import arguments
from adaptive_gnn.sampling.epochs import Epochs
from adaptive_gnn.sampling.randomness import Key
from adaptive_gnn.storage.batch import Batch
from adaptive_gnn.storage.loading.meter import Meter
from adaptive_gnn.storage.loading.schedule import (
    Cut,
    Schedule,
    checked_ids,
    count_repeats,
    find_shard,
)
from adaptive_gnn.storage.sizes import parse_size
from adaptive_gnn.storage.store import Store

if TYPE_CHECKING:
    from adaptive_gnn.storage.loading.pipeline import Pipeline

_SWITCHES = ("blocks", "hyperbatch", "cache", "in_place")


def _device(given: str | torch.device | None) -> torch.device:
    expected = f"device must be the CPU or a CUDA device, got {given!r}"
    try:
        device = torch.device("cpu" if given is None else given)
    except RuntimeError:
        raise ValueError(expected) from None
    if device.type not in ("cpu", "cuda"):
        raise ValueError(expected)
    if device.type == "cuda" and (device.index or 0) >= torch.cuda.device_count():
        raise ValueError(f"device is {device}, but PyTorch sees {torch.cuda.device_count()} GPUs")
    if device.type == "cuda" and device.index is None:
        return torch.device("cuda", torch.cuda.current_device())
    return device


class BlockLoader(Epochs[Batch]):
    """Iterates over mini-batches of ``seeds`` with their sampled in-neighbourhoods and features.

    For the same ``seed`` and ``epoch`` the samples are those of ``sampling.NeighborSampler``,
    whatever the budgets. Each iteration is a new epoch, and ends the one before.

    Args:
        seeds: the user's node ids, or a boolean mask.
        fanouts: one per hop; the first is the hop next to the seeds, and -1 takes all edges.
        memory_budget: all host memory of this loader, the mini-batch in use included.
        expand: ``"new"`` samples from newly reached nodes only, as PyG does, and ``"all"`` from
            every node so far, as DGL does.
        gpu_budget: memory on ``device`` for a cache of features.
        spill_dir: a folder on a fast disk; by default the store's.
        spill_budget: disk space there; by default half of what is free.
        shard: whether ``torch.distributed``'s ranks divide the mini-batches, or a pair
            ``(rank, world size)``. By default they do, with a warning.
        max_batch_nodes: plan for mini-batches of so many nodes, instead of the most that the
            fan-outs allow. A larger one raises.
    """

    def __init__(
        self,
        store: Store,
        seeds: Any,
        fanouts: Sequence[int],
        batch_size: int = 1000,
        memory_budget: int | str = "4GiB",
        shuffle: bool = True,
        seed: int | None = 0,
        device: str | torch.device | None = None,
        expand: str = "new",
        *,
        drop_last: bool = False,
        gpu_budget: int | str | None = None,
        spill_dir: str | os.PathLike[str] | None = None,
        spill_budget: int | str | None = None,
        shard: bool | tuple[int, int] | None = None,
        max_batch_nodes: int | None = None,
        _without: Collection[str] = (),
    ) -> None:
        # ``_without`` is for ablations and tests. Without "in_place", the CPU takes a GPU's path.
        from adaptive_gnn.storage.loading.bounds import Bounds
        from adaptive_gnn.storage.loading.budget import Wishes
        from adaptive_gnn.storage.loading.setup import Setup
        from adaptive_gnn.storage.loading.spill import find_spill

        super().__init__(seed)
        if not isinstance(store, Store):
            raise TypeError(f"store must come from storage.open(), got {type(store).__name__}")
        checks.choice(expand, "expand", ("new", "all"))
        for name in _without:
            checks.choice(name, "each of _without", _SWITCHES)
        ids, self._is_mask = checked_ids(seeds, store.num_nodes, "seeds")
        batch_size = arguments.positive(batch_size, "batch_size")
        self._cut = Cut(ids, batch_size, bool(shuffle), bool(drop_last), *find_shard(shard))
        if seed is None and shuffle and self._cut.ranks > 1:
            raise ValueError("seed must be a number, so that all ranks shuffle alike; got None")
        width = max(min(batch_size, len(ids)), 1)
        if max_batch_nodes is not None and checks.size(max_batch_nodes, "max_batch_nodes") < width:
            raise ValueError(f"max_batch_nodes must be at least {width}, got {max_batch_nodes}")
        shape = width, min(count_repeats(ids), width - 1), arguments.fanouts(fanouts), expand
        target, (folder, free) = _device(device), find_spill(store.path, spill_dir)
        wishes = Wishes(
            memory=parse_size(memory_budget, "memory_budget"),
            gpu=0 if gpu_budget is None else parse_size(gpu_budget, "gpu_budget"),
            spill=free if spill_budget is None else parse_size(spill_budget, "spill_budget"),
            seeds=len(ids),
            shuffle=bool(shuffle),
            batches=max(len(self), 1),
            staged=target.type == "cuda" or "in_place" in _without,
            without=_without,
        )
        if wishes.gpu and not wishes.staged:
            raise ValueError(f"gpu_budget needs a CUDA device, got device={device!r}")
        bounds = Bounds(store._manifest, *shape, max_batch_nodes)
        self._setup = Setup(store, bounds, wishes, folder, target)
        self._meter = Meter()
        # Copies of this loader share its caches, and so these too: one epoch runs at a time.
        self._latest: list[Pipeline] = []
        self._starting = threading.Lock()

    def __len__(self) -> int:
        return self._cut.steps

    def set_epoch(self, epoch: int) -> None:
        """Makes the next iteration that epoch. Otherwise epochs count up from 0."""
        self.epoch = checks.size(epoch, "epoch")

    def stats(self) -> dict[str, Any]:
        """The current or last epoch's bytes read, read sizes, hit rates and time waited."""
        return self._meter.snapshot()

    def _batches(self, key: Key) -> Iterator[Batch]:
        from adaptive_gnn.storage.loading.pipeline import Pipeline

        with ExitStack() as stack:
            with self._starting:
                if self._latest:
                    self._latest[0].give_way()
                self._latest.clear()
                schedule, self._meter = Schedule(self._cut, key), Meter()
                pipeline = Pipeline(self._setup, schedule, self._meter)
                self._latest.append(pipeline)
                stack.callback(weakref.finalize(self, pipeline.close))  # also at the exit
                pipeline.start()
            for _ in range(len(self)):
                yield self._batch(schedule, *pipeline.take())

    def _batch(self, schedule: Schedule, sample: Any, tensors: dict[str, torch.Tensor]) -> Batch:
        places = schedule.positions(sample.number)
        return Batch(
            **tensors,
            num_sampled_nodes=sample.num_nodes,
            num_sampled_edges=[hop.picks for hop, _ in sample.hops],
            input_ids=torch.from_numpy(self._cut.seeds[places] if self._is_mask else places.copy()),
            is_padding=sample.number >= self._cut.batches,
            _expand=self._setup.bounds.expand,
        )
