"""Edge weights, prepared for sampling."""

from __future__ import annotations

import math
from functools import cached_property
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from adaptive_gnn.device.streams import publish
from adaptive_gnn.graph.ids import building
from adaptive_gnn.sampling import arguments
from adaptive_gnn.sampling.adjacency import Adjacency
from adaptive_gnn.sampling.backends import backend_for

_SAMPLED = 256


class WeightProfile(NamedTuple):
    """Of some evenly spaced weights. It is rounded, and does not depend on their scale."""

    drawable: float
    """The share that is not 0."""
    spread: float
    """The standard deviation of the base-2 logarithms of those."""
    tries: float
    """The largest over the mean, to a power of two: what rejection needs on a long row."""


def without_zeros(values: Tensor) -> Tensor:
    """Raises weights of 0 to 2⁻⁶⁴ of the least other, so that they are drawn only after those."""
    zero = values == 0
    least = values.masked_fill(zero, 1).min() * 2.0**-64
    return torch.where(zero, least.clamp(min=torch.finfo(values.dtype).tiny), values)


class Weights:
    """A validated copy of one weight per edge id, and the tables built from it on first use.

    Later changes to the caller's tensor are not seen, so only an object that is documented to copy
    the weights may hold one across calls. A boolean tensor is a mask: uniform over its true edges.
    ``uses`` is the number of similar calls expected, which decides whether tables pay.
    Making one costs a pass over the edges and one wait.
    """

    def __init__(
        self, adjacency: Adjacency, weights: object, uses: int = 1, name: str = "weights"
    ) -> None:
        given = arguments.weights(weights, name, adjacency.num_edges, "edge", adjacency.device)
        self.adjacency, self.uses = adjacency, uses
        with building(given):
            values = adjacency.by_position(given.detach())
            dtype = torch.promote_types(values.dtype, torch.float32)
            self.values = publish(values.to(dtype, copy=adjacency.edge_ids is None).contiguous())
            """By position; float32 or float64."""
        self._sample: list[float] = []
        if adjacency.num_edges:
            stride = adjacency.num_edges // _SAMPLED | 1  # odd, as degrees are often even
            parts = *(extreme[None] for extreme in self.values.aminmax()), self.values[::stride]
            lowest, highest, *self._sample = torch.cat(parts).tolist()
            arguments.check_weights((lowest, highest), name)

    @cached_property
    def profile(self) -> WeightProfile:
        """From what validation brought to the host, so it costs no wait."""
        sample = np.array(self._sample)
        logs = np.log2(sample[sample > 0])
        if not len(logs):
            return WeightProfile(0.0, 0.0, _SAMPLED)
        tries = len(sample) / np.exp2(logs - logs.max()).sum()
        drawable, spread = round(16 * len(logs) / len(sample)) / 16, round(2 * logs.std()) / 2
        return WeightProfile(drawable, spread, 2.0 ** round(math.log2(tries)))

    @cached_property
    def positives(self) -> Tensor:
        """How many edges of each row can be drawn."""
        lists = self.adjacency
        with building(self.values):
            totals = lists.offsets.new_zeros(lists.num_edges + 1)
            torch.cumsum(self.values > 0, 0, dtype=lists.dtype, out=totals[1:])
            return publish(totals.index_select(0, lists.offsets).diff())

    @cached_property
    def peaks(self) -> Tensor:
        """The largest weight of each row, as float64."""
        with building(self.values):
            return publish(backend_for(self.values).find_peaks(self))

    @cached_property
    def tickets(self) -> Tensor:
        """For inverse transform: running totals of the weights as integers, modulo 2⁶⁴."""
        return publish(self._issue_tickets())

    @cached_property
    def buckets(self) -> Tensor:
        """The alias tables: a ``Bucket`` of sampling.cuh for each position."""
        with building(self.values):
            return publish(backend_for(self.values).fill_buckets(self, self._issue_tickets()))

    @property
    def has_buckets(self) -> bool:
        return "buckets" in vars(self)

    def _issue_tickets(self) -> Tensor:
        """A row's largest weight gets as many as leave the total of any row below 2⁶²."""
        peak_tickets = 2.0 ** (62 - self.adjacency.max_degree.bit_length())
        with building(self.values):
            return backend_for(self.values).issue_tickets(self, peak_tickets).cumsum_(0)

    def tables(self, algorithm: str) -> tuple[Tensor, Tensor | None, Tensor | None]:
        """The peaks, and the tickets and buckets if the algorithm reads them."""
        tickets = self.tickets if algorithm == "inverse" else None
        return self.peaks, tickets, self.buckets if algorithm == "alias" else None
