"""Carries the patch into the interpreters that a script starts, and their counts back."""

from __future__ import annotations

import importlib.util
import json
import os
import sys
from pathlib import Path

import adaptive_gnn as ag
from adaptive_gnn import patching
from adaptive_gnn.tools.cli import shared_counts

_PACKAGES = ("adaptive_gnn", "cupy_kernels", "adaptive_gnn_pyg", "adaptive_gnn_dgl")


def _roots() -> list[str]:
    """Where a checkout that was never installed has our packages."""
    specs = map(importlib.util.find_spec, _PACKAGES)
    return sorted({str(Path(spec.origin).parents[1]) for spec in specs if spec and spec.origin})


def patch_children(*, strict: bool, counts: Path | None) -> None:
    """A forked child inherits the patch. A new interpreter runs ``startup/sitecustomize.py``."""
    options = json.dumps({"strict": strict, "counts": counts and str(counts)})
    os.environ["ADAPTIVE_GNN_RUN"] = "\n".join(
        [sys.prefix, str(sys.hexversion), options, *_roots()]
    )
    paths = [str(Path(__file__).with_name("startup")), os.environ.get("PYTHONPATH")]
    os.environ["PYTHONPATH"] = os.pathsep.join(filter(None, paths))
    if counts:
        shared_counts.write_in_forks(counts)


def join_run(options: str) -> None:
    """Turns the patch on in a new interpreter, just before it imports PyG or DGL."""
    chosen = json.loads(options)
    if patching.options() is None:
        ag.patch(strict=chosen["strict"])
    if chosen["counts"]:
        shared_counts.write_from_now_on(Path(chosen["counts"]))
        shared_counts.write_in_forks(Path(chosen["counts"]))
