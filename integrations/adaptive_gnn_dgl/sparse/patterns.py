"""Where the entries of a matrix lie, in the order of its values.

A pattern holds the caller's tensors and nothing that is derived from them. All of that belongs to
their records, which check the content at each use, so an edit in place is seen.
"""

from __future__ import annotations

from abc import ABC, abstractmethod
from functools import cached_property
from typing import NamedTuple

import torch
from torch import Tensor

from adaptive_gnn.capture import sparse
from adaptive_gnn.capture.eligibility import index_obstacle
from adaptive_gnn.capture.entries import order_of
from adaptive_gnn.device import mode
from adaptive_gnn.device.streams import publish
from adaptive_gnn.graph import Graph, records
from adaptive_gnn.graph.ids import OutOfBounds, checked_extent
from adaptive_gnn.graph.presumed import Presumed

Shape = tuple[int, int]
Lists = tuple[Tensor, Tensor, Tensor | None]
"""Where each row starts, the columns by row, and the places of their values unless in order."""

SIDES = "vu"
"""For rows and for columns: in a pattern's graph, each entry is an edge from column to row."""
NAMES = "the list of rows", "the list of columns"


class Distinct(NamedTuple):
    indices: Tensor
    """``[2, count]``: each place that has an entry, by row and then by column."""
    slots: Tensor
    """Which of them each entry has."""


def distinct(indices: Tensor, shape: Shape) -> Distinct:
    order = order_of(indices[0], indices[1], shape)
    ordered = indices.index_select(1, order)
    is_new = ordered.diff(prepend=ordered[:, :1] - 1).any(0)
    slots = torch.empty_like(order).index_copy_(0, order, is_new.cumsum(0) - 1)
    return Distinct(ordered[:, is_new], slots)


class Pattern(ABC):
    shape: Shape
    nnz: int
    device: torch.device

    @abstractmethod
    def indices(self) -> Tensor:
        """``[2, nnz]``"""

    @abstractmethod
    def transposed(self) -> Pattern: ...

    @abstractmethod
    def obstacle(self) -> str | None:
        """Why the records cannot take it now, if they cannot."""

    @abstractmethod
    def source(self) -> Presumed:
        """Only where there is no obstacle. Raises for an id that is out of range."""

    def _check_plainly(self) -> None:
        for ids, size, name in zip(self.indices(), self.shape, NAMES, strict=True):
            checked_extent(ids, size, name)

    def graph(self) -> Graph | None:
        """Checks the ids, unless they are being captured. None if there is an obstacle."""
        if not self.obstacle():
            return self.source().confirmed()
        if not (mode.replayed_step() or (self.device.type == "cuda" and mode.is_capturing())):
            self._check_plainly()
        return None

    def checked_indices(self) -> Tensor:
        self.graph()
        return self.indices()

    def shared_lists(self, dim: int) -> Lists:
        """By row, or for ``dim`` 1 by column. They must not be edited or handed out."""
        size, side = self.shape[dim], SIDES[dim]
        if graph := self.graph():
            ids = graph.ids(side)
            return ids.offsets(size), graph.sorted_neighbours(side), ids.order()
        indices = self.indices()
        own, order = indices[dim].sort(stable=True)
        offsets = torch.searchsorted(own, torch.arange(size + 1, device=self.device))
        return offsets, indices[1 - dim].index_select(0, order), order

    def lists(self, dim: int) -> Lists:
        """The same for the user, with ids of the pattern's own type."""
        offsets, others, order = self.shared_lists(dim)
        order = torch.arange(self.nnz, device=self.device) if order is None else order
        dtype = self.id_dtype
        return offsets.to(dtype, copy=True), others.to(dtype, copy=True), order.to(dtype, copy=True)

    def distinct(self) -> Distinct:
        """It must not be edited or handed out."""
        if graph := self.graph():
            return graph.kept(
                "distinct entries",
                lambda _: Distinct(*map(publish, distinct(self.indices().long(), self.shape))),
            )
        return distinct(self.indices().long(), self.shape)

    def has_duplicate(self) -> bool:
        return self.distinct().indices.shape[1] < self.nnz

    @property
    def id_dtype(self) -> torch.dtype:
        return self.indices().dtype


class Coordinates(Pattern):
    def __init__(self, pair: Tensor, shape: Shape) -> None:
        self.pair, self.shape, self.nnz, self.device = pair, shape, pair.shape[1], pair.device

    def indices(self) -> Tensor:
        return self.pair

    def transposed(self) -> Pattern:
        """Its ids are a copy, which starts out with what is known of these."""
        flipped = self.pair.flip(0)
        if not (self.obstacle() or mode.replayed_step()):
            records.remember_pair(flipped, records.presume_pair(self.pair)[0][::-1])
        return Coordinates(flipped, (self.shape[1], self.shape[0]))

    def obstacle(self) -> str | None:
        return index_obstacle(self.pair, 2)

    def source(self) -> Presumed:
        return sparse.graph_of_pair(self.pair, *self.shape)

    def graph(self) -> Graph | None:
        try:
            return super().graph()
        except OutOfBounds:
            self._check_plainly()  # which says whether it is a row or a column
            raise


class Compressed(Pattern):
    """CSR, or for ``dim`` 1 CSC."""

    def __init__(self, dim: int, offsets: Tensor, others: Tensor, shape: Shape) -> None:
        self.dim, self.offsets, self.others = dim, offsets, others
        self.shape, self.nnz, self.device = shape, len(others), others.device

    def indices(self) -> Tensor:
        if graph := self.graph():
            own = graph.ids(SIDES[self.dim]).values
        else:
            own = torch.repeat_interleave(self.offsets.diff(), output_size=self.nnz)
        ends = [own.to(self.id_dtype), self.others]
        return torch.stack(ends[::-1] if self.dim else ends)

    checked_indices = indices

    def transposed(self) -> Pattern:
        return Compressed(1 - self.dim, self.offsets, self.others, (self.shape[1], self.shape[0]))

    def obstacle(self) -> str | None:
        return index_obstacle(self.offsets) or index_obstacle(self.others)

    def source(self) -> Presumed:
        own, others = records.lookup_offsets(self.offsets, self.nnz, "indptr"), self.others
        known = records.lookup(others)
        known.ids.check(self.shape[1 - self.dim], "indices")
        rows, cols = (known, own) if self.dim else (own, known)
        return sparse.between(rows, cols, *self.shape)

    def _check_plainly(self) -> None:
        offsets = self.offsets
        if (offsets[0] != 0) | (offsets[-1] != self.nnz) | (offsets.diff() < 0).any():
            raise ValueError(f"indptr must run from 0 to {self.nnz} and not decrease: {offsets}")
        checked_extent(self.others, self.shape[1 - self.dim], "indices")

    def lists(self, dim: int) -> Lists:
        return (self.offsets, self.others, None) if dim == self.dim else super().lists(dim)

    @property
    def id_dtype(self) -> torch.dtype:
        return self.others.dtype


class Diagonal(Pattern):
    def __init__(self, shape: Shape, device: torch.device) -> None:
        self.shape, self.nnz, self.device = shape, min(shape), device

    def indices(self) -> Tensor:
        return torch.arange(self.nnz, device=self.device).repeat(2, 1)

    checked_indices = indices

    @cached_property
    def _listed(self) -> Coordinates:
        with torch.inference_mode(False):
            return Coordinates(self.indices(), self.shape)

    def transposed(self) -> Pattern:
        return Diagonal((self.shape[1], self.shape[0]), self.device)

    def obstacle(self) -> str | None:
        return self._listed.obstacle()

    def source(self) -> Presumed:
        return self._listed.source()

    def lists(self, dim: int) -> Lists:
        offsets = torch.arange(self.shape[dim] + 1, device=self.device).clamp_(max=self.nnz)
        return offsets, torch.arange(self.nnz, device=self.device), None

    def has_duplicate(self) -> bool:
        return False
