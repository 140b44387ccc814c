"""Puts Python functions in the place of ATen's kernels."""

from __future__ import annotations

import sys
import warnings
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import torch
from torch import Tensor
from torch._C import DispatchKey

from adaptive_gnn.device import availability, mode
from cupy_kernels.errors import KernelError

AUTOGRAD = ("AutogradCPU", "AutogradCUDA")
INFERENCE = "BackendSelect"
"""Inference mode skips autograd's keys, but not this one."""

_after, _frame = torch._C._dispatch_keyset_full_after, sys._getframe
_frames: Any = torch._C._dynamo.eval_frame
_in_inference_mode = torch.is_inference_mode_enabled


class Kernel(NamedTuple):
    operator: str
    serve: Callable[..., Tensor | None]
    """Gets the innermost Python frame, if the thread has one, and then the operator's arguments.
    None leaves the call to stock code."""
    keys: tuple[str, ...] = (*AUTOGRAD, INFERENCE)


def obstacle() -> str | None:
    if hasattr(torch.library, "get_kernel") and hasattr(_frames, "set_code_exec_strategy"):
        return None
    return f"PyTorch {torch.__version__} does not lend out its kernels"


def _untraced(function: Callable[..., Any]) -> Callable[..., Any]:
    """``torch.compiler.disable``, without its cost on each call or the seconds of its import."""
    skip = _frames._FrameAction.SKIP
    _frames.set_code_exec_strategy(function.__code__, _frames._FrameExecStrategy(skip, skip))
    return function


def _onward(keys: Any, key: str) -> Any:
    """The keys that lead to stock's kernel, past our other one. ``AutogradOther`` still has that
    of autograd."""
    if key == INFERENCE:
        return keys & _after(DispatchKey.BackendSelect)
    if key in AUTOGRAD:
        keys = (keys & _after(DispatchKey.AutogradOther)).add(DispatchKey.AutogradOther)
    return keys.remove(DispatchKey.BackendSelect)


def _overload(kernel: Kernel) -> Any:
    name, _, overload = kernel.operator.partition(".")
    return getattr(getattr(torch.ops.aten, name), overload or "default")


def _in_place_of(kernel: Kernel, key: str) -> Callable[..., Any]:
    serve, is_always = kernel.serve, key != INFERENCE
    name, operator = kernel.operator.partition(".")[0], _overload(kernel)
    stock, onward = operator._handle.redispatch_boxed, dict[int, Any]()
    if key not in (*AUTOGRAD, INFERENCE):  # only where we must, since this one keeps the GIL
        stock = torch.library.get_kernel(operator, key).call_boxed

    def run(keys: Any, *args: Any, **kwargs: Any) -> Any:
        if mode.is_patched and (is_always or _in_inference_mode()):
            try:
                if (out := serve(_frame().f_back, *args, **kwargs)) is not None:
                    return out
            except KernelError as error:
                availability.give_way(name, error)
        if (rest := onward.get(bits := keys.raw_repr())) is None:
            rest = onward[bits] = _onward(keys, key)
        return stock(rest, *args, **kwargs)

    return _untraced(run)


class Overrides:
    """From when it is made until it is removed. Without the patch it passes every call on."""

    def __init__(self, kernels: Sequence[Kernel]) -> None:
        self._kernels = kernels
        runs = [(k.operator, key, _in_place_of(k, key)) for k in kernels for key in k.keys]
        self._library = torch.library.Library("aten", "IMPL")
        with warnings.catch_warnings():
            warnings.simplefilter("ignore")  # that a kernel is overridden
            for operator, key, run in runs:
                self._library.impl(operator, run, key, with_keyset=True, allow_override=True)

    def remove(self) -> None:
        self._library._destroy()
        # The compiler's dispatcher would go on to call the empty keys, and so drop gradients.
        for kernel in self._kernels:
            _overload(kernel)._dispatch_cache.clear()
