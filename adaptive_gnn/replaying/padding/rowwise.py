"""Operations that keep rows apart, and so run on padding as they are."""

from __future__ import annotations

import operator
from math import prod
from typing import Any

import torch
from torch import Tensor

from adaptive_gnn.ir.operator import accumulator
from adaptive_gnn.replaying.padding.rows import Rows
from adaptive_gnn.replaying.padding.table import Operation, need, rule


@rule(
    *("alias", "detach", "clone", "copy", "_to_copy", "fill", "zero", "masked_fill", "where"),
    *("t", "transpose", "permute", "unsqueeze", "floor_divide", "__and__", "__or__"),
    *("empty_like", "zeros_like", "ones_like", "full_like", "rand_like", "randn_like"),
    *("native_dropout", "native_dropout_backward", "uniform", "normal", "_prelu_kernel"),
    *("_prelu_kernel_backward", "threshold", "threshold_backward", "softplus_backward"),
    *("leaky_relu", "leaky_relu_backward", "elu", "elu_backward", "celu", "gelu", "mish"),
    *("mish_backward", "hardtanh", "hardtanh_backward", "hardswish", "hardswish_backward"),
    *("hardsigmoid", "hardsigmoid_backward", "log_sigmoid_forward", "log_sigmoid_backward"),
    *("__iand__", "__ior__", "_thnn_fused_gru_cell", "_thnn_fused_lstm_cell"),
    *("stack", "native_layer_norm", "_fused_rms_norm"),
)
@rule(
    *("empty", "zeros", "ones", "full", "rand", "randn", "expand"),
    *("new_empty", "new_zeros", "new_ones", "new_full"),
    sized=("size",),
)
@rule("empty_strided", "new_empty_strided", sized=("size", "stride"))
def as_it_is(rows: Rows, op: Operation) -> Any:
    """So does any that PyTorch calls pointwise. No ``normalized_shape`` holds a capacity."""
    return op.run()


@rule("bernoulli")
def _bernoulli(rows: Rows, op: Operation) -> Any:
    """It asserts that probabilities are valid."""
    name = "p" if isinstance(op["p"], Tensor) else "self"
    return op.run() if isinstance(op["p"], float) else op.run(**{name: rows.filled(op[name])})


@rule("arange", sized=("end",))
def _arange(rows: Rows, op: Operation) -> Any:
    need(op["start"] in (None, 0) and op["step"] in (None, 1))
    return op.run()


@rule("add", "sub", "rsub", "mul", "div", sized=("other",))
def _arithmetic(rows: Rows, op: Operation) -> Any:
    """A size as an operand, as in a mean's gradient, is read on the GPU."""
    x, other = op["self"], op["other"]
    if type(other) is not int or not rows.is_padded(other):
        return op.run()
    need(isinstance(x, Tensor) and x.device == rows.counts.device and op["out"] is None)
    name, options = op.name.rstrip("_"), {"alpha": op["alpha"]} if op["alpha"] else {}
    need(op["rounding_mode"] is None and op["alpha"] != 0)
    dtype = torch.result_type(x, 1.0 if name == "div" else 1)
    exact = accumulator(dtype) if dtype.is_floating_point else dtype
    result = getattr(torch, name)(x.to(exact), rows.count(other, exact), **options).to(dtype)
    return result if name == op.name else x.copy_(result)


def _leading(rows: Rows, tensor: Tensor) -> list[tuple[int, int]]:
    """For each padded dimension: its prime, and the elements of those before it."""
    shape = tensor.shape
    return [(rows.envelope.prime_of(shape[dim]), prod(shape[:dim])) for dim in rows.dims(tensor)]


@rule("view", "_unsafe_view", "_reshape_alias", sized=("size", "stride"))
def _view(rows: Rows, op: Operation) -> Any:
    """A padded dimension may take in those after it, or split them off."""
    result = op.run()
    need(_leading(rows, result) == _leading(rows, op["self"]))
    for length in filter(rows.is_padded, op["size"]) if -1 in (op["size"] or ()) else ():
        rows.require(operator.gt, length, 0)  # or stock code cannot infer the other
    return result


def _pitch(rows: Rows, tensor: Tensor) -> tuple[int, int]:
    """The prime of a tensor whose rows lie one after the other, and the elements between them."""
    dims, lengths, strides = rows.dims(tensor), tensor.shape, tensor.stride()
    need(len(dims) == 1)
    length, stride = lengths[dims[0]], strides[dims[0]]
    last = sum((n - 1) * step for n, step in zip(lengths, strides, strict=True))
    need(tensor.storage_offset() + last < length * stride)
    prime = rows.envelope.prime_of(length)
    return prime, length // prime * stride


@rule("as_strided", sized=("size",))
def _as_strided(rows: Rows, op: Operation) -> Any:
    """Autograd's way to a view that was edited in place."""
    result = op.run()
    need(_pitch(rows, result) == _pitch(rows, op["self"]))
    return result


@rule("squeeze")
def _squeeze(rows: Rows, op: Operation) -> Any:
    x = op["self"]
    for dim in rows.dims(x, named_dims(op)):
        rows.require(operator.ne, x.shape[dim], 1)
    return op.run()


@rule("repeat", sized=("repeats",))
def _repeat(rows: Rows, op: Operation) -> Any:
    shape, repeats = op["self"].shape, op["repeats"]
    for length, times in zip(reversed(shape), reversed(repeats), strict=False):
        need(times == 1 or not rows.is_padded(length))
    return op.run()


def _bound_slice(rows: Rows, length: int, op: Operation) -> None:
    start, end = op["start"] or 0, length if op["end"] is None else op["end"]
    if rows.is_padded(end):
        need(start == 0 and op["step"] == 1 and end <= length)
        rows.require(operator.le, end, length)
    elif rows.is_padded(length):
        need(start >= 0 and end >= 0 and (end < length or (start, op["step"]) == (0, 1)))
        rows.require(*((operator.le, end, length) if end < length else (operator.ge, end, length)))


@rule("slice", sized=("end",))
def _slice(rows: Rows, op: Operation) -> Any:
    x, dim = op["self"], op["dim"]
    _bound_slice(rows, x.shape[dim], op)
    result = op.run()
    if result.shape[dim] != x.shape[dim] and rows.is_padded(result.shape[dim]):
        rows.note_cut(x, result.shape[dim])
    return result


@rule("slice_backward", sized=("input_sizes", "end"))
def _slice_backward(rows: Rows, op: Operation) -> Any:
    """The padding of a part lands on real rows of the whole."""
    grad, dim = op["grad_output"], op["dim"]
    _bound_slice(rows, op["input_sizes"][dim], op)
    is_whole = grad.shape[dim] == op["input_sizes"][dim]
    return op.run(grad_output=grad if is_whole else rows.filled(grad, 0, [dim]))


@rule("select", "select_backward", sized=("input_sizes",))
def _select(rows: Rows, op: Operation) -> Any:
    length = (op["input_sizes"] or op["self"].shape)[op["dim"]]
    if rows.is_padded(length):
        need(op["index"] >= 0)
        rows.require(operator.lt, op["index"], length)
    return op.run()


def named_dims(op: Operation) -> list[int] | None:
    """Those along which it works; None for all."""
    dims = op["dims"] if op["dim"] is None else op["dim"]
    return [dims] if isinstance(dims, int) else dims or None


@rule(
    *("split", "split_with_sizes", "unsafe_split", "unbind", "flip", "roll", "glu"),
    *("glu_backward", "cumsum", "cumprod", "sort", "topk", "linalg_cross", "prod"),
)
def _along_others(rows: Rows, op: Operation) -> Any:
    need(not any(rows.dims(tensor, named_dims(op)) for tensor in op.tensors().values()))
    return op.run()


@rule("bucketize")
def _bucketize(rows: Rows, op: Operation) -> Any:
    need(not rows.dims(op["boundaries"]))
    return op.run()


@rule("constant_pad_nd")
def _pad(rows: Rows, op: Operation) -> Any:
    widened = [-1 - place // 2 for place, amount in enumerate(op["pad"]) if amount]
    need(not rows.dims(op["self"], widened))
    return op.run()
