"""The public operators as ``torch.compile`` records them. The caller has checked the arguments."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor
from torch.fx.experimental.symbolic_shapes import guard_scalar

from adaptive_gnn.device import mode
from adaptive_gnn.graph import Graph
from adaptive_gnn.ir.expression import load
from adaptive_gnn.ops.custom.edges import Edges
from adaptive_gnn.ops.custom.operator import COPY, PRODUCT, apply
from cupy_kernels.schedule import Schedule

_EXPRESSIONS = {
    "copy": COPY,
    "dot": PRODUCT,
    **{op: repr((op, load(0), load(1))) for op in ("add", "sub", "mul", "div")},
}


@mode.while_tracing
def _spell(*fields: Any) -> str:
    return repr(fields)


def edges_of(g: Graph) -> Edges:
    return Edges(g.handle, [g.num_src, g.num_dst, g.num_edges], "graph")


def _broadcast(a: Sequence[Any], b: Sequence[Any]) -> list[Any]:
    rank = max(len(a), len(b))
    pairs = list(zip([*[1] * (rank - len(a)), *a], [*[1] * (rank - len(b)), *b], strict=True))
    if any(x != 1 and y != 1 and x != y for x, y in pairs):
        raise ValueError("the feature shapes of lhs and rhs must broadcast")
    return [y if x == 1 else x for x, y in pairs]


def run(
    g: Graph, op: str, reduce: str, tensors: Sequence[Tensor], sides: str, schedule: Schedule | None
) -> Tensor:
    shape = _broadcast(list(tensors[0].shape[1:]), list(tensors[-1].shape[1:]))
    return apply(
        edges_of(g),
        _EXPRESSIONS[op],
        tensors,
        sides[: len(tensors)],
        shape,
        "e" if reduce == "none" else "v",
        reduce,
        torch.promote_types(tensors[0].dtype, tensors[-1].dtype),
        out_shape=[*shape[:-1], 1] if op == "dot" and shape else shape,
        ties="first",
        schedule="" if schedule is None else _spell(*_fixed(schedule)),
    )


def _fixed(schedule: Schedule) -> tuple[Any, ...]:
    """The compiler may have made its numbers symbolic."""
    name, *numbers = schedule  # PyTorch 2.8 cannot trace a slice of a named tuple
    return (name, *[guard_scalar(number) for number in numbers])
