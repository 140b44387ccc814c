"""Says what to do about a DGL that does not import. It imports nothing of DGL's itself."""

from __future__ import annotations

import sys
import traceback

import torch

from adaptive_gnn.device import mode
from adaptive_gnn.patching import REPAIRS
from adaptive_gnn.tools.cli import installation

_LAST_PYTHON_WITH_A_WHEEL = (3, 12)
_UNDECLARED = ("packaging", "pandas")


def _how_to_install() -> str:
    """A bare ``pip install dgl`` takes release 0.1 where it finds no wheel of a later one."""
    if sys.version_info[:2] <= _LAST_PYTHON_WITH_A_WHEEL:
        return f"Install it with: {installation.pip('install', 'dgl>=2.1,<2.5', *_UNDECLARED)}"
    this, last = (".".join(map(str, v[:2])) for v in (sys.version_info, _LAST_PYTHON_WITH_A_WHEEL))
    return (
        f"PyPI has no wheel of DGL 2 for Python {this}. Make an environment with Python {last} "
        f"(for example `python{last} -m venv .venv`), and install adaptive-gnn with its `dgl` "
        "extra there."
    )


def _outdated_release() -> str | None:
    version = installation.version_of("dgl") or ""
    return version if version.startswith(("0.", "1.")) else None


def _is_repaired_by_the_patch(error: Exception) -> bool:
    frames = traceback.walk_tb(error.__traceback__)
    return any(frame.f_globals.get("__name__") in REPAIRS for frame, _ in frames)


def advice(name: str, error: Exception | None) -> ImportError | None:
    """For `adaptive_gnn.import_hook.advise_on_failure`."""
    if error is None:
        absent = ModuleNotFoundError(f"No module named 'dgl'. {_how_to_install()}", name=name)
        return absent if name == "dgl" else None
    cause = f"({type(error).__name__}: {error})"
    if version := _outdated_release():
        return ImportError(f"DGL {version} is too old {cause}. {_how_to_install()}", name=name)
    if isinstance(error, ModuleNotFoundError) and error.name in _UNDECLARED:
        command = installation.pip("install", *_UNDECLARED)
        message = f"{error}, which DGL needs. Install it with: {command}"
        return ModuleNotFoundError(message, name=error.name)
    if not mode.is_patched and _is_repaired_by_the_patch(error):
        return ImportError(
            f"{name} does not load by itself on PyTorch {torch.__version__} {cause}. "
            f"Call adaptive_gnn.patch() before `import {name}`, "
            "or start the script with `adaptive-gnn run`.",
            name=name,
        )
    return None
