"""Cora, CiteSeer and PubMed through DGL's own downloader."""

from __future__ import annotations

from pathlib import Path

import dgl.data
import torch

from adaptive_gnn.tools.datasets import DatasetError, GraphData

_KEYS = ("feat", "label", "train_mask", "val_mask", "test_mask")


def load_planetoid(name: str, root: Path) -> GraphData | None:
    """The dataset, downloaded into `root` on first use, or None if DGL has no such name."""
    name = name.lower()
    if name not in ("cora", "citeseer", "pubmed"):
        return None
    dataset = getattr(dgl.data, f"{name.capitalize()}GraphDataset")
    try:
        graph = dataset(raw_dir=str(root), verbose=False)[0]
    except (OSError, RuntimeError) as error:
        raise DatasetError(
            f"DGL could not download {name} into {root} ({error}). Without a network, give an "
            f".npz file, or set ADAPTIVE_GNN_DATA to a folder that holds {name}.npz"
        ) from error
    edges = torch.stack(graph.edges()).long()
    edges = edges[:, edges[1].argsort(stable=True)]
    return GraphData(name, graph.num_nodes(), edges, *(graph.ndata[key] for key in _KEYS))
