"""The language of programs: checks each call on a traced value, and records its steps."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from typing import Any

import torch
from torch import Tensor, fx
from torch.fx import Node

from adaptive_gnn import checks
from adaptive_gnn.sampling import arguments
from adaptive_gnn.sampling.programs import compute, nodes, ordered, relations, select
from adaptive_gnn.sampling.programs.frames import SORTED
from adaptive_gnn.sampling.programs.given_graphs import GivenGraph
from adaptive_gnn.sampling.programs.nodes import Form, form_of, frame_of, is_attached, side_of

_ITEMS = {"edge": "edge", "src": "source", "dst": "destination", "layer": "mini-batch"}
ATTACH = "attach a tensor with matrix.src(x), matrix.dst(x) or matrix.edges(x)"


class Matrices:
    """Methods take the node of the value that they are called on, and then the user's arguments."""

    def __init__(
        self, graph: fx.Graph, given: GivenGraph, whole: Node, seeds: Node, key: Node
    ) -> None:
        self.graph, self.whole, self.seeds, self.key = graph, whole, seeds, key
        self.lists, self.types = given
        self.tensors: dict[Node, Tensor] = {}
        """The present value of each tensor that is not attached."""
        self.frontier: Node | None = None
        self._extractions: dict[Node, Node] = {}
        self._labels = self._lasting_labels = 0

    def begin_layer(self, frontier: Node) -> None:
        self.frontier, self._lasting_labels = frontier, 0

    def add(self, step: Callable[..., Any], *args: Any, form: Form | None = None) -> Node:
        return nodes.add(self.graph, step, *args, form=form)

    def _randomness(self, once: bool = False) -> tuple[Node, str]:
        """Each draw has its own stream, whichever other steps the passes remove.

        One that is made ``once`` has the same in every layer, where a node keeps its place.
        """
        if once:
            self._lasting_labels += 1
            return self.key, f"lasting draw {self._lasting_labels}"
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
        if per == "relation":
            frame = self._frame(matrix, "a count per relation", True)
            return self.add(relations.count, frame, "edge", form=Form((), torch.int64))
        return self.reduce("sum", self.ones(self._frame(matrix, "count"), "edge", torch.bool), per)

    def in_frontier(self, matrix: Node) -> Node:
        frame = self._frame(matrix, "in_frontier", True)
        return self.add(compute.in_frontier, frame, "src", form=Form((), torch.bool))

    def _extraction(self) -> Node:
        frontier = self.frontier
        assert frontier is not None
        if frontier not in self._extractions:
            self._extractions[frontier] = self.add(select.extract, self.whole, frontier, SORTED)
        return self._extractions[frontier]

    def carried(self, name: str, form: Form) -> Node:
        """An input per seed, as a value of this layer's destinations."""
        return self.add(compute.carried, self._extraction(), "dst", name, form=form)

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
        return self.moved(matrix, self._extraction())

    def _numbers(self, value: Any, frame: Node, side: str, name: str) -> Node:
        if not is_attached(value):
            raise TypeError(f"{name} must be a value of the matrix: {ATTACH}")
        shape, dtype = form_of(value)
        if shape:
            raise ValueError(
                f"{name} must be one number per {_ITEMS[side]}, got {list(shape)} each"
            )
        compute.reduced_dtype(name, dtype)  # refuses complex numbers and uint64
        return self.moved(value, frame, side)

    def _fanout(self, matrix: Node, fanout: Any, name: str) -> int | Node:
        """One integer, a value per destination, or a tensor that is indexed by node."""
        if not isinstance(fanout, Node):
            return arguments.fanout(fanout, name)
        if not is_attached(fanout):
            if fanout not in self.tensors:
                raise TypeError(f"{name} must be an integer, or one for each destination")
            fanout = self.attach("dst", matrix, fanout)
        if (dtype := form_of(fanout).dtype).is_floating_point or dtype == torch.bool:
            raise TypeError(f"{name} must hold integers, got {dtype}: use .long()")
        return self._numbers(fanout, frame_of(matrix), "dst", name)

    def _each_type(self, sizes: Mapping[Any, Any], kind: str, name: str) -> list[int]:
        if self.types is None:
            raise TypeError(f"{name} is a dict, but the graph has no types")
        return [arguments.fanout(n, name) for n in getattr(self.types, kind).in_order(sizes, name)]

    def _probs(self, probs: Any, frame: Node, side: str) -> Node:
        probs = self._numbers(probs, frame, side, "probs")
        if (dtype := form_of(probs).dtype).is_floating_point:
            return probs
        cast = "double" if compute.float_for(dtype) == torch.float64 else "float"
        return self.rowwise(cast, (probs,), ())

    def select_neighbors(
        self,
        matrix: Node,
        fanout: Any,
        probs: Any = None,
        *,
        replace: Any = False,
        by_type: Any = False,
        once: Any = False,
    ) -> Node:
        frame = self._frame(matrix, "select_neighbors", True)
        probs = None if probs is None else self._probs(probs, frame, "edge")
        table = None
        if isinstance(fanout, Mapping):
            numbers = tuple(self._each_type(fanout, "edges", "fanout"))
            table, fanout = self.add(relations.table, self.whole, numbers), -1
        fanout = self._fanout(matrix, fanout, "fanout")
        options = _flag(replace, "replace"), *self._randomness(_flag(once, "once"))
        if self.types is not None and (_flag(by_type, "by_type") or table is not None):
            picked = self.add(relations.pick_edges, frame, probs, fanout, table, *options)
        else:
            picked = self.add(select.pick_edges, frame, probs, fanout, *options, None)
        return self.moved(matrix, picked)

    def select_top(self, matrix: Node, k: Any, by: Any = None, *, largest: Any = True) -> Node:
        frame = self._frame(matrix, "select_top", True)
        values = self._numbers(matrix if by is None else by, frame, "edge", "by")
        options = self._fanout(matrix, k, "k"), _flag(largest, "largest")
        return self.moved(matrix, self.add(ordered.keep_top, frame, values, *options))

    def select_until(self, matrix: Node, times: Any, cutoff: Any) -> Node:
        frame = self._frame(matrix, "select_until", True)
        times = self._numbers(times, frame, "edge", "times")
        cutoff = self._numbers(cutoff, frame, "dst", "cutoff")
        own, other = form_of(times).dtype, form_of(cutoff).dtype
        if own.is_floating_point != other.is_floating_point:
            raise TypeError(
                f"times and cutoff must both be integers or both floats, got {own} and {other}"
            )
        return self.moved(matrix, self.add(ordered.keep_until, frame, times, cutoff))

    def select_layer(
        self,
        matrix: Node,
        size: Any,
        probs: Any = None,
        *,
        replace: Any = False,
        among: Any = "neighbors",
        keep_seeds: Any = False,
        by_type: Any = False,
    ) -> Node:
        frame, table = self._frame(matrix, "select_layer", True), None
        if self.types is not None and _flag(by_type, "by_type") and not isinstance(size, Mapping):
            size = dict.fromkeys(self.types.nodes.counts, size)
        if isinstance(size, Mapping):
            if _flag(replace, "replace"):
                raise ValueError("select_layer draws by type only without replacement")
            sizes = self._each_type(size, "nodes", "size")
            sizes = [self.lists.num_cols if number < 0 else number for number in sizes]
            table, size = self.add(relations.table, self.whole, tuple(sizes)), max(sizes)
        size = arguments.fanout(size, "size")
        checks.choice(among, "among", ("neighbors", "graph"))
        pool = self.whole if among == "graph" else frame
        given = self.ones(pool, "src") if probs is None else probs
        probs = self._probs(given, pool, "src")
        options = among == "graph", self.lists.num_cols if size < 0 else size, *self._randomness()
        if _flag(replace, "replace") and size >= 0:
            urn = self.add(select.fill_urn, pool, probs)
            drawn = self.add(select.draw_from_urn, frame, urn, *options)
        else:
            drawn = self.add(select.draw_by_race, frame, probs, *options, table)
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
