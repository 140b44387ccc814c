"""Small graphs to batch, and a comparison of everything that can be seen of the batches."""

import numpy as np
import torch
from torch_geometric.data import Data, HeteroData, InMemoryDataset
from torch_geometric.data.data import BaseData
from torch_geometric.data.storage import BaseStorage

import adaptive_gnn as ag


def molecule(i):
    """Some have no nodes, and some no edges."""
    nodes = (5 * i + 3) % 7
    edges = nodes * ((i + 1) % 3)
    return Data(
        x=torch.randn(nodes, 3),
        edge_index=torch.randint(max(nodes, 1), (edges, 2)).t(),
        edge_attr=torch.randn(edges, 2),
        y=torch.tensor([i]),
    )


def typed(i):
    graph, atoms = HeteroData(y=torch.tensor([i])), molecule(i)
    graph["atom"].x, graph["ring"].num_nodes = atoms.x, 9 + i
    graph["ring"].charge = torch.randn(9 + i)
    graph["atom", "bond", "atom"].update({k: atoms[k] for k in ("edge_index", "edge_attr")})
    graph["atom", "in", "ring"].edge_index = atoms.edge_index.flip(0)
    return graph


def in_memory(graphs):
    dataset = InMemoryDataset()
    dataset.data, dataset.slices = dataset.collate(graphs)
    return dataset


def molecules(count=24):
    return in_memory([molecule(i) for i in range(count)])


def ran(operator):
    """The routes that the report lists for it."""
    rows = ag.report().to_dict()["operators"]
    return {row["schedule"] for row in rows if row["operator"] == operator}


def _form(tensor):
    strides = [step for step, size in zip(tensor.stride(), tensor.shape, strict=True) if size > 1]
    memory = (strides, tensor.untyped_storage().nbytes()) if tensor.numel() else None
    is_plain = type(tensor) is torch.Tensor
    return tensor.dtype, tensor.shape, tensor.device, tensor.requires_grad, is_plain and memory


def assert_identical(found, expected):
    assert type(found) is type(expected)
    if isinstance(found, torch.Tensor):
        assert _form(found) == _form(expected)
        assert torch.equal(found, expected)
    elif isinstance(found, np.ndarray):
        assert np.array_equal(found, expected)
    elif isinstance(found, BaseData):
        assert all(store._parent() is found for store in found.stores)
        assert_identical(vars(found), vars(expected))
    elif isinstance(found, BaseStorage):
        assert_identical(*({**vars(store), "_parent": None} for store in (found, expected)))
    elif isinstance(found, dict):
        assert list(found) == list(expected)
        assert_identical(list(found.values()), list(expected.values()))
    elif isinstance(found, (list, tuple)):
        for pair in zip(found, expected, strict=True):
            assert_identical(*pair)
    else:
        assert found == expected
