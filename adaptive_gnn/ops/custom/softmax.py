"""``adaptive_gnn::softmax``, of scores per edge, over each destination's edges."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from torch import Tensor

from adaptive_gnn.ir.expression import load
from adaptive_gnn.ir.operator import PRODUCT, accumulator, classic, operands_of
from adaptive_gnn.ir.reducers import NONE, SUM
from adaptive_gnn.ops import softmax as eager
from adaptive_gnn.ops.custom import library
from adaptive_gnn.ops.custom.edges import Recorded, Structure
from adaptive_gnn.ops.custom.operator import apply

_GRADIENT = repr(("mul", load(0), ("sub", load(1), load(2))))


def _run(structure: Structure, scores: list[Tensor]) -> Tensor:
    op = classic("copy", operands_of(scores, "e"), NONE, scores[0].dtype, "none")
    tensors = structure.operands(scores, "e")
    return structure.result(eager.softmax(op, structure.graph, tensors), "e")


def _fake(edges: Recorded, scores: list[Tensor]) -> Tensor:
    return scores[0].new_empty(scores[0].shape)


def _pull_back(
    ctx: Any, edges: Recorded, saved: Sequence[Tensor], grad: Tensor, wanted: Sequence[bool]
) -> list[Tensor]:
    (out,) = saved
    shape, real = out.shape[1:], accumulator(out.dtype)
    mean = apply(edges, repr(PRODUCT), (out, grad), "ee", shape, "v", SUM, real)
    return [apply(edges, _GRADIENT, (out, grad, mean), "eev", shape, "e", NONE, out.dtype)]


_softmax = library.define("softmax", "Tensor[] scores", "Tensor", _run, _fake)
library.differentiate(_softmax, lambda ctx, output, scores: [output], _pull_back)


def softmax(edges: Recorded, scores: Tensor) -> Tensor:
    out: Tensor = _softmax(*library.leading(edges), [scores])
    return out
