"""What is installed on this machine, and the commands that install more."""

from __future__ import annotations

import shlex
import subprocess
import sys
from importlib import metadata

from cupy_kernels import diagnosis

_CUPY_PACKAGES = {"cu12": "cupy-cuda12x", "cu13": "cupy-cuda13x"}


def version_of(distribution: str) -> str | None:
    try:
        return metadata.version(distribution)
    except metadata.PackageNotFoundError:
        return None


def pip(*arguments: str) -> str:
    """A pip command for this very interpreter, ready to paste into a shell."""
    return shlex.join([sys.executable, "-m", "pip", *arguments])


def installed_cupy() -> dict[str, str]:
    names = ("cupy", "cupy-cuda11x", *_CUPY_PACKAGES.values())
    return {name: version for name in names if (version := version_of(name))}


def cupy_fix() -> str:
    """The command that leaves exactly one CuPy, built for PyTorch's CUDA version."""
    wanted, present = _CUPY_PACKAGES[diagnosis.cupy_extra()], installed_cupy()
    if not present:
        return pip("install", wanted)
    if list(present) == [wanted]:
        nvrtc = {"cu12": "nvidia-cuda-nvrtc-cu12", "cu13": "nvidia-cuda-nvrtc==13.*"}
        return pip("install", "--upgrade", wanted, nvrtc[diagnosis.cupy_extra()])
    # The CuPy packages overwrite one another's files, so all have to go first.
    return f"{pip('uninstall', '-y', *present)} && {pip('install', wanted)}"


def driver_gpus() -> list[str]:
    """The GPUs that NVIDIA's driver lists, whether or not PyTorch can use them."""
    command = ["nvidia-smi", "--query-gpu=name,driver_version", "--format=csv,noheader"]
    try:
        done = subprocess.run(command, capture_output=True, text=True, check=True, timeout=20)
    except (OSError, subprocess.SubprocessError):
        return []
    return [line.replace(", ", ", driver ") for line in done.stdout.splitlines() if line.strip()]
