"""Cora, CiteSeer and PubMed, through a framework's own downloader."""

from __future__ import annotations

from pathlib import Path

from adaptive_gnn.tools.datasets import DatasetError, GraphData
from adaptive_gnn.tools.workloads.framework import Framework

NAMES = ("cora", "citeseer", "pubmed")


def load(framework: Framework, name: str, root: Path) -> GraphData:
    """One of `NAMES`, with its edges by destination. It is downloaded into `root` on first use."""
    try:
        edges, x, *targets = framework.read_planetoid(name, str(root))
    except ImportError as error:
        package = error.name or "scipy"
        raise DatasetError(
            f"{framework.name} needs another package to read {name}: pip install {package}"
        ) from error
    except (OSError, RuntimeError) as error:
        raise DatasetError(
            f"{framework.name} could not download {name} into {root} ({error}). Without a network, "
            f"give an .npz file, or set ADAPTIVE_GNN_DATA to a folder that holds {name}.npz"
        ) from error
    return GraphData(name, len(x), edges[:, edges[1].argsort(stable=True)], x, *targets)
