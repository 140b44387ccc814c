"""Stock PyG models, for `adaptive_gnn.tools.workloads` to train and time."""

from torch import Tensor
from torch_geometric.datasets import Planetoid

from adaptive_gnn.tools.workloads.framework import Framework
from adaptive_gnn_pyg import seams

from .models import Model

_NAMES = {name.lower(): name for name in ("Cora", "CiteSeer", "PubMed")}


def read_planetoid(name: str, root: str) -> list[Tensor]:
    data = Planetoid(root, _NAMES[name])[0]
    return [data.edge_index, data.x, data.y, data.train_mask, data.val_mask, data.test_mask]


FRAMEWORK = Framework("PyG", Model, lambda: seams.bindings().switch, read_planetoid)
