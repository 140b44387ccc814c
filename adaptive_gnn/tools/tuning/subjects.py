"""The operators to measure: what common layers run, forward and backward."""

from __future__ import annotations

import random
from typing import NamedTuple, TypeVar

import torch

from adaptive_gnn.ir.expression import leaky_relu, load, relu
from adaptive_gnn.ir.lowering import lower, simplified
from adaptive_gnn.ir.operator import Operand, Operator, Shape, describe
from adaptive_gnn.ir.reducers import NONE, PUBLIC
from adaptive_gnn.ops.softmax import stages
from cupy_kernels.computation import Expr

_T = TypeVar("_T")
_A, _B, _C = map(load, range(3))
_SCORE = leaky_relu(("add", _A, _B), ("const", 0))
_DTYPES = {torch.float32: 14, torch.bfloat16: 3, torch.float16: 2, torch.float64: 1}
_WIDTHS = {1: 1, 4: 1, 7: 1, 16: 4, 32: 2, 47: 1, 64: 6, 100: 1, 128: 3, 256: 4, 602: 1, 1024: 1}
_GRIDS = {(1, 16): 1, (2, 32): 1, (4, 16): 1, (4, 64): 1, (8, 2): 1, (8, 8): 3, (8, 32): 2}
_HEADS = {1: 2, 4: 1, 8: 3}


class _Class(NamedTuple):
    weight: int
    expr: Expr
    sides: str
    """A capital is an operand with one value per head, or per row where there are no heads."""
    reduce: str
    has_heads: bool = False
    ties: str = "none"


CLASSES = {
    "sum": _Class(5, _A, "u", "sum"),
    "weighted sum": _Class(6, ("mul", _A, _B), "uE", "sum"),
    "weighted heads": _Class(5, ("mul", _A, _B), "uE", "sum", has_heads=True),
    "mean": _Class(3, _A, "u", "mean"),
    "max": _Class(2, _A, "u", "max", ties="share"),
    "argmax": _Class(1, _A, "u", "max", ties="first"),
    "plain max": _Class(1, _A, "u", "max"),
    "scatter": _Class(2, _A, "e", "sum"),
    "edge features": _Class(1, relu(("add", _A, _B)), "ue", "sum"),
    "gated": _Class(1, ("mul", ("sigmoid", ("add", _A, _B)), _C), "uvu", "sum"),
    "difference": _Class(1, ("sub", _A, _B), "uv", "none"),
    "dot": _Class(2, ("mul", _A, _B), "uv", "dot"),
    "dot of heads": _Class(1, ("mul", _A, _B), "uv", "dot", has_heads=True),
    "softmax": _Class(3, _A, "e", "softmax"),
    "attention": _Class(5, _SCORE, "uv", "softmax"),
}


class Subject(NamedTuple):
    name: str
    op: Operator


def _pick(weights: dict[_T, int], rng: random.Random) -> _T:
    return rng.choices(list(weights), list(weights.values()))[0]


def operators_of(name: str, shape: Shape, dtype: torch.dtype) -> list[Operator]:
    """The kernels of one class at one width, forward and backward."""
    _, expr, sides, reduce, _, ties = CLASSES[name]
    narrow = (*shape[:-1], 1)
    operands = tuple(Operand(s.lower(), narrow if s.isupper() else shape, dtype) for s in sides)
    if reduce in ("none", "dot", "softmax"):
        out_shape = narrow if reduce == "dot" else shape
        op = describe(expr, operands, shape, "e", NONE, out_shape, dtype)
    else:
        op = describe(expr, operands, shape, "v", PUBLIC[reduce], shape, dtype, ties)
    forward, gradients = [op], op.gradients(torch.int32)
    if reduce == "softmax":
        *forward, gradients = stages(op)
    elif op.reduce.is_extreme and ties == "none":
        gradients = ()
    operators = forward + [gradient.operator for gradient in gradients if gradient]
    return [op if lower(op) else simplified(op) for op in operators]


def draw_subject(rng: random.Random, name: str | None = None) -> Subject:
    name = name or _pick({name: kind.weight for name, kind in CLASSES.items()}, rng)
    if CLASSES[name].has_heads:
        shape: Shape = _pick(_GRIDS, rng)
    else:
        shape = (_pick(_HEADS if CLASSES[name].reduce == "softmax" else _WIDTHS, rng),)
    return Subject(name, rng.choice(operators_of(name, shape, _pick(_DTYPES, rng))))
