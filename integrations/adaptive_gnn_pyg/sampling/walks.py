"""``utils.dropout_path`` and ``transforms.RootedRWSubgraph``, on our random walks."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor
from torch_geometric import typing
from torch_geometric.transforms import RootedRWSubgraph
from torch_geometric.utils import dropout
from torch_geometric.utils.num_nodes import maybe_num_nodes

from adaptive_gnn import checks
from adaptive_gnn.capture.seams import Declined, Seam
from adaptive_gnn.graph import Graph
from adaptive_gnn.sampling.adjacency import Adjacency
from adaptive_gnn.sampling.randomness import make_key
from adaptive_gnn.sampling.walks import walk
from adaptive_gnn_pyg.sampling import placement
from adaptive_gnn_pyg.sampling.placement import HOST, Place
from adaptive_gnn_pyg.sampling.validation import checked_edges
from adaptive_gnn_pyg.sampling.workers import PatchCarrier


def _uses_torch_cluster(original: Callable[..., Any]) -> bool:
    """PyG 2.8 moved these to pyg-lib."""
    return "torch_cluster" in original.__code__.co_names


def _device(original: Callable[..., Any], edge_index: Tensor, where: str) -> torch.device:
    """Where the edges are, whatever ``sample_on`` says, since the result stays with them."""
    place = Place(HOST) if edge_index.is_cpu else placement.place_for(edge_index.device)
    package, is_installed = "pyg-lib", typing.WITH_PYG_LIB
    if _uses_torch_cluster(original):
        package, is_installed = "torch-cluster", typing.WITH_TORCH_CLUSTER
    if placement.leaves_to(is_installed, place):
        raise placement.left_to(package, where)
    place.note_obstacle(where)
    return place.device


def _out_lists(edge_index: Tensor, size: int, device: torch.device) -> tuple[Tensor, Adjacency]:
    edges = checked_edges(edge_index, (size, size)).to(device)
    return edges, Adjacency.of(Graph.from_edges(edges[0], edges[1], size), "out")


def dropout_path(
    original: Callable[..., Any],
    edge_index: Tensor,
    p: float = 0.2,
    walks_per_node: int = 1,
    walk_length: int = 3,
    num_nodes: int | None = None,
    is_sorted: bool = False,
    training: bool = True,
) -> tuple[Tensor, Tensor]:
    if not (training and 0 < p <= 1):
        raise Declined  # PyG answers these without a walk
    device = _device(original, edge_index, "dropout_path")
    repeats = checks.size(walks_per_node, "walks_per_node")
    size = maybe_num_nodes(edge_index, num_nodes)
    edges, lists = _out_lists(edge_index, size, device)
    # Each edge begins walks at its source, by the numbers that PyG draws for it.
    begins = torch.rand(lists.num_edges, device=edge_index.device).to(device) <= p
    starts = lists.rows[begins].repeat(repeats)
    walked = walk(lists, starts, walk_length, make_key(), edge_ids=True).edge_ids
    assert walked is not None
    # A step that follows no edge is -1, and goes to a spare place.
    places = walked.view(-1) % (lists.num_edges + 1)
    dropped = begins.new_zeros(lists.num_edges + 1).index_fill_(0, places, True)[:-1]
    if not _uses_torch_cluster(original):  # it knows a step by its ends, so parallel edges go too
        src, dst = edges.long()
        pairs = dst.add(src, alpha=size)
        dropped = torch.isin(pairs, pairs[dropped])
    placement.count("dropout_path walks", device)
    kept = ~dropped.to(edge_index.device)
    return edge_index[:, kept], kept


def initialise(original: Callable[..., Any], self: Any, *args: Any, **kwargs: Any) -> None:
    original(self, *args, **kwargs)
    self._carrier = PatchCarrier()


def extract(original: Callable[..., Any], self: Any, data: Any) -> Any:
    if data.edge_index is None or data.num_nodes is None:
        raise Declined
    device, size = _device(original, data.edge_index, "RootedRWSubgraph"), data.num_nodes
    _, lists = _out_lists(data.edge_index, size, device)
    repeats = checks.size(self.repeat, "repeat")
    roots = torch.arange(size, device=device).repeat_interleave(repeats)
    nodes = walk(lists, roots, self.walk_length, make_key(), dead_end="stay").nodes
    reached = nodes.new_zeros(size * size, dtype=torch.bool)
    reached.index_fill_(0, nodes.add_(roots[:, None], alpha=size).view(-1), True)
    placement.count("RootedRWSubgraph walks", device)
    return self.map(data, reached.view(size, size).to(data.edge_index.device))


SEAMS = (
    Seam(dropout, "dropout_path", dropout_path, is_opaque=True),
    Seam(RootedRWSubgraph, "__init__", initialise),
    Seam(RootedRWSubgraph, "extract", extract),
)
