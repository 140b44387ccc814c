"""Turns the framework integrations on and off."""

from __future__ import annotations

import importlib
import re
import sys
import threading
from contextlib import suppress
from types import ModuleType
from typing import Any

import torch

from adaptive_gnn import import_hook, reporting
from adaptive_gnn.device import mode
from adaptive_gnn.graph import records

_INTEGRATIONS = {
    "torch": "adaptive_gnn_torch.seams",
    "torch_geometric": "adaptive_gnn_pyg.seams",
    "dgl": "adaptive_gnn_dgl.seams",
    "torch_scatter": "adaptive_gnn_torch.scatter_seams",
    "torch_spline_conv": "adaptive_gnn_torch.spline_seams",
    "torch_cluster": "adaptive_gnn_torch.cluster_seams",
    "torch_sparse": "adaptive_gnn_torch.sparse_seams",
}
"""For each framework, a module with ``install()`` and ``uninstall()``, and with ``invalidate()``
if it keeps structure of its own."""

EXTENSIONS = {
    f"torch_{name}": f"adaptive_gnn_torch.stand_ins.{name}"
    for name in ("scatter", "sparse", "cluster", "spline_conv")
}
"""The package that stands in for each, where it is absent or fails to load."""
_FINDS_EXTENSIONS = "torch_geometric.typing"
"""With a stand-in it would send down other paths what already works without one."""

REPAIRS = dict.fromkeys(("dgl.graphbolt", "dgl.sparse"), "adaptive_gnn_dgl.repair")
"""For each module that may fail to import, one with ``rescue(module, error)``."""

for _name in ("dgl", "dgl.sparse"):  # patched or not
    import_hook.advise_on_failure(_name, "adaptive_gnn_dgl.importing")

_lock = threading.RLock()
_installed: dict[str, ModuleType] = {}
_ever_installed: set[ModuleType] = set()
"""An integration may keep what live objects depend on, and gives it up at a later call."""
_sample_on: torch.device | None = None
_stays_stock = False


class _Patch:
    """As a context manager, returns on exit to the state before the call that made it."""

    def __init__(self, before: dict[str, Any] | None) -> None:
        self._before = before

    def __enter__(self) -> None:
        return None

    def __exit__(self, *exception: object) -> None:
        if self._before is None:
            unpatch()
        else:
            patch(**self._before)

    def __repr__(self) -> str:
        return "<adaptive-gnn's patch>"

    def _ipython_display_(self) -> None:
        """A notebook's cell that ends in ``patch()`` shows nothing."""


def options() -> dict[str, Any] | None:
    """The arguments of the ``patch()`` that is in force, if one is."""
    return {"strict": reporting.strict, "sample_on": _sample_on} if mode.is_patched else None


def _device(sample_on: Any) -> torch.device | None:
    if sample_on is None:
        return None
    if not isinstance(sample_on, (str, torch.device)):
        raise TypeError(f"sample_on must be a device, its name or None, got {sample_on!r}")
    if not re.fullmatch(r"cpu|cuda(:\d+)?", str(sample_on)):
        raise ValueError(f"sample_on must be 'cpu', 'cuda' or 'cuda:N', got {sample_on!r}")
    return torch.device(sample_on)


def _import(name: str) -> None:
    """A stand-in is gone if another thread has just ended the patch."""
    with suppress(*(ImportError, KeyError) * import_hook.has_stood_in(name)):
        importlib.import_module(name)


def install(framework: str) -> None:
    """Patches a framework that has been imported, if the patch is on."""
    if mode.is_patched and framework not in _installed:
        # Outside the lock, as this waits for a thread that is in the middle of importing it.
        _import(framework)
        integration = importlib.import_module(_INTEGRATIONS[framework])
        with _lock:
            if mode.is_patched and framework not in _installed:
                integration.install()
                _installed[framework] = integration
                _ever_installed.add(integration)


def _rescue(module: ModuleType, error: Exception) -> None:
    importlib.import_module(REPAIRS[module.__name__]).rescue(module, error)


def _repair_imports() -> None:
    for name in REPAIRS:
        import_hook.on_failure(name, _rescue)


def stay_stock() -> None:
    """Makes :func:`patch` do nothing in this process, for good. DGL is still helped to import."""
    global _stays_stock
    with _lock:
        _stays_stock = True
        unpatch()


def patch(*, strict: bool = False, sample_on: str | torch.device | None = None) -> _Patch:
    """Runs PyG's and DGL's message passing and sampling, and plain graph code, on our kernels.

    It acts on the whole process, at once, and also works as ``with patch():``. Either framework
    may be imported before or after, but on a current PyTorch DGL imports only afterwards.

    Args:
        strict: serve small inputs too, and raise :class:`Unsupported` instead of falling back.
        sample_on: a GPU on which PyG's loaders sample data that is on the host. The edges are
            copied there, and features are read from pinned host memory.
    """
    global _sample_on
    if not isinstance(strict, bool):
        raise TypeError(f"strict must be True or False, got {strict!r}")
    with _lock:
        before = _Patch(options())
        if _stays_stock:
            return before
        mode.is_patched, reporting.strict, _sample_on = True, strict, _device(sample_on)
        _repair_imports()
        for name, package in EXTENSIONS.items():
            import_hook.stand_in(name, package)
        import_hook.hide_stand_ins_from(_FINDS_EXTENSIONS)
        for framework in _INTEGRATIONS:
            if sys.modules.get(framework) is None:
                import_hook.after_import(framework, install)
    for name in filter(import_hook.has_stood_in, EXTENSIONS):  # its functions are still held
        _import(name)
    for framework in _INTEGRATIONS:
        if sys.modules.get(framework) is not None:
            install(framework)
    return before


def unpatch() -> None:
    """Restores every original and frees cached structure. Models keep working."""
    with _lock:
        mode.is_patched = reporting.strict = False
        import_hook.cancel_all()
        invalidate()
        _installed.clear()
        for integration in _ever_installed:
            integration.uninstall()
        if _stays_stock:
            _repair_imports()


def invalidate() -> None:
    """Forgets all cached graph structure, and frees its memory."""
    records.invalidate()
    for integration in _installed.copy().values():
        if hasattr(integration, "invalidate"):
            integration.invalidate()
