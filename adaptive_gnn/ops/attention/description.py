"""What an attention operator computes, and the three kinds that published layers use."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property, lru_cache
from typing import TYPE_CHECKING

import torch
from torch import Tensor

from adaptive_gnn.ir.expression import leaky_relu, load
from adaptive_gnn.ir.operator import FLOATS, PLAIN_TYPES, Operand, accumulator
from adaptive_gnn.ops.conventions import has_our_leaky_relu
from cupy_kernels.computation import Expr, nodes

if TYPE_CHECKING:
    from adaptive_gnn.graph import Graph

Traits = tuple[tuple[tuple[int, ...], torch.dtype], ...]
"""The features and the type of each operand."""


@dataclass(frozen=True, eq=False)
class Attention:
    """``out[v] = sum(dropout(softmax(scale * score)) * value)`` over the edges into ``v``.

    The result is ``[num_dst, heads, depth]``. Made by :func:`describe_attention`, so that equal
    operators are one object and hash by identity.
    """

    score: Expr
    value: Expr
    operands: tuple[Operand, ...]
    """Each has the shape ``(heads, depth)`` or ``(heads, 1)``."""
    heads: int
    depth: int
    dot: bool
    """Whether the score is summed over the depth. If not, it reads only values per head."""
    dtype: torch.dtype
    scale: float
    dropout: float
    """The probability. Unless it is 0, a call needs the mask of :func:`draw_keep`."""
    masked_rows_are_zero: bool
    """Otherwise a row whose scores are all ``-inf`` gives NaN."""
    packing: tuple[int, int]
    """How many of the first operands lie side by side in one matrix, and how many such parts that
    has. A further part is added to the result."""

    @cached_property
    def carried(self) -> int:
        """The first operand with one number per destination and head, or -1."""
        places = [(operand.side, operand.shape[1]) for operand in self.operands]
        return places.index(("v", 1)) if ("v", 1) in places else -1

    @cached_property
    def real(self) -> torch.dtype:
        """The type of all arithmetic, and of the row statistics."""
        dtypes = (self.dtype, *(operand.dtype for operand in self.operands))
        return torch.float64 if torch.float64 in dtypes else accumulator(self.dtype)

    @property
    def boost(self) -> float:
        """What dropout multiplies the kept weights by."""
        return 1 / (1 - self.dropout) if self.dropout < 1 else 0.0

    @cached_property
    def name(self) -> str:
        return f"attention({', '.join(operand.side for operand in self.operands)})"


@lru_cache(maxsize=1024)
def describe_attention(
    score: Expr,
    value: Expr,
    operands: tuple[Operand, ...],
    heads: int,
    depth: int,
    dot: bool,
    dtype: torch.dtype,
    scale: float = 1.0,
    dropout: float = 0.0,
    masked_rows_are_zero: bool = False,
    packing: tuple[int, int] = (0, 0),
) -> Attention:
    for operand in operands:
        if operand.shape not in ((heads, depth), (heads, 1)):
            raise ValueError(
                f"an operand of attention must have the features {[heads, depth]} or "
                f"{[heads, 1]}, got {list(operand.shape)}"
            )
    if not 0 <= dropout <= 1:
        raise ValueError(f"dropout probability has to be between 0 and 1, but got {dropout}")
    return Attention(
        score,
        value,
        operands,
        heads,
        depth,
        dot,
        dtype,
        scale,
        dropout,
        masked_rows_are_zero,
        packing,
    )


@dataclass(frozen=True, eq=False)
class Form:
    """An operator without its shapes and types. The first operand is ``[rows, heads, depth]``."""

    score: Expr
    value: Expr
    sides: str
    dot: bool

    @cached_property
    def _is_leaky(self) -> bool:
        return any(node[0] == "select" for node in nodes(self.score))

    def fits(self, tensors: Sequence[Tensor], graph: Graph) -> bool:
        """Whether these, its last operands, are plain float tensors with the right rows."""
        if self._is_leaky and not has_our_leaky_relu(graph.device):
            return False
        for tensor, side in zip(reversed(tensors), reversed(self.sides), strict=False):
            if (
                type(tensor) not in PLAIN_TYPES
                or tensor.dtype not in FLOATS
                or tensor.device != graph.device
                or tensor.shape[0] != (1 if side == "g" else graph.rows(side))
            ):
                return False
        return True

    def of(
        self,
        tensors: Sequence[Tensor],
        dtype: torch.dtype,
        scale: float = 1.0,
        dropout: float = 0.0,
        masked_rows_are_zero: bool = False,
    ) -> Attention:
        return shaped(self, traits_of(tensors), dtype, scale, dropout, masked_rows_are_zero)


def traits_of(tensors: Sequence[Tensor]) -> Traits:
    return tuple([(tensor.shape[1:], tensor.dtype) for tensor in tensors])


@lru_cache(maxsize=1024)
def shaped(
    form: Form,
    traits: Traits,
    dtype: torch.dtype,
    scale: float,
    dropout: float,
    masked_rows_are_zero: bool = False,
    packing: tuple[int, int] = (0, 0),
) -> Attention:
    operands = tuple(
        Operand(side, tuple(shape), kind)
        for side, (shape, kind) in zip(form.sides, traits, strict=True)
    )
    heads, depth = operands[0].shape
    options = (form.dot, dtype, scale, dropout, masked_rows_are_zero, packing)
    return describe_attention(form.score, form.value, operands, heads, depth, *options)


_A, _B, _C, _D, _E = map(load, range(5))
_B_C = ("add", _B, _C)


def _leaky(x: Expr) -> Expr:
    """The slope is the call's one constant."""
    return leaky_relu(x, ("const", 0))


GAT = Form(_leaky(_B_C), _A, "uuv", False)
"""Of the values, and a score per source and per destination."""
GAT_WITH_EDGES = Form(_leaky(("add", _B_C, _D)), _A, "uuve", False)
GAT_WEIGHTED = Form(GAT.score, ("mul", _A, _D), "uuve", False)
EDGE_GAT = Form(GAT_WITH_EDGES.score, ("add", _A, _E), "uuvee", False)

GATV2 = Form(("mul", _leaky(("add", _A, _B)), _C), _A, "uvg", True)
"""Of the sources, the destinations and the attention vector."""
GATV2_WITH_EDGES = Form(("mul", _leaky(("add", ("add", _A, _B), _D)), _C), _A, "uvge", True)

TRANSFORMER = Form(("mul", _B, _C), _A, "uuv", True)
"""Of the values, the keys and the queries."""
TRANSFORMER_WITH_EDGES = Form(("mul", ("add", _B, _D), _C), ("add", _A, _D), "uuve", True)
DOT_GAT = Form(("mul", _A, _B), _A, "uv", True)
