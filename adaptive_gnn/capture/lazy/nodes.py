"""A function of each gathered row is the same gather of that function of the table."""

from __future__ import annotations

from collections.abc import Callable

import torch
from torch import Tensor

from adaptive_gnn.capture.lazy.message import End, Message
from adaptive_gnn.device import scope
from adaptive_gnn.graph.records import Known
from adaptive_gnn.ir.operator import COPY
from adaptive_gnn.planning import policy


def only_end(message: Message) -> End | None:
    """That by which all its rows are gathered, if the table is enough shorter than the edges."""
    if len(message.ends) != 1 or any(term.source == "e" for term in message.terms):
        return None
    (end,) = message.ends
    return end if policy.moves_to_nodes(end[1], message.shape[message.axis]) else None


def _stand_ins(end: End) -> tuple[Known, bool]:
    """For each row itself, or if no edge gathers it, one that is; and whether any is replaced.

    Stock code never reads such a row, whose NaN would reach the gradient of a weight.
    """
    (known, rows), ids = end, end[0].ids
    known.visit()

    def find() -> tuple[Tensor, bool]:
        is_used = ids.degrees(rows) > 0
        own = torch.arange(rows, dtype=ids.values.dtype, device=ids.values.device)
        if not ids.count:
            return own, False
        if step := scope.padded():
            step.padding.require_rows(ids.count, step)
        return own.where(is_used, ids.values[0]), ids.is_refillable or not is_used.all()

    found: tuple[Known, bool] | None = ids.derived.get(("stand-ins", rows))
    if found is None:
        values, has_gaps = ids.made(find)
        stand_ins = ids.made(lambda: ids.like(values, rows - 1, not has_gaps))
        found = ids.derived["stand-ins", rows] = Known(stand_ins), has_gaps
    return found


def table_of(message: Message, end: End) -> Tensor:
    """The message at each node, which is at ``axis``. Nobody else can edit it before backward."""
    known, has_gaps = _stand_ins(end)
    if message.expr is COPY and not has_gaps:
        table = message.private().tensors()[0].to(message.dtype)
        is_whole = table.shape[1:] == message.features
        if is_whole and message.is_aligned:
            return table.movedim(0, message.axis) if message.axis else table
    nodes, (shape, axis) = (known, end[1]), (message.shape, message.axis)
    terms = tuple([t._replace(source=nodes) if t.source == end else t for t in message.terms])
    shape = (*shape[:axis], end[1], *shape[axis + 1 :])
    return message.reading(terms)._replace(ends=(nodes,), shape=shape).evaluate()


def on_nodes(message: Message, function: Callable[[Tensor], Tensor], axis: int) -> Message | None:
    """``function`` keeps rows apart, and gives a new tensor that has them at ``axis``."""
    end = only_end(message)
    return end and message.holding(function(table_of(message, end)), axis, end)
