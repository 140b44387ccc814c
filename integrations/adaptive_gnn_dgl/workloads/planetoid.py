"""Cora, CiteSeer and PubMed as DGL reads them."""

import dgl.data
import torch

_KEYS = ("feat", "label", "train_mask", "val_mask", "test_mask")


def read_planetoid(name: str, root: str) -> list[torch.Tensor]:
    graph = getattr(dgl.data, f"{name.capitalize()}GraphDataset")(raw_dir=root, verbose=False)[0]
    return [torch.stack(graph.edges()).long(), *(graph.ndata[key] for key in _KEYS)]
