"""``adaptive_gnn::attend`` and ``adaptive_gnn::attend_backward``: attention as one operator."""

from __future__ import annotations

from collections.abc import Sequence
from functools import lru_cache
from typing import Any

import torch
from torch import Tensor
from torch.fx.experimental.symbolic_shapes import guard_scalar

from adaptive_gnn.ir.attention import FORMS, Form, shaped, traits_of
from adaptive_gnn.ir.operator import accumulator
from adaptive_gnn.ops import attention
from adaptive_gnn.ops.autograd import wants_gradient
from adaptive_gnn.ops.custom import library
from adaptive_gnn.ops.custom.edges import Recorded, Structure

_OPERATOR = (
    "Tensor[] operands, Tensor? keep, str kind, "
    "ScalarType dtype, float scale, float dropout, float[] constants"
)


@lru_cache(maxsize=1024)
def form_of(kind: str) -> Form:
    """By its name, which for a user's own spells the other fields."""
    return FORMS.get(kind) or Form(kind, *library.parse(kind))


def _call(
    structure: Structure, tensors: list[Tensor], keep: Tensor | None, *fields: Any
) -> tuple[Any, ...]:
    kind, dtype, scale, dropout, constants = fields
    form = form_of(kind)
    op, sides = shaped(form, traits_of(tensors), dtype, scale, dropout), form.sides
    if keep is not None:  # the rows are independent draws, so any will do
        keep = keep[: structure.graph.num_edges].contiguous()
    return op, structure.graph, structure.operands(tensors, sides), tuple(constants), keep


def _run(structure: Structure, *operator: Any) -> tuple[Tensor, Tensor]:
    out, statistics = attention.forward(*_call(structure, *operator))
    return out.contiguous(), statistics.contiguous()


def _fake(edges: Recorded, tensors: list[Tensor], *fields: Any) -> tuple[Tensor, Tensor]:
    dtype, (_, heads, depth) = fields[2], tensors[0].shape
    is_double = any(t.dtype == torch.float64 for t in tensors)
    real = torch.float64 if is_double else accumulator(dtype)
    out = tensors[0].new_empty((edges.rows("v"), heads, depth), dtype=dtype)
    return out, out.new_empty((edges.rows("v"), heads, 2), dtype=real)


def _run_backward(structure: Structure, *own: Any) -> list[Tensor]:
    *operator, out, statistics, grad, wanted = own
    op, graph, tensors, constants, keep = _call(structure, *operator)
    grads = attention.backward(op, graph, tensors, constants, keep, out, statistics, grad, wanted)
    pairs = zip(grads, form_of(operator[2]).sides, strict=True)
    return [structure.result(grad, side) for grad, side in pairs if grad is not None]


def _fake_backward(edges: Recorded, tensors: list[Tensor], *own: Any) -> list[Tensor]:
    return [t.new_empty(t.shape) for t, want in zip(tensors, own[-1], strict=True) if want]


_attend = library.define("attend", _OPERATOR, "(Tensor, Tensor)", _run, _fake)
_attend_backward = library.define(
    "attend_backward",
    f"{_OPERATOR}, Tensor out, Tensor statistics, Tensor grad, bool[] wanted",
    "Tensor[]",
    _run_backward,
    _fake_backward,
)


def _save(
    ctx: Any, output: Any, tensors: list[Tensor], keep: Tensor | None, *fields: Any
) -> list[Tensor | None]:
    ctx.fields = fields
    ctx.mark_non_differentiable(output[1])
    return [*tensors, keep, *output]


def _pull_back(
    ctx: Any, edges: Recorded, saved: Sequence[Any], grad: Tensor, wanted: Sequence[bool]
) -> list[Tensor | None]:
    *tensors, keep, out, statistics = saved
    own = (tensors, keep, *ctx.fields, out, statistics, grad, list(wanted))
    grads = iter(_attend_backward(*library.leading(edges), *own))
    return [next(grads) if want else None for want in wanted]


def _refuse(*_: Any) -> list[Tensor | None]:
    raise RuntimeError("compiled attention has no second derivative")


library.differentiate(_attend, _save, _pull_back)
library.differentiate(_attend_backward, lambda *_: [], _refuse)


def attend(
    edges: Recorded,
    form: Form,
    tensors: Sequence[Tensor],
    dtype: torch.dtype,
    scale: float,
    dropout: float,
    constants: Sequence[float],
) -> Tensor:
    """``[destinations, heads, depth]``. The mask is drawn by the program, as any dropout's is."""
    keep, dropout = None, guard_scalar(dropout)  # a symbolic float would restart the compiler
    if dropout:
        ones = tensors[0].new_ones((edges.rows("e"), tensors[0].shape[1]), dtype=torch.float32)
        keep = torch.nn.functional.dropout(ones, dropout) != 0
    exact = accumulator(dtype) if wants_gradient(tensors) else dtype  # backward needs it unrounded
    own = (
        list(tensors),
        keep,
        form.name,
        exact,
        scale,
        dropout,
        [guard_scalar(c) for c in constants],
    )
    out: Tensor = _attend(*library.leading(edges), *own)[0]
    return out.to(dtype, copy=True)  # backward reads it, and stock code lets the caller edit it
