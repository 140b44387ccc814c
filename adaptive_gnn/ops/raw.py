"""Edges as the caller holds them, on which operators run as plain PyTorch.

Nothing is cached or waited for, and no shape depends on the ids. So the work can be captured in a
CUDA graph whose index is refilled between replays. A bad id trips PyTorch's own assertion.
"""

from __future__ import annotations

from collections.abc import Sequence

import torch
from torch import Tensor

from adaptive_gnn.backends.plain import all_messages
from adaptive_gnn.backends.plan import Result
from adaptive_gnn.graph import Graph
from adaptive_gnn.ir.lowering import align, sum_features
from adaptive_gnn.ir.operator import Operator, accumulator
from adaptive_gnn.reporting import Unsupported


class RawGraph(Graph):
    """Has a graph's sizes, and none of its structure. ``dropped`` edges send nothing."""

    def __init__(
        self, src: Tensor, dst: Tensor, num_src: int, num_dst: int, dropped: Tensor | None = None
    ) -> None:
        self.num_src, self.num_dst, self.num_edges = num_src, num_dst, len(dst)
        self.device, self.index_dtype, self.plans = dst.device, torch.int64, {}
        self._ends, self._dropped = {"u": src.long(), "v": dst.long()}, dropped

    def without_loops(self) -> RawGraph:
        src, dst = self._ends.values()
        return RawGraph(src, dst, self.num_src, self.num_dst, src == dst)

    def with_fresh_loops(self) -> RawGraph:
        """They follow the given edges, whose own loops keep their places."""
        loops = torch.arange(min(self.num_src, self.num_dst), device=self.device)
        src, dst = (torch.cat([ids, loops]) for ids in self._ends.values())
        dropped = src == dst
        dropped[self.num_edges :].zero_()
        return RawGraph(src, dst, self.num_src, self.num_dst, dropped)

    def degrees(self, side: str, dtype: torch.dtype) -> Tensor:
        return self._sum(torch.ones_like(self._ends[side]), side).to(dtype)

    def _filled(self, values: Tensor, fill: float) -> Tensor:
        if self._dropped is None:
            return values
        return values.masked_fill(align(self._dropped, values.dim() - 1), fill)

    def _sum(self, values: Tensor, side: str) -> Tensor:
        zeros = values.new_zeros((self.rows(side), *values.shape[1:]))
        return zeros.index_add_(0, self._ends[side], self._filled(values, 0))

    def reduced(self, values: Tensor, side: str, reduce: str) -> Tensor:
        """A row per edge, onto the nodes of ``side``. One that gets nothing is zero."""
        rank = values.dim() - 1
        if reduce not in ("max", "min"):
            out = self._sum(values, side)
            if reduce == "mean":
                out /= align(self.degrees(side, out.dtype).clamp_(min=1), rank)
            return out
        spread = align(self._ends[side], rank).expand_as(values)
        values = self._filled(values, -torch.inf if reduce == "max" else torch.inf)
        out = values.new_zeros((self.rows(side), *values.shape[1:]))
        return out.scatter_reduce_(0, spread, values, f"a{reduce}", include_self=False)

    def _extreme(self, op: Operator, messages: Tensor) -> Result:
        if op.ties == "first":
            raise Unsupported(f"the first edge of a {op.reduce} is found only on a prepared graph")
        ids, out = self._ends[op.target], self.reduced(messages, op.target, op.reduce)
        if op.ties == "none":
            return out.to(op.dtype), None
        ties = self._sum((messages == out.index_select(0, ids)).int(), op.target)
        return out.to(op.dtype), ties + (out == 0)  # PyTorch counts the zero that it starts from

    def execute(
        self, op: Operator, tensors: Sequence[Tensor], constants: tuple[float, ...]
    ) -> Result:
        is_double = any(tensor.dtype == torch.float64 for tensor in tensors)
        real = torch.float64 if is_double else accumulator(op.dtype)
        messages = all_messages(op, self, self._ends.__getitem__, tensors, constants, real)
        if op.is_extreme:
            return self._extreme(op, messages)
        if op.target == "e":
            return sum_features(self._filled(messages, 0), op), None
        return sum_features(self.reduced(messages, op.target, op.reduce), op), None
