"""Names the cause of a kernel that does not compile or load, and what to do about it."""

from __future__ import annotations

import sys

from cupy_kernels.errors import KernelError

OLDEST_GPU = 70
"""Volta. The kernels that combine the pieces of a row need its memory model."""

_OUT_OF_MEMORY = 2
_OLD_DRIVER = (35, 222, 803, 804)
"""CUDA's codes for a driver that is older than the runtime, than the PTX, or than its library."""


def cupy_extra() -> str:
    """The extra whose CuPy matches the CUDA version of the PyTorch in this process."""
    version = getattr(sys.modules.get("torch.version"), "cuda", None) or "13"
    return "cu12" if version.startswith("12") else "cu13"


def install_hint(extra: str | None = None) -> str:
    extra = extra or cupy_extra()
    return (
        f"uninstall any other CuPy, and install the {extra} extra of adaptive-gnn: "
        f'pip install ".[{extra}]" in its folder'
    )


def first_line(error: BaseException) -> str:
    lines = [line.strip() for line in str(error).splitlines() if line.strip("= ")]
    complaints = [line for line in lines if "error:" in line.lower() or "error  " in line]
    return next(iter(complaints + lines), type(error).__name__)


def check_capability(capability: int, oldest_target: int, nvrtc: int) -> None:
    if capability < OLDEST_GPU:
        reason = f"the kernels need sm_{OLDEST_GPU} (Volta) or later, and a GPU is sm_{capability}"
        raise KernelError(reason, "use a newer GPU; CUDA_VISIBLE_DEVICES can hide this one")
    if capability < oldest_target:
        fix = f"take a PyTorch that is built for CUDA 12, {install_hint('cu12')}"
        raise KernelError(f"NVRTC {nvrtc} does not compile for this GPU (sm_{capability})", fix)


def explained(name: str, error: Exception, nvrtc: int | None) -> KernelError:
    """``nvrtc`` is the major version of the NVRTC that CuPy has found."""
    status = getattr(error, "status", None)
    if nvrtc is None or f"cu{nvrtc}" != cupy_extra() or isinstance(error, ImportError):
        fix = install_hint()
    elif status in _OLD_DRIVER:
        fix = f"update NVIDIA's driver to the newest for CUDA {nvrtc}"
    elif status == _OUT_OF_MEMORY:
        fix = "leave some of the GPU's memory free"
    elif isinstance(error, OSError):
        fix = "set TMPDIR to a folder that can be written"
    else:
        fix = "install CuPy and NVRTC again, or update the driver; `adaptive-gnn doctor` checks"
    return KernelError(f"the kernel {name} does not compile or load ({first_line(error)})", fix)
