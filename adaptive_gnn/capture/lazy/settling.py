"""Gives the step that stands for a call the conventions of the installed PyTorch."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

from torch import Tensor

from adaptive_gnn.capture.lazy import calls
from adaptive_gnn.ir.expression import load
from adaptive_gnn.ops import conventions
from cupy_kernels.computation import Expr
from cupy_kernels.formulas import substituted

_PARAMETERS = tuple(map(load, range(4)))


def with_other_operands(
    step: calls.Step, function: Any, args: tuple[Any, ...], kwargs: dict[str, Any]
) -> Callable[..., Tensor]:
    """The same call, as a function of the step's operands."""

    def hidden(value: Any) -> Any:
        return object() if any(value is operand for operand in step.operands) else value

    args, kwargs = tuple(map(hidden, args)), {key: hidden(v) for key, v in kwargs.items()}
    again = calls.read(function, args, kwargs)
    assert again is not None

    def call(*tensors: Tensor) -> Tensor:
        given = dict(zip(map(id, again.operands), tensors, strict=True))
        named = {key: given.get(id(value), value) for key, value in kwargs.items()}
        positional = [given.get(id(value), value) for value in args]
        run = getattr(Tensor, function) if isinstance(function, str) else function
        out: Tensor = run(*positional, **named)
        return out

    return call


def settled(
    step: calls.Step,
    function: Any,
    args: tuple[Any, ...],
    kwargs: dict[str, Any],
    setting: conventions.Setting,
) -> calls.Step | None:
    """``step`` was read from this call. None if no expression gives PyTorch's answers for it."""
    count = len(step.operands)
    expr = step.build(*_PARAMETERS[: count + len(step.constants)])

    def question() -> Callable[..., Expr] | None:
        constants = step.constants_for(setting.dtype)
        if constants is None:
            return None
        kinks = constants if step.compares else ()
        if expr[0] == "softplus" and constants[0]:
            kinks = (constants[1] / constants[0],)
        call = with_other_operands(step, function, args, kwargs)
        found = conventions.matching(call, expr, count, constants, kinks, setting)
        if found is None:
            return None
        return step.build if found == expr else lambda *values: substituted(found, values)

    subject = (function, expr, conventions.kind_of(step.constants))
    build = conventions.remembered(subject, setting, question)
    return None if build is None else calls.Step(build, *step[1:])
