"""Epochs of multi-hop mini-batches."""

from __future__ import annotations

from collections.abc import Iterator, Sequence

from torch import Tensor

from adaptive_gnn.graph import Graph
from adaptive_gnn.sampling import arguments
from adaptive_gnn.sampling.adjacency import Adjacency
from adaptive_gnn.sampling.epochs import SeedEpochs
from adaptive_gnn.sampling.groups import GroupSampler, MiniBatch
from adaptive_gnn.sampling.randomness import Key
from adaptive_gnn.sampling.weights import Weights


class NeighborSampler(SeedEpochs[MiniBatch]):
    """Iterates over mini-batches of ``seeds`` with their sampled in-neighbourhoods.

    ``fanouts[0]`` is the hop next to the seeds. ``expand="new"`` samples from newly reached nodes
    only, as PyG does, and ``"all"`` from every node so far, as DGL does. Mini-batches are sampled
    ``group_size`` at a time, which does not change them. ``seeds`` and ``weights`` are copied.

    Each iteration is a new epoch. With a ``seed``, its samples depend only on that and on the
    attribute ``epoch``, which counts from 0 and may be set.
    """

    def __init__(
        self,
        g: Graph,
        seeds: Tensor,
        fanouts: Sequence[int],
        batch_size: int = 1024,
        *,
        weights: Tensor | None = None,
        replace: bool = False,
        expand: str = "new",
        shuffle: bool = False,
        drop_last: bool = False,
        seed: int | None = None,
        group_size: int | None = None,
    ) -> None:
        lists = Adjacency.of(g, "in")
        super().__init__(lists, seeds, batch_size, shuffle, drop_last, seed)
        # Tables last for all epochs, so they are always worth building.
        prepared = None if weights is None else Weights(lists, weights, uses=lists.num_rows)
        self._sampler = GroupSampler(
            lists, fanouts, weights=prepared, replace=replace, expand=expand
        )
        if group_size is None:
            group_size = self._sampler.group_size(self._width)
        self._group_size = arguments.positive(group_size, "group_size")

    def _batches(self, key: Key) -> Iterator[MiniBatch]:
        seeds = self._ordered_seeds(key)
        yield from self._sampler.epoch(seeds, self._width, len(self), key, self._group_size)
