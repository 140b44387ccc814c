"""The point at which Dynamo hands a program to its back end."""

from __future__ import annotations

import sys
from typing import Any

from adaptive_gnn import import_hook
from adaptive_gnn.capture.seams import Override
from adaptive_gnn.device import mode
from adaptive_gnn.planning import policy

_MODULE = "torch._dynamo.output_graph"
_installed: list[Override] = []


def _state() -> tuple[bool, bool]:
    return mode.is_patched, policy.serves_every_size()


def _guard_state() -> None:
    from torch._dynamo.guards import install_guard
    from torch._dynamo.source import GlobalStateSource

    state = _state()

    def add_guard(guards: Any, _: Any) -> None:
        code, names = ["is_patched_alike()"], {"is_patched_alike": lambda: _state() == state}
        guards.add_python_lambda_leaf_guard_to_root(code, code, names, is_epilogue=False)

    install_guard(GlobalStateSource().make_guard(add_guard))


def _hook(_: str = "") -> None:
    owner = sys.modules[_MODULE].OutputGraph
    if _installed or not hasattr(owner, "call_user_compiler"):
        return
    original = owner.call_user_compiler

    def call_user_compiler(output: Any, module: Any, *args: Any, **kwargs: Any) -> Any:
        # A package is saved with its guards, for processes that may not be patched.
        is_saved = output.export or getattr(output, "package", None) is not None
        if mode.is_patched and not is_saved and mode.is_plain_compilation():
            from adaptive_gnn.capture import fx_fusion

            if fx_fusion.rewrite(module):
                _guard_state()
        return original(output, module, *args, **kwargs)

    _installed.append(Override(owner, "call_user_compiler", call_user_compiler))
    _installed[0].switch(True)


def install() -> None:
    """Without importing the compiler, which takes seconds."""
    if hasattr(sys.modules.get(_MODULE), "OutputGraph"):
        _hook()
    else:
        import_hook.after_import(_MODULE, _hook)


def uninstall() -> None:
    while _installed:
        _installed.pop().switch(False)
