"""Sorts a layer's edge types into slots, blocks and sheets."""

from __future__ import annotations

from collections.abc import Sequence
from typing import NamedTuple

from torch import Tensor

from adaptive_gnn.planning import policy


class Relation(NamedTuple):
    """``linear(reduce(weight * x), matrix, bias) + linear(x_root, root_matrix)`` on one type."""

    edge_index: Tensor
    x: Tensor
    num_dst: int
    matrix: Tensor
    bias: Tensor | None = None
    x_root: Tensor | None = None
    root_matrix: Tensor | None = None
    weight: Tensor | None = None
    """For each edge. It gets no gradient."""
    zeroed: tuple[Tensor, ...] = ()
    """Those that get zeros where the result gets None, as what DGL's operators read does."""


class Slot(NamedTuple):
    x: Tensor
    matrices: list[Tensor]
    """Their sum applies."""
    num_edges: int
    relation: Relation | None
    """None for the nodes' own features, which come along a loop on each node."""


class _Sources:
    """Some features, each of which is listed once."""

    def __init__(self) -> None:
        self.sources: list[Tensor] = []
        self.source_rows: list[int] = []
        self.starts: dict[int, int] = {}
        """Of each one's rows among all, by its ``id``."""
        self.num_src = self.num_edges = 0

    def _read(self, x: Tensor, rows: int) -> None:
        if id(x) not in self.starts:
            self.starts[id(x)] = self.num_src
            self.sources.append(x)
            self.source_rows.append(rows)
            self.num_src += rows


class Block(_Sources):
    """The slots of a target whose features are equally wide."""

    ends: Tensor
    """Of its edges, from the rows of the sources to those of the slots."""
    factors: Tensor | None
    """Of its edges' messages."""
    sums: Tensor
    """``[num_dst, slots * width]``"""
    matrix: Tensor

    def __init__(self, num_dst: int, width: int) -> None:
        super().__init__()
        self.num_dst, self.width = num_dst, width
        self.slots: list[Slot] = []

    def add(self, slot: Slot) -> None:
        self.slots.append(slot)
        self.num_edges += slot.num_edges
        self._read(slot.x, slot.x.shape[0])


class Sheet(_Sources):
    """The blocks of all targets that share a sum."""

    def __init__(self, width: int) -> None:
        super().__init__()
        self.width, self.num_rows = width, 0
        self.blocks: list[Block] = []

    def add(self, block: Block) -> None:
        self.blocks.append(block)
        self.num_rows += block.num_dst * len(block.slots)
        self.num_edges += block.num_edges
        for x, rows in zip(block.sources, block.source_rows, strict=True):
            self._read(x, rows)

    @property
    def work(self) -> int:
        return policy.grouped_work(self.num_src + self.num_rows, self.num_edges, self.width)


def _slots(target: Sequence[Relation]) -> list[Slot]:
    slots = [Slot(each.x, [each.matrix], each.edge_index.shape[1], each) for each in target]
    roots: dict[int, Slot] = {}
    for relation in target:
        if (x := relation.x_root) is not None and relation.root_matrix is not None:
            if id(x) not in roots:
                roots[id(x)] = Slot(x, [], relation.num_dst, None)
            roots[id(x)].matrices.append(relation.root_matrix)
    return [*slots, *roots.values()]


def arrange(targets: Sequence[Sequence[Relation]]) -> tuple[list[list[Block]], list[Sheet]] | None:
    """The blocks of each target, and the sheets. None if a target's terms differ in shape."""
    sheets: dict[tuple[int, int], Sheet] = {}
    arranged = []
    for target in targets:
        num_dst, outputs = target[0].num_dst, target[0].matrix.shape[0]
        if any(relation.num_dst != num_dst for relation in target):
            return None
        blocks: dict[int, Block] = {}
        for slot in _slots(target):
            for matrix in slot.matrices:
                rows, width = matrix.shape
                if rows != outputs:
                    return None
            if width not in blocks:
                blocks[width] = Block(num_dst, width)
            blocks[width].add(slot)
        for width, block in blocks.items():
            if (outputs, width) not in sheets:
                sheets[outputs, width] = Sheet(width)
            sheets[outputs, width].add(block)
        arranged.append([*blocks.values()])
    return arranged, [*sheets.values()]
