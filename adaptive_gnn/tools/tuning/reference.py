"""What an operator must give, in float64 PyTorch, on a sample of its rows."""

from __future__ import annotations

from collections.abc import Sequence
from math import prod

import torch
from torch import Tensor

from adaptive_gnn.backends.plain import build_messages
from adaptive_gnn.backends.plan import Result
from adaptive_gnn.graph import Graph
from adaptive_gnn.ir.lowering import align
from adaptive_gnn.ir.operator import Operator

_ROWS = 512
_ELEMENTS = 2**23
_TOLERANCE, _TOLERANCE_PER_EDGE = 1e-4, 2**-24
"""Of the sum of the messages' sizes: room for float32 additions in any order."""


def _sample_rows(degrees: Tensor, most_edges: int) -> Tensor:
    """Rows from first to last, and the largest hub, as far as their edges fit."""
    spaced = _spaced(len(degrees), degrees.device)
    spaced = spaced[degrees[spaced] <= most_edges]
    spaced = spaced[degrees[spaced].cumsum(0) <= most_edges]
    fitting = degrees.masked_fill(degrees > 4 * most_edges, degrees.min())
    hub = fitting.argmax() if fitting.max() > degrees.min() else degrees.argmin()
    return torch.cat([spaced, hub[None]]).unique()


def _spaced(count: int, device: torch.device) -> Tensor:
    return (torch.arange(_ROWS, device=device) * (count - 1) // (_ROWS - 1)).unique()


class Reference:
    def __init__(
        self, op: Operator, graph: Graph, tensors: Sequence[Tensor], constants: Sequence[float]
    ) -> None:
        if op.target == "e":
            self._rows = edges = _spaced(graph.num_edges, graph.device)
            places = torch.arange(len(edges), device=graph.device)
        else:
            ids, size = graph.ids(op.target), graph.rows(op.target)
            self._rows = _sample_rows(ids.degrees(size), _ELEMENTS // prod(op.shape))
            is_sampled = torch.zeros(size, dtype=torch.bool, device=graph.device)
            edges = is_sampled.index_fill_(0, self._rows, True)[ids.values].nonzero()[:, 0]
            places = torch.searchsorted(self._rows, ids.values[edges].long())

        gathered = [
            tensor
            if side == "g"
            else tensor[edges if side == "e" else graph.ids(side).values[edges]]
            for tensor, (side, _, _) in zip(tensors, op.operands, strict=True)
        ]
        messages = build_messages(op, gathered, edges, constants, torch.float64)
        messages = messages.expand(len(edges), *op.shape)
        spread = align(places, len(op.shape)).expand_as(messages)

        def reduced(values: Tensor, reduce: str) -> Tensor:
            zeros = values.new_zeros(len(self._rows), *op.shape)
            return zeros.scatter_reduce_(0, spread, values, reduce, include_self=False)

        reduce = next(iter(op.reduce.aliases), "sum")
        self._expected = reduced(messages, reduce)
        sizes = self._expected.abs() if op.reduce.is_extreme else reduced(messages.abs(), reduce)
        degrees = reduced(torch.ones_like(messages), "sum")
        slack = sizes * (_TOLERANCE + _TOLERANCE_PER_EDGE * degrees)
        self._ties, self._has_edges = None, degrees > 0
        if op.ties != "none":
            attains = messages == self._expected[places]
            if op.ties == "share":
                self._ties = reduced(attains.long(), "sum") + (self._expected == 0)
            else:
                candidates = torch.where(attains, align(edges, len(op.shape)), graph.num_edges)
                self._ties = reduced(candidates, "amin")
        if prod(op.out_shape) != prod(op.shape):
            shape = (len(self._rows), prod(op.out_shape), -1)
            self._expected, slack = (t.reshape(shape).sum(2) for t in (self._expected, slack))
        rounding = torch.finfo(op.dtype).eps * self._expected.abs()
        self._allowed = (slack + rounding + 1e-5).flatten()
        self._largest = torch.finfo(op.dtype).max
        self._expected = self._expected.flatten().clamp(-self._largest, self._largest)

    def accepts(self, result: Result) -> bool:
        """The sampled rows are right, and no other holds the NaN of memory that was not written."""
        out, ties = result
        # A hub's sum may rightly overflow float16.
        errors = out[self._rows].flatten().clamp(-self._largest, self._largest) - self._expected
        is_right = (errors.abs() <= self._allowed).all() & ~out.amax().isnan()
        if self._ties is not None and ties is not None:
            found = ties[self._rows].view_as(self._ties)
            is_right &= ((found == self._ties) | ~self._has_edges).all()
        return bool(is_right)
