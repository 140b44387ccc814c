"""A linear map of a lazy tensor. What it does to gathered rows, it does to their tables."""

from __future__ import annotations

from collections.abc import Sequence
from functools import reduce
from math import prod
from typing import Any

import torch
from torch import Tensor
from torch.nn import functional

from adaptive_gnn.capture.lazy import algebra, backward, nodes
from adaptive_gnn.capture.lazy import tensor as lazy
from adaptive_gnn.capture.lazy.compounds import Joined
from adaptive_gnn.capture.lazy.message import End, Message
from adaptive_gnn.ir.expression import load, rounded
from adaptive_gnn.ir.operator import COPY, FLOATS, PLAIN_TYPES
from adaptive_gnn.ops import columns
from adaptive_gnn.ops.autograd import wants_gradient
from adaptive_gnn.planning import policy
from cupy_kernels.computation import Expr


def signs_of(expr: Expr, sign: int = 1) -> list[tuple[int, int]] | None:
    """Each operand with its sign, if the expression only adds and subtracts them."""
    if expr[0] == "load":
        return [(expr[1], sign)]
    if expr[0] not in ("add", "sub"):
        return None
    left, right = signs_of(expr[1], sign), signs_of(expr[2], sign if expr[0] == "add" else -sign)
    return left and right and left + right


def _summands(part: Message) -> list[tuple[Message, int]] | None:
    """Of a sum or difference of gathered rows.

    It may be far smaller than they are, so their products need twice the digits.
    """
    signs, like = signs_of(part.expr), part.terms[0].tensor
    if not signs or not part.is_aligned or not policy.has_fast_doubles(like):
        return None
    summands = []
    for slot, sign in signs:
        own = part.terms[slot]
        if isinstance(own.source, str) or own.tensor.dtype is torch.float64:
            return None
        rows = part.reading((own,))._replace(expr=COPY, constants=(), ends=(own.source,))
        summands.append((rows, sign))
    return summands if all(nodes.only_end(rows) for rows, _ in summands) else None


class _Products:
    """Gathers the products of a concatenation's parts, and gives their sum as a message."""

    def __init__(self, like: Message, dtype: torch.dtype, is_precise: bool) -> None:
        self._like, self._dtype, self._is_precise = like, dtype, is_precise
        self._gathered: dict[Any, tuple[Message, Tensor]] = {}
        self._edges: list[tuple[Tensor, Tensor]] = []

    def add_rows(self, part: Message, matrix: Tensor, sign: int) -> None:
        """Rows that come twice, as in ``cat([x_i, x_j - x_i])``, are multiplied once."""
        key: Any = len(self._gathered)
        if self._is_precise and part.expr is COPY:
            key = id(part.terms[0].tensor), part.ends, part.shape
        if key in self._gathered:
            matrix = self._gathered[key][1].add(matrix, alpha=sign)
        elif sign < 0:
            matrix = -matrix
        self._gathered[key] = part, matrix

    def _tables(self, bias: Tensor | None) -> list[Message]:
        like, tables, doubles = self._like, dict[End, Tensor](), dict[Tensor, Tensor]()
        for part, matrix in self._gathered.values():
            (end,) = part.ends
            rows = nodes.table_of(part, end)
            if self._is_precise:
                if rows not in doubles:
                    doubles[rows] = rows.double()
                rows = doubles[rows]
                bias = None if bias is None else bias.double()
            table, bias = functional.linear(rows, matrix, bias), None
            tables[end] = tables[end] + table if end in tables else table
        return [like.holding(table, like.axis, end) for end, table in tables.items()]

    def add_edges(self, part: Message, matrix: Tensor) -> None:
        part, axis = part.private(), part.axis
        rows = part.tensors()[0]
        if (
            part.expr == COPY
            and part.terms[0].source == "e"
            and rows.shape[1:] == part.visible_features
        ):
            values = (rows.movedim(0, axis) if axis else rows).to(part.dtype)
        else:
            values = part.evaluate()
        self._edges.append((values, matrix))

    def _written_out(self, values: Tensor, matrix: Tensor) -> list[Message]:
        like, rows = self._like, values.movedim(-1, 0).unsqueeze(-1).contiguous()
        factors = matrix.t().clone(memory_format=torch.contiguous_format)
        products = []
        for column, factor in zip(rows.unbind(), factors.unbind(), strict=True):
            product = algebra.combined("mul", like.holding(column, like.axis), factor)
            assert product is not None
            products.append(product)
        return products

    def _per_edge(self) -> list[Message]:
        columns, outputs = sum(m.shape[1] for _, m in self._edges), self._edges[0][1].shape[0]
        if columns <= policy.FEW_COLUMNS < outputs:
            return [product for pair in self._edges for product in self._written_out(*pair)]
        total = functional.linear(*self._edges[0])
        for values, matrix in self._edges[1:]:
            if values.dim() == 2 and total.dtype == values.dtype == matrix.dtype:
                total = total.addmm_(values, matrix.t())
            else:
                total = total + functional.linear(values, matrix)
        return [self._like.holding(total, self._like.axis)]

    def total(self, bias: Tensor | None) -> Message | None:
        tables = self._tables(bias)

        def build(*terms: Expr) -> Expr:
            gathered = reduce(lambda a, b: ("add", a, b), terms[: len(tables)])
            if self._is_precise and self._dtype is not torch.float64:
                gathered = rounded(gathered, torch.float32, torch.float64)
            return reduce(lambda a, b: ("add", a, b), terms[len(tables) :], gathered)

        total = algebra.joined(build, *tables, *(self._per_edge() if self._edges else ()))
        if total is not None and total.expr == load(0):
            total = total._replace(expr=COPY)
        return total and total._replace(dtype=self._dtype)


def _moved(
    parts: Sequence[Message], weight: Tensor, bias: Tensor | None, dtype: torch.dtype
) -> Message | None:
    """None if no part is gathered."""
    direct = [nodes.only_end(part) is not None for part in parts]
    sums = [None if is_direct else _summands(p) for p, is_direct in zip(parts, direct, strict=True)]
    if not (any(direct) or any(sums)):
        return None
    products = _Products(parts[0], dtype, any(sums))
    sizes = [part.shape[-1] for part in parts]
    # The tables' gradients of the weight cancel each other too, so they are added before rounding.
    wide = weight.double() if any(sums) else weight
    matrices = wide.split(sizes, 1) if len(parts) > 1 else [wide]
    for part, is_direct, summands, matrix in zip(parts, direct, sums, matrices, strict=True):
        for rows, sign in [(part, 1)] if is_direct else summands or ():
            products.add_rows(rows, matrix, sign)
        if not (is_direct or summands):
            products.add_edges(part, matrix.to(weight.dtype))
    return products.total(bias)


def _pull_back(
    grad: Tensor, wanted: Sequence[bool], x: Tensor, weight: Tensor, *bias: Tensor
) -> list[Tensor | None]:
    rows = grad.reshape(-1, grad.shape[-1])
    return [
        grad @ weight.to(grad.dtype) if wanted[0] else None,
        rows.t() @ x.reshape(-1, x.shape[-1]).to(grad.dtype) if wanted[1] else None,
        *[columns.column_sums(rows) if wanted[2] else None for _ in bias],
    ]


def _reads(x: Tensor, weight: Tensor, bias: Tensor | None) -> list[bool]:
    return [weight.requires_grad, x.requires_grad, *[False] * (bias is not None)]


def _of_expression(x: Tensor, message: Message, weight: Tensor, bias: Tensor | None) -> Tensor:
    """Its values are found again in backward, from terms that its own gradient reads anyway."""
    others = [weight] if bias is None else [weight, bias]
    with torch.no_grad():
        out = functional.linear(message.evaluate(), *others)
    if not wants_gradient([x, *others]):
        return out
    return backward.link(out, [lazy.as_operand(x), *others], _pull_back, _reads(x, weight, bias))


def _is_cheap_to_repeat(message: Message) -> bool:
    wide = [t for t, source, _ in message.terms if source == "e" and prod(t.shape[1:]) > 1]
    return len(wide) <= 1 and not message.terms[0].tensor.is_cpu


def _result_type(x: Tensor, weight: Any, bias: Any) -> torch.dtype | None:
    """None unless all are dense floats that fit each other."""
    others = [weight] if bias is None else [weight, bias]
    for tensor in others:
        if type(tensor) not in PLAIN_TYPES or tensor.layout is not torch.strided:
            return None
        if tensor.dtype not in FLOATS or tensor.device != x.device:
            return None
    if weight.shape[1:] != x.shape[-1:] or not weight.numel():
        return None
    if bias is not None and bias.shape != weight.shape[:1]:
        return None
    dtypes = {x.dtype, *[tensor.dtype for tensor in others]}
    if torch.float64 not in dtypes and torch.is_autocast_enabled(x.device.type):
        return torch.get_autocast_dtype(x.device.type)
    return x.dtype if len(dtypes) == 1 else None


def linear(_: Any, input: Any, weight: Any, bias: Any = None) -> Any:
    value = lazy.pending(input)
    if value is None or value.axis == len(value.shape) - 1:
        return NotImplemented
    if (dtype := _result_type(input, weight, bias)) is None:
        return NotImplemented
    if type(value) is Joined and value.dim == len(value.shape) - 1:
        parts = value.promoted()
    else:
        parts = [lazy.elementwise(input, "linear")]  # type: ignore[list-item]
    if moved := _moved(parts, weight, bias, dtype):
        operands = [input, weight] if bias is None else [input, weight, bias]
        return lazy.rewritten(moved, operands, _pull_back, _reads(input, weight, bias))
    if len(parts) > 1 or lazy.is_stored(input):
        out = columns.linear(lazy.contents(input, "linear"), weight, bias)
    elif weight.shape[0] == 1 and parts[0].is_aligned and value.axis == 0:
        out = lazy.plain((input * weight[0]).sum(-1, keepdim=True), None)
        out = (out if bias is None else out + bias).to(dtype)
    elif type(value) is Message and _is_cheap_to_repeat(value):
        out = _of_expression(input, value, weight, bias)
    else:
        out = columns.linear(lazy.contents(input), weight, bias)
    return lazy.follow(out, value)
