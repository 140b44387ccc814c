"""The steps of a program that give values. The first two arguments say where the result lies."""

from __future__ import annotations

from typing import Any

import torch
from torch import Tensor

from adaptive_gnn.ir.lowering import align
from adaptive_gnn.ops.api import gsddmm, gspmm
from adaptive_gnn.sampling.programs import columns
from adaptive_gnn.sampling.programs.frames import IN_PLACE, Frame, Part
from adaptive_gnn.sampling.programs.functions import DENSE, ROWWISE, call
from adaptive_gnn.sampling.randomness import Key, variates

Sides = tuple[str | None, ...]
"""Of each operand; None for a number, or a tensor that is not attached to a matrix."""

MESSAGES = ("add", "sub", "mul", "div", "dot")


def _take(value: Tensor, places: Tensor | None) -> Tensor:
    return value if places is None else value.index_select(0, places)


def float_for(dtype: torch.dtype) -> torch.dtype:
    """The type in which values of ``dtype`` serve as real numbers."""
    if dtype.is_floating_point:
        return dtype
    return torch.float32 if dtype.itemsize < 4 else torch.float64


def reduced_dtype(how: str, dtype: torch.dtype) -> torch.dtype:
    """The type of a reduction's result: PyTorch's, which however has no mean of integers."""
    if dtype.is_complex or dtype == torch.uint64:
        raise TypeError(f"{how} takes floats, booleans or integers that fit int64, got {dtype}")
    if how == "mean":
        return float_for(dtype)
    return torch.int64 if how == "sum" and not dtype.is_floating_point else dtype


def dense(name: str, operands: tuple[Any, ...], keywords: tuple[str, ...]) -> Tensor:
    return call(DENSE[name], list(operands), keywords)


def ones(frame: Frame, side: str, dtype: torch.dtype) -> Tensor:
    return frame.lists.offsets.new_ones(1, dtype=dtype).expand(frame.size(side))


def given(frame: Frame, side: str, value: Tensor) -> Tensor:
    """A value that is laid out already, as kernels read it."""
    return value.to(torch.promote_types(value.dtype, torch.float32)).contiguous()


def read(frame: Frame, side: str, by_id: Tensor) -> Tensor:
    return _take(by_id, frame.ids(side))


def restrict(frame: Part, side: str, value: Tensor, origin: Frame) -> Tensor:
    return _take(value, frame.places_in(origin, side))


def random(frame: Part, side: str, key: Key, label: str) -> Tensor:
    return variates(frame.ids(side), key.derive(label), frame.links(side, "layer"))


def carried(frame: Part, side: str, name: str) -> Tensor:
    return frame.frontier.inputs[name]


def in_frontier(frame: Part, side: str) -> Tensor:
    frontier = frame.frontier
    return frame.sources_among(frontier.ids.add(frontier.batches, alpha=frame.stride))


def is_message(name: str, sides: Sides, dtypes: list[Any]) -> bool:
    """Whether an operator kernel can compute this for each edge."""
    attached = len(sides) == 2 and None not in sides and "layer" not in sides
    return name in MESSAGES and attached and all(dtype.is_floating_point for dtype in dtypes)


def _message(
    frame: Frame, per: str, sides: Sides, operands: tuple[Tensor, ...]
) -> tuple[Any, list[Tensor], dict[str, Any]]:
    letters = ["e" if side == "edge" else "v" if side == per else "u" for side in sides]
    dtype = torch.promote_types(operands[0].dtype, operands[1].dtype)
    ends = dict(zip(("lhs_on", "rhs_on"), letters, strict=True))
    return frame.graph("edge", per, "u" in letters), [t.to(dtype) for t in operands], ends


def on_rows(name: str, sides: Sides, operands: list[Any], keywords: tuple[str, ...]) -> Tensor:
    """Calls a row-wise function. Attached operands share their rows, and the rest broadcasts."""
    attached = [i for i, side in enumerate(sides) if side]
    rank = max(operands[i].dim() for i in attached) - 1
    for i in attached:
        operands[i] = align(operands[i], rank)
    return call(ROWWISE[name], operands, keywords)


def apply(
    frame: Frame,
    side: str,
    name: str,
    sides: Sides,
    operands: tuple[Any, ...],
    keywords: tuple[str, ...],
) -> Tensor:
    dtypes = [operand.dtype for operand, own in zip(operands, sides, strict=True) if own]
    if len(set(sides)) > 1 and is_message(name, sides, dtypes):
        graph, (left, right), ends = _message(frame, "dst", sides, operands)
        out = gsddmm(graph, name, left, right, **ends)
        return out.squeeze(-1) if name == "dot" else out
    spread = [
        operand if own in (None, side) else _take(operand, frame.links(side, own or side))
        for operand, own in zip(operands, sides, strict=True)
    ]
    return on_rows(name, sides, spread, keywords)


def reduce(frame: Frame, per: str, how: str, value: Tensor, side: str) -> Tensor:
    """Reduces a value of ``side`` for each item of ``per``. One that nothing leads to gets 0."""
    if value.is_floating_point():
        return gspmm(frame.graph(side, per), "copy", how, value, lhs_on="e")
    dtype = reduced_dtype(how, value.dtype)
    if how == "mean":  # their sum may not fit int64
        return reduce(frame, per, how, value.double(), side).to(dtype)
    # The operators compute in floats, and even float64 does not hold every integer.
    wide, links = value.long(), frame.links(side, per).long()
    out = wide.new_zeros(frame.size(per), *wide.shape[1:])
    if how == "sum":
        return out.index_add_(0, links, wide)
    links = align(links, wide.dim() - 1).expand_as(wide)
    return out.scatter_reduce_(0, links, wide, f"a{how}", include_self=False).to(dtype)


def aggregate(
    frame: Frame, per: str, how: str, name: str, sides: Sides, operands: tuple[Tensor, ...]
) -> Tensor:
    """``reduce`` of ``apply``, with no value for each edge."""
    graph, (left, right), ends = _message(frame, per, sides, operands)
    return gspmm(graph, name, how, left, right, **ends)


def sum_columns(frame: Part, per: str, by_position: Tensor, dtype: torch.dtype) -> Tensor:
    """For each source, the sum over its edges into the frontier of a value of the whole graph."""
    # The scan adds with atomics on a GPU.
    if frame.layout != IN_PLACE or torch.are_deterministic_algorithms_enabled():
        values = _take(by_position, frame.edges.edge_ids).to(dtype)
        return reduce(frame, per, "sum", values, "edge")
    frame.source_keys, sums = columns.scan(frame.lists, frame.frontier, by_position)
    assert sums is not None
    return sums.to(dtype)
