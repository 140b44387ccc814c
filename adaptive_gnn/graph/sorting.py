"""A stable counting sort of edges by id, several times faster than a general sort."""

from __future__ import annotations

from array import array

import torch
from llvmlite import ir
from torch import Tensor

from adaptive_gnn.device.host.compiler import compile_kernel
from adaptive_gnn.device.host.emitter import I64, TYPES, begin_kernel
from adaptive_gnn.ir.operator import dtype_name


def _placement(dtype: str) -> ir.Module:
    """``order[next[ids[edge]]++] = edge``"""
    emit, words, begin, end = begin_kernel()
    kind = TYPES[dtype]
    ids, next_place, order = (emit.read(words, I64, I64(i)) for i in range(3))
    with emit.loop(begin, end) as edge:
        row = emit.sext(emit.read(ids, kind, edge), I64)
        place = emit.read(next_place, I64, row)
        emit.write(next_place, row, emit.add(place, I64(1)))
        emit.write(order, place, emit.trunc(edge, kind))
    emit.ret_void()
    return emit.module


def counting_order(ids: Tensor) -> Tensor:
    """``ids.argsort(stable=True)`` for contiguous ids that are not negative, in their dtype."""
    counts = ids.bincount()
    next_place, order = counts.cumsum(0).sub_(counts), torch.empty_like(ids)
    words = array("q", [ids.data_ptr(), next_place.data_ptr(), order.data_ptr()])
    compile_kernel(_placement, dtype_name(ids.dtype))(words.buffer_info()[0], 0, len(ids))
    return order
