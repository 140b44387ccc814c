"""Takes our keys from DGL's generator, so that ``dgl.seed`` governs them."""

from __future__ import annotations

import itertools
import threading
from collections.abc import Iterator
from typing import Any

import dgl
import torch
from torch.utils.data import get_worker_info

from adaptive_gnn.sampling.randomness import Key

_thread = threading.local()


def draw_key() -> Key:
    """A new key. Forked workers inherit one state of the generator, so their number counts."""
    keys: Iterator[Key] | None = getattr(_thread, "keys", None)
    if keys is not None:
        return next(keys)
    drawn = int(dgl.random.choice(2**62, 1))
    key = Key(drawn, pinned=torch.are_deterministic_algorithms_enabled())
    worker = get_worker_info()
    return key if worker is None else key.derive("worker", worker.id)


def draw_from(key: Key) -> None:
    """For a thread of DGL's, whose generator no seed repeats: its keys follow from this one."""
    _thread.keys = (key.derive("call", number) for number in itertools.count())


def advance_labor(sampler: Any, *labels: int | str) -> None:
    """A ``LaborSampler`` has a generator of its own, which each worker of each epoch would inherit
    in one state. Samplers that were given the same seed stay in step."""
    key = Key(int(sampler.random_seed[0])).derive(*labels)
    sampler.set_seed(key.seed % 2**63)
