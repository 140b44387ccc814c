"""Adds each element of a matrix to the row that its own edge leads to, in one pass."""

from __future__ import annotations

from array import array
from functools import partial

import torch
from llvmlite import ir
from torch import Tensor

from adaptive_gnn.device.host.compiler import compile_kernel
from adaptive_gnn.device.host.emitter import I64, TYPES, begin_kernel
from adaptive_gnn.device.host.memory import empty
from adaptive_gnn.device.host.pool import run_ranges
from adaptive_gnn.ir.operator import dtype_name

_LEAST_COLUMNS = 32
"""For one thread, so that two seldom write to one cache line."""


def _routing(dtypes: tuple[str, str]) -> ir.Module:
    emit, words, begin, end = begin_kernel()
    real, index = (TYPES[dtype] for dtype in dtypes)
    out, values, edges, ends, count, rows, width = (emit.read(words, I64, I64(i)) for i in range(7))
    with emit.loop(I64(0), rows) as row, emit.loop(begin, end) as column:
        source = emit.add(emit.mul(row, width), column)
        edge = emit.sext(emit.read(edges, index, source), I64)
        with emit.if_then(emit.icmp_unsigned("<", edge, count)):
            target = emit.add(emit.mul(emit.sext(emit.read(ends, index, edge), I64), width), column)
            total = emit.fadd(emit.read(out, real, target), emit.read(values, real, source))
            emit.write(out, target, total)
    emit.ret_void()
    return emit.module


def route(values: Tensor, edges: Tensor, ends: Tensor, num_rows: int) -> Tensor:
    """``out[ends[edges[r, c]], c] += values[r, c]``, skipping edges that do not exist.

    All are contiguous; ``values`` is float32 or float64, and ``edges`` has the dtype of ``ends``.
    """
    out = empty((num_rows, *values.shape[1:]), values.dtype).zero_()
    width = values[0].numel()
    addresses = [tensor.data_ptr() for tensor in (out, values, edges, ends)]
    words = array("q", [*addresses, len(ends), len(values), width])
    kernel = compile_kernel(_routing, (dtype_name(values.dtype), dtype_name(ends.dtype)))
    step = max(-(-width // torch.get_num_threads()), _LEAST_COLUMNS)
    columns = [(begin, min(begin + step, width)) for begin in range(0, width, step)]
    run_ranges(partial(kernel, words.buffer_info()[0]), columns)
    return out
