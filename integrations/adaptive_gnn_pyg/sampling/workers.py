"""What a DataLoader's worker processes need, and iteration without them."""

from __future__ import annotations

import copy
from collections.abc import Callable
from functools import partial
from multiprocessing.context import get_spawning_popen
from typing import Any

from torch.utils.data import DataLoader
from torch.utils.data.dataloader import _MultiProcessingDataLoaderIter

from adaptive_gnn import patching
from adaptive_gnn_pyg.sampling import placement


def is_spawning() -> bool:
    """Whether what is being pickled goes to a process that is about to start."""
    return get_spawning_popen() is not None


class PatchCarrier:
    """Unpickled by a spawned worker, it patches that process as this one is patched."""

    def __reduce__(self) -> tuple[Any, ...]:
        return _arrive, (patching.options() if is_spawning() else None,)


def _arrive(options: dict[str, Any] | None) -> PatchCarrier:
    if options is not None:
        patching.patch(**options)
    return PatchCarrier()


class _NotingIterator(_MultiProcessingDataLoaderIter):
    note: Callable[[], None]

    def _next_data(self) -> Any:
        batch = super()._next_data()
        self.note()
        return batch


def noting(iterator: Any, note: Callable[[], None]) -> Any:
    """A worker's counts die with it, so ``note`` counts each mini-batch that arrives from one."""
    inner = getattr(iterator, "iterator", iterator)
    if type(inner) is _MultiProcessingDataLoaderIter:
        # Not a wrapper: PyG and Lightning reach into the iterator and test its type.
        inner.__class__ = _NotingIterator
        vars(inner)["note"] = note
    return iterator


def on_host(stock: Callable[[Any], Any], loader: Any, operator: str, warm_up: Any) -> Any:
    """PyTorch's iterator, with its mini-batches counted under ``operator``.

    ``warm_up(loader)`` loads the kernels and builds the tables, or each worker would in each epoch.
    """
    if loader.num_workers:
        warm_up(loader)
    return noting(stock(loader), partial(placement.count, operator, placement.HOST))


def without_workers(loader: Any, **changes: Any) -> Any:
    """An iterator in this process, since a forked worker cannot use the GPU."""
    alone = copy.copy(loader)
    vars(alone).update(num_workers=0, timeout=0, pin_memory=False, **changes)
    return DataLoader._get_iterator(alone)
