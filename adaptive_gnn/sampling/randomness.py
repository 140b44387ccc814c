"""Keys for Philox4x32-10, and its numbers. A draw depends on its key, position and number alone."""

from __future__ import annotations

import operator
from typing import Any, NamedTuple

import torch
import xxhash
from torch import Tensor

from adaptive_gnn.sampling.backends import backend_for

MAX_HOPS = 2**16


class Key(NamedTuple):
    """Names a stream of random numbers. Independent ones differ in seed, batch or hop."""

    seed: int
    """A signed 64-bit integer."""
    batch: int = 0
    """Counted modulo 2³². Row ``i`` of a group is batch ``batch + i``."""
    hop: int = 0
    """Below ``MAX_HOPS``."""
    pinned: bool = False
    """Whether the sample must be reproducible, which fixes the algorithm."""

    def derive(self, *labels: int | str) -> Key:
        """An independent key, as for an epoch or a relation."""
        digest = xxhash.xxh64_intdigest(repr((self.seed, *labels)).encode())
        return self._replace(seed=_signed(digest))


def _signed(number: int) -> int:
    return (number + 2**63) % 2**64 - 2**63


def _drawn_key(generator: torch.Generator | None) -> Key:
    drawn = int(torch.randint(-(2**63), 2**63 - 1, (), generator=generator, device="cpu"))
    return Key(drawn, pinned=torch.are_deterministic_algorithms_enabled())


def foreseen_key() -> Key:
    """What ``make_key()`` will give, unless something else draws from the generator first."""
    return _drawn_key(torch.Generator("cpu").set_state(torch.get_rng_state()))


def make_key(seed: Any = None) -> Key:
    """From a user's seed, or else from PyTorch's generator for the CPU."""
    if seed is None:
        return _drawn_key(None)
    try:
        number = operator.index(seed)
    except TypeError:
        raise TypeError(f"seed must be an integer or None, got {seed!r}") from None
    if not -(2**63) <= number < 2**64:
        raise ValueError(f"seed must fit in 64 bits, got {number}")
    return Key(_signed(number), pinned=True)


def permutation(count: int, key: Key, device: torch.device) -> Tensor:
    """A random order, the same on every device: it sorts the distinct outputs of SplitMix64."""
    bits = torch.arange(count, device=device).mul_(_signed(0x9E3779B97F4A7C15)).add_(key.seed)
    for shift, factor in ((30, 0xBF58476D1CE4E5B9), (27, 0x94D049BB133111EB)):
        bits = (bits ^ (bits >> shift & 2 ** (64 - shift) - 1)).mul_(_signed(factor))
    return bits.argsort()


def variates(ids: Tensor, key: Key, batches: Tensor | None = None) -> Tensor:
    """float64, uniform between 0 and 1 and never either. Equal ids get equal numbers.

    ``batches``, int64 and laid out like ``ids``, gives each id's row in a group of mini-batches.
    """
    ids = ids.long().contiguous()
    out = torch.empty_like(ids, dtype=torch.float64)
    batches = None if batches is None else batches.contiguous()
    backend_for(ids).draw_variates(key, ids, batches, out)
    return out


def integers(count: int, below: int, key: Key, device: torch.device) -> Tensor:
    """Independent and uniform in ``[0, below)``."""
    draws = variates(torch.arange(count, device=device), key)
    return draws.mul_(below).long().clamp_(max=below - 1)
