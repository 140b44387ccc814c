"""The calls to time on a graph. A case's name fixes everything that is drawn for it."""

from __future__ import annotations

import random
from functools import cached_property
from typing import NamedTuple

import torch
from torch import Tensor

from adaptive_gnn.graph import Graph
from adaptive_gnn.sampling.adjacency import Adjacency
from adaptive_gnn.sampling.weights import Weights
from adaptive_gnn.tools.tuning.corpus import Recipe
from benchmarks.sampling.reference import Reference

PLAN = (
    *[("none", "hop")] * 3,
    *((kind, call) for kind in ("uniform", "skewed", "masked") for call in ("hop", "hop", "walk")),
)
"""The weights and the call of each case on one graph."""

MOST_ENTRIES = 2**20
_PICKS_PER_ENTRY, _BATCH_ENTRIES = 8, 2**14
_FANOUTS = (1, 2, 5, 5, 10, 10, 10, 15, 25, 50, 100, -1)
_LENGTHS = (2, 5, 20, 40, 80)


class Case(NamedTuple):
    """A hop from `frontier`, or walks from it if there is a `length`."""

    lists: Adjacency
    weights: Weights | None
    reference: Reference
    frontier: Tensor
    fanout: int = 1
    replace: bool = True
    length: int = 0

    def part(self, divisor: int) -> Case:
        """Some of the same work: fewer entries, and fewer steps or independent draws for each."""
        entries, fanout, length = (
            -(-count // divisor) for count in (len(self.frontier), self.fanout, self.length)
        )
        fanout = fanout if self.replace else self.fanout
        return self._replace(frontier=self.frontier[:entries], fanout=fanout, length=length)


def _between(rng: random.Random, low: float, high: float) -> float:
    return float(low * (high / low) ** rng.random())


class Subject:
    """A graph, built on first use, with the weights of the last case."""

    def __init__(self, recipe: Recipe, name: str, device: torch.device) -> None:
        self._recipe, self._name, self._generator = recipe, name, torch.Generator(device)
        self._weighted: tuple[str, Weights | None, Reference] | None = None

    @cached_property
    def _graph(self) -> tuple[Tensor, Tensor, Adjacency]:
        src, dst, num_src, num_dst = self._recipe.draw(self._generator.manual_seed(0))
        return src, dst, Adjacency.of(Graph.from_edges(src, dst, num_src, num_dst), "in")

    def _seeded(self, label: object) -> random.Random:
        rng = random.Random(f"{self._name} {label}")
        self._generator.manual_seed(rng.getrandbits(63))
        return rng

    def _weights(self, kind: str) -> tuple[Weights | None, Reference]:
        if self._weighted is None or self._weighted[0] != kind:
            (src, dst, lists), self._weighted = self._graph, None
            rng, noise = self._seeded(kind), torch.empty(len(src), device=src.device)
            values = None
            if kind == "skewed":
                values = noise.log_normal_(0, _between(rng, 1, 5), generator=self._generator)
            elif kind == "masked":
                values = noise.bernoulli_(_between(rng, 0.02, 0.9), generator=self._generator) > 0
            elif kind == "uniform":
                values = noise.uniform_(rng.choice((0, 0.1, 0.9)), 1, generator=self._generator)
            prepared = None if values is None else Weights(lists, values)
            self._weighted = kind, prepared, Reference(dst, src, lists.num_rows, values)
        return self._weighted[1:]

    def _draw(self, below: int, count: int) -> Tensor:
        generator = self._generator
        return torch.randint(below, (count,), generator=generator, device=generator.device)

    def _reached(self, count: int) -> Tensor:
        """As in a later hop: nodes come in proportion to their edges, once in each mini-batch."""
        _, dst, lists = self._graph
        batches = torch.arange(count, device=dst.device) // _BATCH_ENTRIES
        keys = (batches * lists.num_rows + dst[self._draw(len(dst), count)]).unique()
        return keys[self._draw(2**62, len(keys)).argsort()] % lists.num_rows

    def case(self, number: int) -> Case | None:
        """None where the graph allows no such call. Walks follow in-edges, to share the tables."""
        (kind, call), lists = PLAN[number], self._graph[2]
        if not lists.num_edges or (call == "walk" and lists.num_rows != lists.num_cols):
            return None
        (weights, reference), rng = self._weights(kind), self._seeded(number)
        count = round(_between(rng, 32, MOST_ENTRIES))
        frontier = self._draw(lists.num_rows, count)
        if call == "walk":
            return Case(lists, weights, reference, frontier, length=rng.choice(_LENGTHS))
        if rng.random() < 0.6:
            frontier = self._reached(count)
        fanout = rng.choice(_FANOUTS)
        replace = fanout > 0 and rng.random() < 0.35
        totals = reference.counts(frontier, fanout, replace).cumsum(0)
        fitting = max(int((totals <= _PICKS_PER_ENTRY * MOST_ENTRIES).sum()), 1)
        if not totals[fitting - 1]:
            return None
        return Case(lists, weights, reference, frontier[:fitting], fanout, replace)
