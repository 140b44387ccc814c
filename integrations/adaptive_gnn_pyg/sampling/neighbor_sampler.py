"""``sampler.NeighborSampler``, which works on the host. loaders.py takes it to a GPU."""

from __future__ import annotations

import inspect
import warnings
from collections.abc import Callable
from functools import partial
from typing import Any

import torch
from torch import Tensor
from torch_geometric import typing
from torch_geometric.data import Data, HeteroData
from torch_geometric.sampler import NeighborSampler, utils

from adaptive_gnn.capture.seams import Seam
from adaptive_gnn.sampling import pinned
from adaptive_gnn.sampling.subgraphs import distinct_pairs
from adaptive_gnn_pyg.rebinding import lent
from adaptive_gnn_pyg.sampling import placement
from adaptive_gnn_pyg.sampling.neighborhoods import Neighborhoods
from adaptive_gnn_pyg.sampling.placement import HOST, Place
from adaptive_gnn_pyg.sampling.prepared import Prepared
from adaptive_gnn_pyg.sampling.topology import by_type
from adaptive_gnn_pyg.sampling.validation import BadArgument, checked_edges

_ABILITIES = {"WITH_EDGE_TIME_NEIGHBOR_SAMPLE": True, "WITH_WEIGHTED_NEIGHBOR_SAMPLE": True}


def _edge_stores(data: Any) -> list[Any]:
    stores = data.edge_stores if isinstance(data, (Data, HeteroData)) else []
    return [store for store in stores if "edge_index" in store]


def place_of(sampler: Any, data: Any) -> Place:
    edges = [store.edge_index for store in _edge_stores(data)]
    edges += by_type(getattr(sampler, "row_dict", getattr(sampler, "row", None))).values()
    return placement.place_for(next((ids.device for ids in edges if not ids.is_cpu), HOST))


def is_left_to_pyg_lib(sampler: Any, place: Place) -> bool:
    if not placement.leaves_to(typing.WITH_PYG_LIB, place):
        return False
    times, weights = getattr(sampler, "edge_time", None), getattr(sampler, "edge_weight", None)
    arrays = (getattr(sampler, "node_time", None), times, weights)
    return (
        getattr(sampler.subgraph_type, "value", sampler.subgraph_type) != "induced"
        and (times is None or typing.WITH_EDGE_TIME_NEIGHBOR_SAMPLE)
        and (weights is None or typing.WITH_WEIGHTED_NEIGHBOR_SAMPLE)
        and not any(getattr(t, "is_cuda", False) for a in arrays for t in by_type(a).values())
    )


def check_graph(data: Any, options: dict[str, Any]) -> None:
    name = options.get("weight_attr")
    per_edge = [(name, "weights")]
    if isinstance(data, HeteroData):  # the one store of a Data may hold times of nodes
        per_edge.append((options.get("time_attr"), "times"))
    for store in _edge_stores(data):
        edges = checked_edges(store.edge_index, store.size())
        targets = edges[0 if options.get("sample_direction") == "backward" else 1]
        if options.get("is_sorted") and (targets[:-1] > targets[1:]).any():
            raise BadArgument("is_sorted is set, but edge_index is not sorted by destination")
        for key, items in per_edge:
            if key in store and (count := len(store[key])) != len(targets):
                raise BadArgument(f"'{key}' must hold {len(targets)} {items}, got {count}")
    stores = data.edge_stores if isinstance(data, (Data, HeteroData)) else []
    if name is not None and stores and not any(name in store for store in stores):
        raise KeyError(f"weight_attr is '{name}', but the edges have no such attribute")


def _mend_backward(sampler: Any, data: Any, weight_attr: str | None) -> None:
    """PyG files the permutations under the reversed edge types, but reads them by the data's.

    It would order the weights by those of another type, so they are set here.
    """
    sampler.perm = {name[::-1]: perm for name, perm in sampler.perm.items()}
    if weight_attr is not None:
        sampler.edge_weight = {}
        for name, store in data.edge_items():
            if weight_attr in store:
                values, perm = store[weight_attr], sampler.perm[name]
                label = sampler.to_rel_type[name[::-1]]
                sampler.edge_weight[label] = values if perm is None else values[perm]


def initialise(
    original: Callable[..., Any], self: Any, data: Any, *args: Any, **kwargs: Any
) -> None:
    call = inspect.signature(original).bind(self, data, *args, **kwargs)
    options, weight_attr = call.arguments, None
    check_graph(data, options)
    is_backward = options.get("sample_direction") == "backward"
    if is_backward and isinstance(data, HeteroData):
        weight_attr, options["weight_attr"] = options.get("weight_attr"), None
    stable_sort = partial(utils.index_sort, stable=True)  # gives one order on every device
    with lent(typing, **_ABILITIES), lent(utils, index_sort=stable_sort), warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Using '.*' without a 'pyg-lib' installation")
        original(*call.args, **call.kwargs)
    pinned.release_moved()  # for workers, PyG moves a sorted edge_index to shared memory
    if is_backward and self.is_hetero:
        _mend_backward(self, data, weight_attr)
    Prepared.of(self).note_copies(self, data)
    place = place_of(self, data)
    if not is_left_to_pyg_lib(self, place):
        Neighborhoods(self, place.device)  # bad input fails here, and not at the first mini-batch


def sample(
    original: Callable[..., Any], self: Any, seed: Any, seed_time: Any = None, **kwargs: Any
) -> Any:
    if is_left_to_pyg_lib(self, Place(HOST)):
        raise placement.left_to("pyg-lib", "NeighborSampler")
    return Neighborhoods.on_host(self, seed, seed_time)


def to_bidirectional(
    original: Callable[..., Any],
    row: Tensor,
    col: Tensor,
    rev_row: Tensor,
    rev_col: Tensor,
    edge_id: Any = None,
    rev_edge_id: Any = None,
) -> tuple[Tensor, Tensor, Tensor | None]:
    """Stock code merges repeats with a ``scatter`` that the patch would report as a fallback."""
    row, col = torch.cat([row, rev_col]), torch.cat([col, rev_row])
    kept = distinct_pairs(row, col)
    ids = None if edge_id is None else torch.cat([edge_id, rev_edge_id])[kept]
    return row[kept], col[kept], ids


SEAMS = (
    Seam(NeighborSampler, "__init__", initialise),
    Seam(NeighborSampler, "_sample", sample),
    Seam(utils, "to_bidirectional", to_bidirectional),
)
