"""Runs a program on torch.fx proxies, once for each layer, and refuses what it cannot record."""

from __future__ import annotations

import inspect
import numbers
from collections.abc import Callable, Mapping, Sequence
from functools import partial
from typing import Any, NoReturn

import torch
from torch import Tensor, fx
from torch.fx import Node
from torch.fx.node import map_aggregate
from torch.fx.proxy import GraphAppendingTracer
from torch.overrides import TorchFunctionMode

from adaptive_gnn.reporting import Unsupported
from adaptive_gnn.sampling.programs import compute, finalising
from adaptive_gnn.sampling.programs.functions import DENSE, ROWWISE
from adaptive_gnn.sampling.programs.given_graphs import GivenGraph
from adaptive_gnn.sampling.programs.matrices import ATTACH, Matrices
from adaptive_gnn.sampling.programs.nodes import Form, form_of, frame_of, is_attached, side_of

Program = Callable[..., Any]

_BRANCH = (
    "it turns a traced value into a Python one, as `if`, `for`, `len` and `float` do. "
    "Use torch.where or a mask"
)
_OUTSIDE = (
    "it makes or uses a tensor of its own, whose later changes would be missed. Pass the tensor "
    "in `constants` or `parameters`, and draw random numbers with matrix.random()"
)
_OPTIONS = (numbers.Real, str, slice, type(None), type(...), torch.dtype)


def _refuse(reason: str) -> NoReturn:
    raise Unsupported(f"the program cannot be traced: {reason}")


class _Value(fx.Proxy):
    __array_ufunc__ = None  # so that a NumPy number on the left defers to this

    def _to_python(self, *_: Any, **__: Any) -> NoReturn:
        _refuse(_BRANCH)

    __bool__ = __iter__ = __len__ = __float__ = __int__ = __index__ = __array__ = _to_python

    def __setitem__(self, *_: Any) -> NoReturn:
        _refuse("it assigns to a traced value. Use torch.where")


class _Tracer(GraphAppendingTracer):
    def __init__(self, matrices: Matrices) -> None:
        super().__init__(matrices.graph)
        self.matrices, self.recording = matrices, False
        sides = {"src": "src", "dst": "dst", "edges": "edge"}
        selections = (f"select_{what}" for what in ("neighbors", "layer", "top", "until"))
        own = ("count", "random", "in_frontier", "importance", *selections)
        self._methods: dict[str, Callable[..., Node]] = {
            **{name: partial(matrices.attach, side) for name, side in sides.items()},
            **{how: partial(matrices.reduce, how) for how in ("sum", "mean", "max", "min")},
            **{name: getattr(matrices, name) for name in own},
            "getitem": matrices.index,
        }

    def to_bool(self, obj: fx.Proxy) -> NoReturn:
        _refuse(_BRANCH)

    def iter(self, obj: fx.Proxy) -> NoReturn:
        _refuse(_BRANCH)

    def create_proxy(
        self, kind: str, target: Any, args: Any, kwargs: Any, *_: Any, **__: Any
    ) -> fx.Proxy:
        if target is getattr:
            _refuse(f"it reads the attribute {args[1]!r}, but traced values have only methods")
        name = target if isinstance(target, str) else target.__name__
        args, kwargs = map_aggregate((args, kwargs), self._unwrapped)
        if kind == "call_method" and name == "where" and len(args) > 1:
            args = (args[1], args[0], *args[2:])
        self.recording = True
        try:
            with torch.no_grad():
                node = self._record("div" if name == "truediv" else name, args, dict(kwargs))
        finally:
            self.recording = False
        return _Value(node, self)

    def _unwrapped(self, value: Any) -> Any:
        if isinstance(value, fx.Proxy):
            if value.tracer is not self:
                _refuse("it uses a value that was kept from another sampler")
            return value.node
        if isinstance(value, Tensor) or not isinstance(value, _OPTIONS):
            _refuse(_OUTSIDE)
        return value

    def _record(self, name: str, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Node:
        if name in self._methods and args and is_attached(args[0]):
            return self._methods[name](*args, **kwargs)
        if kwargs.pop("inplace", False) or "out" in kwargs:
            _refuse(f"{name} would change a tensor in place")
        operands, used = (*args, *kwargs.values()), list[Node]()
        fx.map_arg(operands, used.append)
        if not all(is_attached(node) or node in self.matrices.tensors for node in used):
            _refuse(f"the frontier serves only in A[:, frontier]; {ATTACH}")
        attached = any(map(is_attached, used))
        if name not in (known := ROWWISE if attached else DENSE):
            names = ", ".join(sorted({*known, *(self._methods if attached else ())}))
            _refuse(f"{name} is not among the operations on such a value: {names}")
        record = self.matrices.rowwise if attached else self.matrices.dense
        return record(name, operands, tuple(kwargs))


class _NoTensors(TorchFunctionMode):
    """Work on a real tensor would run once, now, and its result would be frozen into the plan."""

    def __init__(self, tracer: _Tracer) -> None:
        super().__init__()
        self.tracer = tracer

    def __torch_function__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        if not self.tracer.recording:
            found: list[Any] = []
            map_aggregate((args, kwargs), found.append)
            traced = any(isinstance(value, fx.Proxy) for value in found)
            if not traced or any(isinstance(value, Tensor) for value in found):
                _refuse(_OUTSIDE)
        return func(*args, **(kwargs or {}))


def _handed_on(tracer: _Tracer, frame: Node, given: Any, forms: Mapping[str, Form]) -> Any:
    """The inputs that a program has returned for its sources, as a value per edge each."""
    handed = {}
    for name, value in given.items():
        if name not in forms:
            raise ValueError(f"the program hands on {name!r}, but per_seed has {list(forms)}")
        if not is_attached(node := tracer._unwrapped(value)):
            raise TypeError(f"the {name!r} that is handed on must be a value of the matrix")
        if form_of(node) != forms[name]:
            raise TypeError(f"{name!r} is {forms[name]}, but is handed on as {form_of(node)}")
        handed[name] = tracer.matrices.moved(node, frame, "edge")
    return handed


def trace(
    program: Program,
    given: GivenGraph,
    sizes: Sequence[Any],
    weights: Tensor | None,
    constants: Mapping[str, Tensor],
    parameters: Mapping[str, Tensor],
    per_seed: Mapping[str, Form],
) -> fx.Graph:
    """All layers in one graph. Its placeholders have a ``meta["input"]``, and it returns layers.

    A size that is a tensor is the input ``("sampler", "size_<layer>")``.
    """
    try:
        inspect.signature(program).bind(None, None, None, **constants, **parameters, **per_seed)
    except TypeError as error:
        raise TypeError(
            "a program is called as program(A, frontier, size, **constants, **parameters, "
            f"**per_seed): {error}"
        ) from None
    graph = fx.Graph()

    def placeholder(name: str, static: bool, source: str = "sampler") -> Node:
        node = graph.placeholder(name)
        node.meta.update(static=static, input=(source, name))
        return node

    whole, frontier = placeholder("graph", True), placeholder("seeds", False)
    matrices = Matrices(graph, given, whole, frontier, placeholder("key", False))
    tracer, inputs = _Tracer(matrices), {}
    for name, tensor in {**constants, **parameters}.items():
        node = placeholder(name, name in constants, "user")
        matrices.tensors[node], inputs[name] = tensor, _Value(node, tracer)
    if weights is None:
        adjacency = matrices.ones(whole, "edge")
    else:
        node, form = placeholder("weights", True), Form((), weights.dtype)
        adjacency = matrices.add(compute.given, whole, "edge", node, form=form)

    layers: list[Node] = []
    handed: dict[str, Node] | None = None
    for size in sizes:
        if layers:
            frontier = matrices.add(finalising.next_frontier, layers[-1])
        matrices.begin_layer(frontier)
        if isinstance(size, Tensor):
            node = placeholder(f"size_{len(layers)}", True)
            matrices.tensors[node], size = size, _Value(node, tracer)
        for name, form in per_seed.items():
            inputs[name] = _Value(matrices.carried(name, form), tracer)
        with _NoTensors(tracer):
            result = program(_Value(adjacency, tracer), _Value(frontier, tracer), size, **inputs)
        returned: Mapping[str, Any] = {}
        if isinstance(result, tuple) and len(result) == 2 and isinstance(result[1], Mapping):
            result, returned = result
        value: Any = tracer._unwrapped(result) if isinstance(result, fx.Proxy) else None
        if not (is_attached(value) and side_of(value) == "edge" and matrices.is_current(value)):
            raise TypeError("a program must return A[:, frontier], or a matrix made from that")
        # Once a seed's nodes differ in their inputs, no later layer may merge them.
        if returned or handed is not None:
            handed = _handed_on(tracer, frame_of(value), returned, per_seed)
        layers.append(matrices.add(finalising.finalise, frame_of(value), value, handed))
    graph.output(tuple(layers)).meta["static"] = False
    return graph
