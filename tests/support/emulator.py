"""Runs the real CUDA sources on the host, with the launch geometry that the product computes."""

import ctypes
import hashlib
import os
import re
import shutil
import subprocess
import tempfile
from array import array
from functools import cache
from pathlib import Path

import pytest

from adaptive_gnn.device import devices, launcher
from cupy_kernels import runtime
from cupy_kernels.schedule import BLOCK_THREADS

HERE = Path(__file__).parent
BUILDS = Path(tempfile.gettempdir(), f"adaptive-gnn-emulator-{os.getuid()}")
KERNEL_FLAGS = [
    "-ffp-contract=off",
    "-fsanitize=alignment,signed-integer-overflow,bounds",
    "-fsanitize-undefined-trap-on-error",
    "-fvisibility=hidden",  # kernels share names, and must not share code or shared memory
    # The rest shortens the build. The C library is in the process already.
    *("-fno-exceptions", "-fno-rtti", "-fno-asynchronous-unwind-tables", "-fno-use-linker-plugin"),
    *("-w", "-nostdlib", "-lgcc"),
]


def build(text, flags):
    library = BUILDS / f"{hashlib.sha256((text + repr(flags)).encode()).hexdigest()}.so"
    if not library.exists():
        BUILDS.mkdir(exist_ok=True, mode=0o700)
        draft = library.with_suffix(f".{os.getpid()}")
        command = ["g++", "-std=c++17", "-shared", "-fPIC", "-xc++", "-", *flags, "-o", draft]
        compiled = subprocess.run(command, input=text, text=True, capture_output=True)
        assert compiled.returncode == 0, compiled.stderr
        draft.replace(library)
    return library


@cache
def run_grid():
    library = build((HERE / "warps.cpp").read_text(), ["-O2", "-U_FORTIFY_SOURCE"])
    function = ctypes.PyDLL(library, ctypes.RTLD_GLOBAL).run_grid
    function.argtypes = [ctypes.c_void_p, ctypes.c_void_p, *[ctypes.c_uint] * 3]
    function.restype = ctypes.c_bool
    return function


@cache
def load(source, device):
    """Stands in for ``cupy_kernels.runtime.load``."""
    grid = run_grid()
    entry = f"""
        #pragma GCC visibility push(default)
        extern "C" int argument_bytes() {{ return sizeof(Args); }}
        extern "C" void entry(const void* words) {{ {source.name}(*(const Args*)words); }}
    """
    text = (HERE / "host.h").read_text() + source.text + entry
    library = ctypes.PyDLL(build(text, KERNEL_FLAGS))
    together = BLOCK_THREADS if re.search(r"^ +SHARED ", source.text, re.MULTILINE) else 32

    def launch(blocks, stream, words):
        assert blocks > 0
        assert library.argument_bytes() == 8 * len(words)
        packed = array("q", words)
        finished = grid(library.entry, packed.buffer_info()[0], blocks, BLOCK_THREADS, together)
        assert finished, "some lanes wait for others that have left"

    return launch


def emulated(monkeypatch):
    """The body of a fixture under which CPU tensors go to the CUDA sources."""
    if shutil.which("g++") is None:
        pytest.skip("the host emulator needs g++")
    monkeypatch.setattr(devices, "KERNEL_DEVICE", "cpu")
    monkeypatch.setattr(runtime, "load", load)
    yield "cpu"
    launcher.load.cache_clear()
