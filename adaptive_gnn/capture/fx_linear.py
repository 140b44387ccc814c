"""Moves a recorded linear map of gathered rows to their tables, by the rules of eager calls."""

from __future__ import annotations

import operator
from collections.abc import Sequence
from itertools import accumulate
from typing import Any

import torch
from torch import Tensor
from torch.fx import Node
from torch.nn import functional

from adaptive_gnn.capture import fx_calls
from adaptive_gnn.capture.fx_graph import (
    example,
    hint,
    is_contiguous,
    is_features,
    read,
    resized,
    same_shape,
)
from adaptive_gnn.capture.fx_indices import Gather, Indexing, is_dense
from adaptive_gnn.capture.fx_reader import End, Operand, Reader, operands_of
from adaptive_gnn.capture.lazy.linear import signs_of
from adaptive_gnn.ir.operator import accumulator
from adaptive_gnn.planning import policy

Columns = tuple[int, int, int]
"""The start and the end of a part among the weight's columns, and its sign."""

_MAPS: dict[str, Any] = {
    "linear": lambda input, weight, bias=None: (input, weight, bias, False),
    **dict.fromkeys(("matmul", "mm"), lambda input, other: (input, other, None, True)),
}
_JOINS: dict[str, Any] = dict.fromkeys(("cat", "concat"), lambda tensors, dim=0: (tensors, dim))


def _side_by_side(tensors: Sequence[Tensor]) -> Tensor:
    return tensors[0] if len(tensors) == 1 else torch.cat(list(tensors), -1)


def _matrix(weight: Tensor, columns: Sequence[Columns]) -> Tensor:
    return _side_by_side(
        [weight[:, a:b] if sign > 0 else -weight[:, a:b] for a, b, sign in columns]
    )


def _on_nodes(
    tables: Sequence[Tensor],
    columns: Sequence[Columns],
    weight: Tensor,
    bias: Tensor | None,
    by: tuple[int, Tensor, int | None],
    dtypes: tuple[torch.dtype, torch.dtype],
) -> Tensor:
    """Stock code never reads a row without edges, whose NaN would reach the weight's gradient."""
    (axis, ids, row), rows = by, _side_by_side([table.to(dtypes[0]) for table in tables])
    if weight.requires_grad and torch.is_grad_enabled():
        is_used = rows.new_zeros(rows.shape[axis], dtype=torch.bool)
        is_used = is_used.index_put((ids if row is None else ids[row],), is_used.new_ones(()))
        rows = rows.where(is_used.view(-1, *[1] * (-axis - 1)), 0)
    if bias is not None and weight.dtype is torch.float64:
        bias = bias.double()
    return functional.linear(rows, _matrix(weight, columns), bias).to(dtypes[1])


def _on_edges(
    parts: Sequence[Tensor],
    columns: Sequence[Columns],
    weight: Tensor,
    dtypes: tuple[torch.dtype, torch.dtype],
) -> Tensor:
    values, matrix = _side_by_side([part.to(dtypes[0]) for part in parts]), _matrix(weight, columns)
    if matrix.shape[1] <= policy.FEW_COLUMNS < matrix.shape[0]:
        real = accumulator(dtypes[1])
        return (values.unsqueeze(-2).to(real) * matrix.to(real)).sum(-1).to(dtypes[1])
    return functional.linear(values, matrix)


def _map_of(node: Node) -> tuple[Node, Node, Node | None, bool] | None:
    """The input, the weight, the bias, and whether the weight is transposed."""
    found = read(node, _MAPS)
    if not found or not all(is_features(example(t)) for t in (node, *found[:3]) if t is not None):
        return None
    x, weight, bias = map(example, found[:3])
    is_simple = x.dim() > 1 and weight.dim() == 2 and (bias is None or bias.dim() == 1)
    return found if is_simple and is_contiguous(example(node)) else None


def _joined(node: Node) -> Sequence[Node]:
    """The parts, if it is a concatenation along the last dimension."""
    (parts, dim), rank = read(node, _JOINS) or ((), 0), example(node).dim()
    if dim not in (-1, rank - 1) or not isinstance(parts, list | tuple):
        return ()
    return parts if all(is_features(p) and p.dim() == rank for p in map(example, parts)) else ()


def _parts(indexing: Indexing, node: Node, x: Node) -> tuple[Sequence[Node], Node]:
    """Of a concatenation that only such maps read, or else the input; and what reads them."""
    recording, parts = indexing.recording, _joined(x)
    is_mapped = all(found and x not in found[1:3] for found in map(_map_of, recording.readers(x)))
    return (parts, x) if parts and is_mapped and recording.share_modes(x, node) else ((x,), node)


def _tower_of(node: Any) -> tuple[Node, int] | None:
    """For ``whole[:, number]``."""
    found: Any = read(node, {"getitem": lambda whole, key: (whole, key)})
    if found is None:
        return None
    whole, key = found
    is_tower = (
        type(key) is tuple and len(key) == 2 and key[0] == slice(None) and type(key[1]) is int
    )
    return (whole, key[1]) if is_tower and is_features(example(whole)) else None


def _join_tower(indexing: Indexing, x: Node) -> None:
    """Turns one tower of a concatenation, as PNA takes it, into that of the parts' towers."""
    recording, (whole, number) = indexing.recording, _tower_of(x) or (x, 0)
    parts = _joined(whole)
    if example(x).dim() != 2 or whole is x or not parts or recording.is_edited(whole):
        return
    if not all([*map(_tower_of, recording.readers(whole)), *map(_map_of, recording.readers(x))]):
        return
    gathers = {
        part: gather
        for part in parts
        if (gather := indexing.gathers.get(part))
        and gather.axis == -3
        and gather.by in indexing.ends
        and recording.readers(part) == [whole]
        and recording.share_modes(part, x)
    }
    if not gathers or not policy.repays_compiled(example(x).device.type, *example(x).shape):
        return

    def tower(node: Node, reader: Node) -> Node:
        value = example(node).new_empty(example(node).shape[::2])
        return recording.add(reader, "select", (recording.snapshot(node, reader), 1, number), value)

    towers = []
    for part in parts:
        if gather := gathers.get(part):
            table, value = tower(gather.table, part), example(part)
            value = value.new_empty(value.shape[::2]).requires_grad_(value.requires_grad)
            arguments = (table, -2, *gather.by, gather.wraps)
            towers.append(recording.add(x, fx_calls.select, arguments, value))
            indexing.gathers[towers[-1]] = gather._replace(table=table, axis=-2)
        else:
            towers.append(tower(part, whole))
    recording.replace(x, torch.cat, towers, -1)
    recording.drop([whole, *gathers])


def _first_gather(indexing: Indexing, parts: Sequence[Any], depth: int = 3) -> Gather | None:
    for part in parts:
        if (gather := indexing.gathers.get(part)) and gather.by in indexing.ends:
            return gather
    earlier = [node for part in parts for node in part.all_input_nodes]
    return _first_gather(indexing, earlier, depth - 1) if depth else None


def _summands(
    indexing: Indexing, reader: Reader, part: Node, out: Tensor
) -> list[tuple[Operand, End, int]]:
    """The gathered rows that a part is, or is the signed sum of.

    Such a sum may be far smaller than they are, so their products need twice the digits, which
    only our kernels gather and sum cheaply.
    """
    message = reader.lazy(part)
    if message is None or not (signs := signs_of(message.expr)):
        return []
    operands, shape = operands_of(message), example(part).shape
    for operand, source in operands:
        if type(source) is not End or not same_shape(example(operand.reader).shape, shape):
            return []
        gather = indexing.gathers[operand.reader]
        if not is_dense(gather.rows, gather.by.length):
            return []
        if len(signs) > 1 and not (
            operand.dtype is not torch.float64
            and policy.has_fast_doubles(out)
            and policy.moves_doubles_compiled(source.size, hint(gather.by.length) or 0)
            and indexing.repays(gather.by, gather.rows, out, gather.axis)
        ):
            return []
    return [(*operands[slot], sign) for slot, sign in signs]


def move(indexing: Indexing, node: Node) -> Node | None:
    """Gives the step that rounds a sum of gathered doubles, if it has made one."""
    if not (found := _map_of(node)):
        return None
    (x, weight, bias, is_transposed), out, recording = found, example(node), indexing.recording
    _join_tower(indexing, x)
    parts, join = _parts(indexing, node, x)
    first = _first_gather(indexing, parts)
    if first is None or not -out.dim() <= first.axis < -1:
        return None
    count, axis = first.by.length, first.axis
    reader = Reader(indexing, node, count, axis)
    summands = [_summands(indexing, reader, part, out) for part in parts]
    gathered = sum(example(p).shape[-1] for p, own in zip(parts, summands, strict=True) if own)
    if not any(summands) or not policy.moves_compiled(gathered, out.shape[-1]):
        return None
    if not policy.repays_compiled(out.device.type, count, example(x).shape[-1]):
        return None

    def add(
        target: Any, *args: Any, shape: Any = out.shape, dtype: torch.dtype = out.dtype
    ) -> Node:
        value = out.new_empty(shape, dtype=dtype).requires_grad_(out.requires_grad)
        return recording.add(node, target, args, value)

    tables: dict[End, list[tuple[Operand, Columns]]] = {}
    edges: list[tuple[Node, Columns]] = []
    stops = list(accumulate(int(example(part).shape[-1]) for part in parts))
    for part, own, start, stop in zip(parts, summands, [0, *stops], stops, strict=False):
        for operand, end, sign in own:
            tables.setdefault(end, []).append((operand, (start, stop, sign)))
        if not own:
            edges.append((recording.snapshot(part, join), (start, stop, 1)))
    if is_transposed:
        weight = add("t", weight, shape=example(weight).shape[::-1], dtype=example(weight).dtype)
    gathers = [indexing.gathers[own[0][0].reader] for own in tables.values()]
    dtypes, wide = (example(x).dtype, out.dtype), weight
    if is_precise := max(map(len, summands)) > 1:
        # The tables' gradients of the weight cancel each other too.
        dtypes = (torch.float64, torch.float64)
        wide = add("double", weight, shape=example(weight).shape, dtype=torch.float64)
    elif not all(indexing.repays_storing(g.by, g.rows, out, axis) for g in gathers):
        dtypes = (dtypes[0], accumulator(out.dtype))  # Inductor's sum in half precision could stall
    total = None
    for gather, rows in zip(gathers, tables.values(), strict=True):
        sources = [recording.snapshot(operand.node, operand.reader) for operand, _ in rows]
        by, wraps = (axis, *gather.by), any(operand.wraps for operand, _ in rows)
        arguments = (sources, [columns for _, columns in rows], wide, bias, by, dtypes)
        shape = resized(out.shape, axis, gather.rows)
        table, bias = add(_on_nodes, *arguments, shape=shape, dtype=dtypes[1]), None
        term = add(fx_calls.select, table, *by, wraps, dtype=dtypes[1])
        indexing.gathers[term] = Gather(table, axis, gather.by, wraps)
        total = term if total is None else add(operator.add, total, term, dtype=dtypes[1])
    if edges:
        values, columns = zip(*edges, strict=True)
        total = add("to", total, out.dtype) if is_precise else total
        product = add(_on_edges, values, columns, weight, (example(x).dtype, out.dtype))
        rounding = total
        total = add(operator.add, total, product, dtype=example(total).dtype)
    recording.replace(node, "to", total, out.dtype)
    recording.drop([*reader.passed, *[join] * (join is not node)])
    return (rounding if edges else node) if is_precise else None
