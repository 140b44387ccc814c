"""Checks samples against a plain list of edges, in PyTorch alone."""

from __future__ import annotations

from collections.abc import Sequence
from functools import cached_property
from typing import NamedTuple

import torch
from torch import Tensor

_WALKS_CHECKED = 4096


class WrongSample(Exception):
    """The message says what does not hold."""


def require(holds: bool | Tensor, claim: str) -> None:
    if not (holds.all() if isinstance(holds, Tensor) else holds):
        raise WrongSample(f"it is not so that {claim}")


def _within(ids: Tensor, size: int) -> Tensor:
    return (ids >= 0) & (ids < size)


class Layer(NamedTuple):
    """One hop, relabelled. The ends of its edges are places in `nodes`."""

    nodes: Tensor
    frontier: slice
    src: Tensor
    dst: Tensor
    edge_ids: Tensor
    weights: Tensor | None = None


class Reference:
    """Edge `i` offers `neighbours[i]` to `owners[i]`, unless its weight is 0."""

    def __init__(
        self, owners: Tensor, neighbours: Tensor, num_owners: int, weights: Tensor | None = None
    ) -> None:
        self._owners, self._neighbours, self._weights = owners, neighbours, weights
        self._drawable = slice(None) if weights is None else weights > 0
        self._degrees = owners[self._drawable].bincount(minlength=num_owners)

    def counts(self, frontier: Tensor, fanout: int, replace: bool) -> Tensor:
        """How many edges each entry must get."""
        degrees = self._degrees[frontier]
        if fanout < 0:
            return degrees
        return (degrees > 0) * fanout if replace else degrees.clamp(max=fanout)

    def check_picks(
        self, frontier: Tensor, picks: Sequence[Tensor], fanout: int, replace: bool = False
    ) -> None:
        """`picks` are the neighbours, their owners' places in the frontier, and the edge ids."""
        neighbours, places, edge_ids = picks
        self._check_edges(frontier, neighbours, places, edge_ids, replace)
        counts = places.bincount(minlength=len(frontier))
        require(counts == self.counts(frontier, fanout, replace), "each node has its fan-out")

    def _check_edges(
        self, frontier: Tensor, neighbours: Tensor, places: Tensor, ids: Tensor, may_repeat: bool
    ) -> None:
        edges = len(self._owners)
        require(_within(ids, edges) & _within(places, len(frontier)), "all ids are in range")
        exists = (self._neighbours[ids] == neighbours) & (self._owners[ids] == frontier[places])
        require(exists, "each edge exists under its id")
        if self._weights is not None:
            require(self._weights[ids] > 0, "each edge has weight")
        if not may_repeat:
            require((places * edges + ids).sort().values.diff() > 0, "no edge is drawn twice")

    def check_layers(self, seeds: Tensor, layers: Sequence[Layer], sizes: Sequence[int]) -> None:
        """From the seeds outwards. Layers with weights are LADIES's, and others have fan-outs."""
        require(len(layers) == len(sizes), "there is a layer for each hop")
        known = seeds.long()
        for layer, size in zip(layers, sizes, strict=True):
            nodes, src, dst, ids = (t.long() for t in (layer.nodes, *layer[2:5]))
            require(layer.frontier.stop == len(known), "the frontier ends with the last new node")
            require(torch.equal(nodes[: len(known)], known), "known nodes come first")
            require(nodes.sort().values.diff() > 0, "no node has two numbers")
            require(_within(src, len(nodes)), "all ids are in range")
            require(src.bincount(minlength=len(nodes))[len(known) :] > 0, "new nodes were reached")
            frontier, picks = nodes[layer.frontier], (nodes[src], dst - layer.frontier.start, ids)
            if layer.weights is None:
                self.check_picks(frontier, picks, size)
            else:
                self._check_ladies(seeds.long(), frontier, picks, size, layer.weights)
            known = nodes

    def _check_ladies(
        self, seeds: Tensor, frontier: Tensor, picks: Sequence[Tensor], size: int, weights: Tensor
    ) -> None:
        assert self._weights is not None
        neighbours, places, ids = picks
        self._check_edges(frontier, neighbours, places, ids, False)
        nothing = torch.zeros_like(self._degrees, dtype=torch.bool)
        offered = nothing.index_fill(0, frontier, True)[self._owners].nonzero().squeeze(1)
        sources, squares = self._neighbours[offered], self._weights[offered].double() ** 2
        scores = nothing.double().index_add_(0, sources, squares)
        kept = nothing.index_fill(0, neighbours, True)
        others = kept.index_fill(0, seeds, False).sum()  # a draw may fall on a seed
        require(
            others <= (scores > 0).sum().clamp(max=size) <= kept.sum(), "the layer has its size"
        )
        kept.index_fill_(0, seeds, True)
        require(kept[sources].sum() == len(ids), "drawn nodes and seeds keep all their edges")
        shares = self._weights[ids] / scores[neighbours]
        shares /= shares.new_zeros(len(frontier)).index_add_(0, places, shares)[places]
        require(torch.isclose(weights.double(), shares, rtol=1e-3), "the weights are LADIES's")

    @cached_property
    def _keys(self) -> Tensor:
        keys = self._owners * len(self._degrees) + self._neighbours
        return keys[self._drawable].sort().values

    def check_walks(self, starts: Tensor, walks: Tensor, length: int) -> None:
        """Follows some thousands of them, evenly spaced. The graph is square."""
        nodes = len(self._degrees)
        require(walks.shape == (len(starts), length + 1), "each walk has its length")
        require(walks[:, 0] == starts, "each walk begins at its start")
        walks = walks[:: max(len(walks) // _WALKS_CHECKED, 1)].long()
        require(_within(walks + 1, nodes + 1), "all ids are in range")
        here, there = walks[:, :-1], walks[:, 1:]
        goes_on = (here >= 0) & (self._degrees[here] > 0)
        require(goes_on == (there >= 0), "walks end at dead ends and nowhere else")
        steps = (here * nodes + there)[goes_on]
        found = self._keys[torch.searchsorted(self._keys[:-1], steps)]
        require(found == steps, "each step follows an edge")
