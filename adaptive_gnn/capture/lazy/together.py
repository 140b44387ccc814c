"""Several reductions of a value per edge, which evaluate it once."""

from __future__ import annotations

from collections.abc import Sequence
from functools import partial

import torch
from torch import Tensor

from adaptive_gnn.capture.lazy.compounds import Joined
from adaptive_gnn.capture.lazy.message import End, Message
from adaptive_gnn.ir.reducers import SQUARES, Reducer
from adaptive_gnn.ir.together import gradients
from adaptive_gnn.ops import autograd, together


def _reduced(value: Message | Joined, dst: End, reduce: Reducer, ties: str) -> Sequence[Tensor]:
    if isinstance(value, Joined):
        parts = [_reduced(part, dst, reduce, ties) for part in value.promoted()]
        return [torch.cat(pieces, value.dim) for pieces in zip(*parts, strict=True)]
    tensors, graph = value.tensors(), value.graph(dst)
    is_traced = autograd.wants_gradient(tensors)
    op = value.operator(dst, reduce, ties if is_traced and reduce.extremes else "none")
    if is_traced:
        read = gradients(op, graph.index_dtype, reduce.members)
        tensors = value.safe_until_backward(read).tensors()
    return [*map(value.presented, together.apply(op, graph, tensors, value.constants))]


def aggregate(value: Message | Joined, dst: End, reduce: Reducer, ties: str) -> Sequence[Tensor]:
    """As ``value.aggregate`` for each member of the reducer."""
    origin = value.origin
    if origin is None or not origin.lineage or not torch.is_grad_enabled():
        return _reduced(value, dst, reduce, ties)
    is_linear = not reduce.extremes and SQUARES not in reduce.members
    value = value if is_linear else value.safe_until_backward(None)  # one copy serves all results
    ready = dict(enumerate(_reduced(value, dst, reduce, ties)))

    def result(place: int, same: Message | Joined) -> Tensor:
        """Backward asks again if somebody has seen the lazy tensor by then."""
        return ready.pop(place) if place in ready else _reduced(same, dst, reduce, ties)[place]

    places = range(reduce.results)
    return [origin.fuse(partial(result, place), value, is_linear=is_linear) for place in places]
