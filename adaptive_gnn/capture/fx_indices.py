"""Finds the gathers and scatters of a recorded program, and the indices that are ends of edges.

An ``axis`` is counted from the last dimension, so that it survives broadcasting.
"""

from __future__ import annotations

from itertools import product
from math import prod
from typing import Any, NamedTuple

from torch.fx import Node

from adaptive_gnn.capture.fx_graph import (
    Recording,
    example,
    hint,
    is_contiguous,
    is_features,
    is_plain,
    name_of,
    read,
    resized,
    same,
    same_shape,
)
from adaptive_gnn.capture.fx_marks import Mark
from adaptive_gnn.device import availability
from adaptive_gnn.ir.operator import INDEX_DTYPES
from adaptive_gnn.planning import policy

_EXPANSIONS = ("expand", "expand_as", "broadcast_to", "repeat")


class Index(NamedTuple):
    tensor: Node
    row: int | None

    @property
    def length(self) -> Any:
        return example(self.tensor).shape[-1]


class Gather(NamedTuple):
    table: Node
    axis: int
    by: Index
    wraps: bool
    """Whether negative ids are allowed."""

    @property
    def rows(self) -> Any:
        return example(self.table).shape[self.axis]


class Scatter(NamedTuple):
    src: Node
    axis: int
    by: Index
    rows: Any
    reduce: str
    out: Node | None
    """None for a marked call."""
    includes_self: bool = False


def _subscript(table: Any, key: Any) -> Any:
    keys = key if type(key) is tuple else (key,)
    places = [place for place, each in enumerate(keys) if isinstance(each, Node)]
    if len(places) != 1 or any(not isinstance(k, Node) and k != slice(None) for k in keys):
        return None
    return table, places[0], keys[places[0]]


def _embedding(
    input: Any,
    weight: Any,
    padding_idx: Any = None,
    max_norm: Any = None,
    norm_type: Any = 2.0,
    scale_grad_by_freq: Any = False,
    sparse: Any = False,
) -> Any:
    options = (padding_idx, max_norm, scale_grad_by_freq, sparse)
    return (weight, 0, input) if options == (None, None, False, False) else None


def _scatter_reduce(
    input: Any, dim: Any, index: Any, src: Any, reduce: Any, *, include_self: Any = True
) -> Any:
    return input, dim, index, src, reduce, include_self


_GATHERS: dict[str, Any] = {
    **dict.fromkeys(("index_select", "gather"), lambda input, dim, index: (input, dim, index)),
    "getitem": _subscript,
    "embedding": _embedding,
}
_SCATTERS: dict[str, Any] = {
    "index_add": lambda input, dim, index, source: (input, dim, index, source, "sum", True),
    "scatter_add": lambda input, dim, index, src: (input, dim, index, src, "sum", True),
    "scatter_reduce": _scatter_reduce,
}
_SCATTERS |= {f"{name}_": reader for name, reader in _SCATTERS.items()}


def reshapes(node: Any) -> bool:
    """Whether it has the values of its first argument in their order."""
    name = name_of(node)
    if not name or not node.args or not all(map(is_plain, map(example, (node, node.args[0])))):
        return False
    if name == "getitem":
        keys = node.args[1] if type(node.args[1]) is tuple else (node.args[1],)
        return all(key is None or key is ... or key == slice(None) for key in keys)
    is_view = name in ("view", "reshape", "unsqueeze", "squeeze", "flatten")
    return is_view and example(node).dtype == example(node.args[0]).dtype


def _row_of(node: Node) -> Index | None:
    if name_of(node) != "getitem" or type(row := node.args[1]) is not int:
        return None
    whole: Any = node.args[0]
    if read(whole, {"unbind": lambda input, dim=0: dim == 0}):
        whole = whole.args[0] if whole.args else None
    value = example(whole)
    is_pair = is_plain(value) and value.dim() == 2 and same(value.shape[0], 2)
    return Index(whole, row % 2) if is_pair else None


def is_dense(rows: Any, count: Any) -> bool:
    """It bears on speed alone, so another graph need not be compiled for again."""
    sizes: list[Any] = [hint(rows), hint(count)]
    return None not in sizes and policy.moves_to_nodes(*sizes)


class Indexing:
    def __init__(self, recording: Recording, marks: dict[Node, Mark]) -> None:
        self.recording, self.marks = recording, marks
        self.gathers: dict[Node, Gather] = {}
        self.scatters: dict[Node, Scatter] = {}
        for node in recording.graph.nodes:
            if not is_features(example(node)):
                continue
            if gather := self._gather(node):
                self.gathers[node] = gather
            elif scatter := self._scatter(node):
                self.scatters[node] = scatter
        self.ends = self._ends()
        """The indices that are known to belong to a graph."""

    def index(self, node: Any, like: Any) -> Index | None:
        value = example(node)
        if not (is_plain(value) and value.dim() == 1 and value.dtype in INDEX_DTYPES):
            return None
        if value.device != like.device or not availability.has_kernels(value.device.type):
            return None
        return None if self.recording.is_edited(node) else _row_of(node) or Index(node, None)

    def _unexpanded(self, node: Any, axis: int, like: Any) -> Any:
        """The index that was spread over the other dimensions of ``like``."""
        if not is_plain(example(node)) or not same_shape(example(node).shape, like.shape):
            return None
        count = like.shape[axis]
        while name_of(node) in _EXPANSIONS and node.args and not self.recording.is_edited(node):
            node = node.args[0]
            if not is_plain(value := example(node)) or value.dim() < -axis:
                return None
        value = example(node)
        if not same_shape(value.shape, resized([1] * value.dim(), axis, count)):
            return None
        while example(node).dim() > 1 and reshapes(node) and not self.recording.is_edited(node):
            node = node.args[0]
        return node

    def _gather(self, node: Node) -> Gather | None:
        if not (found := read(node, _GATHERS)):
            return None
        (table, dim, by), like = found, example(node)
        if not is_features(rows := example(table)) or type(dim) is not int:
            return None
        if not 0 < rows.dim() == like.dim() or not is_contiguous(like):
            return None
        axis = dim % like.dim() - like.dim()
        index = self.index(
            self._unexpanded(by, axis, like) if name_of(node) == "gather" else by, like
        )
        if index is None or not same_shape(like.shape, resized(rows.shape, axis, index.length)):
            return None
        return Gather(table, axis, index, name_of(node) == "getitem")

    def _scatter(self, node: Node) -> Scatter | None:
        like, mark = example(node), self.marks.get(node)
        if mark is not None and mark.kind != "softmax":
            found = (None, mark.axis, mark.by, mark.src, mark.kind, False)
        elif not (found := read(node, _SCATTERS)) or not is_features(example(found[0])):
            return None
        out, dim, by, src, reduce, includes_self = found
        if not is_features(values := example(src)) or type(dim) is not int:
            return None
        if not 0 < values.dim() == like.dim() or values.dtype != like.dtype:
            return None
        axis = dim % like.dim() - like.dim()
        is_expanded = name_of(node).startswith("scatter")
        index = self.index(self._unexpanded(by, axis, values) if is_expanded else by, values)
        if index is None or not same_shape(values.shape, resized(like.shape, axis, index.length)):
            return None
        if type(includes_self) is not bool or not is_contiguous(like):
            return None
        if out is not None and example(out).dtype != like.dtype:  # autocast has widened it
            return None
        return Scatter(src, axis, index, like.shape[axis], reduce, out, includes_self)

    def _ends(self) -> set[Index]:
        """Both rows of one tensor; or two inputs of one length, which gather and scatter.

        Routing to experts computes its indices, and mostly gathers and scatters by the same one.
        """
        gathered = {g.by for node, g in self.gathers.items() if name_of(node) != "embedding"}
        scattered = {scatter.by for scatter in self.scatters.values()}
        used = gathered | scattered
        ends = {i for i in used if i.row is not None and Index(i.tensor, 1 - i.row) in used}
        for pair in product(gathered - scattered, scattered):
            are_given = all(self.recording.is_input(index.tensor) for index in pair)
            if are_given and same(pair[0].length, pair[1].length):
                ends.update(pair)
        return ends

    def repays(self, index: Index, rows: Any, like: Any, axis: int, if_new: bool = False) -> bool:
        """Whether to sum values such as ``like`` by our kernels, and not by Inductor's atomics.

        An index that the program computes is new on each call, and would get atomics from us too.
        """
        width = prod(resized(like.shape, axis, 1))
        return (
            index in self.ends
            and (if_new or self.recording.is_input(index.tensor))
            and is_dense(rows, index.length)
            and policy.replaces_atomics(hint(width) or 0)
            and policy.repays_compiled(like.device.type, index.length, width)
        )

    def repays_storing(self, index: Index, rows: Any, like: Any, axis: int) -> bool:
        """Likewise, where Inductor has to store the values for us."""
        return policy.compiles_to_atomics(like.device.type) and self.repays(index, rows, like, axis)
