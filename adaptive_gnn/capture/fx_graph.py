"""What a program that Dynamo has recorded says about its values, and how it is edited."""

from __future__ import annotations

import operator
import re
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import torch
from torch import Tensor
from torch._ops import HigherOrderOperator, OpOverload, OpOverloadPacket
from torch.fx import Graph, Node
from torch.fx.experimental.symbolic_shapes import statically_known_true

from adaptive_gnn.ir.operator import FLOATS

_OF_SHAPES = {"size", "dim", "numel", "new_zeros", "new_ones", "new_empty", "new_full"}
_OF_SHAPES |= {"zeros_like", "ones_like", "empty_like"}
_EDITS_UNSEEN = re.compile(r"_(foreach|fused|amp)_\w+_|detach_|\w*(batch|instance)_norm\w*")


def example(node: Any) -> Any:
    """The fake tensor that stands for a node's value."""
    return node.meta.get("example_value") if isinstance(node, Node) else node


def name_of(node: Any) -> str:
    """That of a method, or of one of PyTorch's or Python's own functions."""
    if not isinstance(node, Node) or node.op not in ("call_method", "call_function"):
        return ""
    if isinstance(node.target, str):
        return node.target
    name = getattr(node.target, "__name__", "")
    homes = (torch, torch.nn.functional, operator)
    return name if any(vars(home).get(name) is node.target for home in homes) else ""


def read(node: Any, readers: dict[str, Callable[..., Any]]) -> Any:
    """What the reader of that name makes of the call's arguments, if it has such parameters."""
    reader = readers.get(name_of(node))
    try:
        return reader(*node.args, **node.kwargs) if reader else None
    except TypeError:
        return None


def is_plain(value: Any) -> bool:
    return type(value) is torch._subclasses.FakeTensor and value.layout is torch.strided


def is_features(value: Any) -> bool:
    return is_plain(value) and value.dtype in FLOATS


def same(a: Any, b: Any) -> bool:
    """Of two sizes, whatever the program is called with."""
    return statically_known_true(a == b)


def same_shape(a: Sequence[Any], b: Sequence[Any]) -> bool:
    return len(a) == len(b) and all(map(same, a, b))


def resized(shape: Sequence[Any], axis: int, size: Any) -> list[Any]:
    sizes = list(shape)
    sizes[axis] = size
    return sizes


def is_contiguous(value: Tensor) -> bool:
    step = 1
    for size, stride in zip(reversed(value.shape), reversed(value.stride()), strict=True):
        if not (same(size, 1) or same(stride, step) or hint(size) is None):
            return False
        step = step * size
    return True


def hint(size: Any) -> int | None:
    """A size in the call that is being compiled, with no guard. None if it depends on data."""
    found: int | None = size.node.hint if isinstance(size, torch.SymInt) else size
    return found


def _storages(nodes: Sequence[Node]) -> Iterator[int]:
    return (value.untyped_storage()._cdata for value in map(example, nodes) if is_plain(value))


def _edits_unseen(node: Node) -> bool:
    """Whether it may write to its arguments without raising their versions."""
    target = node.target
    if isinstance(target, OpOverloadPacket):
        return any(getattr(target, name)._schema.is_mutable for name in target.overloads())
    if isinstance(target, OpOverload):
        return bool(target._schema.is_mutable)
    if isinstance(target, HigherOrderOperator):
        return "mutation" in target.name()
    name = target if isinstance(target, str) else getattr(target, "__name__", "")
    return node.op.startswith("call") and _EDITS_UNSEEN.fullmatch(name) is not None


def _may_switch_modes(node: Node) -> bool:
    """Calls that set the grad mode, autocast or a stream have no value."""
    if isinstance(node.target, HigherOrderOperator):
        return True
    return node.op.startswith("call") and example(node) is None and "val" not in node.meta


class Recording:
    def __init__(self, graph: Graph) -> None:
        self.graph, self.is_changed = graph, False
        self._dead: set[Node] = set()
        self._stretches: dict[Node, int] = {}
        self._inputs = set(
            _storages([n for n in graph.nodes if n.op in ("placeholder", "get_attr")])
        )
        self._edited: set[int] = set()
        stretch = 0
        for node in graph.nodes:
            stretch += _may_switch_modes(node)
            self._stretches[node] = stretch
            if is_plain(value := example(node)) and (value.is_inference() or value._version):
                self._edited.update(_storages([node]))
            if _edits_unseen(node):
                self._edited.update(_storages(node.all_input_nodes))

    def is_edited(self, node: Node) -> bool:
        """Through any tensor that shares its memory: that of ``.data`` has its own version."""
        return not self._edited.isdisjoint(_storages([node]))

    def is_input(self, node: Node) -> bool:
        return not self._inputs.isdisjoint(_storages([node]))

    def is_live(self, node: Node) -> bool:
        return node not in self._dead

    def share_modes(self, a: Node, b: Node) -> bool:
        return self._stretches[a] == self._stretches[b]

    def readers(self, node: Node) -> list[Node]:
        """The users of its values."""
        return [
            user
            for user in node.users
            if self.is_live(user)
            and not (name_of(user) in _OF_SHAPES and user.args[:1] == (node,))
            and not (name_of(user) == "expand_as" and user.args[0] is not node)
        ]

    def add(self, before: Node, target: Any, args: tuple[Any, ...], value: Tensor) -> Node:
        kind = "call_method" if isinstance(target, str) else "call_function"
        with self.graph.inserting_before(before):
            node = self.graph.create_node(kind, target, args)
        node.meta.update(before.meta, example_value=value)
        node.meta.pop("unbacked_bindings", None)
        self._stretches[node], self.is_changed = self._stretches[before], True
        return node

    def snapshot(self, operand: Node, reader: Node) -> Node:
        """The operand as it was read. Inductor makes no copy unless the original is edited."""
        return self.add(reader, "clone", (operand,), example(operand))

    def replace(self, node: Node, target: Any, *args: Any) -> None:
        node.op = "call_method" if isinstance(target, str) else "call_function"
        node.target, node.args, node.kwargs, self.is_changed = target, args, {}, True

    def drop(self, nodes: Sequence[Node]) -> None:
        """Those that nothing reads any more. None may have an effect that is seen elsewhere."""
        for node in sorted(set(nodes) - self._dead, reverse=True):
            if not self.readers(node):
                self._dead.add(node)

    def finish(self) -> None:
        """A dropped value whose shape is asked for stays, for the compiler to remove."""
        for node in sorted(self._dead, reverse=True):
            if not node.users:
                self.graph.erase_node(node)
