"""The public operators as ``torch.compile`` records them. The caller has checked the arguments."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor
from torch.fx.experimental.symbolic_shapes import guard_scalar

from adaptive_gnn.graph import Graph
from adaptive_gnn.ir.operator import CLASSIC
from adaptive_gnn.ir.reducers import NONE, Reducer
from adaptive_gnn.ops.custom.edges import Recorded, spell
from adaptive_gnn.ops.custom.operator import apply
from cupy_kernels.schedule import Schedule


def edges_of(g: Graph) -> Recorded:
    return Recorded(g.handle, [g.num_src, g.num_dst, g.num_edges], "graph")


def _broadcast(a: Sequence[Any], b: Sequence[Any]) -> list[Any]:
    rank = max(len(a), len(b))
    pairs = list(zip([*[1] * (rank - len(a)), *a], [*[1] * (rank - len(b)), *b], strict=True))
    if any(x != 1 and y != 1 and x != y for x, y in pairs):
        raise ValueError("the feature shapes of lhs and rhs must broadcast")
    return [y if x == 1 else x for x, y in pairs]


def run(
    g: Graph,
    op: str,
    reduce: Reducer,
    tensors: Sequence[Tensor],
    sides: str,
    schedule: Schedule | None,
) -> Tensor:
    shape = _broadcast(list(tensors[0].shape[1:]), list(tensors[-1].shape[1:]))
    return apply(
        edges_of(g),
        spell(CLASSIC[op]),
        tensors,
        sides[: len(tensors)],
        shape,
        "e" if reduce is NONE else "v",
        reduce,
        torch.promote_types(tensors[0].dtype, tensors[-1].dtype),
        out_shape=[*shape[:-1], 1] if op == "dot" and shape else shape,
        ties="first",
        schedule="" if schedule is None else spell(*_fixed(schedule)),
    )


def _fixed(schedule: Schedule) -> tuple[Any, ...]:
    """The compiler may have made its numbers symbolic."""
    name, *numbers = schedule  # PyTorch 2.8 cannot trace a slice of a named tuple
    return (name, *[guard_scalar(number) for number in numbers])
