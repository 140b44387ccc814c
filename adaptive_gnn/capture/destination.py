"""Reduces messages onto a tensor that has values of its own, as PyTorch's scatters do."""

from __future__ import annotations

from typing import Any

import torch
from torch import Tensor

from adaptive_gnn.capture.lazy.message import End
from adaptive_gnn.device import mode
from adaptive_gnn.ir.reducers import MAX, SUM, Reducer
from adaptive_gnn.ops.autograd import wants_gradient
from adaptive_gnn.ops.conventions import shares_ties


def add(out: Tensor, message: Any, dst: End, alpha: float, in_place: bool) -> Tensor:
    total = message.aggregate(dst, SUM)
    return out.add_(total, alpha=alpha) if in_place else out.add(total, alpha=alpha).contiguous()


def _extreme(
    out: Tensor, message: Any, dst: End, reducer: Reducer, includes_self: bool, is_reached: Tensor
) -> Tensor | None:
    """Our kernels count a zero among the ties, where PyTorch counts what ``out`` holds, even if
    that is not included. None if it makes a difference to a gradient."""
    is_traced = wants_gradient([out, *(term.tensor for term in message.terms)])
    if is_traced and (mode.replayed_step() or not shares_ties(out.device)):
        return None
    best = message.aggregate(dst, reducer, "share")
    is_taken = is_reached
    if includes_self:
        is_taken = is_reached & ~((out > best if reducer is MAX else out < best) | out.isnan())
    if is_traced:
        is_tied = out == best
        differs = is_taken & (is_tied != (best == 0))
        if includes_self:
            differs |= out.isnan() | (is_reached & (best.isnan() | (is_tied & out.requires_grad)))
        if differs.any():
            return None
    return torch.where(is_taken, best, out)


def reduce(
    out: Tensor, message: Any, dst: End, reducer: Reducer, includes_self: bool, in_place: bool
) -> Tensor | None:
    """None, and no effect, where stock code's gradient would not be ours."""
    if includes_self and not reducer.is_linear and not reducer.is_extreme:
        product = message.aggregate(dst, reducer)
        return out.mul_(product) if in_place else (out * product).contiguous()
    known, rows = dst
    known.visit()
    degrees = known.ids.degrees(rows).view(rows, *[1] * (out.dim() - message.axis - 1))
    if reducer.is_extreme:
        result = _extreme(out, message, dst, reducer, includes_self, degrees > 0)
    elif includes_self:
        total = out + message.aggregate(dst, SUM)
        result = total / (degrees + 1) if reducer.is_average else total
    else:
        result = torch.where(degrees > 0, message.aggregate(dst, reducer), out)
    if result is None:
        return None
    return out.copy_(result) if in_place else result.contiguous()
