"""Operations that mix rows: sums, products of matrices, extremes and losses."""

from __future__ import annotations

import math
import operator
from typing import Any

import torch
from torch import Tensor

from adaptive_gnn.ir.operator import accumulator
from adaptive_gnn.replaying.padding.rows import Rows
from adaptive_gnn.replaying.padding.rowwise import named_dims
from adaptive_gnn.replaying.padding.table import Operation, need, rule

_NONE, _MEAN, _SUM = range(3)
"""PyTorch's numbers for the reduction of a loss."""


def _real_count(rows: Rows, x: Tensor, dims: Any, dtype: torch.dtype) -> Any:
    """Of the elements in these dimensions, or in all."""
    lengths = x.shape if dims is None else [x.shape[dim] for dim in dims]
    padded = [rows.count(length, dtype) for length in lengths if rows.is_padded(length)]
    others = math.prod(length for length in lengths if not rows.is_padded(length))
    return math.prod(padded[1:], start=padded[0] if others == 1 else padded[0] * others)


def _mean(rows: Rows, x: Tensor, dims: Any = None, keeps: bool = False) -> Tensor:
    real = accumulator(x.dtype)
    total = rows.filled(x, 0, dims).sum(dims, keeps, dtype=real)
    mean: Tensor = total / _real_count(rows, x, dims, real)
    return mean.to(x.dtype)


@rule("sum", "nansum", "count_nonzero", "any", "all", "linalg_vector_norm")
def _sum(rows: Rows, op: Operation) -> Any:
    need(op["ord"] is None or 0 <= op["ord"] < math.inf)
    return op.run(self=rows.filled(op["self"], op.name == "all", named_dims(op)))


@rule("mean")
def _mean_of(rows: Rows, op: Operation) -> Any:
    x, dims = op["self"], named_dims(op)
    if not rows.dims(x, dims):
        return op.run()
    need(op["out"] is None and x.is_floating_point())
    return _mean(rows, x.to(op["dtype"] or x.dtype), dims, bool(op["keepdim"]))


@rule("var", "std", "var_mean", "std_mean")
def _spread(rows: Rows, op: Operation) -> Any:
    x, dims, keeps = op["self"], named_dims(op), bool(op["keepdim"])
    if not rows.dims(x, dims):
        return op.run()
    need(op["out"] is None and x.is_floating_point() and op.func._overloadname == "correction")
    need(not x.requires_grad)  # its gradient divides by a number that follows from the capacity
    real, correction = x.to(accumulator(x.dtype)), op["correction"]
    mean = _mean(rows, real, dims, True)
    count = _real_count(rows, x, dims, real.dtype) - (1 if correction is None else correction)
    spread = rows.filled((real - mean).square_(), 0, dims).sum(dims, keeps) / count.clamp(min=0)
    spread = (spread.sqrt_() if op.name.startswith("std") else spread).to(x.dtype)
    return (spread, mean.view_as(spread).to(x.dtype)) if "mean" in op.name else spread


@rule("amax", "amin", "max", "min", "argmax", "argmin", "logsumexp")
def _extreme(rows: Rows, op: Operation) -> Any:
    """Of equal values the first wins, which is a real one."""
    x, dims = op["self"], named_dims(op)
    if op["other"] is not None:
        return op.run()
    need(dims or not op.name.startswith("arg") or rows.dims(x) == [0])  # a position in all of it
    need(x.dtype is not torch.bool)
    for dim in rows.dims(x, dims):
        rows.require(operator.gt, x.shape[dim], 0)
    is_max = not op.name.endswith("min")
    if x.is_floating_point():
        return op.run(self=rows.filled(x, -math.inf if is_max else math.inf, dims))
    limits = torch.iinfo(x.dtype)
    return op.run(self=rows.filled(x, limits.min if is_max else limits.max, dims))


@rule("_softmax", "_log_softmax", "_safe_softmax")
def _softmax(rows: Rows, op: Operation) -> Any:
    return op.run(self=rows.filled(op["self"], -math.inf, [op["dim"]]))


@rule("_softmax_backward_data", "_log_softmax_backward_data")
def _softmax_backward(rows: Rows, op: Operation) -> Any:
    return op.run(**{name: rows.filled(x, 0, [op["dim"]]) for name, x in op.tensors().items()})


@rule("mm", "bmm", "mv", "dot", "addmm", "baddbmm", "addmv")
def _product(rows: Rows, op: Operation) -> Any:
    """Both factors are cleared, since zero times NaN is not zero."""
    *_, (first, a), (second, b) = [item for item in op.tensors().items() if item[0] != "out"]
    inner = -2 if b.dim() > 1 else -1
    return op.run(**{first: rows.filled(a, 0, [-1]), second: rows.filled(b, 0, [inner])})


@rule("native_layer_norm_backward", "_fused_rms_norm_backward")
@rule("_thnn_fused_gru_cell_backward", "_thnn_fused_lstm_cell_backward_impl")
def _with_sums(rows: Rows, op: Operation) -> Any:
    """They keep rows apart, but for the gradients of their weights and biases."""
    return op.run(**{name: rows.filled(x) for name, x in op.tensors().items()})


@rule("nll_loss_forward", "nll_loss_backward")
def _nll_loss(rows: Rows, op: Operation) -> Any:
    need(not rows.dims(op["self"], [-1]))
    return op.run(target=rows.filled(op["target"], op["ignore_index"]))


_LOSSES = ("mse_loss", "smooth_l1_loss", "huber_loss", "binary_cross_entropy")


def _operands(rows: Rows, op: Operation) -> dict[str, Tensor]:
    """Cross-entropy asserts that they are probabilities."""
    names = ("self", "target") if op.name.removesuffix("_backward") == _LOSSES[-1] else ()
    return {name: rows.filled(op[name]) for name in names}


@rule(*_LOSSES, "binary_cross_entropy_with_logits")
def _loss(rows: Rows, op: Operation) -> Any:
    losses = op.run(reduction=_NONE, **_operands(rows, op))
    if op["reduction"] == _NONE:
        return losses
    return _mean(rows, losses) if op["reduction"] == _MEAN else rows.filled(losses).sum()


@rule(*(f"{name}_backward" for name in _LOSSES))
def _loss_backward(rows: Rows, op: Operation) -> Any:
    if op["reduction"] != _MEAN:
        return op.run(**_operands(rows, op))
    each = op.run(reduction=_SUM, **_operands(rows, op))
    real = accumulator(each.dtype)
    return (each.to(real) / _real_count(rows, each, None, real)).to(each.dtype)
