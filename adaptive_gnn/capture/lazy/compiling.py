"""Gives values to the lazy arguments of a compiled function before its guards look at them.

The compiler only ever sees plain tensors, since to look at a lazy one computes it. But its guards
compare types without asking the tensor, so each later call would be compiled anew.
"""

from __future__ import annotations

from collections.abc import Callable
from types import CodeType, ModuleType
from typing import Any
from weakref import WeakSet

from torch import Tensor
from torch._guards import TracingContext

_DEPTH = 3
_functions: WeakSet[CodeType] = WeakSet()
"""The compiled functions that have met a lazy tensor."""


def is_compiler_looking() -> bool:
    return TracingContext.try_get() is not None


def _visit(value: Any, visit: Callable[[Any], Any], depth: int) -> bool:
    visit(value)
    if depth and not isinstance(value, type | ModuleType):
        items = value if isinstance(value, list | tuple | dict) else getattr(value, "__dict__", ())
        for item in list(items.values() if isinstance(items, dict) else items):
            _visit(item, visit, depth - 1)
    return True


def meet(kind: type, make_plain: Callable[[Any], Any]) -> None:
    """Teaches the compiler a ``kind`` of tensor, and has it start again if that was news to it.

    Whatever is compiled of a function that has once met one will first ``make_plain`` its
    arguments, and what they hold.
    """
    from torch._dynamo.exc import RestartAnalysis
    from torch._dynamo.guards import install_guard
    from torch._dynamo.source import GlobalStateSource
    from torch._dynamo.symbolic_convert import tls
    from torch._dynamo.variables.builder import VariableBuilder

    if tracer := getattr(tls, "current_tx", None):
        _functions.add(tracer.output.root_tx.f_code)
    builders: Any = VariableBuilder._type_dispatch()
    if kind in builders:
        return
    build_tensor = builders[Tensor]

    def add_guard(guards: Any, _: Any) -> None:
        code = ["visit(L)"]
        names = {"visit": lambda arguments: _visit(arguments, make_plain, _DEPTH)}
        guards.add_python_lambda_leaf_guard_to_root(code, code, names, is_epilogue=False)

    def build(builder: Any, value: Any) -> Any:
        function = builder.tx.output.root_tx.f_code
        if type(value) is kind:
            _functions.add(function)
        if function in _functions:  # the tensor may have been made plain on its way here
            install_guard(GlobalStateSource().make_guard(add_guard))
        return build_tensor(builder, make_plain(value))

    builders[kind] = builders[Tensor] = build
    raise RestartAnalysis(restart_reason="a lazy message")
