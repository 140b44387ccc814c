"""The process-wide and thread-wide switches that a capture freezes."""

from __future__ import annotations

import re
from collections.abc import Callable, Iterator
from functools import partial
from typing import Any

import torch
from torch.autograd import forward_ad

from adaptive_gnn import patching

_C: Any = torch._C

if hasattr(_C, "_get_fp32_precision_getter"):  # the older getters raise once its setter is used
    _PLACES = (("cuda", "matmul"), ("cuda", "conv"), ("cuda", "rnn"))
    _PRECISION = [partial(_C._get_fp32_precision_getter, *place) for place in _PLACES]
else:
    _PRECISION = [_C._get_float32_matmul_precision, _C._get_cudnn_allow_tf32]

_BACK_END_SETTING = re.compile(
    r"_get_(?!.*tf32)(cudnn|cublas|blas|linalg|deterministic|sm_carveout|\w*sdp)\w*"
)


def _back_end_settings() -> Iterator[Callable[[], Any]]:
    """Those by which PyTorch's C++ picks kernels. Each release adds a few."""
    for name in filter(_BACK_END_SETTING.fullmatch, dir(_C)):
        try:
            getattr(_C, name)()
        except (TypeError, RuntimeError):  # it takes arguments, or this build lacks it
            continue
        yield getattr(_C, name)


_hooks = getattr(_C._autograd, "_top_saved_tensors_default_hooks", None)  # from PyTorch 2.8 on

_SWITCHES: tuple[Callable[[], Any], ...] = (
    torch.is_grad_enabled,
    torch.is_inference_mode_enabled,
    torch.is_anomaly_enabled,
    torch.get_default_dtype,
    partial(torch.is_autocast_enabled, "cuda"),
    partial(torch.get_autocast_dtype, "cuda"),
    partial(torch.is_autocast_enabled, "cpu"),
    partial(torch.get_autocast_dtype, "cpu"),
    _C._is_torch_function_enabled,
    *([partial(_hooks, False)] if _hooks else []),
    *_back_end_settings(),
    *_PRECISION,
    patching.options,
)


_GETTER = re.compile(r"(?!.*(?:autocast_[cgix]\w\w_|tracing))(\w*?)(?:get|is)_(\w+)")


def _other_settings() -> Iterator[Callable[[], Any]]:
    for name in dir(_C):
        found = _GETTER.fullmatch(name)
        if found and any(hasattr(_C, f"{start}set_{found[2]}") for start in (found[1], "_")):
            yield getattr(_C, name)


_ALWAYS_READ = [getattr(switch, "func", switch) for switch in _SWITCHES]
_OTHER_SETTINGS = {id(getter): getter for getter in _other_settings() if getter not in _ALWAYS_READ}


def is_other_setting(function: Any) -> bool:
    """Whether it reads a setting that matters only to a step whose Python code asks for it."""
    return id(function) in _OTHER_SETTINGS and ask(function) is not TypeError


def ask(getter: Callable[[], Any]) -> Any:
    try:
        return getter()
    except (TypeError, RuntimeError) as error:
        return type(error)


def read() -> list[Any]:
    return [switch() for switch in _SWITCHES]


def is_enclosed() -> bool:
    """Whether something else wants to see the step's operations, which a replay would hide."""
    return bool(
        _C._len_torch_dispatch_stack()
        or _C._are_functorch_transforms_active()
        or _C._is_tracing()
        or forward_ad._current_level >= 0
    )


def function_modes() -> list[Any]:
    """The active modes, as of ``torch.set_default_device``. They count as part of the step."""
    return [_C._get_function_stack_at(i) for i in range(_C._len_torch_function_stack())]
