"""The functions of ``plain`` on our kernels. Whatever these decline goes to those."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

from torch import Tensor

from adaptive_gnn.capture.seams import Declined
from adaptive_gnn.graph import Graph
from adaptive_gnn.ir.lowering import align
from adaptive_gnn.ir.operator import COPY, FLOATS, PLAIN_TYPES, classic, describe, operands_of
from adaptive_gnn.ir.reducers import NONE, SUM, Reducer
from adaptive_gnn.ops import autograd
from adaptive_gnn.ops.softmax import softmax as edge_softmax
from adaptive_gnn_dgl.replacing import opaque
from adaptive_gnn_dgl.sparse import plain
from adaptive_gnn_dgl.sparse.patterns import SIDES, Pattern


def _run(pattern: Pattern, tensors: tuple[Tensor, ...], work: Callable[[Graph], Tensor]) -> Tensor:
    reason = pattern.obstacle()
    for tensor in tensors:
        if type(tensor) not in PLAIN_TYPES:
            reason = f"an operand is a {type(tensor).__name__}"
        elif tensor.dtype not in FLOATS:
            raise Declined  # there is no other route that strict mode could insist on
    if reason:
        raise Declined(reason, "dgl.sparse")
    return pattern.source().run(work)


def _spmm(_: Any, pattern: Pattern, values: Tensor, dense: Tensor) -> Tensor:
    tensors = dense, values
    op = classic("mul", operands_of(tensors, "ue"), SUM, dense.dtype, "none")
    return _run(pattern, tensors, lambda graph: autograd.apply(op, graph, tensors))


def _sddmm(_: Any, pattern: Pattern, of_rows: Tensor, of_cols: Tensor) -> Tensor:
    tensors = of_cols, of_rows
    op = classic("dot", operands_of(tensors, "uv"), NONE, of_rows.dtype, "none")
    return _run(pattern, tensors, lambda graph: autograd.apply(op, graph, tensors)).squeeze(-1)


def _onto(graph: Graph, kept: int) -> Graph:
    """With the rows or the columns as its destinations."""
    if kept == 0:
        return graph
    return graph.kept("reversed", lambda g: Graph.of_ids(g.dst, g.ids("u"), g.num_dst, g.num_src))


def _reduce(_: Any, pattern: Pattern, values: Tensor, reducer: Reducer, kept: int) -> Tensor:
    shape, tensors = tuple(values.shape[1:]), (values,)
    ties = "share" if reducer.is_extreme and autograd.wants_gradient(tensors) else "none"
    op = describe(COPY, operands_of(tensors, "e"), shape, "v", reducer, shape, values.dtype, ties)

    def work(graph: Graph) -> Tensor:
        out = autograd.apply(op, _onto(graph, kept), tensors)
        if reducer.empty == 0:
            return out
        degrees = graph.ids(SIDES[kept]).degrees(pattern.shape[kept])
        return out.masked_fill(align(degrees == 0, len(shape)), 0)

    return _run(pattern, tensors, work)


def _softmax(_: Any, pattern: Pattern, values: Tensor, kept: int) -> Tensor:
    tensors = (values,)
    op = classic("copy", operands_of(tensors, "e"), NONE, values.dtype, "none")
    return _run(pattern, tensors, lambda graph: edge_softmax(op, _onto(graph, kept), tensors))


def _lasting(serve: Callable[..., Tensor]) -> Callable[..., Tensor]:
    """Matrices outlive the patch, and have no stock code to go back to."""
    seam = opaque(plain, serve.__name__.removeprefix("_"), serve)
    seam.active = True
    served: Callable[..., Tensor] = seam.replacement
    return served


spmm, sddmm = _lasting(_spmm), _lasting(_sddmm)
reduce, softmax = _lasting(_reduce), _lasting(_softmax)
