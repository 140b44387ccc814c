"""Builds messages one primitive at a time, with the bits that a compiled expression gives."""

from __future__ import annotations

from array import array
from collections.abc import Callable, Sequence
from functools import partial

import torch
from llvmlite import ir
from torch import Tensor

from adaptive_gnn.cpu.compiler import compile_kernel
from adaptive_gnn.cpu.emitter import I64, TYPES, begin_kernel
from adaptive_gnn.ops.lowering import Lowered
from adaptive_gnn.ops.operator import dtype_name
from cupy_kernels.computation import Expr
from cupy_kernels.definitions import evaluate

_LANES = 16
_VALUES_AT_ONCE = 2**17
_EXACT: dict[str, Callable[..., Tensor]] = {
    "select": torch.where,
    **{
        name: getattr(torch, name) for name in ("add", "sub", "mul", "div", "neg", "gt", "le", "eq")
    },
}
"""IEEE 754 settles these. PyTorch rounds the other primitives in its own way."""


def _primitive_module(variant: tuple[str, int, str]) -> ir.Module:
    """Its words are the addresses of the arguments. The result overwrites the first."""
    name, count, real = variant
    emit, words, begin, end = begin_kernel()
    kind = ir.VectorType(TYPES[real], _LANES)
    arrays = [emit.read(words, I64, I64(i)) for i in range(count)]
    expr = (name, *(("load", i) for i in range(count)))
    with emit.loop(begin, end, _LANES) as position:
        result = emit.evaluate(expr, kind, lambda _, i: emit.read(arrays[i], kind, position))
        emit.write(arrays[0], position, result)
    emit.ret_void()
    return emit.module


def _primitive(name: str, *arguments: Tensor) -> Tensor:
    if name in _EXACT:
        return _EXACT[name](*arguments)
    first, *_ = arguments = torch.broadcast_tensors(*arguments)
    count = first.numel()
    padded = first.new_zeros(len(arguments), count + _LANES)
    for row, argument in zip(padded, arguments, strict=True):
        row[:count].view(first.shape).copy_(argument)
    words = array("q", [row.data_ptr() for row in padded])
    kernel = compile_kernel(_primitive_module, (name, len(arguments), dtype_name(first.dtype)))
    kernel(words.buffer_info()[0], 0, count)
    return padded[0, :count].view(first.shape)


def messages(
    lowered: Lowered,
    ends: dict[str, Tensor],
    inputs: Sequence[Tensor],
    constants: Sequence[float],
) -> Tensor:
    """``[edges, heads, depth]``. ``ends`` has each edge's ``row`` and, if it is read, ``col``."""
    computation, heads, depth = lowered
    grids = {"full": (heads, depth), "head": (heads, 1), "depth": (1, depth), "scalar": (1, 1)}
    real, count = getattr(torch, computation.real), len(ends["row"])
    out = torch.empty(count, heads, depth, dtype=real, device="cpu")

    def leaf(begin: int, end: int, node: Expr) -> Tensor:
        name, argument = node
        if name in ("const", "lit"):
            number = constants[argument] if name == "const" else argument
            return torch.tensor(number, dtype=torch.float64, device="cpu").to(real)
        at, spread, _ = computation.inputs[argument]
        values = inputs[argument].detach().view(-1, *grids[spread])
        if at == "edge":
            values = values[begin:end]
        elif at != "all":
            values = values.index_select(0, ends[at][begin:end])
        if name == "picked":
            return values == torch.arange(begin, end, device="cpu").view(-1, 1, 1)
        return values.to(real)

    step = max(_VALUES_AT_ONCE // (heads * depth), 1)
    for begin in range(0, count, step):
        end = min(begin + step, count)
        out[begin:end] = evaluate(computation.expr, partial(leaf, begin, end), _primitive)
    return out
