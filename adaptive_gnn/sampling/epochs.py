"""What the iterable samplers share: a key for each epoch, and seeds cut into mini-batches."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Iterator
from contextlib import AbstractContextManager, nullcontext
from typing import Generic, TypeVar

import torch
from torch import Tensor

from adaptive_gnn import checks
from adaptive_gnn.device.streams import publish
from adaptive_gnn.graph.ids import building
from adaptive_gnn.sampling import arguments
from adaptive_gnn.sampling.adjacency import Adjacency
from adaptive_gnn.sampling.randomness import Key, make_key, permutation
from adaptive_gnn.sampling.sharing import InTurn, process_lock

Batch = TypeVar("Batch")

_counting = process_lock()


def drawing(group_size: int) -> AbstractContextManager[None]:
    """Surrounds the drawing of a group, whose later mini-batches outlive an inference mode."""
    leaves = group_size > 1 and torch.is_inference_mode_enabled()
    return torch.inference_mode(False) if leaves else nullcontext()


class Epochs(ABC, Generic[Batch]):
    def __init__(self, seed: int | None) -> None:
        self._key = None if seed is None else make_key(seed)
        self.epoch = 0

    def __iter__(self) -> Iterator[Batch]:
        with _counting:
            epoch = checks.size(self.epoch, "epoch")
            self.epoch = epoch + 1
        return self._batches(make_key() if self._key is None else self._key.derive("epoch", epoch))

    @abstractmethod
    def _batches(self, key: Key) -> Iterator[Batch]: ...


class SeedEpochs(Epochs[Batch]):
    def __init__(
        self,
        lists: Adjacency,
        seeds: Tensor,
        batch_size: int,
        shuffle: bool,
        drop_last: bool,
        seed: int | None,
    ) -> None:
        super().__init__(seed)
        with building(lists.offsets):
            self._seeds = publish(lists.checked_ids(seeds, lists.num_rows, "seeds"))
        self._batch_size = arguments.positive(batch_size, "batch_size")
        self._shuffle, self._drop_last = shuffle, drop_last
        self._width = max(min(self._batch_size, len(self._seeds)), 1)

    def __iter__(self) -> Iterator[Batch]:
        return InTurn(super().__iter__(), self._seeds.device)

    def __len__(self) -> int:
        whole, rest = divmod(len(self._seeds), self._batch_size)
        return whole + (rest > 0 and not self._drop_last)

    def _order(self, key: Key) -> Tensor:
        """The places of the seeds, as an epoch takes them."""
        count, device = len(self._seeds), self._seeds.device
        if self._shuffle:
            return permutation(count, key.derive("shuffle"), device)
        return torch.arange(count, device=device)

    def _ordered_seeds(self, key: Key) -> Tensor:
        return publish(self._seeds[self._order(key)]) if self._shuffle else self._seeds
