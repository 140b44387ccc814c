"""``loader.ShaDowKHopSampler``: a subgraph for each root, all of a mini-batch at once."""

from __future__ import annotations

import copy
from collections.abc import Callable
from functools import partial
from typing import Any

import torch
from torch import Tensor
from torch.utils.data import DataLoader
from torch_geometric import typing
from torch_geometric.data import Batch
from torch_geometric.loader import ShaDowKHopSampler

from adaptive_gnn import checks
from adaptive_gnn.capture.seams import Declined, Seam
from adaptive_gnn.graph import Graph
from adaptive_gnn.sampling import arguments
from adaptive_gnn.sampling.adjacency import Adjacency
from adaptive_gnn.sampling.algorithms.shadow import reach_with_repeats
from adaptive_gnn.sampling.randomness import make_key
from adaptive_gnn.sampling.sharing import admit_stream
from adaptive_gnn.sampling.subgraphs import induced_by_sets
from adaptive_gnn_pyg.sampling import placement, workers
from adaptive_gnn_pyg.sampling.features import Features, sliced, take
from adaptive_gnn_pyg.sampling.validation import checked_edges, checked_seeds
from adaptive_gnn_pyg.sparse_tensor import converted

OPERATOR = "ShaDow subgraphs"


def _lists(sampler: Any) -> Adjacency:
    """Ours. A sampler that stock code has made stays with it."""
    if not hasattr(sampler, "_lists"):
        raise Declined
    return sampler._lists


def initialise(
    original: Callable[..., Any],
    self: Any,
    data: Any,
    depth: int,
    num_neighbors: int,
    node_idx: Any = None,
    replace: bool = False,
    **kwargs: Any,
) -> None:
    matrix = converted(data.adj_t) if data.edge_index is None else None
    home = data.edge_index.device if matrix is None else matrix.device()
    place, size = placement.place_for(home), data.num_nodes
    if placement.leaves_to(typing.WITH_TORCH_SPARSE, place):
        raise placement.left_to("torch-sparse", "ShaDowKHopSampler")
    place.note_obstacle("ShaDowKHopSampler")
    self.depth = checks.size(depth, "depth")
    self.num_neighbors = arguments.fanout(num_neighbors, "num_neighbors")
    self.data, self.replace, self.is_sparse_tensor = copy.copy(data), replace, matrix is not None
    edges = data.edge_index
    if matrix is not None:
        self.adj_t = matrix.to(place.device)
        edges = torch.stack([matrix.storage.col(), matrix.storage.row()])
    src, dst = checked_edges(edges, (size, size)).to(place.device)
    self._lists = Adjacency.of(Graph.from_edges(src, dst, size), "in")
    self._features, self._carrier = Features(place), workers.PatchCarrier()
    roots = torch.arange(size) if node_idx is None else torch.as_tensor(node_idx)
    roots = roots.flatten().nonzero()[:, 0] if roots.dtype == torch.bool else roots
    self.node_idx = checked_seeds(roots, size, "node_idx")
    # Bound to our function where possible, so that the sampler outlives the patch.
    is_stock = type(self).__collate__ is _COLLATE.replacement
    function = partial(collate, None, self) if is_stock else self.__collate__
    indices: Any = self.node_idx.tolist()
    DataLoader.__init__(self, indices, collate_fn=function, **kwargs)


def collate(original: Any, self: Any, n_id: Any) -> Any:
    lists = _lists(self)
    size, device = lists.num_rows, lists.device
    roots = placement.moved(checked_seeds(torch.as_tensor(n_id), size, "node_idx"), device)
    admit_stream(device)
    hops = self.depth, self.num_neighbors
    keys = reach_with_repeats(lists, roots, *hops, make_key(), bool(self.replace))
    nodes, sets = keys % size, keys // size
    edges = induced_by_sets(lists, nodes, sets)
    placement.count(OPERATOR, device)

    bases = torch.arange(len(roots) + 1, device=device) * size
    batch = Batch(batch=sets, ptr=torch.searchsorted(keys, bases))
    batch.root_n_id = torch.searchsorted(keys, bases[:-1] + roots)
    if self.is_sparse_tensor:
        value, shape = self.adj_t.storage.value(), (len(nodes), len(nodes))
        value = None if value is None else value[edges.edge_ids]
        batch.adj_t = type(self.adj_t)(
            edges.owners, None, edges.neighbours, value, shape, True, True
        )
    else:
        edges = edges.at(edges.neighbours.argsort(stable=True))
        batch.edge_index = torch.stack([edges.neighbours, edges.owners])
    data, skip = self._features.of(self.data), ["edge_index", "adj_t", "num_nodes", "batch", "ptr"]
    if isinstance(data.y, Tensor) and data.y.shape[:1] == (size,):
        batch.y = take(data.y, roots)
        skip.append("y")
    for key, value in sliced(data, (size, lists.num_edges), nodes, edges.edge_ids, skip):
        batch[key] = value
    return self._features.deliver(batch)


def _warm_up(sampler: Any) -> None:
    lists = _lists(sampler)
    busiest = lists.offsets.diff().argmax()[None] if lists.num_rows else sampler.node_idx.cpu()
    induced_by_sets(lists, busiest, busiest)


def get_iterator(original: Callable[..., Any], self: Any) -> Any:
    if _lists(self).device.type != "cpu":
        return workers.without_workers(self)
    return workers.on_host(original, self, OPERATOR, _warm_up)


_COLLATE = Seam(ShaDowKHopSampler, "__collate__", collate)
SEAMS = (
    Seam(ShaDowKHopSampler, "__init__", initialise),
    _COLLATE,
    Seam(ShaDowKHopSampler, "_get_iterator", get_iterator),
)
