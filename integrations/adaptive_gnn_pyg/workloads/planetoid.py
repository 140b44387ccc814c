"""Cora, CiteSeer and PubMed through PyG's own downloader."""

from __future__ import annotations

from pathlib import Path

from torch_geometric.datasets import Planetoid

from adaptive_gnn.tools.datasets import DatasetError, GraphData

_NAMES = {name.lower(): name for name in ("Cora", "CiteSeer", "PubMed")}


def load_planetoid(name: str, root: Path) -> GraphData | None:
    """The dataset, downloaded into `root` on first use, or None if Planetoid has no such name."""
    if name.lower() not in _NAMES:
        return None
    try:
        data = Planetoid(str(root), _NAMES[name.lower()])[0]
    except ImportError as error:
        raise DatasetError(
            f"PyG needs another package to read {name}: pip install {error.name or 'scipy'}"
        ) from error
    except OSError as error:
        raise DatasetError(
            f"PyG could not download {name} into {root} ({error}). Without a network, give an "
            f".npz file, or set ADAPTIVE_GNN_DATA to a folder that holds {name.lower()}.npz"
        ) from error
    edge_index = data.edge_index[:, data.edge_index[1].argsort(stable=True)]
    masks = data.train_mask, data.val_mask, data.test_mask
    return GraphData(name.lower(), data.num_nodes, edge_index, data.x, data.y, *masks)
