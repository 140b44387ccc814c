"""The task of `sampled`, on the blocks of DGL's `DataLoader`."""

from __future__ import annotations

from itertools import pairwise
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional as F

import adaptive_gnn
from adaptive_gnn.tools.datasets import GraphData
from benchmarks.loops import Loop
from benchmarks.loops.sampled import BATCH_SIZE, CLASSES, FANOUTS, FEATURES, task

with adaptive_gnn.patch():  # on a current PyTorch, DGL imports only under the patch
    import dgl
    import dgl.nn


class Net(nn.Module):
    def __init__(self, width: int) -> None:
        super().__init__()
        sizes = pairwise([FEATURES, width, width, CLASSES])
        self.layers = nn.ModuleList(dgl.nn.SAGEConv(a, b, "mean") for a, b in sizes)

    def forward(self, blocks: list[Any], x: Tensor) -> Tensor:
        for number, (layer, block) in enumerate(zip(self.layers, blocks, strict=True)):
            x = layer(block, x.relu() if number else x)
        return x


def sage(graph: GraphData, width: int) -> Loop:
    dgl.seed(0)
    np.random.seed(0)  # by which DGL shuffles
    edge_index, x, y, seeds = task(graph)
    g = dgl.graph(tuple(edge_index.int()), num_nodes=graph.num_nodes)
    g.create_formats_()
    sampler = dgl.dataloading.NeighborSampler(FANOUTS[::-1])
    options = {"batch_size": BATCH_SIZE, "shuffle": True, "device": graph.device}
    loader = dgl.dataloading.DataLoader(g, seeds.int(), sampler, **options)
    model = Net(width).to(graph.device)
    optimizer = torch.optim.Adam(model.parameters())

    def train(blocks: list[Any], features: Tensor, labels: Tensor) -> float:
        optimizer.zero_grad()
        loss = F.cross_entropy(model(blocks, features), labels)
        loss.backward()
        optimizer.step()
        return loss.item()

    return Loop(lambda: ((blocks, x[given], y[asked]) for given, asked, blocks in loader), train)
