"""Which seeds each step of an epoch takes, on this rank."""

from __future__ import annotations

import warnings
from typing import Any, NamedTuple

import numpy as np
import torch

from adaptive_gnn import checks
from adaptive_gnn.graph.ids import check_range
from adaptive_gnn.sampling.randomness import Key, permutation
from adaptive_gnn.storage.format.integers import Array
from adaptive_gnn.storage.loading.memory import output


def checked_ids(given: Any, num_nodes: int, name: str) -> tuple[Array, bool]:
    """A copy as int64, and whether the ids were given as a mask."""
    ids = np.asarray(given.detach().cpu() if isinstance(given, torch.Tensor) else given)
    if ids.dtype.kind not in "biu" and ids.size:
        raise TypeError(f"{name} must hold integer ids or be a boolean mask, got {ids.dtype}")
    if ids.ndim != 1:
        raise ValueError(f"{name} must have one dimension, got the shape {list(ids.shape)}")
    if ids.dtype.kind == "b":
        if len(ids) != num_nodes:
            raise ValueError(f"a mask of {name} must have {num_nodes} entries, got {len(ids)}")
        return np.flatnonzero(ids), True
    if ids.dtype == np.uint8 and len(ids) == num_nodes > 2 and ids.max() <= 1:
        raise TypeError(
            f"{name} has a 0 or 1 in uint8 for each node, as a mask that DGL has saved does. "
            "Pass it as bool, or as int64 if these are ids."
        )
    if len(ids):
        check_range(ids.min(), ids.max(), num_nodes, name)
    copy = output(len(ids), np.int64)
    copy[:] = ids
    return copy, False


def count_repeats(ids: Array) -> int:
    ordered = output(len(ids), np.int64)
    ordered[:] = ids
    ordered.sort()
    return int(np.count_nonzero(ordered[1:] == ordered[:-1]))


def find_shard(shard: Any) -> tuple[int, int]:
    """This process's rank, and the number of ranks."""
    if isinstance(shard, (tuple, list)) and len(shard) == 2:
        rank, ranks = (checks.size(value, "each of shard") for value in shard)
        if rank >= ranks:
            raise ValueError(f"shard must be (rank, world size) with a lower rank, got {shard}")
        return rank, ranks
    if shard is not None and not isinstance(shard, bool):
        raise TypeError(f"shard must be True, False, None or (rank, world size), got {shard!r}")
    distributed = torch.distributed
    if shard is False or not (distributed.is_available() and distributed.is_initialized()):
        if shard:
            raise ValueError("shard=True needs torch.distributed.init_process_group() first")
        return 0, 1
    if shard is None and distributed.get_world_size() > 1:
        warnings.warn(
            f"BlockLoader divides its seeds among {distributed.get_world_size()} ranks, which must "
            "all give the same seeds. Pass shard=True to confirm that, or shard=False to load all.",
            stacklevel=3,
        )
    return distributed.get_rank(), distributed.get_world_size()


class Cut(NamedTuple):
    """Mini-batches are numbered as in one process, and dealt to the ranks in turn."""

    seeds: Array
    batch_size: int
    shuffle: bool
    drop_last: bool
    rank: int
    ranks: int

    @property
    def batches(self) -> int:
        whole, rest = divmod(len(self.seeds), self.batch_size)
        return whole + (rest > 0 and not self.drop_last)

    @property
    def steps(self) -> int:
        return self.batches // self.ranks if self.drop_last else -(-self.batches // self.ranks)


class Schedule:
    def __init__(self, cut: Cut, key: Key) -> None:
        self.cut, self.key, self._order = cut, key, None
        if cut.shuffle:
            self._order = permutation(len(cut.seeds), key.derive("shuffle"), torch.device("cpu"))

    def __len__(self) -> int:
        return self.cut.steps

    def positions(self, number: int) -> Array:
        """A mini-batch's places in the user's seeds. Numbers past the last start again."""
        first = number % self.cut.batches * self.cut.batch_size
        last = min(first + self.cut.batch_size, len(self.cut.seeds))
        return np.arange(first, last) if self._order is None else self._order.numpy()[first:last]

    def seeds(self, step: int) -> tuple[int, Array]:
        number = self.cut.rank + step * self.cut.ranks
        return number, self.cut.seeds[self.positions(number)]
