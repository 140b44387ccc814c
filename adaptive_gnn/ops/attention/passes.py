"""Allocates the results of attention's kernels, and launches them in order."""

from __future__ import annotations

from collections.abc import Sequence
from math import prod
from typing import TYPE_CHECKING, NamedTuple

import torch
from torch import Tensor

from adaptive_gnn.backends.plan import Constants
from adaptive_gnn.device import devices
from adaptive_gnn.device.launcher import addresses_of, readable, summable
from adaptive_gnn.ir.attention import softmax_of
from adaptive_gnn.ir.operator import Operator
from adaptive_gnn.ir.passes import can_use_tangents
from adaptive_gnn.ops.columns import column_sums
from adaptive_gnn.planning import attention_rule
from adaptive_gnn.planning.planner import plan_pass

if TYPE_CHECKING:
    from adaptive_gnn.graph import Graph


class Call(NamedTuple):
    op: Operator
    graph: Graph
    constants: Constants
    keep: Tensor | None
    flat: bool
    """Whether the result has its heads joined."""


class Saved(NamedTuple):
    """What forward leaves for backward, in ``op.real``."""

    out: Tensor | None
    """A second result, unrounded and without the addend. Callers may edit theirs."""
    statistics: Tensor | None
    tangents: Tensor | None


NOTHING = Saved(None, None, None)


def is_fused(op: Operator, graph: Graph) -> bool:
    return (
        graph.device.type == devices.KERNEL_DEVICE
        and graph.num_edges > 0
        and graph.dst.has_kernels
        and attention_rule.has_kernels(*op.shape)
    )


def readable_mask(op: Operator, keep: Tensor | None) -> Tensor | None:
    if (keep is None) != (softmax_of(op).dropout == 0):
        raise ValueError("attention needs a mask if it has dropout, and only then")
    return None if keep is None else readable(keep, 1)


def room_to_save(call: Call, wanted: tuple[bool, ...]) -> Saved:
    op, graph = call.op, call.graph
    out = torch.empty((graph.num_dst, *op.shape), dtype=op.real, device=graph.device)
    tilts = can_use_tangents(op, wanted) and attention_rule.prefers_tangents(
        graph.num_dst, graph.num_edges
    )
    statistics = out.new_empty((graph.num_dst, op.shape[0], 2))
    return Saved(out, statistics, torch.empty_like(out) if tilts else None)


def launch_forward(
    call: Call,
    tensors: Sequence[Tensor],
    addend: Tensor | None,
    saved: Saved = NOTHING,
    leading: Sequence[int] = (),
) -> Tensor:
    """``leading`` has the addresses of the operands before ``tensors``, then of a packed addend."""
    op, graph, constants, keep, flat = call
    width, count = prod(op.shape), len(op.operands)
    shape = (graph.num_dst, width) if flat else (graph.num_dst, *op.shape)
    result = torch.empty(*shape, dtype=op.dtype, device=graph.device)
    inputs = [*map(summable, tensors)]
    if addend is None:
        words = [result.data_ptr(), *_packed_addend(op, leading)]
    else:
        addend = readable(addend)
        words = [result.data_ptr(), addend.data_ptr(), width if addend.dim() > 1 else 0]
    out, statistics, tangents = saved
    words += addresses_of([out, tangents, statistics, keep])
    words += [*[0] * (2 + count), *leading[: count - len(inputs)], *addresses_of(inputs)]
    plan_pass(op, "forward", (), tangents is not None, graph).launch(words, constants)
    return result


def _packed_addend(op: Operator, addresses: Sequence[int]) -> tuple[int, int]:
    operands, parts = op.packing
    return (addresses[-1], parts * prod(op.shape)) if parts > operands else (0, 0)


def launch_backward(
    call: Call,
    tensors: Sequence[Tensor],
    saved: Saved,
    grad: Tensor,
    wanted: tuple[bool, ...],
    leading: Sequence[int] = (),
    targets: Sequence[int] = (),
) -> list[Tensor | None]:
    """The gradients of ``tensors``. Those of the ``leading`` operands go to ``targets``."""
    op, graph, constants, keep, _ = call
    first = len(op.operands) - len(tensors)
    out, statistics, tangents = [None if t is None else readable(t) for t in saved]
    assert statistics is not None
    by_destination = plan_pass(op, "destination", wanted, tangents is not None, graph)
    inputs, grad = [*map(summable, tensors)], summable(grad)
    results: list[Tensor | None] = [None] * len(inputs)
    digests, shared = None, []
    for i, (side, shape, _) in enumerate(op.operands, -first):
        if not wanted[first + i]:
            continue
        if side == "u" and digests is None:
            digests = statistics.new_empty((graph.num_dst, op.shape[0], 4))
        if side == "g":
            rows = by_destination.geometry.warps_per_tile
            results[i] = sums = statistics.new_empty((rows, shape[0] * shape[1]))
            shared.append((i, sums))
        elif i >= 0:
            is_skipped = side == "e" and graph.dropped is not None
            results[i] = (torch.zeros_like if is_skipped else torch.empty_like)(inputs[i])
    words = [0, *_packed_addend(op, targets)]
    words += addresses_of([out, tangents, statistics, keep, grad, digests])
    words += [*targets[:first], *addresses_of(results), *leading[:first], *addresses_of(inputs)]
    by_destination.launch(words, constants)
    if digests is not None:
        plan_pass(op, "source", wanted, False, graph).launch(words, constants)
    for i, sums in shared:
        results[i] = column_sums(sums).view(inputs[i].shape).to(inputs[i].dtype)
    return results
