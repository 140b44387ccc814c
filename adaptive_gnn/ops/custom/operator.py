"""``adaptive_gnn::apply``: any operator. Its gradients are calls of the same op, or traced."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor
from torch._subclasses.fake_tensor import is_fake

from adaptive_gnn.backends import plain
from adaptive_gnn.ir.operator import Operand, Operator, Part, accumulator, describe, operands_of
from adaptive_gnn.ir.reducers import BY_NAME, NONE, SUM, Reducer
from adaptive_gnn.ir.sharing import shared
from adaptive_gnn.ops.autograd import apply_in_backward, needed_in_backward, wants_gradient
from adaptive_gnn.ops.custom import ends, library
from adaptive_gnn.ops.custom.edges import Recorded, Structure
from adaptive_gnn.planning.planner import execute
from adaptive_gnn.reporting import Unsupported
from cupy_kernels.schedule import Schedule

_INVERSE_DEGREES = "d"
"""Among the sides, an operand that comes from the structure and not from the program."""


def _type_of_ties(ties: str, num_edges: Any) -> torch.dtype:
    """A count only divides a gradient, so it may be rounded. The id of an edge may not."""
    if ties != "first":
        return torch.float32
    return torch.int64 if num_edges > torch.iinfo(torch.int32).max else torch.int32


def _as_traced(shape: Sequence[Any]) -> tuple[int, ...]:
    """No formula depends on sizes, which may be symbolic, but for which of them are 1."""
    return tuple([size if type(size) is int else size.node.hint or 2 for size in shape])


def _outline(expr: str, tensors: Sequence[Tensor], sides: str, *fields: Any) -> Operator:
    shape, out_shape, target, reduce, dtype, ties = fields
    operands = [
        Operand(side, _as_traced(t.shape[1:]), t.dtype)
        for t, side in zip(tensors, sides.replace(_INVERSE_DEGREES, ""), strict=True)
    ]
    if _INVERSE_DEGREES in sides:
        operands.insert(sides.index(_INVERSE_DEGREES), Operand("v", (), accumulator(dtype)))
    message = (library.parse(expr), tuple(operands), _as_traced(shape))
    return describe(*message, target, BY_NAME[reduce], _as_traced(out_shape), dtype, ties)


def _run(
    structure: Structure,
    tensors: list[Tensor],
    sides: str,
    expr: str,
    constants: list[float],
    shape: list[int],
    out_shape: list[int],
    target: str,
    reduce: str,
    dtype: torch.dtype,
    ties: str,
    schedule: str,
) -> tuple[Tensor, Tensor]:
    graph = structure.graph
    if (place := sides.find(_INVERSE_DEGREES)) >= 0:
        inverse = graph.dst.powers(graph.num_dst, -1, accumulator(tensors[place - 1].dtype))
        tensors = [*tensors[:place], inverse, *tensors[place:]]
        sides = sides.replace(_INVERSE_DEGREES, "v")
    fields = (tuple(shape), target, BY_NAME[reduce], tuple(out_shape), dtype, ties)
    op = describe(library.parse(expr), operands_of(tensors, sides), *fields)
    chosen = Schedule(*library.parse(schedule)) if schedule else None
    call = (op, graph, structure.operands(tensors, sides), tuple(constants), chosen)
    is_batched = not all(map(torch._C._has_storage, tensors))
    out, tied = (apply_in_backward(*call), None) if is_batched else execute(*call)
    kind = _type_of_ties(ties, graph.num_edges)
    tied = torch.empty(0, dtype=kind, device=out.device) if tied is None else tied.to(kind)
    return structure.result(out, target), tied


def _fake(edges: Recorded, tensors: list[Tensor], *own: Any) -> tuple[Tensor, Tensor]:
    out_shape, target, _, dtype, ties, _ = own[4:]
    out = tensors[0].new_empty((edges.rows(target), *out_shape), dtype=dtype)
    kind = _type_of_ties(ties, edges.rows("e"))
    return out, out.new_empty(0 if ties == "none" else out.shape, dtype=kind)


_apply = library.define(
    "apply",
    "Tensor[] operands, str sides, str expr, float[] constants, SymInt[] shape, "
    "SymInt[] out_shape, str target, str reduce, ScalarType dtype, str ties, str schedule",
    "(Tensor, Tensor)",
    _run,
    _fake,
)


def apply(
    edges: Recorded,
    expr: str,
    tensors: Sequence[Tensor],
    sides: str,
    shape: Sequence[Any],
    target: str,
    reduce: Reducer,
    dtype: torch.dtype,
    *,
    out_shape: Sequence[Any] | None = None,
    constants: Sequence[float] = (),
    ties: str = "none",
    schedule: str = "",
) -> Tensor:
    """The differentiable result of the ``Operator`` with these fields; ``expr`` as its ``repr``."""
    if not (reduce.is_extreme and wants_gradient(tensors)):
        ties = "none"
    shapes = (list(shape), list(shape if out_shape is None else out_shape))
    message = (list(tensors), sides, expr, list(constants))
    fields = (target, reduce.name, dtype, ties, schedule)
    out: Tensor = _apply(*library.leading(edges), *message, *shapes, *fields)[0]
    return out


def _remember(
    ctx: Any, gradients: Sequence[Part | None], tensors: list[Tensor]
) -> list[Tensor | None]:
    """Notes what :func:`_run_gradients` has to know, and returns the operands that it reads."""
    ctx.gradients = tuple(gradients)
    ctx.operands = [(t.shape[1:], t.dtype) for t in tensors]
    needed = needed_in_backward(tuple(gradients), tensors)
    return [t if position in needed else None for position, t in enumerate(tensors)]


def _is_left_to_compiler(ctx: Any, edges: Recorded, op: Operator, tensors: Sequence[Any]) -> bool:
    """For a gradient per edge in a rewritten program. We would store it, whereas the compiler
    computes it inside whatever reads it. A dot product is small, and an extreme compares."""
    return (
        op.target == "e"
        and edges.form.startswith("[")
        and ctx.op.reduce in (SUM, NONE)
        and op.out_shape[-1:] == op.shape[-1:]
        and all(map(is_fake, tensors))
    )


def _traced(
    ctx: Any, edges: Recorded, op: Operator, tensors: Sequence[Tensor], out_shape: Sequence[Any]
) -> Tensor:
    count = edges.rows("e")
    ids = ends.indices(edges.form, (edges.ids, *edges.more), count)
    pairs = zip(op.operands, tensors, strict=True)
    gathered = [tensor[ids[side]] if side in ids else tensor for (side, _, _), tensor in pairs]
    numbers = torch.arange(count, device=edges.ids.device)
    values = plain.build_messages(op, gathered, numbers, ctx.constants, op.real)
    values = values.expand(count, *ctx.shape)
    padded = (count, *[1] * (len(ctx.shape) - len(out_shape)), *out_shape)
    return values.sum_to_size(padded).reshape(count, *out_shape).to(op.dtype)


def _run_gradients(
    ctx: Any, edges: Recorded, available: Sequence[Tensor | None], wanted: Sequence[bool]
) -> list[Tensor | None]:
    """An operand that is read and is not ``available`` is the inverse degrees."""
    results: list[Tensor | None] = [None] * len(wanted)
    values: list[Any] = [*available, *results]
    may_pass_on = edges.form.startswith("[")  # other forms may have rows that are no edges
    for slot, op, reads in shared(ctx.op, ctx.gradients, tuple(wanted), may_pass_on):
        (out_shape, dtype), tensors = ctx.operands[slot], [values[position] for position in reads]
        result = tensors[0]
        if op is not None and _is_left_to_compiler(ctx, edges, op, tensors):
            result = _traced(ctx, edges, op, tensors, out_shape)
        elif op is not None:
            pairs = zip(op.operands, tensors, strict=True)
            sides = "".join(_INVERSE_DEGREES if t is None else o.side for o, t in pairs)
            tensors = [tensor for tensor in tensors if tensor is not None]
            fields = (repr(op.expr), tensors, sides, ctx.shape, op.target, op.reduce, op.dtype)
            options = {"out_shape": out_shape, "constants": ctx.constants, "schedule": ctx.schedule}
            result = apply(edges, *fields, **options)
        values[slot - len(wanted)], is_shared = result, ctx.sides[slot] == "g"
        results[slot] = result.sum(0, keepdim=True).to(dtype) if is_shared else result
    return results


def _save(ctx: Any, output: Any, tensors: list[Tensor], *own: Any) -> list[Tensor | None]:
    ctx.sides, expr, ctx.constants, ctx.shape, *fields, ctx.schedule = own
    op = ctx.op = _outline(expr, tensors, ctx.sides, ctx.shape, *fields)
    if op.reduce.is_extreme and op.ties == "none":
        raise ValueError(f"the gradient of a {op.reduce.name} needs ties to be 'first' or 'share'")
    out, ties = output
    operands = _remember(ctx, op.gradients(ties.dtype)[: len(tensors)], tensors)
    return [*operands, ties if op.reduce.is_extreme else None, out if op.ties == "share" else None]


def _pull_back(
    ctx: Any, edges: Recorded, saved: Sequence[Any], grad: Tensor, wanted: Sequence[bool]
) -> list[Tensor | None]:
    *available, ties, out = saved
    if _INVERSE_DEGREES in ctx.sides:
        raise Unsupported("a compiled mean has no second derivative")
    if ctx.op.ties == "share":
        available += (grad.to(accumulator(ctx.op.dtype)) / ties, out.detach())
    elif ctx.op.statistics:
        call = (available, ctx.sides, ctx.shape, ctx.op.target)
        available = [*available, grad] + [
            apply(edges, repr(op.expr), *call, op.reduce, op.dtype, constants=ctx.constants)
            for op in ctx.op.statistics
        ]
    else:
        available += (grad, ties)
    return _run_gradients(ctx, edges, available, wanted)


library.differentiate(_apply, _save, _pull_back)
