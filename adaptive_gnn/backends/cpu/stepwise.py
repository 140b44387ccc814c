"""Builds messages one primitive at a time, with the bits that a compiled expression gives."""

from __future__ import annotations

from array import array
from collections.abc import Sequence
from functools import partial

import torch
from llvmlite import ir
from torch import Tensor

from adaptive_gnn.device.host.compiler import compile_kernel
from adaptive_gnn.device.host.emitter import I64, TYPES, Value, begin_kernel
from adaptive_gnn.ir.expression import ONE, ZERO
from adaptive_gnn.ir.lowering import Lowered
from adaptive_gnn.ir.operator import dtype_name
from cupy_kernels.computation import Expr
from cupy_kernels.definitions import evaluate

_LANES = 16
_VALUES_AT_ONCE = 2**16


def _primitive_module(variant: tuple[str, int, str]) -> ir.Module:
    """Its words are the result's address, and each argument's with a stride of 0 or 1.

    A condition is held as 0 or 1.
    """
    name, count, real = variant
    emit, words, begin, end = begin_kernel()
    kind = ir.VectorType(TYPES[real], _LANES)
    out, *arguments = (emit.read(words, I64, I64(i)) for i in range(1 + 2 * count))
    expr: Expr = (name, *(("load", i) for i in range(count)))
    if name in ("gt", "le", "eq"):
        expr = ("select", expr, ONE, ZERO)
    elif name == "select":
        expr = (name, ("gt", expr[1], ZERO), *expr[2:])
    with emit.loop(begin, end, _LANES) as position:

        def leaf(_: str, i: int) -> Value:
            return emit.read(arguments[2 * i], kind, emit.mul(position, arguments[2 * i + 1]))

        emit.write(out, position, emit.evaluate(expr, kind, leaf))
    emit.ret_void()
    return emit.module


def _primitive(count: int, name: str, *arguments: Tensor) -> Tensor:
    """Each tensor has ``count`` values and a spare vector, or is one vector of equal values."""
    out = arguments[0].new_empty(count + _LANES)
    words = array("q", [out.data_ptr()])
    for argument in arguments:
        words.extend((argument.data_ptr(), argument.numel() > _LANES))
    kernel = compile_kernel(_primitive_module, (name, len(arguments), dtype_name(out.dtype)))
    kernel(words.buffer_info()[0], 0, count)
    return out


def messages(
    lowered: Lowered,
    ends: dict[str, Tensor],
    inputs: Sequence[Tensor],
    constants: Sequence[float],
) -> Tensor:
    """``[edges, heads, depth]``. ``ends`` has each edge's ``row``, and what else is read."""
    computation, heads, depth = lowered
    grids = {"full": (heads, depth), "head": (heads, 1), "depth": (1, depth), "scalar": (1, 1)}
    out = torch.empty(
        len(ends["row"]), heads, depth, dtype=getattr(torch, computation.real), device="cpu"
    )

    def leaf(begin: int, end: int, node: Expr) -> Tensor:
        name, argument = node
        if name in ("const", "lit"):
            number = constants[argument] if name == "const" else argument
            return out.new_full((_LANES,), number, dtype=torch.float64).to(out.dtype)
        at, spread, _ = computation.inputs[argument]
        values = inputs[argument].detach().view(-1, *grids[spread])
        padded = out.new_empty((end - begin) * heads * depth + _LANES)
        target = padded[:-_LANES].view(-1, heads, depth)
        if at in ends and spread == "full" and values.dtype is out.dtype:
            torch.index_select(values, 0, ends[at][begin:end], out=target)
            return padded
        if at != "all":
            values = values[begin:end] if at == "edge" else values[ends[at][begin:end]]
        if name == "picked":
            values = values == torch.arange(begin, end, device="cpu").view(-1, 1, 1)
        target.copy_(values)
        return padded

    step = max(_VALUES_AT_ONCE // (heads * depth), 1)
    for begin in range(0, len(out), step):
        part = out[begin : begin + step].view(-1)
        read = partial(leaf, begin, min(begin + step, len(out)))
        values = evaluate(computation.expr, read, partial(_primitive, len(part)))
        part.copy_(values[:-_LANES] if len(values) > _LANES else values[0])
    return out
