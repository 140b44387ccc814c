"""A TorchScript function that only scatters runs from its Python source, where we see the call.

It has no arithmetic for TorchScript to fuse, and none that Python would do otherwise.
"""

from __future__ import annotations

import dis
from collections.abc import Callable, Iterator
from types import CodeType, FunctionType
from typing import Any

import torch

from adaptive_gnn.capture.lazy.tensor import Lazy
from adaptive_gnn.capture.seams import Declined, Seam
from adaptive_gnn.ir.operator import PLAIN_TYPES
from adaptive_gnn_torch import scatter

_SOURCE = "_adaptive_gnn_source"
_SCATTERS = {f"aten::{kernel.operator.partition('.')[0]}" for kernel in scatter.KERNELS}
_ARRANGEMENTS = {"prim::If", "prim::Loop", "prim::unchecked_cast"} | {
    f"aten::{name}"
    for name in ("zeros", "new_zeros", "zeros_like", "expand", "expand_as", "unsqueeze", "view")
}
_BUILTINS = {"int", "len", "list", "range"}
_ARGUMENTS = {*PLAIN_TYPES, Lazy, int, bool, type(None)}
"""TorchScript passes these on as they are, whereas it copies a list."""


def _steps_on_tensors(block: Any) -> Iterator[str]:
    for node in block.nodes():
        if any("Tensor" in str(output.type()) for output in node.outputs()):
            yield node.kind()
        for inner in node.blocks():
            yield from _steps_on_tensors(inner)


def _stands_alone(source: FunctionType) -> bool:
    """Whatever else it names may have changed since it was compiled, or differ in Python."""
    code, names = source.__code__, source.__globals__
    used = {step.argval for step in dis.get_instructions(code) if step.opname == "LOAD_GLOBAL"}
    return (
        not code.co_freevars
        and CodeType not in map(type, code.co_consts)  # a comprehension has names of its own
        and "is_scripting" not in code.co_names
        and all(names[name] is torch if name in names else name in _BUILTINS for name in used)
    )


def _source_of(function: Any) -> FunctionType | None:
    source = getattr(function, "_torchdynamo_inline", None)
    if type(source) is not FunctionType or hasattr(source, "__wrapped__"):
        return None
    if not _stands_alone(source) or str(function.schema.returns[0].type) != "Tensor":
        return None
    steps = set(_steps_on_tensors(function.graph))
    return source if steps & _SCATTERS and steps <= _SCATTERS | _ARRANGEMENTS else None


def _call(original: Callable[..., Any], function: Any, /, *args: Any, **kwargs: Any) -> Any:
    if _SOURCE not in (notes := vars(function)):
        notes[_SOURCE] = _source_of(function)
    if (
        (source := notes[_SOURCE]) is None
        or not _ARGUMENTS.issuperset(map(type, (*args, *kwargs.values())))
        or torch._C._is_torch_function_mode_enabled()  # such as a default device
    ):
        return original(function, *args, **kwargs)
    try:
        return source(*args, **kwargs)
    except (IndexError, TypeError):  # which TorchScript raises as other types
        raise Declined from None


SEAM = Seam(torch.jit.ScriptFunction, "__call__", _call)
