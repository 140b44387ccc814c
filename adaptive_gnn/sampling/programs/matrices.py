"""The language of programs: checks each call on a traced value, and records its steps."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor, fx
from torch.fx import Node

from adaptive_gnn import checks
from adaptive_gnn.sampling import arguments
from adaptive_gnn.sampling.adjacency import Adjacency
from adaptive_gnn.sampling.programs import compute, nodes, select
from adaptive_gnn.sampling.programs.frames import SORTED
from adaptive_gnn.sampling.programs.nodes import Form, form_of, frame_of, is_attached, side_of

_ITEMS = {"edge": "edge", "src": "source", "dst": "destination", "layer": "mini-batch"}
ATTACH = "attach a tensor with matrix.src(x), matrix.dst(x) or matrix.edges(x)"


class Matrices:
    """Methods take the node of the value that they are called on, and then the user's arguments."""

    def __init__(
        self, graph: fx.Graph, lists: Adjacency, whole: Node, seeds: Node, key: Node
    ) -> None:
        self.graph, self.lists, self.whole, self.seeds, self.key = graph, lists, whole, seeds, key
        self.tensors: dict[Node, Tensor] = {}
        """The present value of each tensor that is not attached."""
        self.frontier: Node | None = None
        self._extractions: dict[Node, Node] = {}
        self._labels = 0

    def add(self, step: Callable[..., Any], *args: Any, form: Form | None = None) -> Node:
        return nodes.add(self.graph, step, *args, form=form)

    def _randomness(self) -> tuple[Node, str]:
        """Each draw has its own stream, whichever other steps the passes remove."""
        self._labels += 1
        return self.key, f"draw {self._labels}"

    def _frame(self, matrix: Node, purpose: str, extracted: bool = False) -> Node:
        if not is_attached(matrix) or side_of(matrix) != "edge":
            raise TypeError(f"{purpose} needs a matrix, which has a value for each edge")
        if extracted and frame_of(matrix) is self.whole:
            raise ValueError(f"{purpose} needs the frontier's columns: call it on A[:, frontier]")
        return frame_of(matrix)

    def is_current(self, value: Node) -> bool:
        """Whether it lies within the columns of this layer's frontier."""
        frames = nodes.lineage(frame_of(value))
        return len(frames) > 1 and frames[-2].args[1] is self.frontier

    def moved(self, value: Node, frame: Node, side: str | None = None) -> Node:
        """The value on a frame that its own holds, and spread over ``side``."""
        own, form = side_of(value), form_of(value)
        if frame_of(value) not in nodes.lineage(frame):
            raise ValueError(
                "a value can be used only with its own matrix, or with one selected from that"
            )
        if frame_of(value) is not frame:
            value = self.add(compute.restrict, frame, own, value, frame_of(value), form=form)
        if side in (None, own):
            return value
        if side != "edge" and own != "layer":
            raise ValueError(
                f"expected a value per {_ITEMS[side or own]}, got one per {_ITEMS[own]}"
            )
        return self.add(compute.apply, frame, side, "copy", (own,), (value,), (), form=form)

    def rowwise(self, name: str, operands: tuple[Any, ...], keywords: tuple[str, ...]) -> Node:
        attached = list(filter(is_attached, operands))
        frame = max(map(frame_of, attached), key=lambda frame: len(nodes.lineage(frame)))
        own = {side_of(value) for value in attached} - {"layer"} or {"layer"}
        side = own.pop() if len(own) == 1 else "edge"
        sides = tuple(side_of(value) if is_attached(value) else None for value in operands)
        rank = max(len(form_of(value).shape) for value in attached)
        examples = list(map(self._example, operands))
        loose = [t for t, s in zip(examples, sides, strict=True) if not s and isinstance(t, Tensor)]
        if name == "matmul" and (sides[1] or not rank or any(t.dim() > 2 for t in loose)):
            raise ValueError("@ takes attached features on its left and a vector or matrix after")
        if name == "dot" and not rank:
            raise ValueError("dot needs features, but got one number for each row")
        if name != "matmul" and (wide := [list(t.shape) for t in loose if t.dim() > rank]):
            raise ValueError(f"{name} got a tensor of the shape {wide[0]}: {ATTACH}")
        result = compute.on_rows(name, sides, examples, keywords)
        operands = tuple(self.moved(v, frame) if is_attached(v) else v for v in operands)
        form = Form(tuple(result.shape[1:]), result.dtype)
        return self.add(compute.apply, frame, side, name, sides, operands, keywords, form=form)

    def _example(self, operand: Any) -> Any:
        if not is_attached(operand):
            return self.tensors[operand] if isinstance(operand, Node) else operand
        shape, dtype = form_of(operand)
        return torch.empty((0, *shape), dtype=dtype, device=self.lists.device)

    def dense(self, name: str, operands: tuple[Any, ...], keywords: tuple[str, ...]) -> Node:
        node = self.add(compute.dense, name, operands, keywords)
        self.tensors[node] = compute.dense(name, fx.map_arg(operands, self._example), keywords)
        return node

    def attach(self, side: str, matrix: Node, tensor: Any) -> Node:
        frame = self._frame(matrix, "attaching a tensor")
        if is_attached(tensor):
            return self.moved(tensor, frame, side)
        if not isinstance(tensor, Node):
            raise TypeError(f"only a constant or parameter can be attached, got {tensor!r}")
        value = self.tensors[tensor]
        rows = self.lists.num_edges if side == "edge" else self.lists.num_rows
        if value.shape[:1] != (rows,):
            raise ValueError(
                f"a tensor for each {_ITEMS[side]} must have {rows} rows, "
                f"got the shape {list(value.shape)}"
            )
        form = Form(tuple(value.shape[1:]), value.dtype)
        return self.add(compute.read, frame, side, tensor, form=form)

    def reduce(self, how: str, value: Node, per: Any = None) -> Node:
        side, (shape, dtype) = side_of(value), form_of(value)
        if side == "layer":
            raise ValueError(f"{how} got a value that is one for the whole layer already")
        checks.choice(per, "per", ("src", "dst", "layer") if side == "edge" else ("layer",))
        form = Form(shape, compute.reduced_dtype(how, dtype))
        return self.add(compute.reduce, frame_of(value), per, how, value, side, form=form)

    def ones(self, frame: Node, side: str, dtype: torch.dtype = torch.float32) -> Node:
        return self.add(compute.ones, frame, side, dtype, form=Form((), dtype))

    def count(self, matrix: Node, per: Any = None) -> Node:
        return self.reduce("sum", self.ones(self._frame(matrix, "count"), "edge", torch.bool), per)

    def random(self, matrix: Node, per: Any = "edge") -> Node:
        checks.choice(per, "per", ("edge", "src", "dst"))
        frame, form = self._frame(matrix, "random", True), Form((), torch.float64)
        return self.add(compute.random, frame, per, *self._randomness(), form=form)

    def index(self, matrix: Node, index: Any) -> Node:
        frame = self._frame(matrix, "indexing")
        if is_attached(index):
            frame = self._frame(matrix, "a mask", True)
            if form_of(index) != Form((), torch.bool):
                raise TypeError(f"a mask must hold one bool for each row, got {form_of(index)}")
            mask = self.moved(index, frame, "edge")
            return self.moved(matrix, self.add(select.keep_edges, frame, mask))
        if index != (slice(None), self.frontier) or frame is not self.whole:
            raise ValueError("a matrix is indexed as A[:, frontier], and after that by a mask")
        if index[1] not in self._extractions:
            self._extractions[index[1]] = self.add(select.extract, frame, index[1], SORTED)
        return self.moved(matrix, self._extractions[index[1]])

    def _probs(self, probs: Any, frame: Node, side: str) -> Node:
        if not is_attached(probs):
            raise TypeError(f"probs must be a value of the matrix: {ATTACH}")
        if shape := form_of(probs).shape:
            raise ValueError(f"probs must be one number per {_ITEMS[side]}, got {list(shape)} each")
        probs = self.moved(probs, frame, side)
        if (dtype := form_of(probs).dtype).is_floating_point:
            return probs
        cast = "double" if compute.float_for(dtype) == torch.float64 else "float"
        return self.rowwise(cast, (probs,), ())

    def select_neighbors(
        self, matrix: Node, fanout: Any, probs: Any = None, *, replace: Any = False
    ) -> Node:
        frame = self._frame(matrix, "select_neighbors", True)
        probs = None if probs is None else self._probs(probs, frame, "edge")
        options = arguments.fanout(fanout), _flag(replace, "replace"), *self._randomness(), None
        return self.moved(matrix, self.add(select.pick_edges, frame, probs, *options))

    def select_layer(
        self,
        matrix: Node,
        size: Any,
        probs: Any = None,
        *,
        replace: Any = False,
        among: Any = "neighbors",
        keep_seeds: Any = False,
    ) -> Node:
        frame, size = self._frame(matrix, "select_layer", True), arguments.fanout(size, "size")
        checks.choice(among, "among", ("neighbors", "graph"))
        pool = self.whole if among == "graph" else frame
        given = self.ones(pool, "src") if probs is None else probs
        probs = self._probs(given, pool, "src")
        options = among == "graph", self.lists.num_cols if size < 0 else size, *self._randomness()
        if _flag(replace, "replace") and size >= 0:
            urn = self.add(select.fill_urn, pool, probs)
            drawn = self.add(select.draw_from_urn, frame, urn, *options)
        else:
            drawn = self.add(select.draw_by_race, frame, probs, *options)
        if _flag(keep_seeds, "keep_seeds"):
            drawn = self.add(select.add_seeds, frame, drawn, self.seeds)
        drawn.meta["dtype"] = torch.promote_types(form_of(given).dtype, torch.float32)
        return self.moved(matrix, self.add(select.keep_sources, frame, drawn))

    def importance(self, matrix: Node) -> Node:
        frame = self._frame(matrix, "importance")
        if frame.target is not select.keep_sources:
            raise ValueError("importance needs the result of select_layer")
        drawn = nodes.args_of(frame)[1]
        dtype = drawn.meta["dtype"]
        return self.add(select.importance, frame, "src", drawn, dtype, form=Form((), dtype))


def _flag(value: Any, name: str) -> bool:
    if isinstance(value, Node):
        raise TypeError(f"{name} must be True or False, got a traced value")
    return bool(value)
