"""What a rewritten program calls. The compiler's back end traces through these functions."""

from __future__ import annotations

from collections.abc import Sequence
from math import prod
from typing import Any

import torch
from torch import Tensor

from adaptive_gnn.ir.operator import COPY
from adaptive_gnn.ir.reducers import BY_ALIAS, NONE, SUM
from adaptive_gnn.ops import custom
from adaptive_gnn.ops.custom import ends

Program = tuple[str, str, tuple[float, ...], str, int]
"""An expression, the sides of its operands, its constants, where its ids are, and their axis."""


def _padded(tensor: Tensor, rank: int) -> Tensor:
    return tensor if tensor.dim() == rank else tensor[(None,) * (rank - tensor.dim())]


def _rows_first(tensors: Sequence[Tensor], axis: int) -> list[Tensor]:
    rank = max(tensor.dim() for tensor in tensors)
    padded = [_padded(tensor, rank) for tensor in tensors]
    return padded if axis == -rank else [t.movedim(axis, 0).contiguous() for t in padded]


def _edges_of(
    form: str, ids: Sequence[Tensor], tensors: Sequence[Tensor], sides: str, num_dst: Any = None
) -> custom.Recorded:
    rows = {"v": num_dst} | {side: t.shape[0] for side, t in zip(sides, tensors, strict=True)}
    sizes = [rows.get("u", 0), rows["v"], ids[0].shape[-1], rows.get("w", 0)]
    return custom.Recorded(ids[0], sizes, form, tuple(ids[1:]))


def _apply(
    program: Program,
    ids: Sequence[Tensor],
    operands: Sequence[Tensor],
    result: tuple[Any, ...],
    num_dst: Any = None,
    ties: str = "none",
    sums: bool = False,
) -> Tensor:
    expr, sides, constants, form, axis = program
    tensors = _rows_first(operands, axis)
    shape = torch.broadcast_shapes(*[tensor.shape[1:] for tensor in tensors])
    edges = _edges_of(form, ids, tensors, sides, num_dst)
    options = {
        "constants": constants,
        "ties": ties,
        "out_shape": [*shape[:-1], 1] if sums else None,
    }
    out = custom.apply(edges, expr, tensors, sides, shape, *result, **options)  # type: ignore[arg-type]
    # Backward may read the result, and the caller edit it.
    return out.movedim(0, axis).clone(memory_format=torch.contiguous_format)


def aggregate(
    program: Program,
    ids: Sequence[Tensor],
    operands: Sequence[Tensor],
    like: Tensor,
    axis: int,
    reduce: str,
    ties: str,
) -> Tensor:
    """``like`` has the result's shape and type, and its rows at ``axis``."""
    result = ("v", BY_ALIAS[reduce], like.dtype)
    return _apply(program, ids, operands, result, like.shape[axis], ties).view(like.shape)


def attend(
    program: Program,
    ids: Sequence[Tensor],
    operands: Sequence[Tensor],
    like: Tensor,
    score: str,
    per_head: Sequence[int],
    rank: int,
    dropout: float,
) -> Tensor:
    """The program is that of the values. Unless the score is a dot product, it has this ``rank``
    and reads the operands ``per_head``."""
    (value, sides, constants, form, axis), tensors = program, []
    for place, tensor in enumerate(operands):
        tensor = _padded(tensor, rank if place in per_head else -axis)
        tensors.append(tensor if tensor.dim() == -axis else tensor.unsqueeze(-1))
    tensors = [tensor if axis == -3 else tensor.unsqueeze(1) for tensor in tensors]
    heads = prod(like.shape[1:]) // tensors[0].shape[2]
    tensors = [tensor.expand(-1, heads, -1) for tensor in tensors]
    edges = _edges_of(form, ids, tensors, sides, like.shape[0])
    kind = custom.attention.form_of(f"({score}, {value}, {sides!r}, {not per_head})")
    out = custom.attention.attend(edges, kind, tensors, like.dtype, 1.0, dropout, constants)
    return out.view(like.shape)


def per_edge(
    program: Program, ids: Sequence[Tensor], operands: Sequence[Tensor], dtype: torch.dtype
) -> Tensor:
    return _apply(program, ids, operands, ("e", NONE, dtype))


def dot(
    program: Program,
    ids: Sequence[Tensor],
    operands: Sequence[Tensor],
    dtype: torch.dtype,
    keepdim: bool,
) -> Tensor:
    out = _apply(program, ids, operands, ("e", NONE, dtype), sums=True)
    return out if keepdim else out.squeeze(-1)


def select(table: Tensor, axis: int, ids: Tensor, row: int | None, wraps: bool) -> Tensor:
    index = ids if row is None else ids[row]
    if not wraps:
        return table.index_select(axis, index)
    key: list[Any] = [slice(None)] * (table.dim() + axis)
    return table[(*key, index)].contiguous()


class _Gather(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, table: Tensor, axis: int, ids: Tensor, *place: Any) -> Tensor:
        ctx.save_for_backward(ids)
        ctx.set_materialize_grads(False)
        ctx.rows, form = table.shape[axis], ends.spelled([ends.Place("v", 0, *place)])
        ctx.program = (repr(COPY), "e", (), form, axis)
        return select(table, axis, ids, *place)

    @staticmethod
    def backward(ctx: Any, *grads: Any) -> tuple[Tensor | None, ...]:
        total, (grad,) = None, grads
        if grad is not None:
            result = ("v", SUM, grad.dtype)
            total = _apply(ctx.program, ctx.saved_tensors, [grad.contiguous()], result, ctx.rows)
        return total, None, None, None, None


def gather(table: Tensor, axis: int, ids: Tensor, row: int | None, wraps: bool) -> Tensor:
    """Inductor gathers the rows inside whatever reads them, and we sum their gradients."""
    out: Tensor = _Gather.apply(table, axis, ids, row, wraps)
    return out
