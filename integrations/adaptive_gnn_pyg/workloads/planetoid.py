"""Cora, CiteSeer and PubMed as PyG reads them."""

from torch import Tensor
from torch_geometric.datasets import Planetoid

_NAMES = {name.lower(): name for name in ("Cora", "CiteSeer", "PubMed")}


def read_planetoid(name: str, root: str) -> list[Tensor]:
    data = Planetoid(root, _NAMES[name])[0]
    return [data.edge_index, data.x, data.y, data.train_mask, data.val_mask, data.test_mask]
