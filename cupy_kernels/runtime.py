"""Loads kernels through CuPy and launches them."""

from __future__ import annotations

import tempfile
import threading
from array import array
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import cache
from pathlib import Path

from cupy_kernels import diagnosis
from cupy_kernels.errors import KernelError
from cupy_kernels.schedule import BLOCK_THREADS
from cupy_kernels.source import Source

Launch = Callable[[int, int, list[int]], None]
"""``launch(blocks, stream, words)``; the 64-bit words are the kernel's one struct argument."""

failures: dict[int, KernelError] = {}
"""For each device, the first kernel that could not be compiled or loaded."""

_INVALID_CONTEXT = 201
_loading = threading.RLock()
_loaded: dict[tuple[Source, int], Launch] = {}
"""Kept for good, since any CUDA graph may hold one."""


@cache
def missing_requirement() -> str | None:
    """Why kernels cannot be compiled here, or None if they can."""
    try:
        from cupy_backends.cuda.libs import nvrtc
    except Exception as error:  # noqa: BLE001 - a broken installation raises what it likes
        if isinstance(error, ModuleNotFoundError) and str(error.name).startswith("cupy_backends"):
            return "CuPy is not installed"
        return f"CuPy does not import ({diagnosis.first_line(error)})"
    try:
        nvrtc.getVersion()
    except Exception as error:  # noqa: BLE001
        return f"CuPy cannot load NVRTC ({diagnosis.first_line(error)})"
    return None


@cache
def stream_waiter() -> Callable[[int], None]:
    """Waits for a raw stream of the current device."""
    from cupy_backends.cuda.api.runtime import streamSynchronize

    wait: Callable[[int], None] = streamSynchronize
    return wait


@contextmanager
def _diagnosed(source: Source, device: int) -> Iterator[None]:
    nvrtc_release = None
    try:
        if missing := missing_requirement():
            raise KernelError(missing, diagnosis.install_hint())
        from cupy_backends.cuda.libs import nvrtc

        nvrtc_release = nvrtc.getVersion()[0]
        yield
    except KernelError as error:
        failures.setdefault(device, KernelError(*error.args))  # a copy keeps no frames alive
        raise
    except Exception as error:
        explained = diagnosis.explained(source.name, error, nvrtc_release)
        failures.setdefault(device, explained)
        raise KernelError(*explained.args) from error


def try_compiling(source: Source, device: int, capability: int) -> None:
    """Fails as :func:`load` would in compiling, but leaves the device untouched."""
    with _loading, _diagnosed(source, device):
        from cupy_kernels.compiler import compile_source

        compile_source(source, capability)


def compile_ahead(source: Source, capability: int) -> None:
    """Onto the disk. It keeps no other thread from loading, and a failure is noted nowhere."""
    from cupy_kernels.compiler import compile_source

    compile_source(source, capability)


def load(source: Source, device: int) -> Launch:
    """Compiles a kernel for ``device``, which must be current whenever the result is called.

    Raises:
        KernelError: for whatever goes wrong. It is noted in ``failures`` too.
    """
    if (source, device) not in _loaded:
        with _loading, _diagnosed(source, device):
            if (source, device) not in _loaded:
                _loaded[source, device] = _load(source, device)
    return _loaded[source, device]


def _load(source: Source, device: int) -> Launch:
    import cupy
    from cupy_backends.cuda.api import driver

    from cupy_kernels.compiler import compile_source

    with cupy.cuda.Device(device) as current, tempfile.TemporaryDirectory() as folder:
        # The driver reads a private copy of the verified bytes, which no other process can change.
        path = Path(folder, "kernel")
        path.write_bytes(compile_source(source, int(current.compute_capability)))
        function = cupy.RawModule(path=str(path)).get_function(source.name).kernel

    def launch(blocks: int, stream: int, words: list[int]) -> None:
        # The first word is the driver's list of arguments: one pointer, to the words after it.
        packed = array("q", [0, *words])
        address = packed.buffer_info()[0]
        packed[0] = address + 8
        call = (function.ptr, blocks, 1, 1, BLOCK_THREADS, 1, 1, 0, stream, address, 0)
        try:
            driver.launchKernel(*call)
        except driver.CUDADriverError as error:
            if error.status != _INVALID_CONTEXT:
                raise
            # A thread that has made no CUDA call yet, such as autograd's, has no context.
            cupy.cuda.runtime.setDevice(device)
            cupy.cuda.runtime.free(0)
            driver.launchKernel(*call)

    return launch
