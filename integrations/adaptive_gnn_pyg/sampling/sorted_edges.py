"""The part of ``torch_sparse.SparseTensor`` that GraphSAINT samplers use as ``self.adj``."""

from __future__ import annotations

from functools import cached_property

import torch
from torch import Tensor

from adaptive_gnn.device.streams import publish
from adaptive_gnn.graph.ids import building
from adaptive_gnn.sampling.adjacency import Adjacency
from adaptive_gnn.sampling.algorithms.saint_rules import pyg_edge_tickets
from adaptive_gnn.sampling.randomness import make_key
from adaptive_gnn.sampling.sharing import admit_stream
from adaptive_gnn.sampling.subgraphs import induced
from adaptive_gnn.sampling.walks import walk
from adaptive_gnn_pyg.sampling import placement
from adaptive_gnn_pyg.sampling.validation import checked_seeds

OPERATOR = "GraphSAINT subgraph"


class SortedEdges:
    """A square matrix whose int64 entries are sorted by row and then by column."""

    def __init__(self, row: Tensor, col: Tensor, value: Tensor, size: int) -> None:
        self._row, self._col, self._value, self._size = row, col, value, size

    @property
    def storage(self) -> SortedEdges:
        """torch-sparse has ``row`` and the methods after it on an object of this name."""
        admit_stream(self._row.device)
        return self

    @classmethod
    def of(cls, edges: Tensor, size: int) -> SortedEdges:
        """From ids that are in range. An entry's value is the id of its edge."""
        with building(edges):
            row, col = edges.long()
            order = col.argsort(stable=True)
            order = order[row[order].argsort(stable=True)]
            return cls(publish(row[order]), publish(col[order]), publish(order), size)

    @cached_property
    def lists(self) -> Adjacency:
        with building(self._row):
            return Adjacency(self.storage.rowptr(), self._col, None, self._size).published()

    @cached_property
    def tickets(self) -> tuple[Tensor, int]:
        """Running totals of the weights by which PyG draws edges, and the last of them."""
        with building(self._row):
            degrees = self.storage.rowcount(), self.colcount()
            totals = publish(pyg_edge_tickets(self._row, self._col, *degrees))
        return totals, int(totals[-1])

    def coo(self) -> tuple[Tensor, Tensor, Tensor]:
        admit_stream(self._row.device)
        return self._row, self._col, self._value

    def csr(self) -> tuple[Tensor, Tensor, Tensor]:
        return self.lists.offsets, *self.coo()[1:]

    def nnz(self) -> int:
        return len(self._row)

    def sparse_sizes(self) -> tuple[int, int]:
        return self._size, self._size

    def _nodes(self, ids: Tensor) -> Tensor:
        admit_stream(self._row.device)
        return placement.moved(checked_seeds(ids, self._size, "the sample"), self._row.device)

    def random_walk(self, start: Tensor, walk_length: int) -> Tensor:
        return walk(self.lists, self._nodes(start), walk_length, make_key(), dead_end="stay").nodes

    def saint_subgraph(self, node_idx: Tensor) -> tuple[SortedEdges, Tensor]:
        """Among ascending nodes: the subgraph, and the positions of its entries in this one."""
        col, row, positions = induced(self.lists, self._nodes(node_idx))
        placement.count(OPERATOR, row.device)
        return SortedEdges(row, col, self._value[positions], len(node_idx)), positions

    def row(self) -> Tensor:
        return self._row

    def col(self) -> Tensor:
        return self._col

    def value(self) -> Tensor:
        return self._value

    def rowptr(self) -> Tensor:
        return torch.searchsorted(self._row, torch.arange(self._size + 1, device=self._row.device))

    def rowcount(self) -> Tensor:
        return self.rowptr().diff()

    def colcount(self) -> Tensor:
        return self._col.bincount(minlength=self._size)
