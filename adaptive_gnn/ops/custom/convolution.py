"""``adaptive_gnn::convolve``: a linear convolution, on the layouts and kernels of eager calls."""

from __future__ import annotations

from collections.abc import Sequence
from functools import cache
from typing import Any

import torch
from torch import Tensor

from adaptive_gnn.graph.graph import other_side
from adaptive_gnn.ir.operator import PRODUCT
from adaptive_gnn.ir.reducers import BY_NAME, NONE, Reducer
from adaptive_gnn.ops.convolution import run
from adaptive_gnn.ops.custom import library
from adaptive_gnn.ops.custom.edges import Recorded, Structure
from adaptive_gnn.ops.custom.operator import apply

_NAMES = ("x", "weight", "eps", "root", "bias")


@cache
def _places(names: str) -> tuple[int | None, ...]:
    given = names.split()
    return tuple([given.index(name) if name in given else None for name in _NAMES])


def _named(tensors: Sequence[Any], names: str) -> list[Any]:
    return [None if place is None else tensors[place] for place in _places(names)]


def _run(
    structure: Structure,
    tensors: list[Tensor],
    names: str,
    kind: str,
    target: str,
    dtype: torch.dtype,
) -> Tensor:
    graph, (x, weight, *terms) = structure.graph, _named(tensors, names)
    structure.operands([x], other_side(target))
    if weight is not None:
        (weight,) = structure.operands([weight], "e")
    return run((graph, BY_NAME[kind], target, dtype), x, weight, *terms).contiguous()


def _fake(
    edges: Recorded, tensors: list[Tensor], names: str, kind: str, target: str, dtype: torch.dtype
) -> Tensor:
    return tensors[0].new_empty((edges.rows(target), tensors[0].shape[1]), dtype=dtype)


_convolve = library.define(
    "convolve",
    "Tensor[] operands, str names, str kind, str target, ScalarType dtype",
    "Tensor",
    _run,
    _fake,
)


def _call(edges: Recorded, tensors: Sequence[Tensor | None], *fields: Any) -> Tensor:
    names = " ".join([name for name, t in zip(_NAMES, tensors, strict=False) if t is not None])
    given = [tensor for tensor in tensors if tensor is not None]
    out: Tensor = _convolve(*library.leading(edges), given, names, *fields)
    return out


def _save(
    ctx: Any, output: Tensor, tensors: list[Tensor], names: str, *fields: Any
) -> list[Tensor | None]:
    x, weight, eps, _, _ = _named(tensors, names)
    ctx.names, (ctx.kind, ctx.target, _), ctx.dtype = names, fields, x.dtype
    reads_x = any(t is not None and t.requires_grad for t in (weight, eps))
    return [x if reads_x else None, weight, eps]


def _pull_back(
    ctx: Any, edges: Recorded, saved: Sequence[Any], grad: Tensor, wanted: Sequence[bool]
) -> list[Tensor | None]:
    (x, weight, eps), source = saved, other_side(ctx.target)

    def gradient(name: str) -> Tensor:
        if name == "x":
            return _call(edges, (grad, weight, eps), ctx.kind, source, ctx.dtype)
        if name == "weight":
            fields = (source + ctx.target, x.shape[1:], "e", NONE, weight.dtype)
            return apply(edges, repr(PRODUCT), (x, grad), *fields, out_shape=())
        if name == "eps":
            return (grad * x).sum().unsqueeze(0)
        return grad if name == "root" else grad.sum(0)

    pairs = zip(ctx.names.split(), wanted, strict=True)
    return [gradient(name) if want else None for name, want in pairs]


library.differentiate(_convolve, _save, _pull_back)


def convolve(
    edges: Recorded,
    reduce: Reducer,
    x: Tensor,
    weight: Tensor | None = None,
    eps: Tensor | None = None,
    root: Tensor | None = None,
    bias: Tensor | None = None,
    dtype: torch.dtype | None = None,
) -> Tensor:
    """As :func:`adaptive_gnn.ops.convolution.convolve`. A weighted mean takes no further term."""
    if not reduce.is_linear:
        return edges.apply("a", (x,), "u", reduce, x.dtype)
    if reduce.is_average and weight is not None:
        return edges.apply(
            "a * b", (x, weight), "ue", reduce, torch.promote_types(x.dtype, weight.dtype)
        )
    for term, shape in ((root, (edges.rows("v"), x.shape[1])), (bias, (x.shape[1],))):
        if term is not None and (term.shape != shape or term.device != x.device):
            return convolve(edges, reduce, x, weight, eps, dtype=dtype) + sum(
                other for other in (root, bias) if other is not None
            )  # they have to broadcast, which the kernel does not do
    tensors, dtype = (x, weight, eps, root, bias), dtype or x.dtype
    for tensor in tensors:
        if tensor is not None:
            dtype = torch.promote_types(dtype, tensor.dtype)
    return _call(edges, tensors, reduce.name, "v", dtype)
