"""Whether our kernels can run on a device, and what happens where they cannot."""

from __future__ import annotations

import warnings
from contextlib import suppress
from functools import cache

import torch

from adaptive_gnn import reporting
from adaptive_gnn.device import mode
from cupy_kernels import diagnosis, runtime
from cupy_kernels.errors import KernelError
from cupy_kernels.source import ids_source

_usable: set[torch.device | str] = set()
_to_warn_of: KernelError | None = None
_warned: dict[str, object] = {}


def obstacle(device: torch.device | str) -> str | None:
    """Why no back end serves this device, or None. ``"cuda"`` stands for every visible GPU."""
    global _to_warn_of
    if device in _usable and not runtime.failures:
        return None
    kind = torch.device(device).type
    if kind == "cpu":
        _usable.add(device)
        return None
    if kind != "cuda" or torch.version.hip:
        return f"no kernels for this {kind} device"
    if found := problem(device):
        _to_warn_of = found
    return found.reason if found else None


def problem(device: torch.device | str) -> KernelError | None:
    """What keeps the kernels off a GPU. One is tried at first, and any that fails later counts."""
    if missing := runtime.missing_requirement():
        return KernelError(missing, diagnosis.install_hint())
    index = torch.device(device).index
    gpus = range(torch.cuda.device_count()) if index is None else [index]
    if device not in _usable and torch.cuda.is_available():
        # Loading would end a capture, or take memory on a GPU that this process does not use.
        may_load = not mode.is_capturing()
        for gpu in gpus:
            is_in_use = index is not None or torch._C._cuda_hasPrimaryContext(gpu)
            _probe(gpu, may_load and is_in_use)
        if may_load and runtime.failures.keys().isdisjoint(gpus):
            _usable.add(device)
    return next(filter(None, map(runtime.failures.get, gpus)), None)


@cache
def _probe(gpu: int, loads: bool) -> None:
    """With a kernel that nearly every program needs."""
    source = ids_source("survey_ids", "int64")
    major, minor = torch.cuda.get_device_capability(gpu)
    with suppress(KernelError):  # the runtime keeps it
        runtime.try_compiling(source, gpu, 10 * major + minor)
        if loads:
            runtime.load(source, gpu)


def warn_once_of_missing_kernels() -> None:
    """Of the last :func:`obstacle`."""
    this_call = object()
    if _to_warn_of and _warned.setdefault("by", this_call) is this_call:
        message = f"adaptive-gnn leaves GPU work to stock code: {_to_warn_of}"
        warnings.warn(message, RuntimeWarning, stacklevel=2)


def give_way(where: str, error: KernelError) -> None:
    """Notes that a call whose kernel has failed goes on without it; raises in strict mode."""
    global _to_warn_of
    if reporting.strict:
        raise error
    reporting.fall_back(where, error.reason)
    _to_warn_of = KernelError(*error.args)
    warn_once_of_missing_kernels()


def is_past_stock() -> bool:
    """Whether the caller may be one that cannot turn to stock code: backward, or the patch."""
    return mode.is_in_backward() or mode.is_patched


@mode.while_tracing
def has_kernels(device_type: str) -> bool:
    """For ``torch.compile``, which knows only the kind of a device."""
    reason = obstacle(device_type)
    if reason and device_type == "cuda":
        warn_once_of_missing_kernels()
    return reason is None
