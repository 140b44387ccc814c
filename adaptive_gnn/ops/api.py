"""The public operators."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from functools import wraps
from typing import Any, ParamSpec

import torch
from torch import Tensor

from adaptive_gnn import checks
from adaptive_gnn.device import mode
from adaptive_gnn.device.mode import takes_custom_ops
from adaptive_gnn.graph import Graph, records
from adaptive_gnn.graph.records import Known
from adaptive_gnn.ir import reducers
from adaptive_gnn.ir.operator import (
    CLASSIC,
    Operator,
    classic,
    operands_of,
)
from adaptive_gnn.ir.reducers import NONE, Reducer
from adaptive_gnn.ops.autograd import apply, wants_gradient
from adaptive_gnn.ops.softmax import softmax
from adaptive_gnn.reporting import Unsupported
from cupy_kernels.schedule import Schedule, space

_P = ParamSpec("_P")
_SIDES = {"u": "source", "v": "destination", "e": "edge"}
_MAX_CHECKED_CALLS = 256

_is_compiling = torch.compiler.is_dynamo_compiling


def untraced(function: Callable[_P, Tensor], compiles: bool = False) -> Callable[_P, Tensor]:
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
        if mode.is_transformed() or torch._C._get_tracing_state():
            raise Unsupported(
                f"{function.__name__} does not run under torch.func, forward-mode differentiation "
                "or torch.jit.trace"
            )
        return function(*args, **kwargs)

    return guarded


def _eager_or_compiled(function: Callable[_P, Tensor]) -> Callable[_P, Tensor]:
    return untraced(function, compiles=True)


def _describe(op: str, reduce: Reducer, tensors: Sequence[Tensor], sides: Any) -> Operator:
    dtype = torch.promote_types(tensors[0].dtype, tensors[-1].dtype)
    ties = "first" if reduce.is_extreme and wants_gradient(tensors) else "none"
    return classic(op, operands_of(tensors, sides), reduce, dtype, ties)


def _reducer(name: Any) -> Reducer:
    checks.choice(name, "reduce", reducers.PUBLIC)
    return reducers.PUBLIC[name]


def reduce_rows(values: Tensor, rows: Known, reduce: Reducer, num_rows: int, name: str) -> Tensor:
    """:func:`scatter_reduce` by these ids, which an error calls ``name``."""
    rows.ids.check(num_rows, name)
    graph = rows.graph(None, 0, num_rows)
    return apply(_describe("copy", reduce, (values,), "e"), graph, (values,))


def captured_segments(ends: Tensor, count: int) -> Known:
    """The segment of each of ``count`` items; ``len(ends)`` for those after the last."""
    items = torch.arange(count, dtype=ends.dtype, device=ends.device)
    return records.as_captured(torch.searchsorted(ends.contiguous(), items, right=True))


def _traits(value: Any) -> Any:
    """All that the checks and the description look at; None for what is not a plain tensor."""
    if type(value) is not Tensor and type(value) is not torch.nn.Parameter:
        return None
    return value.shape, value.dtype, value.device, value.layout, value.requires_grad


def _run(
    g: Graph,
    op: str,
    reduce: Reducer,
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
    checks.choice(op, "op", CLASSIC)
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
        reduce: ``sum``, ``mean``, ``max``, ``min`` or ``prod``. Empty rows are 0, or 1 for a
            product. Max and min keep NaN, and give the gradient to the first tied edge.
        lhs, rhs: ``[rows, ...]``. The dimensions after the first broadcast.
        lhs_on, rhs_on: whether rows are sources (``u``), destinations (``v``) or edges (``e``).
        schedule: one of :func:`schedules`, to override the choice on a GPU.

    Returns:
        ``[num_dst, ...]``
    """
    reducer = _reducer(reduce)
    if op == "dot":
        products = _run(g, op, NONE, lhs, rhs, (lhs_on, rhs_on), schedule)
        return _run(g, "copy", reducer, products, None, ("e", "e"), schedule)
    return _run(g, op, reducer, lhs, rhs, (lhs_on, rhs_on), schedule)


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
    return _run(g, op, NONE, lhs, rhs, (lhs_on, rhs_on), schedule)


@_eager_or_compiled
def edge_softmax(g: Graph, scores: Tensor) -> Tensor:
    """The softmax of ``scores``, ``[num_edges, ...]``, over the edges into each destination."""
    g = _checked_graph(g)
    scores = checks.features(scores, "scores", g.num_edges, "edge", g.device)
    if _is_compiling():
        from adaptive_gnn.ops import custom
        from adaptive_gnn.ops.custom import public

        return custom.softmax(public.edges_of(g), scores)
    return softmax(_describe("copy", NONE, (scores,), "e"), g, (scores,))


@untraced
def scatter_reduce(
    values: Tensor, index: Tensor, reduce: str, num_rows: int | None = None
) -> Tensor:
    """``out[r] = reduce(values[index == r])``, with the reductions of :func:`gspmm`."""
    reducer = _reducer(reduce)
    index = checks.index(index, "index")
    values = checks.features(values, "values", len(index), "id in index", index.device)
    if num_rows is None:
        known = records.lookup(index)
        return reduce_rows(values, known, reducer, max(known.ids.highest + 1, 0), "index")
    is_refilled = records.is_refilled_by_user("scatter_reduce", index)
    known = records.as_captured(index) if is_refilled else records.lookup(index, may_refill=True)
    return reduce_rows(values, known, reducer, checks.size(num_rows, "num_rows"), "index")


@untraced
def segment_reduce(values: Tensor, offsets: Tensor, reduce: str) -> Tensor:
    """``out[r] = reduce(values[offsets[r]:offsets[r + 1]])``; segments must cover ``values``."""
    reducer = _reducer(reduce)
    offsets = checks.index(offsets, "offsets")
    count = len(values) if isinstance(values, Tensor) and values.dim() else 1
    values = checks.features(values, "values", count, "item", offsets.device)
    if len(offsets) and records.is_refilled_by_user("segment_reduce", offsets):
        rows = captured_segments(offsets[1:], count)
    else:
        rows = records.lookup_offsets(offsets, count, "offsets")
    return reduce_rows(values, rows, reducer, len(offsets) - 1, "offsets")


def schedules() -> tuple[Schedule, ...]:
    """Opaque values for ``schedule=``. Each serves every operator, and gives the same answer."""
    return space()
