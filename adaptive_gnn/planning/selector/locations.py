"""Where the selector's files are."""

from __future__ import annotations

import re
from pathlib import Path

from adaptive_gnn.device.devices import Gpu
from cupy_kernels import disk_cache

SHIPPED_FOLDER = Path(__file__).parent / "models"
SHIPPED_CAPABILITIES: tuple[int, ...] = (90,)
"""The GPU families with a model in the package. The list tells a lost file from none."""


def shipped_name(capability: int) -> str:
    return f"sm_{capability}.model"


def shipped_model(gpu: Gpu) -> Path | None:
    """That of the nearest family."""
    nearest = min(SHIPPED_CAPABILITIES, key=lambda own: abs(own - gpu.capability), default=None)
    return None if nearest is None else SHIPPED_FOLDER / shipped_name(nearest)


def _own(gpu: Gpu, suffix: str) -> Path:
    # The slices of a partitioned GPU may share a name.
    name = "-".join(re.findall(r"[a-z0-9]+", gpu.name.lower()))
    return disk_cache.directory() / "selector" / f"{name}-{gpu.sms}{suffix}"


def tuned_model(gpu: Gpu) -> Path:
    return _own(gpu, ".model")


def tuned_timings(gpu: Gpu) -> Path:
    return _own(gpu, ".timings")


def winners(gpu: Gpu, version: int) -> Path:
    return _own(gpu, f".{version}.winners")


def decisions(gpu: Gpu, version: int, model: str) -> Path:
    return _own(gpu, f".{version}.{model}.decisions")
