"""One mini-batch training of SAGE, in plain PyTorch, so that only the loader differs."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import NamedTuple

import dgl
import numpy as np
import torch
from torch import Tensor, nn
from torch.nn.functional import cross_entropy, normalize
from torch_geometric.data import Data
from torch_geometric.loader import NeighborLoader

import adaptive_gnn as ag
from adaptive_gnn.tools.datasets import GraphData
from benchmarks.sampling import layers
from benchmarks.sampling.reference import Layer, Reference

EPOCHS, FANOUTS, BATCH_SIZE = 30, (5, 5), 32


class Batch(NamedTuple):
    nodes: Tensor
    hops: Sequence[tuple[Tensor, Tensor, int]]
    """For each layer of the model: sources, destinations, and the number of rows that it gives."""
    layers: Callable[[], list[Layer]]
    x: Tensor | None = None
    y: Tensor | None = None
    """Both, from a loader that reads them itself."""


Loader = Callable[[GraphData, Tensor], Callable[[], Iterator[Batch]]]


def dgl_loader(data: GraphData, seeds: Tensor) -> Callable[[], Iterator[Batch]]:
    g = dgl.graph(tuple(data.edge_index), num_nodes=data.num_nodes)
    sampler = dgl.dataloading.NeighborSampler(list(FANOUTS))
    loader = dgl.dataloading.DataLoader(g, seeds, sampler, batch_size=BATCH_SIZE, shuffle=True)

    def convert(nodes: Tensor, _: Tensor, blocks: list) -> Batch:
        hops = [(*block.edges(), block.num_dst_nodes()) for block in blocks]
        return Batch(nodes, hops, lambda: layers.of_dgl(blocks))

    return lambda: (convert(*triple) for triple in loader)


def _of_pyg(batch: Data) -> Batch:
    (src, dst), first = batch.edge_index, batch.num_sampled_edges[0]
    hops = [(src, dst, len(batch.n_id)), (src[:first], dst[:first], batch.batch_size)]
    return Batch(batch.n_id, hops, lambda: layers.of_subgraph(batch, "new"), batch.x, batch.y)


def pyg_loader(data: GraphData, seeds: Tensor) -> Callable[[], Iterator[Batch]]:
    graph = Data(edge_index=data.edge_index, num_nodes=data.num_nodes)
    loader = NeighborLoader(graph, list(FANOUTS), seeds, batch_size=BATCH_SIZE, shuffle=True)
    return lambda: map(_of_pyg, loader)


@contextmanager
def stored(data: GraphData) -> Iterator[Loader]:
    """Gives a loader over a store of this graph."""
    assert data.x is not None
    with TemporaryDirectory() as folder:
        inputs = data.edge_index, normalize(data.x), data.y
        store = ag.storage.convert(Path(folder, "store"), *inputs, progress=False)

        def block_loader(data: GraphData, seeds: Tensor) -> Callable[[], Iterator[Batch]]:
            options: dict = {"seed": None, "device": data.device}
            loader = ag.storage.BlockLoader(store, seeds, FANOUTS, BATCH_SIZE, **options)
            return lambda: (_of_pyg(batch.to_pyg()) for batch in loader)

        yield block_loader


class _Sage(nn.Module):
    def __init__(self, inputs: int, width: int, classes: int) -> None:
        super().__init__()
        self.layers = nn.ModuleList([nn.Linear(inputs, 2 * width), nn.Linear(width, 2 * classes)])

    def forward(self, x: Tensor, hops: Sequence[tuple[Tensor, Tensor, int]]) -> Tensor:
        for number, (layer, (src, dst, rows)) in enumerate(zip(self.layers, hops, strict=True)):
            own, sent = layer(torch.dropout(x.relu(), 0.5, self.training) if number else x).chunk(
                2, 1
            )
            sums = own.new_zeros(rows, own.size(1)).index_add(0, dst, sent.index_select(0, src))
            counts = own.new_zeros(rows).index_add_(0, dst, own.new_ones(len(dst)))
            x = own[:rows] + sums / counts.clamp(min=1)[:, None]
        return x


def accuracies(data: GraphData, loader: Loader, width: int, runs: int) -> list[float]:
    """On the test nodes after the last epoch, with whole neighbourhoods. One for each seed.

    Without unit features and a decaying rate, seeds differ by far more than samplers could.
    """
    x, y, train, test = data.x, data.y, data.train_mask, data.test_mask
    if x is None or y is None or train is None or test is None:
        raise ValueError(f"{data.name} lacks features, labels, or training and test nodes")
    (src, dst), scores = data.edge_index, []
    x, labelled = normalize(x), train.nonzero().squeeze(1)
    sampled = next(loader(data, labelled)()).layers()
    seeds = sampled[0].nodes[sampled[0].frontier]
    Reference(dst, src, data.num_nodes).check_layers(seeds, sampled, FANOUTS)
    for seed in range(runs):
        torch.manual_seed(seed)
        np.random.seed(seed)  # DGL shuffles with it
        dgl.seed(seed)
        model = _Sage(x.size(1), width, int(y.max()) + 1).to(data.device)
        optimizer = torch.optim.Adam(model.parameters(), lr=0.01, weight_decay=5e-4)
        decay = torch.optim.lr_scheduler.LinearLR(optimizer, 1, 0, EPOCHS)
        epoch = loader(data, labelled)
        for _ in range(EPOCHS):
            for nodes, hops, _, rows, labels in epoch():
                logits = model(x[nodes] if rows is None else rows, hops)
                labels = y[nodes[: len(logits)]] if labels is None else labels[: len(logits)]
                optimizer.zero_grad()
                cross_entropy(logits, labels).backward()
                optimizer.step()
            decay.step()
        with torch.no_grad():
            predicted = model.eval()(x, [(src, dst, data.num_nodes)] * 2).argmax(1)
        scores.append(float((predicted == y)[test].float().mean()))
    return scores
