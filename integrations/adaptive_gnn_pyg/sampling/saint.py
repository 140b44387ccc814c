"""The GraphSAINT samplers. PyG's own code draws the nodes and the walks, from our ``adj``."""

from __future__ import annotations

import copy
from collections.abc import Callable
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
from adaptive_gnn.capture.seams import Declined, Seam
from adaptive_gnn.device.streams import publish
from adaptive_gnn.sampling import arguments
from adaptive_gnn.sampling.algorithms.saint_rules import pyg_norms
from adaptive_gnn.sampling.randomness import Key
from adaptive_gnn.sampling.subgraphs import induced
from adaptive_gnn.sampling.walks import walk
from adaptive_gnn_pyg.rebinding import lent
from adaptive_gnn_pyg.sampling import placement, workers
from adaptive_gnn_pyg.sampling.features import Features, sliced, take
from adaptive_gnn_pyg.sampling.placement import HOST
from adaptive_gnn_pyg.sampling.sorted_edges import OPERATOR, SortedEdges
from adaptive_gnn_pyg.sampling.validation import BadArgument, checked_edges


def _adj(sampler: Any) -> SortedEdges:
    """Ours. A sampler that stock code has made stays with it."""
    if not isinstance(sampler.adj, SortedEdges):
        raise Declined
    return sampler.adj


def initialise(
    original: Callable[..., Any], self: Any, data: Any, batch_size: int, *args: Any, **kwargs: Any
) -> None:
    if data.edge_index is None:
        raise Declined  # PyG refuses it
    place, size = placement.place_for(data.edge_index.device), data.num_nodes
    if placement.leaves_to(typing.WITH_TORCH_SPARSE and data.edge_index.is_cpu, place):
        raise placement.left_to("torch-sparse", "GraphSAINTSampler")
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
        original(self, on_host, batch_size, *args, **kwargs)
    self.data = data
    if self.sample_coverage > 0:
        if (len(self.node_norm), len(self.edge_norm)) != (self.N, self.E):
            raise BadArgument(f"{self._filename} in save_dir was made for another graph")
        self.node_norm = publish(self.node_norm.to(place.device))
        self.edge_norm = publish(self.edge_norm.to(place.device))


def sample_edge_ends(original: Callable[..., Any], self: Any, batch_size: int) -> Tensor:
    """Stock code draws a random number for every edge, for each of the draws."""
    (totals, total), (row, col, _) = _adj(self).tickets, self.adj.coo()
    draws = placement.moved(torch.randint(total, (batch_size, 1), device=HOST), row.device)
    chosen = torch.searchsorted(totals, draws, right=True)
    return torch.cat([col[chosen], row[chosen]], dim=1)


def collate(original: Callable[..., Any], self: Any, data_list: Any) -> Any:
    _adj(self)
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
    row, _, edge_ids = _adj(self).coo()
    steps, goal = arguments.positive(self.num_steps, "num_steps"), self.N * self.sample_coverage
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
    node_norm, edge_norm = pyg_norms(node_hits, edge_hits, source_hits, subgraphs)
    return node_norm.cpu(), edge_norm.cpu()


def _warm_up(sampler: Any) -> None:
    first = sampler.adj.storage.row()[:1]
    induced(sampler.adj.lists, first)
    if isinstance(sampler, GraphSAINTEdgeSampler):
        _ = sampler.adj.tickets
    elif hasattr(sampler, "walk_length"):
        walk(sampler.adj.lists, first, 1, Key(0), dead_end="stay")


def get_iterator(original: Callable[..., Any], self: Any) -> Any:
    if not _adj(self).row().is_cpu:
        return workers.without_workers(self)
    return workers.on_host(original, self, OPERATOR, _warm_up)


SEAMS = (
    Seam(GraphSAINTSampler, "__init__", initialise),
    Seam(GraphSAINTSampler, "_collate", collate),
    Seam(GraphSAINTSampler, "_compute_norm", compute_norm),
    Seam(GraphSAINTSampler, "_get_iterator", get_iterator),
    Seam(GraphSAINTEdgeSampler, "_sample_nodes", sample_edge_ends),
)
