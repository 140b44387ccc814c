"""Expressions written in Python's notation."""

from __future__ import annotations

import ast
import math
from collections.abc import Sequence
from functools import cache
from typing import Any

from cupy_kernels.computation import Expr

_OPERATORS = {ast.Add: "add", ast.Sub: "sub", ast.Mult: "mul", ast.Div: "div"}
_COMPARISONS = {ast.Gt: "gt", ast.LtE: "le", ast.Eq: "eq"}
_MIRRORED = {ast.Lt: "gt", ast.GtE: "le"}
_NUMBERS = {
    "ROOT_HALF": math.sqrt(0.5),
    "ROOT_2_OVER_PI": math.sqrt(2 / math.pi),
    "ERF_SLOPE": 2 / math.sqrt(math.pi),
    "NORMAL_PEAK": 1 / math.sqrt(2 * math.pi),
}


def _read(node: Any, names: dict[str, Expr]) -> Expr:
    def apply(name: str, *arguments: Any) -> Expr:
        return (name, *[_read(argument, names) for argument in arguments])

    match node:
        case ast.Constant(int() | float() as number):
            return ("lit", float(number))
        case ast.Name(name):
            return names[name]
        case ast.NamedExpr(target, value):
            names[target.id] = _read(value, names)
            return names[target.id]
        case ast.UnaryOp(ast.USub(), operand):
            return apply("neg", operand)
        case ast.BinOp(left, operator, right):
            return apply(_OPERATORS[type(operator)], left, right)
        case ast.Compare(left, [operator], [right]) if type(operator) in _MIRRORED:
            return apply(_MIRRORED[type(operator)], right, left)
        case ast.Compare(left, [operator], [right]):
            return apply(_COMPARISONS[type(operator)], left, right)
        case ast.IfExp(test, body, otherwise):
            return apply("select", test, body, otherwise)
        case ast.Call(ast.Name(name), arguments):
            return apply(name, *arguments)
    raise ValueError(f"not part of a formula: {ast.unparse(node)}")


@cache
def formula(text: str, parameters: str) -> Expr:
    """The expression, in which ``("load", i)`` is the ``i``-th word of ``parameters``."""
    names: dict[str, Expr] = {name: ("lit", number) for name, number in _NUMBERS.items()}
    names |= {name: ("load", i) for i, name in enumerate(parameters.split())}
    return _read(ast.parse(text, mode="eval").body, names)


def substituted(expr: Expr, arguments: Sequence[Expr]) -> Expr:
    """A formula with expressions in the place of its parameters."""
    if expr[0] == "load":
        argument: Expr = arguments[expr[1]]
        return argument
    if expr[0] == "lit":
        return expr
    return (expr[0], *[substituted(part, arguments) for part in expr[1:]])
