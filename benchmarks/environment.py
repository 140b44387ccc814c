"""The machine, versions and commit that every record carries, and the settings of every run."""

from __future__ import annotations

import functools
import gc
import math
import platform
import subprocess
from importlib import metadata
from pathlib import Path
from typing import Any
from unittest import mock

import torch
import torch_geometric

from adaptive_gnn import reporting
from adaptive_gnn.planning import policy
from benchmarks.case import Record


@functools.cache
def describe(device: torch.device) -> Record:
    on_gpu = device.type == "cuda"
    return {
        "device": torch.cuda.get_device_name(device) if on_gpu else _processor(),
        "device_type": device.type,
        "versions": {
            "python": platform.python_version(),
            "torch": str(torch.__version__),
            "pyg": torch_geometric.__version__,
            **({"cuda": torch.version.cuda} if on_gpu else {}),
            **_installed(("cupy-cuda12x", "cupy-cuda13x", "cupy") if on_gpu else ("llvmlite",)),
        },
    }


def as_after_many_steps() -> None:
    """Before a steady time. The report looks at the stack only for its first calls."""
    for table in (reporting.operator_calls, reporting.fallback_calls):
        for tally in table.values():
            tally.look_rarely()


def without_contests() -> Any:
    """They would go on for longer than a case is timed."""
    return mock.patch.object(policy, "CONTESTED_WORK", math.inf)


def prepare(device: torch.device) -> None:
    """Pay the costs that would otherwise fall on whichever contender runs first."""
    if device.type == "cuda":
        torch.cuda.set_device(device)
        torch.backends.cuda.matmul.allow_tf32 = True
    layer = torch.nn.Linear(64, 64, device=device)
    layer(torch.ones(64, 64, device=device, requires_grad=True)).sum().backward()
    torch.optim.Adam(layer.parameters()).step()
    # Collections between cases then skip the many objects that the imports made.
    gc.freeze()


def is_usable(device: torch.device) -> bool:
    """A kernel fault ruins the CUDA context for good."""
    try:
        if device.type == "cuda":
            torch.cuda.synchronize(device)
    except RuntimeError:
        return False
    return True


def current_commit() -> str:
    command = ["git", "-C", str(Path(__file__).parent), "describe", "--always", "--dirty"]
    try:
        return subprocess.run(command, capture_output=True, text=True, check=True).stdout.strip()
    except (OSError, subprocess.CalledProcessError):
        return "unknown"


def _processor() -> str:
    cpuinfo = Path("/proc/cpuinfo")
    lines = cpuinfo.read_text().splitlines() if cpuinfo.exists() else []
    names = (line.partition(":")[2].strip() for line in lines if line.startswith("model name"))
    return f"{next(names, platform.machine())}, {torch.get_num_threads()} threads"


def _installed(names: tuple[str, ...]) -> dict[str, str]:
    return {name: found.version for name in names for found in metadata.distributions(name=name)}
