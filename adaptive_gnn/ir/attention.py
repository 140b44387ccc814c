"""The kinds of attention that published layers use, as operators with a softmax."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from functools import lru_cache

import torch
from torch import Tensor

from adaptive_gnn.ir.expression import leaky_relu, load
from adaptive_gnn.ir.operator import Operand, Operator, Softmax, describe
from adaptive_gnn.ir.reducers import SUM
from cupy_kernels.computation import Expr

Traits = tuple[tuple[tuple[int, ...], torch.dtype], ...]
"""The features and the type of each operand."""


@dataclass(frozen=True, eq=False)
class Form:
    """An attention without its shapes and types. Its result is ``[num_dst, heads, depth]``.

    The first operand is ``[rows, heads, depth]``, and the others that or ``[rows, heads, 1]``.
    A score that is no ``dot`` reads only the latter.
    """

    name: str
    score: Expr
    value: Expr
    sides: str
    dot: bool


def traits_of(tensors: Sequence[Tensor]) -> Traits:
    return tuple([(tensor.shape[1:], tensor.dtype) for tensor in tensors])


@lru_cache(maxsize=1024)
def shaped(
    form: Form,
    traits: Traits,
    dtype: torch.dtype,
    scale: float = 1.0,
    dropout: float = 0.0,
    masked_rows_are_zero: bool = False,
    packing: tuple[int, int] = (0, 0),
) -> Operator:
    pairs = zip(form.sides, traits, strict=True)
    operands = tuple(Operand(side, tuple(shape), kind) for side, (shape, kind) in pairs)
    heads, depth = shape = operands[0].shape
    for operand in operands:
        if operand.shape not in (shape, (heads, 1)):
            raise ValueError(
                f"an operand of attention must have the features {[heads, depth]} or "
                f"{[heads, 1]}, got {list(operand.shape)}"
            )
    if not 0 <= dropout <= 1:
        raise ValueError(f"dropout probability has to be between 0 and 1, but got {dropout}")
    softmax = Softmax(form.score, form.dot, scale, dropout, masked_rows_are_zero)
    op = describe(form.value, operands, shape, "v", SUM, shape, dtype)
    return op.but(softmax=softmax, packing=packing)


def softmax_of(op: Operator) -> Softmax:
    assert op.softmax is not None
    return op.softmax


_A, _B, _C, _D, _E = map(load, range(5))


def _leaky(x: Expr) -> Expr:
    """The slope is the call's one constant."""
    return leaky_relu(x, ("const", 0))


GAT = Form("gat", _leaky(("add", _B, _C)), _A, "uuv", False)
"""Of the values, and a score per source and per destination."""
GAT_WITH_EDGES = Form("gat with edges", _leaky(("add", ("add", _B, _C), _D)), _A, "uuve", False)
GAT_WEIGHTED = Form("weighted gat", GAT.score, ("mul", _A, _D), "uuve", False)
EDGE_GAT = Form("edge gat", GAT_WITH_EDGES.score, ("add", _A, _E), "uuvee", False)

GATV2 = Form("gatv2", ("mul", _leaky(("add", _A, _B)), _C), _A, "uvg", True)
"""Of the sources, the destinations and the attention vector."""
GATV2_WITH_EDGES = Form(
    "gatv2 with edges", ("mul", _leaky(("add", ("add", _A, _B), _D)), _C), _A, "uvge", True
)

TRANSFORMER = Form("transformer", ("mul", _B, _C), _A, "uuv", True)
"""Of the values, the keys and the queries."""
TRANSFORMER_WITH_EDGES = Form(
    "transformer with edges", ("mul", ("add", _B, _D), _C), ("add", _A, _D), "uuve", True
)
DOT_GAT = Form("dot gat", ("mul", _A, _B), _A, "uv", True)

FORMS = {form.name: form for form in list(globals().values()) if isinstance(form, Form)}
