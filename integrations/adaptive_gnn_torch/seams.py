"""Every place at which PyTorch itself is patched."""

from __future__ import annotations

from adaptive_gnn import reporting
from adaptive_gnn.capture import dispatcher
from adaptive_gnn.capture.lazy import functions
from adaptive_gnn.capture.lazy.tensor import HANDLERS
from adaptive_gnn_torch import (
    compiler,
    evidence,
    gather,
    kernels,
    products,
    scatter,
    scripts,
    sites,
)

functions.register()
HANDLERS.update(gather.HANDLERS | scatter.HANDLERS)

_KERNELS = (*gather.KERNELS, *scatter.KERNELS, *products.KERNELS)
_installed: list[kernels.Overrides] = []


def install() -> None:
    compiler.install()
    reporting.skipped_seams.pop("torch", None)
    if reason := kernels.obstacle():
        reporting.skipped_seams["torch"] = {"gathers, scatters and sparse products": reason}
        return
    scripts.SEAM.switch(True)
    if not _installed:
        _installed.append(kernels.Overrides(_KERNELS))


def uninstall() -> None:
    compiler.uninstall()
    scripts.SEAM.switch(False)
    if _installed and dispatcher.is_removal_safe():
        _installed.pop().remove()


def invalidate() -> None:
    sites.forget()
    evidence.forget()
