"""Fills the slots of all targets, by one sum over the joined edges of each sheet."""

from __future__ import annotations

from collections.abc import Sequence
from typing import NamedTuple

import torch
from torch import Tensor

from adaptive_gnn.device import scope
from adaptive_gnn.graph import joined
from adaptive_gnn.ir.operator import accumulator
from adaptive_gnn.ir.reducers import SUM, Reducer
from adaptive_gnn.layers.typed.blocks import Block, Sheet
from adaptive_gnn.ops.autograd import needs_general_route
from adaptive_gnn.ops.convolution import convolve
from adaptive_gnn.planning import policy

_Part = tuple[Tensor, Tensor | None]
"""The ends of some edges, and the factors of their messages."""


class _Numbered(NamedTuple):
    blocks: list[_Part]
    sheets: list[_Part]


def weighted_sum(
    x: Tensor, ends: Tensor, num_dst: int, factors: Tensor | None, is_reversed: bool = False
) -> Tensor:
    """Over edges that have been joined. ``x`` may be a batch of gradients."""
    src, dst, *spare = ends.unbind()
    src, dst = (dst, src) if is_reversed else (src, dst)
    if not spare:
        return _sum(x, src, dst, num_dst, factors)
    if needs_general_route(x) and (step := scope.padded()):
        step.obstruct(scope.UNPADDED.format("the second derivative of a typed layer"))
    dst = torch.where(spare[0] > 0, spare[0] + (num_dst - 1), dst)
    return _sum(x, src, dst, num_dst + joined.SPARE_ROWS, factors)[:num_dst]


def _sum(x: Tensor, src: Tensor, dst: Tensor, num_dst: int, factors: Tensor | None) -> Tensor:
    count, (num_src, width) = src.shape[0], x.shape
    if needs_general_route(x):
        messages = x.index_select(0, src)
        messages = messages if factors is None else messages * factors
        return x.new_zeros(num_dst, width).index_add(0, dst, messages)
    if count and not policy.may_stay_unprepared(x, count):
        graph = joined.graph_of(src, dst, num_src, num_dst)
        return convolve(graph, SUM, x, None if factors is None else factors.view(count))
    # The patch has a Python kernel look at every gather and scatter but those with `out=`.
    messages = torch.index_select(x, 0, src, out=x.new_empty(count, width))
    if factors is not None:
        messages.mul_(factors)
    out, spread = x.new_zeros(num_dst, width), dst.as_strided((count, width), (1, 0))
    return torch.scatter_add(out, 0, spread, messages, out=out)


def cat(tensors: Sequence[Tensor], dim: int = 0) -> Tensor:
    return tensors[0] if len(tensors) == 1 else torch.cat(tuple(tensors), dim)


def _layouts(sheets: Sequence[Sheet]) -> tuple[list[joined.Layout], int]:
    """Numbers the ends of each slot's edges within its block, within its sheet, and by ids that no
    other slot has, which lie below the second result."""
    layouts, sources, rows = list[joined.Layout](), 0, 0
    for sheet in sheets:
        first_row = rows
        for block in sheet.blocks:
            num_dst, step = block.num_dst, len(block.slots)
            for place, (x, _, count, _) in enumerate(block.slots):
                num_src, row = x.shape[0], rows + place
                in_block, in_sheet = block.starts[id(x)], sheet.starts[id(x)]
                starts = (in_block, place, in_sheet, row - first_row, sources, row)
                layouts.append((count, num_src, num_dst, 1, step, *starts))
                sources += num_src
            rows += num_dst * step
    return layouts, max(sources, rows)


def _factors(
    blocks: Sequence[Block], reduce: Reducer, ends: Tensor, size: int, real: torch.dtype
) -> Tensor | None:
    """A column of each edge's weight times the powers of its ends' degrees."""
    factors, ones = None, torch.ones(ends.shape[1], dtype=real, device=ends.device)
    slots = [slot for block in blocks for slot in block.slots]
    weights = [slot.relation.weight if slot.relation else None for slot in slots]
    if any(weight is not None for weight in weights):
        pairs = zip(weights, ones.split_with_sizes([slot.num_edges for slot in slots]), strict=True)
        factors = torch.cat([one if weight is None else weight.to(real) for weight, one in pairs])
    ones = ones if len(ends) == 2 else ones.masked_fill(ends[2] > 0, 0)
    for side, _, power in reduce.factors:
        ids, degrees = ends["uv".index(side)], ones.new_zeros(size)
        factor = torch.scatter_add(degrees, 0, ids, ones, out=degrees).take(ids).pow_(power)
        factors = factor if factors is None else factor.mul_(factors)
    return None if factors is None else factors.unsqueeze(1)


def _parts(counts: list[int], ends: Tensor, factors: Tensor | None) -> list[_Part]:
    if len(counts) == 1:
        return [(ends, factors)]
    each = [None] * len(counts) if factors is None else factors.split_with_sizes(counts)
    return [*zip(ends.split_with_sizes(counts, 1), each, strict=True)]


def _number(sheets: Sequence[Sheet], reduce: Reducer, real: torch.dtype) -> _Numbered | None:
    blocks = [block for sheet in sheets for block in sheet.blocks]
    relations = [slot.relation for block in blocks for slot in block.slots]
    layouts, size = _layouts(sheets)
    counts = [block.num_edges for block in blocks], [sheet.num_edges for sheet in sheets]

    def derive(ends: Tensor) -> _Numbered:
        in_block, in_sheet, apart = ends.unbind()
        factors = _factors(blocks, reduce, apart, size, real)
        return _Numbered(_parts(counts[0], in_block, factors), _parts(counts[1], in_sheet, factors))

    is_weighted = any(each.weight is not None for each in relations if each)
    indices = [each.edge_index if each else None for each in relations]
    return joined.join(indices, layouts, derive, None if is_weighted else (reduce, real, counts))


def fill(sheets: Sequence[Sheet], reduce: Reducer, dtype: torch.dtype) -> bool:
    """Gives each block its ``ends``, ``factors`` and ``sums``. False if an id is out of range."""
    real = accumulator(dtype)
    if (numbered := _number(sheets, reduce, real)) is None:
        return False
    parts = iter(numbered.blocks)
    for sheet, (ends, factors) in zip(sheets, numbered.sheets, strict=True):
        x = cat(sheet.sources).to(real)
        sums = weighted_sum(x, ends, sheet.num_rows, factors).to(dtype).contiguous()
        start = int(sums.storage_offset())
        for block in sheet.blocks:
            width = len(block.slots) * sheet.width
            block.ends, block.factors = next(parts)
            block.sums = sums.as_strided((block.num_dst, width), (width, 1), start)
            start += block.num_dst * width
    return True
