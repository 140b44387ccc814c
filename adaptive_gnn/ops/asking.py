"""Puts a question to the installed PyTorch without the program around it noticing."""

from __future__ import annotations

from collections.abc import Callable
from concurrent.futures import Future
from threading import Thread
from typing import Any, TypeVar

import torch
from torch import Tensor
from torch.utils._python_dispatch import TorchDispatchMode

T = TypeVar("T")


def apart(question: Callable[[], T]) -> T:
    """Runs it in a new thread, which has none of the caller's modes, hooks, autocast or tracing."""
    answer: Future[T] = Future()

    def run() -> None:
        try:
            answer.set_result(question())
        except BaseException as error:  # noqa: BLE001  # the caller gets it
            answer.set_exception(error)

    thread = Thread(target=run, name="adaptive-gnn asks PyTorch")
    thread.start()
    thread.join()
    return answer.result()


def gradient(out: Tensor, grad: Tensor, leaf: Tensor) -> Tensor:
    """Of a short computation that broadcasts nothing. The result can be differentiated again.

    Autograd's engine is left out. Anomaly detection would refuse a NaN there, and its thread for a
    GPU may be the very one that waits for this answer, as when a checkpoint runs again.
    """

    def through(step: Any, grad: Tensor | None) -> Tensor:
        if step is None or grad is None:
            return torch.zeros_like(leaf)
        if hasattr(step, "variable"):
            return grad if step.variable is leaf else torch.zeros_like(leaf)
        grads = step(grad)
        pairs = zip(step.next_functions, [grads] if torch.is_tensor(grads) else grads, strict=True)
        return sum([through(earlier, g) for (earlier, _), g in pairs], torch.zeros_like(leaf))

    return through(out.grad_fn, grad)


class AsInductor(TorchDispatchMode):
    """Inductor has its own formulas for some operations, and they may treat NaN otherwise."""

    def __torch_dispatch__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        from torch._inductor.decomposition import select_decomp_table

        formula, kwargs = select_decomp_table().get(func), kwargs or {}
        result = formula(*args, **kwargs) if formula else NotImplemented
        return func(*args, **kwargs) if result is NotImplemented else result
