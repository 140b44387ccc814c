"""Anyone's attention: ``apply_edges``, ``edge_softmax`` and a sum, with lazy tensors between them.

A line that calls ``apply_edges`` gets plain results until the other two steps have followed it.
"""

from __future__ import annotations

from dataclasses import dataclass
from math import prod
from os.path import basename
from types import FrameType
from typing import Any

import torch
from torch import Tensor

from adaptive_gnn.capture.lazy import algebra, attention
from adaptive_gnn.capture.lazy import tensor as lazy
from adaptive_gnn.capture.lazy.backward import Exposure
from adaptive_gnn.capture.lazy.compounds import Value
from adaptive_gnn.capture.lazy.message import Message
from adaptive_gnn.device import devices, mode
from adaptive_gnn.graph import records
from adaptive_gnn.ir.operator import FLOATS, PLAIN_TYPES
from adaptive_gnn.ir.reducers import NONE
from adaptive_gnn.planning import policy
from adaptive_gnn_dgl import bypass, operands
from adaptive_gnn_dgl.joint import joint
from adaptive_gnn_dgl.messages import message_of
from adaptive_gnn_dgl.relations import Relation


@dataclass
class Site:
    """A line that calls ``apply_edges``, and what became of its results."""

    name: str
    width: int = 0
    """Of the sum that has followed it, if any has."""
    tries: int = policy.ATTENTION_TRIES
    is_waiting: bool = False
    """Whether its latest results are lazy."""
    lineage: tuple[Exposure, ...] = ()
    """Of the latest fused sum. If one of these was read after all, the work was done twice."""

    def waits(self, relation: Relation, dtype: torch.dtype) -> bool:
        """Says whether this call's results stay lazy, and makes them the graph's latest scores."""
        if any(exposure.happened for exposure in self.lineage):
            self.tries = 0
        self.is_waiting = (
            self.width > 0
            and self.tries > 0
            and bypass.repays_deferring(relation, relation.rows["u"], self.width, dtype)
            and (relation.is_converted or not mode.is_capturing(relation.device_index))
            and not (bypass.takes(relation) or operands.lazy_obstacle(relation.device))
            # Each of these repeats a run, and needs the same route.
            and not mode.must_repeat()
            and not mode.replayed_step()
        )
        self.tries -= self.is_waiting
        relation.scored_by = self
        return self.is_waiting


class _Sites:
    def __init__(self) -> None:
        self.by_line: dict[tuple[str, int], Site] = {}

    def forget(self) -> None:
        self.by_line = {}


_sites = _Sites()
records.dependants.add(_sites)


def site_of(caller: FrameType, relation: Relation) -> Site | None:
    """None where there are no attention kernels."""
    if relation.device.type != devices.KERNEL_DEVICE or not relation.rows["e"]:
        return None
    path, line = key = caller.f_code.co_filename, caller.f_lineno
    return _sites.by_line.get(key) or _sites.by_line.setdefault(
        key, Site(f"apply_edges at {basename(path)}:{line}")
    )


def is_on(relation: Relation, value: Value) -> bool:
    """Whether it has a row for each of these edges, and gathers by no other ends."""
    return (
        value.axis == 0
        and value.shape[0] == relation.rows["e"]
        and value.terms[0].tensor.device == relation.device
        and all(end in relation.lazy_ends for end in value.ends)
    )


def _is_table(x: Any, relation: Relation, side: str) -> bool:
    is_shaped = type(x) in PLAIN_TYPES and not x.is_nested and x.dim() > 1 and x.numel() > 0
    return is_shaped and operands.is_dense(x, (relation.rows[side], *x.shape[1:]), relation.device)


def built_in(
    site: Site, relation: Relation, op: str, lhs: Any, rhs: Any, sides: str
) -> Tensor | None:
    """A built-in function of both ends as a lazy tensor, if an attention is expected."""
    if "e" in sides or not (
        _is_table(lhs, relation, sides[0]) and _is_table(rhs, relation, sides[1])
    ):
        return None
    if lhs.dim() != rhs.dim() or not site.waits(relation, lhs.dtype):
        return None
    checked = message_of(relation, op, lhs, rhs, sides)
    checked.operator(NONE)  # raises for features that do not fit
    ends = dict(zip("uv", relation.lazy_ends, strict=True))
    # However the result is used, a missing gradient reaches the tables as zeros.
    left, right = (
        Message.of_rows(joint([table])[0], 0, ends[side], site.name, "always")._replace(
            strict=False
        )
        for table, side in zip(checked.tensors, sides, strict=True)
    )
    message = algebra.combined("mul" if op == "dot" else checked.op, left, right)
    assert message is not None
    out = lazy.defer(message)
    if op != "dot":
        return out
    held = lazy.held(out)
    return attention.as_score(out, held, held.dtype, True) if type(held) is Message else None


def softmax(relation: Relation, logits: Any) -> Tensor | None:
    """By destination and as a lazy tensor, if the logits are one."""
    site = relation.normalised_for = relation.scored_by
    relation.scored_by = None
    if (value := lazy.held(logits)) is None:
        if site and site.is_waiting and type(logits) is Tensor and logits.dim():
            attention.note_softmax(logits)
        return None
    if value.like.copies != "always" or value.dtype not in FLOATS or not is_on(relation, value):
        return None
    dtype = operands.autocast_dtype(value.dtype, relation.device.type == "cuda")
    weights = attention.softmax(logits, relation.lazy_ends[1], False, dtype)
    if weights is not None and site and site.is_waiting:
        site.tries = policy.ATTENTION_TRIES
    return weights


def weighted(relation: Relation, x: Any, weights: Any) -> Tensor | None:
    """``u_mul_e`` as a lazy tensor that is to be summed at once, if these are an attention's."""
    value = lazy.held(weights)
    if not isinstance(value, attention.Weights) or not _is_table(x, relation, "u"):
        return None
    ones = (1,) * (x.dim() - len(value.shape))  # DGL pads the features on the left
    shape = (value.shape[0], *ones, *value.shape[1:])
    if shape[1:] != (*x.shape[1:-1], 1) or not is_on(relation, value):
        return None
    if operands.autocast_dtype(x.dtype, x.is_cuda) != value.dtype:
        return None
    # No copy: DGL saves this very tensor too.
    values = lazy.defer(value.like.holding(operands.autocast(x), 0, relation.lazy_ends[0]))
    product: Tensor = (weights.view(shape) if ones else weights) * values
    return product


def note_sum(relation: Relation, messages: Any) -> None:
    """Before these are summed, or a table whose rows are like them."""
    site, relation.normalised_for = relation.normalised_for, None
    if site is not None and lazy.is_tensor(messages):
        site.width = prod(messages.shape[1:])
        if type(value := lazy.held(messages)) is attention.Weighted and site.is_waiting:
            site.lineage = value.origin.lineage if value.origin else ()
