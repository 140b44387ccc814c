"""The GraphSAINT samplers. PyG's own code draws the nodes and the walks, from our ``adj``."""

from __future__ import annotations

import copy
from collections.abc import Callable
from functools import partial
from typing import Any

import torch
from torch import Tensor
from torch_geometric import typing
from torch_geometric.loader import (
    GraphSAINTEdgeSampler,
    GraphSAINTNodeSampler,
    GraphSAINTSampler,
    graph_saint,
)

from adaptive_gnn import checks
from adaptive_gnn.capture.seams import Seam
from adaptive_gnn.device.streams import publish
from adaptive_gnn.sampling import arguments
from adaptive_gnn.sampling.randomness import Key
from adaptive_gnn.sampling.subgraphs import induced
from adaptive_gnn.sampling.walks import walk
from adaptive_gnn_pyg.rebinding import lent
from adaptive_gnn_pyg.sampling import placement, workers
from adaptive_gnn_pyg.sampling.features import Features, sliced, take
from adaptive_gnn_pyg.sampling.placement import HOST
from adaptive_gnn_pyg.sampling.sorted_edges import OPERATOR, SortedEdges
from adaptive_gnn_pyg.sampling.validation import BadArgument, checked_edges


def _is_ours(sampler: Any) -> bool:
    return isinstance(sampler.adj, SortedEdges)


def initialise(
    original: Callable[..., Any], self: Any, data: Any, batch_size: int, *args: Any, **kwargs: Any
) -> None:
    stock = partial(original, self)
    if data.edge_index is None:
        return stock(data, batch_size, *args, **kwargs)  # which refuses it
    place, size = placement.place_for(data.edge_index.device), data.num_nodes
    if placement.leaves_to(typing.WITH_TORCH_SPARSE and data.edge_index.is_cpu, place):
        placement.note_left("GraphSAINTSampler", "torch-sparse")
        return stock(data, batch_size, *args, **kwargs)
    place.note_obstacle("GraphSAINTSampler")
    arguments.positive(batch_size, "batch_size")
    checks.size(getattr(self, "walk_length", 0), "walk_length")
    edges = checked_edges(data.edge_index, (size, size))
    if isinstance(self, (GraphSAINTNodeSampler, GraphSAINTEdgeSampler)) and not edges.numel():
        raise BadArgument(f"{type(self).__name__} draws edges, but the graph has none")
    adj, on_host = SortedEdges.of(edges.to(place.device), size), copy.copy(data)
    on_host.edge_index = edges.cpu()
    self._features, self._carrier = Features(place), workers.PatchCarrier()
    with lent(graph_saint, SparseTensor=lambda **_: adj):
        stock(on_host, batch_size, *args, **kwargs)
    self.data = data
    if self.sample_coverage > 0:
        if (len(self.node_norm), len(self.edge_norm)) != (self.N, self.E):
            raise BadArgument(f"{self._filename} in save_dir was made for another graph")
        self.node_norm = publish(self.node_norm.to(place.device))
        self.edge_norm = publish(self.edge_norm.to(place.device))


def sample_edge_ends(original: Callable[..., Any], self: Any, batch_size: int) -> Tensor:
    """Stock code draws a random number for every edge, for each of the draws."""
    if not _is_ours(self):
        return original(self, batch_size)
    (totals, total), (row, col, _) = self.adj.tickets, self.adj.coo()
    draws = placement.moved(torch.randint(total, (batch_size, 1), device=HOST), row.device)
    chosen = torch.searchsorted(totals, draws, right=True)
    return torch.cat([col[chosen], row[chosen]], dim=1)


def collate(original: Callable[..., Any], self: Any, data_list: Any) -> Any:
    if not _is_ours(self):
        return original(self, data_list)
    ((nodes, adj),) = data_list
    row, col, edges = adj.coo()
    batch = type(self.data)()
    batch.num_nodes, batch.edge_index = len(nodes), torch.stack([row, col])
    data, skip = self._features.of(self.data), ("edge_index", "num_nodes")
    for key, value in sliced(data, (self.N, self.E), nodes, edges, skip):
        batch[key] = value
    if self.sample_coverage > 0:
        batch.node_norm, batch.edge_norm = take(self.node_norm, nodes), take(self.edge_norm, edges)
    return self._features.deliver(batch)


def compute_norm(original: Callable[..., Any], self: Any) -> tuple[Tensor, Tensor]:
    """PyG's estimate, from whole epochs that together cover each node ``sample_coverage`` times."""
    if not _is_ours(self):
        return original(self)
    steps, goal = arguments.positive(self.num_steps, "num_steps"), self.N * self.sample_coverage
    row, _, edge_ids = self.adj.coo()
    node_hits, edge_hits = row.new_zeros(self.N), row.new_zeros(self.E)
    subgraphs = covered = 0
    title = "Compute GraphSAINT normalization"
    with graph_saint.tqdm(desc=title, total=goal, disable=not self.log) as progress:
        while covered < goal or subgraphs % steps:
            nodes, adj = self[subgraphs % steps]
            node_hits[placement.moved(nodes, row.device)] += 1
            edge_hits[adj.storage.value()] += 1
            subgraphs, covered = subgraphs + 1, covered + len(nodes)
            progress.update(len(nodes))
    source_hits = torch.empty_like(row).scatter_(0, edge_ids, node_hits[row])
    edge_norm = (source_hits.float() / edge_hits).clamp(max=1e4).nan_to_num(nan=0.1)
    node_norm = subgraphs / node_hits.float().clamp(min=0.1) / self.N
    return node_norm.cpu(), edge_norm.cpu()


def _warm_up(sampler: Any) -> None:
    """Loads the kernels and builds the tables here, or each worker would in each epoch."""
    first = sampler.adj.storage.row()[:1]
    induced(sampler.adj.lists, first)
    if isinstance(sampler, GraphSAINTEdgeSampler):
        _ = sampler.adj.tickets
    elif hasattr(sampler, "walk_length"):
        walk(sampler.adj.lists, first, 1, Key(0), dead_end="stay")


def get_iterator(original: Callable[..., Any], self: Any) -> Any:
    if not _is_ours(self):
        return original(self)
    if not self._features.place.on_host:
        return workers.without_workers(self)
    if self.num_workers:
        _warm_up(self)
    return workers.noting(original(self), partial(placement.count, OPERATOR, HOST))


_INIT = Seam(GraphSAINTSampler, "__init__", initialise)
_COLLATE = Seam(GraphSAINTSampler, "_collate", collate)
_NORM = Seam(GraphSAINTSampler, "_compute_norm", compute_norm)
_ITERATOR = Seam(GraphSAINTSampler, "_get_iterator", get_iterator)
_EDGE_ENDS = Seam(GraphSAINTEdgeSampler, "_sample_nodes", sample_edge_ends)
SEAMS = (_INIT, _COLLATE, _NORM, _ITERATOR, _EDGE_ENDS)
