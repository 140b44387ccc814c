"""Compiles CPU kernels for this machine. That takes milliseconds, so nothing is kept on disk."""

from __future__ import annotations

import ctypes
import os
import threading
import weakref
from collections.abc import Callable, Hashable
from functools import cache, lru_cache
from typing import Any

from llvmlite import binding as llvm

Kernel = Callable[[int, int, int], None]
"""Runs without the GIL. Its machine code lives as long as the object, and so outlasts any call."""

_SIGNATURE = ctypes.CFUNCTYPE(None, ctypes.c_int64, ctypes.c_int64, ctypes.c_int64)
lock = threading.RLock()
"""Held around all work in LLVM."""
if hasattr(os, "register_at_fork"):  # a child must not inherit LLVM in the middle of a compilation
    os.register_at_fork(
        before=lock.acquire, after_in_parent=lock.release, after_in_child=lock.release
    )

_unused_engines: list[Any] = []
"""Those of dead kernels, which die on any thread and without the lock."""


def _host_machine() -> Any:
    llvm.initialize_native_target()
    llvm.initialize_native_asmprinter()
    try:
        features = llvm.get_host_cpu_features().flatten()
    except RuntimeError:
        features = ""
    target = llvm.Target.from_triple(llvm.get_process_triple())
    return target.create_target_machine(llvm.get_host_cpu_name(), features, opt=2, jit=True)


@cache
def _code_generator() -> Any:
    """Shared, since a machine that has generated code holds far more memory than the code."""
    return _host_machine()


def _object_code(text: str) -> bytes:
    machine = _code_generator()
    # LLVM keeps every type and constant for as long as their context.
    with llvm.create_context() as context, llvm.parse_assembly(text, context) as module:
        module.triple, module.data_layout = machine.triple, str(machine.target_data)
        module.verify()
        passes = llvm.create_new_module_pass_manager()
        passes.add_sroa_pass()
        passes.add_simplify_cfg_pass()
        passes.add_loop_rotate_pass()
        passes.run(module, llvm.create_pass_builder(machine, llvm.PipelineTuningOptions(2)))
        code: bytes = machine.emit_object(module)
    return code


def compile_module(module: Any) -> Kernel:
    """The function ``kernel`` of an LLVM module."""
    text = str(module)
    with lock:
        while _unused_engines:
            _unused_engines.pop().close()
        code = llvm.ObjectFileRef.from_data(_object_code(text))
        engine = llvm.create_mcjit_compiler(llvm.parse_assembly(""), _host_machine())
        engine.add_object_file(code)
        engine.finalize_object()
        kernel: Kernel = _SIGNATURE(engine.get_function_address("kernel"))
    weakref.finalize(kernel, _unused_engines.append, engine)
    return kernel


@lru_cache(maxsize=256)
def compile_kernel(build: Callable[[Any], Any], variant: Hashable) -> Kernel:
    """The kernel in the LLVM module ``build(variant)``, for a family that has few variants."""
    return compile_module(build(variant))
