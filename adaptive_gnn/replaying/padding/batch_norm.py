"""Batch norm over padded rows, whose statistics count the real ones alone."""

from __future__ import annotations

import operator
from typing import Any

import torch
from torch import Tensor

from adaptive_gnn.ir.operator import accumulator
from adaptive_gnn.replaying.padding.rows import Rows
from adaptive_gnn.replaying.padding.table import Operation, need, rule


def _matrix(rows: Rows, op: Operation) -> tuple[Tensor, Tensor]:
    """The input in a type that sums well, and the number of its real rows."""
    x = op["input"]
    need(x.dim() == 2 and rows.dims(x) == [0])
    rows.require(operator.gt, x.shape[0], 1)  # or stock code raises
    return x.to(accumulator(x.dtype)), rows.count(x.shape[0], accumulator(x.dtype))


@rule("native_batch_norm")
def _forward(rows: Rows, op: Operation) -> Any:
    if not op["training"]:
        return op.run()
    x, count = _matrix(rows, op)
    mean = rows.filled(x).sum(0).div_(count)
    centred = rows.filled(x - mean)
    squares = centred.square().sum(0)
    scale = (squares / count).add_(op["eps"]).rsqrt_()
    for name, value in (("running_mean", mean), ("running_var", squares.div_(count - 1))):
        if op[name] is not None:
            op[name].lerp_(value.to(op[name].dtype), op["momentum"])
    factor = scale if op["weight"] is None else scale * op["weight"]
    out = centred * factor if op["bias"] is None else torch.addcmul(op["bias"], centred, factor)
    return out.to(op["input"].dtype), mean, scale


@rule("native_batch_norm_backward")
def _backward(rows: Rows, op: Operation) -> Any:
    if not op["train"]:
        return op.run(grad_out=rows.filled(op["grad_out"]), input=rows.filled(op["input"]))
    (x, count), scale, weight = _matrix(rows, op), op["save_invstd"], op["weight"]
    grad = rows.filled(op["grad_out"].to(x.dtype))
    normal = (x - op["save_mean"]).mul_(scale)
    of_bias, of_weight = grad.sum(0), rows.filled(grad * normal).sum(0)
    rest = (grad - of_bias / count).addcmul_(normal, of_weight / count, value=-1)
    of_x = rest.mul_(scale if weight is None else scale * weight).to(op["input"].dtype)
    dtype = of_x.dtype if weight is None else weight.dtype
    results = of_x, of_weight.to(dtype), of_bias.to(dtype)
    return tuple(
        x if is_wanted else None for x, is_wanted in zip(results, op["output_mask"], strict=True)
    )
