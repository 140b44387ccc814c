"""What DGL's seams share."""

from __future__ import annotations

import importlib
from functools import partial
from typing import Any

from adaptive_gnn.capture.seams import Seam

opaque = partial(Seam, is_opaque=True)
"""A seam on a function that calls DGL's library, which ``torch.compile`` cannot trace."""


def module(name: str) -> Any:
    """A module of DGL's, even one that is shadowed by a function of the same name."""
    return importlib.import_module(f"dgl.{name}")
