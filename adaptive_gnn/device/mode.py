"""The circumstances of a call: who records it, and what PyTorch has switched on around it."""

from __future__ import annotations

from collections.abc import Callable
from enum import Enum
from typing import Any, TypeVar

import torch
from torch.autograd import forward_ad

from adaptive_gnn.device import scope

_F = TypeVar("_F", bound=Callable[..., Any])

is_compiling = torch.compiler.is_dynamo_compiling
is_deterministic = torch._C._get_deterministic_algorithms
replayed_step = scope.current

is_patched = False


class Mode(Enum):
    EAGER = "run as it is called"
    COMPILED = "traced by torch.compile, with sizes that may be symbolic"
    REPLAYED = "rehearsed or captured by replay, which has set a scope"
    CAPTURED = "recorded in a CUDA graph of the user's, whose replays we never see"


def of(tensor: torch.Tensor) -> Mode:
    """The mode of a call that works on this tensor."""
    if is_compiling():
        return Mode.COMPILED
    if replayed_step():
        return Mode.REPLAYED
    return Mode.CAPTURED if tensor.is_cuda and is_capturing() else Mode.EAGER


def is_capturing(device: int = 0) -> bool:
    """Whether launches go into anybody's CUDA graph, so that nothing can be waited for.

    ``device`` is the index of a GPU, or -1 for the host, whose work is never captured.
    """
    return device >= 0 and torch.cuda.is_current_stream_capturing()


def is_transformed() -> bool:
    """Whether ``torch.func`` or forward-mode differentiation is at work, which kernels escape."""
    return torch._C._are_functorch_transforms_active() or forward_ad._current_level >= 0


def is_intercepted() -> bool:
    """Whether a dispatch mode other than a replay's own is watching, which kernels escape too."""
    modes = torch._C._len_torch_dispatch_stack()
    return modes > 0 and modes > (step.dispatch_modes if (step := replayed_step()) else 0)


def is_in_backward() -> bool:
    return torch._C._current_graph_task_id() != -1


def _probe_saved_tensor_hooks(ignore_tracing: bool) -> object:
    """Older PyTorch only refuses to disable hooks that are in force; no two then count as equal."""
    autograd: Any = torch._C._autograd
    if autograd._saved_tensors_hooks_is_enabled():
        try:
            autograd._saved_tensors_hooks_disable("")
        except RuntimeError:
            return object()
        finally:
            autograd._saved_tensors_hooks_enable()
    return None


saved_tensor_hooks = getattr(
    torch._C._autograd, "_top_saved_tensors_default_hooks", _probe_saved_tensor_hooks
)
"""The hooks that intercept what autograd saves, such as a checkpoint's, or None."""


def must_repeat() -> bool:
    """Whether a call's route may not depend on earlier calls: in deterministic mode, and in a
    checkpoint, whose second run must be as its first."""
    return is_deterministic() or bool(saved_tensor_hooks(False))


def while_tracing(function: _F) -> _F:
    """``torch.compiler.assume_constant_result``, without the seconds that importing it takes.

    The compiler runs such a function for real, and takes the result as a constant.
    """
    function._dynamo_marked_constant = True  # type: ignore[attr-defined]
    return function


@while_tracing
def is_plain_compilation() -> bool:
    # Traced code cannot ask: PyTorch 2.11 answers is_exporting() with True under any compilation.
    return (
        hasattr(torch.Tag, "cudagraph_unsafe")
        and not torch.compiler.is_exporting()
        and not is_transformed()
    )


def takes_custom_ops() -> bool:
    """Whether a program is being recorded that runs in this process, and so may hold our ops."""
    return is_compiling() and is_plain_compilation()
