"""``cat`` along padded rows. The real rows of all parts move up, so that they come first again."""

from __future__ import annotations

import operator
from collections.abc import Sequence
from functools import reduce
from itertools import accumulate
from typing import Any

import torch
from torch import Tensor

from adaptive_gnn.replaying.padding.rows import Rows
from adaptive_gnn.replaying.padding.table import Operation, need, rule

_LEAST_WITH_FORMATS = 4
"""From so many dimensions on, PyTorch picks a memory format for the result."""


def _real(rows: Rows, length: int) -> Any:
    return rows.count(length) if rows.is_padded(length) else length


def _sources(rows: Rows, lengths: Sequence[int], capacity: int) -> Tensor:
    """For each row of the result, its place among the whole parts."""
    sources = positions = rows.positions(capacity)
    ends = accumulate(_real(rows, length) for length in lengths[:-1])
    for length, end in zip(lengths, ends, strict=False):
        if rows.is_padded(length):
            sources = sources + (positions >= end) * (length - rows.count(length))
    return sources.clamp(max=sum(lengths) - 1)


def joined(rows: Rows, parts: Sequence[Tensor], dim: int) -> Tensor:
    """Its capacity holds the whole parts, since autograd takes its gradient apart by theirs."""
    lengths = tuple(part.shape[dim] for part in parts)
    total = reduce(lambda a, b: (operator.add, a, b), map(rows.envelope.term_of, lengths))
    capacity = rows.envelope.capacity_of(total, least=sum(lengths))
    need(rows.is_padded(capacity))
    for place, (end, length) in enumerate(zip(accumulate(lengths), lengths, strict=True)):
        rows.parts[capacity, end - length, end] = lengths[:place]
    sources = rows.once(("joined", lengths), lambda: _sources(rows, lengths, capacity))
    return torch.cat(tuple(parts), dim).index_select(dim, sources)


@rule("cat")
def _cat(rows: Rows, op: Operation) -> Any:
    parts = [part for part in op["tensors"] if part.numel()]
    if len(parts) == 1 or not any(rows.dims(part, [op["dim"]]) for part in parts):
        return op.run()
    need(op["out"] is None and parts[0].dim() < _LEAST_WITH_FORMATS)
    need(all(part.shape != (0,) or part.dtype is parts[0].dtype for part in op["tensors"]))
    return joined(rows, [part for part in op["tensors"] if part.shape != (0,)], op["dim"])


def gradient_of_part(rows: Rows, op: Operation) -> Tensor | None:
    """If the operation is a slice by which autograd finds that."""
    node = torch._C._current_autograd_node() if op.name == "slice" else None
    if node is None or not node.name().startswith("CatBackward"):
        return None
    whole, dim, start, end = op["self"], op["dim"], op["start"], op["end"]
    if (before := rows.parts.get((whole.shape[dim], start, end))) is None:
        return None
    need(not whole.requires_grad)
    sources = rows.positions(end - start) + sum(_real(rows, length) for length in before)
    part: Tensor = whole.index_select(dim, sources)
    return part
