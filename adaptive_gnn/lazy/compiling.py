"""Gives values to the lazy arguments of a compiled function before its guards look at them.

The compiler only ever sees plain tensors, since to look at a lazy one computes it. But its guards
compare types without asking the tensor, so each later call would be compiled anew.
"""

from __future__ import annotations

from collections.abc import Callable
from types import ModuleType
from typing import Any

from torch._guards import TracingContext

_DEPTH = 3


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
    """Call when the compiler looks at a tensor of this ``kind``.

    Each later call of what it compiles will first ``make_plain`` its arguments, and what they hold.
    """
    from torch._dynamo.exc import RestartAnalysis
    from torch._dynamo.guards import install_guard
    from torch._dynamo.source import GlobalStateSource
    from torch._dynamo.variables.builder import VariableBuilder

    # An older compiler has by now taken the tensor for some other object, so it starts again.
    builders: Any = VariableBuilder._type_dispatch()
    if kind not in builders:
        builders[kind] = lambda builder, value: builder._wrap(make_plain(value))
        raise RestartAnalysis(restart_reason="a lazy message")

    def add(builder: Any, _: Any) -> None:
        code = ["visit(L)"]
        names = {"visit": lambda arguments: _visit(arguments, make_plain, _DEPTH)}
        builder.add_python_lambda_leaf_guard_to_root(code, code, names, is_epilogue=False)

    install_guard(GlobalStateSource().make_guard(add))
