"""The public operators."""

from __future__ import annotations

from collections.abc import Callable
from functools import lru_cache, wraps
from typing import Any, ParamSpec

import torch
from torch import Tensor
from torch.autograd import forward_ad

from adaptive_gnn import checks
from adaptive_gnn.device.mode import takes_custom_ops
from adaptive_gnn.graph import Graph, cache
from adaptive_gnn.ir.expression import load
from adaptive_gnn.ir.operator import Operand, Operator, Shape, describe
from adaptive_gnn.ops import refillable
from adaptive_gnn.ops.autograd import apply, wants_gradient
from adaptive_gnn.ops.softmax import softmax
from adaptive_gnn.reporting import Unsupported
from cupy_kernels.schedule import Schedule, space

_P = ParamSpec("_P")
_OPS = ("copy", "add", "sub", "mul", "div", "dot")
_REDUCTIONS = ("sum", "mean", "max", "min")
_SIDES = {"u": "source", "v": "destination", "e": "edge"}
_MAX_CHECKED_CALLS = 256

_is_compiling = torch.compiler.is_dynamo_compiling


def _eager(function: Callable[_P, Tensor], compiles: bool = False) -> Callable[_P, Tensor]:
    """Keeps tracers, which would not see the kernels, from recording a wrong program."""

    @wraps(function)
    def guarded(*args: _P.args, **kwargs: _P.kwargs) -> Tensor:
        if torch.compiler.is_dynamo_compiling():
            g = args[0] if args else kwargs.get("g")
            if compiles and hasattr(g, "handle") and takes_custom_ops():
                try:
                    return function(*args, **kwargs)
                except (TypeError, ValueError):
                    pass  # the eager call raises it, with real sizes in the message
            out: Tensor = torch.compiler.disable(guarded)(*args, **kwargs)
            return out
        if (
            torch._C._are_functorch_transforms_active()
            or forward_ad._current_level >= 0
            or torch._C._get_tracing_state()
        ):
            raise Unsupported(
                f"{function.__name__} does not run under torch.func, forward-mode differentiation "
                "or torch.jit.trace"
            )
        return function(*args, **kwargs)

    return guarded


def _eager_or_compiled(function: Callable[_P, Tensor]) -> Callable[_P, Tensor]:
    return _eager(function, compiles=True)


@lru_cache(maxsize=1024)
def _operator(
    op: str, operands: tuple[Operand, ...], reduce: str, dtype: torch.dtype, ties: str
) -> Operator:
    expr: Any = load(0)
    shape: Shape = tuple(operands[0].shape)
    if op != "copy":
        expr = ("mul" if op == "dot" else op, load(0), load(1))
        shapes = [list(operand.shape) for operand in operands]
        try:
            shape = tuple(torch.broadcast_shapes(*shapes))
        except (RuntimeError, ValueError):
            raise ValueError(
                f"the feature shapes of lhs and rhs must broadcast, got {shapes[0]} and {shapes[1]}"
            ) from None
    out_shape = (*shape[:-1], 1) if op == "dot" and shape else shape
    target = "e" if reduce == "none" else "v"
    return describe(expr, operands, shape, target, reduce, out_shape, dtype, ties)


def _describe(
    op: str, reduce: str, tensors: tuple[Tensor, ...], sides: tuple[str, ...]
) -> Operator:
    dtype = torch.promote_types(tensors[0].dtype, tensors[-1].dtype)
    operands = tuple(
        Operand(side, tuple(t.shape[1:]), t.dtype) for t, side in zip(tensors, sides, strict=False)
    )
    ties = "first" if reduce in ("max", "min") and wants_gradient(tensors) else "none"
    return _operator(op, operands, reduce, dtype, ties)


def _reduce_rows(g: Graph, values: Tensor, reduce: str) -> Tensor:
    return apply(_describe("copy", reduce, (values,), ("e",)), g, (values,))


def _traits(value: Any) -> Any:
    """All that the checks and the description look at; None for what is not a plain tensor."""
    if type(value) is not Tensor and type(value) is not torch.nn.Parameter:
        return None
    return value.shape, value.dtype, value.device, value.layout, value.requires_grad


def _run(
    g: Graph,
    op: str,
    reduce: str,
    lhs: Tensor,
    rhs: Tensor | None,
    sides: tuple[str, str],
    schedule: Schedule | None,
) -> Tensor:
    """Checks each kind of call once per graph, since that takes longer than a small kernel."""
    if _is_compiling():
        from adaptive_gnn.ops.custom import public

        tensors = _checked(g, op, lhs, rhs, *sides, schedule)
        return public.run(g, op, reduce, tensors, "".join(sides), schedule)
    left, right = _traits(lhs), () if rhs is None else _traits(rhs)
    key = (op, reduce, sides, type(schedule), left, right, torch.is_grad_enabled())
    try:
        operator = g.checked_calls.get(key)
    except (AttributeError, TypeError):  # no graph, or an unhashable argument: the checks say which
        operator = None
    if operator is not None:
        return apply(operator, g, (lhs,) if rhs is None else (lhs, rhs), (), schedule)
    tensors = _checked(g, op, lhs, rhs, *sides, schedule)
    operator = _describe(op, reduce, tensors, sides)
    plain = left is not None and right is not None and tensors[0].dtype == tensors[-1].dtype
    if plain and len(g.checked_calls) < _MAX_CHECKED_CALLS:
        g.checked_calls[key] = operator
    return apply(operator, g, tensors, (), schedule)


def _checked_graph(g: object) -> Graph:
    if not isinstance(g, Graph):
        raise TypeError(f"g must be an adaptive_gnn.Graph, got {type(g).__name__}")
    return g


def _checked(
    g: object, op: str, lhs: object, rhs: object, lhs_on: str, rhs_on: str, schedule: object
) -> tuple[Tensor, ...]:
    g = _checked_graph(g)
    checks.choice(op, "op", _OPS)
    checks.choice(lhs_on, "lhs_on", _SIDES)
    checks.choice(rhs_on, "rhs_on", _SIDES)
    if schedule is not None and not isinstance(schedule, Schedule):
        raise TypeError(f"schedule must come from adaptive_gnn.schedules(), got {schedule!r}")
    left = checks.features(lhs, "lhs", g.rows(lhs_on), _SIDES[lhs_on], g.device)
    if op == "copy":
        if rhs is not None:
            raise ValueError("op 'copy' takes lhs alone, but rhs was given")
        return (left,)
    if rhs is None:
        raise ValueError(f"op {op!r} needs rhs, got None")
    right = checks.features(rhs, "rhs", g.rows(rhs_on), _SIDES[rhs_on], g.device)
    if left.dtype != right.dtype and not torch.is_autocast_enabled(g.device.type):
        raise TypeError(
            f"lhs and rhs must have one dtype outside autocast, got {left.dtype} and {right.dtype}"
        )
    return left, right


@_eager_or_compiled
def gspmm(
    g: Graph,
    op: str,
    reduce: str,
    lhs: Tensor,
    rhs: Tensor | None = None,
    *,
    lhs_on: str = "u",
    rhs_on: str = "e",
    schedule: Schedule | None = None,
) -> Tensor:
    """``out[v] = reduce(op(lhs, rhs))`` over the edges ``e = (u, v)`` into each destination.

    Args:
        op: ``copy``, ``add``, ``sub``, ``mul``, ``div``, or ``dot`` over the last dimension,
            which is kept with size 1.
        reduce: ``sum``, ``mean``, ``max`` or ``min``. Empty rows are 0. Max and min keep NaN, and
            give the gradient to the first tied edge.
        lhs, rhs: ``[rows, ...]``. The dimensions after the first broadcast.
        lhs_on, rhs_on: whether rows are sources (``u``), destinations (``v``) or edges (``e``).
        schedule: one of :func:`schedules`, to override the choice on a GPU.

    Returns:
        ``[num_dst, ...]``
    """
    checks.choice(reduce, "reduce", _REDUCTIONS)
    if op == "dot":
        products = _run(g, op, "none", lhs, rhs, (lhs_on, rhs_on), schedule)
        return _run(g, "copy", reduce, products, None, ("e", "e"), schedule)
    return _run(g, op, reduce, lhs, rhs, (lhs_on, rhs_on), schedule)


@_eager_or_compiled
def gsddmm(
    g: Graph,
    op: str,
    lhs: Tensor,
    rhs: Tensor | None = None,
    *,
    lhs_on: str = "u",
    rhs_on: str = "v",
    schedule: Schedule | None = None,
) -> Tensor:
    """``out[e] = op(lhs, rhs)`` for each edge, as ``[num_edges, ...]``. See :func:`gspmm`."""
    return _run(g, op, "none", lhs, rhs, (lhs_on, rhs_on), schedule)


@_eager_or_compiled
def edge_softmax(g: Graph, scores: Tensor) -> Tensor:
    """The softmax of ``scores``, ``[num_edges, ...]``, over the edges into each destination."""
    g = _checked_graph(g)
    scores = checks.features(scores, "scores", g.num_edges, "edge", g.device)
    if _is_compiling():
        from adaptive_gnn.ops import custom
        from adaptive_gnn.ops.custom import public

        return custom.softmax(public.edges_of(g), scores)
    return softmax(_describe("copy", "none", (scores,), ("e",)), g, (scores,))


@_eager
def scatter_reduce(
    values: Tensor, index: Tensor, reduce: str, num_rows: int | None = None
) -> Tensor:
    """``out[r] = reduce(values[index == r])``, with the reductions of :func:`gspmm`."""
    checks.choice(reduce, "reduce", _REDUCTIONS)
    index = checks.index(index, "index")
    values = checks.features(values, "values", len(index), "id in index", index.device)
    if num_rows is not None and refillable.takes("scatter_reduce", index):
        return refillable.reduce_rows(values, index, reduce, checks.size(num_rows, "num_rows"))
    known = cache.lookup(index)
    rows = max(known.ids.highest + 1, 0) if num_rows is None else checks.size(num_rows, "num_rows")
    known.ids.check(rows, "index")
    return _reduce_rows(known.graph(None, 0, rows), values, reduce)


@_eager
def segment_reduce(values: Tensor, offsets: Tensor, reduce: str) -> Tensor:
    """``out[r] = reduce(values[offsets[r]:offsets[r + 1]])``; segments must cover ``values``."""
    checks.choice(reduce, "reduce", _REDUCTIONS)
    offsets = checks.index(offsets, "offsets")
    count = len(values) if isinstance(values, Tensor) and values.dim() else 1
    values = checks.features(values, "values", count, "item", offsets.device)
    if len(offsets) and refillable.takes("segment_reduce", offsets):
        rows = refillable.rows_of(offsets[1:], count)
        return refillable.reduce_rows(values, rows, reduce, len(offsets) - 1)
    graph = cache.lookup_offsets(offsets, count, "offsets").graph(None, 0, len(offsets) - 1)
    return _reduce_rows(graph, values, reduce)


def schedules() -> tuple[Schedule, ...]:
    """Opaque values for ``schedule=``. Each serves every operator, and gives the same answer."""
    return space()
