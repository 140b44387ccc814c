"""A target from its slots, and all of its gradients."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any, NamedTuple

import torch
from torch import Tensor
from torch.nn import functional

from adaptive_gnn.device import scope
from adaptive_gnn.ir.operator import accumulator
from adaptive_gnn.layers.typed.blocks import Block, Relation, Sheet
from adaptive_gnn.layers.typed.sums import cat, weighted_sum
from adaptive_gnn.ops.autograd import direct_apply


class _Shape(NamedTuple):
    """All that backward needs to know of a block."""

    width: int
    source_rows: list[int]
    matrices: list[int]
    """How many each slot has."""
    dtype: torch.dtype
    """Theirs."""


def _totals(groups: list[list[Tensor]]) -> list[Tensor]:
    """The sum of each group. A call halves them all."""
    groups = groups.copy()
    while places := [place for place, group in enumerate(groups) if len(group) > 1]:
        left: list[Tensor] = []
        right: list[Tensor] = []
        for place in places:
            half = len(group := groups[place]) // 2
            left += group[:half]
            right += group[-half:]
        sums, start = torch._foreach_add(left, right), 0
        for place in places:
            half = len(group := groups[place]) // 2
            groups[place] = [*sums[start : start + half], *group[half:-half]]
            start += half
    return [group[0] for group in groups]


def gather_weights(
    sheets: Sequence[Sheet], biases: list[list[Tensor]], dtype: torch.dtype
) -> list[Tensor | None]:
    """Gives each block its ``matrix``, and returns the sum of each target's biases."""
    matrices = [slot.matrices for each in sheets for block in each.blocks for slot in block.slots]
    totals = iter(_totals(matrices + [group for group in biases if group]))
    for sheet in sheets:
        side_by_side = cat([next(totals) for block in sheet.blocks for _ in block.slots], 1)
        widths = [len(block.slots) * sheet.width for block in sheet.blocks]
        parts = side_by_side.to(dtype).split_with_sizes(widths, 1)
        for block, matrix in zip(sheet.blocks, parts, strict=True):
            block.matrix = matrix
    return [next(totals).to(dtype) if group else None for group in biases]


def product(blocks: Sequence[Block], bias: Tensor | None) -> Tensor:
    out = functional.linear(blocks[0].sums, blocks[0].matrix, bias)
    for block in blocks[1:]:
        out.addmm_(block.sums, block.matrix.t())
    return out


def _by_slot(shape: _Shape, matrix: Tensor) -> Sequence[Tensor]:
    return matrix.split_with_sizes([shape.width] * len(shape.matrices), 1)


def _for_matrices(shape: _Shape, grad: Tensor, sums: Tensor) -> Any:
    """Each in memory of its own and in its matrix's layout, or autograd would copy them singly."""
    pairs = zip(_by_slot(shape, grad.t().mm(sums).to(shape.dtype)), shape.matrices, strict=True)
    return torch.stack([part for part, count in pairs for _ in range(count)]).unbind()


def _for_sources(shape: _Shape, for_sums: Tensor, ends: Tensor, factors: Tensor | None) -> Any:
    rows = for_sums.reshape(for_sums.shape[0] * len(shape.matrices), shape.width)
    if rows.itemsize == 2:
        rows = rows.to(accumulator(rows.dtype))
    counts = shape.source_rows
    with scope.whole_buffers():
        return weighted_sum(rows, ends, sum(counts), factors, True).split_with_sizes(counts)


def _differentiable(shape: _Shape, matrix: Tensor, terms: Sequence[Any]) -> Tensor:
    """A block's matrix, made anew under autograd for each slot whose ``terms`` are not None."""
    parts, start = [], 0
    for part, count in zip(_by_slot(shape, matrix), shape.matrices, strict=True):
        own = terms[start : (start := start + count)]
        parts.append(part if own[0] is None else sum(own[1:], own[0]).to(matrix.dtype))
    return torch.cat(parts, 1)


class Target(torch.autograd.Function):
    """Takes each block's sources and matrices, and then the biases.

    The blocks' sums are results too, so that a second derivative finds its way through them.
    """

    @staticmethod
    def forward(ctx: Any, call: tuple[Any, ...], *tensors: Tensor) -> tuple[Tensor, ...]:
        blocks, bias, saved, ctx.shapes, ctx.zeroed = call
        ctx.save_for_backward(*saved)
        ctx.set_materialize_grads(False)
        return product(blocks, bias), *[block.sums for block in blocks]

    @staticmethod
    def backward(ctx: Any, *grads: Any) -> tuple[Tensor | None, ...]:
        grad, wanted, saved, start = grads[0], ctx.needs_input_grad, ctx.saved_tensors, 0
        results: list[Tensor | None] = [None]
        for shape, for_sums in zip(ctx.shapes, grads[1:], strict=True):
            count, first = sum(shape.matrices), len(results) + len(shape.source_rows)
            sums, matrix, ends, factors, *terms = saved[start : (start := start + 4 + count)]
            wants_sources = any(wanted[len(results) : first])
            if wants_sources and grad is not None:
                if torch.is_grad_enabled():
                    matrix = _differentiable(shape, matrix, terms)
                for_sums = grad.mm(matrix) if for_sums is None else for_sums.addmm(grad, matrix)
            if wants_sources and for_sums is not None:
                results += _for_sources(shape, for_sums, ends, factors)
            else:
                results += [None] * len(shape.source_rows)
            if grad is not None and any(wanted[first : first + count]):
                results += _for_matrices(shape, grad, sums)
            else:
                results += [None] * count
        count = len(wanted) - len(results)
        if grad is not None and any(wanted[len(results) :]):
            total = grad.sum(0, dtype=shape.dtype)
            results += torch.stack([total] * count).unbind() if count > 1 else (total,)
        else:
            results += [None] * count
        for place, size in ctx.zeroed if all(each is None for each in grads) else ():
            results[place] = sums.new_zeros(size)
        return tuple(results)


_target = direct_apply(Target)


def tracked_product(
    relations: Sequence[Relation], blocks: Sequence[Block], biases: list[Tensor], bias: Any
) -> Tensor:
    """:func:`product` under autograd. ``bias`` is the sum of the ``biases``."""
    tensors: list[Tensor] = []
    saved: list[Tensor | None] = []
    shapes = []
    for block in blocks:
        matrices = [matrix for slot in block.slots for matrix in slot.matrices]
        tensors += (*block.sources, *matrices)
        # As in stock code, a matrix may be edited meanwhile if its features get no gradient.
        is_read = any(x.requires_grad for x in block.sources)
        saved += (
            block.sums,
            *((block.matrix, block.ends, block.factors) if is_read else [None] * 3),
        )
        saved += [
            m if slot.x.requires_grad else None for slot in block.slots for m in slot.matrices
        ]
        counts = [len(slot.matrices) for slot in block.slots]
        shapes.append(_Shape(block.width, block.source_rows, counts, matrices[0].dtype))
    keys = {id(tensor) for relation in relations for tensor in relation.zeroed}
    zeroed = [(i, t.shape) for i, t in enumerate(tensors, 1) if id(t) in keys] if keys else ()
    out: Tensor = _target((blocks, bias, saved, shapes, zeroed), *tensors, *biases)[0]
    return out
