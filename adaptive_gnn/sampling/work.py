"""What the back ends are asked to do."""

from __future__ import annotations

from collections.abc import Mapping
from types import MappingProxyType
from typing import NamedTuple

import torch
from torch import Tensor

from adaptive_gnn.sampling.adjacency import Adjacency
from adaptive_gnn.sampling.methods import Method
from adaptive_gnn.sampling.randomness import Key
from adaptive_gnn.sampling.weights import Weights


class Spans(NamedTuple):
    """``values[b, begin[b]:end[b]]`` for each mini-batch ``b``. Only the device knows the ends.

    All three are int64, with a last stride of 1. No span is longer than ``bound``.
    """

    values: Tensor
    begin: Tensor
    end: Tensor
    bound: int

    @classmethod
    def whole(cls, values: Tensor) -> Spans:
        """One mini-batch: all of a vector."""
        ends = torch.arange(2, device=values.device).mul_(len(values))
        return cls(values[None], ends[:1], ends[1:], len(values))


class Frontier(NamedTuple):
    """The nodes of several mini-batches, one after another. The tensors are contiguous int64."""

    ids: Tensor
    batches: Tensor
    """The mini-batch of each entry."""
    offsets: Tensor
    """Where each mini-batch starts, and where the last ends."""
    counts: list[int]
    seed_index: Tensor | None = None
    """If seeds share no nodes: the place in its mini-batch of the seed that an entry belongs to."""
    inputs: Mapping[str, Tensor] = MappingProxyType({})
    """A row for each entry, of any type."""

    @classmethod
    def cut(cls, ids: Tensor, width: int) -> Frontier:
        """``width`` ids for each mini-batch but the last. No ids make one empty mini-batch."""
        counts = [min(width, len(ids) - first) for first in range(0, len(ids), width)] or [0]
        offsets = torch.arange(len(counts) + 1, device=ids.device).mul_(width).clamp_(max=len(ids))
        batches = torch.arange(len(ids), device=ids.device) // width
        return cls(ids.contiguous(), batches, offsets, counts)


class Hop(NamedTuple):
    """A frontier whose bound is at least 1, and how to pick its edges."""

    adjacency: Adjacency
    weights: Weights | None
    method: Method
    key: Key
    frontier: Spans
    fanout: int | Tensor
    """A tensor here or further down is contiguous int64, ``[batches, frontier.bound]``."""
    replace: bool
    window: tuple[Tensor, Tensor] | None = None
    streams: tuple[Tensor, Tensor] | None = None
    """Each entry draws as if the key had this seed, and it had this place in the frontier."""

    @property
    def races(self) -> bool:
        """Whether the picks need scratch memory for their keys."""
        return self.weights is not None and not self.replace


class Leg(NamedTuple):
    """Consecutive steps of all walkers along one relation."""

    adjacency: Adjacency
    weights: Weights | None
    method: Method
    key: Key
    steps: tuple[int, int]
    stop: float | Tensor
    """A tensor is float64, with an entry for each step of the whole walk."""
    restart: float
    factors: tuple[float, float, float] | None
    """node2vec's, for going back, staying near and going far. The largest is 1."""
    reverse_test: bool
    stay: bool
