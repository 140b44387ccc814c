"""Starts each checked step of the patched run from stock's weights and random state.

An optimiser amplifies rounding from step to step. Without that drift, a late step can be held to
the same tight tolerance as the first.
"""

from __future__ import annotations

import random
import zlib
from contextlib import suppress
from typing import Any

import numpy as np
import torch
from torch import Tensor

from adaptive_gnn import import_hook
from adaptive_gnn.tools.comparing import records
from adaptive_gnn.tools.comparing.records import Order, Turn

_MOST_BYTES = 2**30
"""Of a model. What does not fit is left to drift, and counts as an input."""


def seed_everything(seed: int) -> None:
    random.seed(seed)
    np.random.seed(seed)
    torch.manual_seed(seed)
    import_hook.prepare_on_import("dgl", lambda dgl: dgl.seed(seed % 2**31))


def _random_state(gpu: torch.device | None) -> tuple[Any, ...]:
    on_gpu = None if gpu is None else torch.cuda.get_rng_state(gpu).numpy()
    return random.getstate(), np.random.get_state(), torch.get_rng_state().numpy(), on_gpu


def _digest(state: tuple[Any, ...]) -> int:
    python, numpy, *others = state
    parts = [np.asarray(part) for part in (python[1], *numpy[1:], *others) if part is not None]
    return zlib.crc32(b"".join(part.tobytes() for part in parts))


def draws(gpu: torch.device | None) -> int:
    """A number that changes whenever one of the global generators is used."""
    return _digest(_random_state(gpu))


class Alignment:
    """Stock saves, and the patched side loads."""

    def __init__(self, order: Order, turn: Turn) -> None:
        self._order, self._turn = order, turn

    def _exchange(self, part: str, own: Any) -> Any:
        """Stock's value, or None if it has left none. ``own`` gives this side's."""
        path = self._order.start_of(self._turn, part)
        if self._order.is_stock:
            with suppress(OSError):  # a full disk
                records.save(path, own())
        return records.load(path) if path.exists() and not self._order.is_stock else None

    def generators(self, call: int, gpu: torch.device | None) -> bool:
        """Before the step's outermost call with this number. Whether they had to be moved."""
        state = self._exchange(f"generators {call}", lambda: _random_state(gpu))
        if state is None or _digest(state) == draws(gpu):
            return False
        random.setstate(state[0])
        np.random.set_state(state[1])
        torch.set_rng_state(torch.from_numpy(state[2]))
        if gpu is not None and state[3] is not None:
            torch.cuda.set_rng_state(torch.from_numpy(state[3]), gpu)
        return True

    def weights(self, model: str, tensors: dict[str, Tensor]) -> set[str]:
        """The names of those that are now as stock's."""
        chosen, room = {}, _MOST_BYTES
        for name, tensor in tensors.items():
            is_dense = type(tensor.data) is Tensor and tensor.layout is torch.strided
            if is_dense and tensor.is_floating_point() and 0 < tensor.nbytes <= room:
                chosen[name], room = tensor.data, room - tensor.nbytes
        given = self._exchange(
            model, lambda: {n: t.to("cpu", copy=True) for n, t in chosen.items()}
        )
        if self._order.is_stock:
            return set(chosen)
        fitting = {name for name in chosen if given and _fits(given.get(name), chosen[name])}
        for name in fitting:
            with torch.inference_mode(chosen[name].is_inference()), suppress(RuntimeError):
                chosen[name].copy_(given[name])  # an expanded buffer takes no copy
        return fitting


def _fits(given: Tensor | None, own: Tensor) -> bool:
    return given is not None and given.shape == own.shape
