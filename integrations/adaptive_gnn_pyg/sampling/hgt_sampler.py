"""``sampler.HGTSampler``, which works on the host. loaders.py takes it to a GPU."""

from __future__ import annotations

import inspect
import sys
from collections.abc import Callable
from functools import partial
from typing import Any

from torch_geometric.data import HeteroData
from torch_geometric.sampler import HGTSampler, utils

from adaptive_gnn.capture.seams import Declined, Seam
from adaptive_gnn.sampling import pinned
from adaptive_gnn_pyg.rebinding import lent
from adaptive_gnn_pyg.sampling import placement
from adaptive_gnn_pyg.sampling.budgets import Budgets, is_left_to_torch_sparse, is_ours
from adaptive_gnn_pyg.sampling.neighbor_sampler import check_graph, place_of
from adaptive_gnn_pyg.sampling.placement import HOST, Place
from adaptive_gnn_pyg.sampling.prepared import Prepared


def initialise(
    original: Callable[..., Any], self: Any, data: Any, *args: Any, **kwargs: Any
) -> None:
    call = inspect.signature(original).bind(self, data, *args, **kwargs)
    if isinstance(data, HeteroData):
        check_graph(data, call.arguments)
    stable_sort = partial(utils.index_sort, stable=True)  # gives one order on every device
    with (
        lent(sys.modules[HGTSampler.__module__], WITH_TORCH_SPARSE=True),
        lent(utils, index_sort=stable_sort),
    ):
        original(*call.args, **call.kwargs)
    pinned.release_moved()  # for workers, PyG moves a sorted edge_index to shared memory
    self._num_nodes = {kind: store.num_nodes for kind, store in data.node_items()}
    Prepared.of(self).note_copies(self, data)
    if not is_left_to_torch_sparse(place := place_of(self, data)):
        Budgets(self, place.device)  # bad input fails here, and not at the first mini-batch


def sample_from_nodes(original: Callable[..., Any], self: Any, inputs: Any) -> Any:
    if is_left_to_torch_sparse(Place(HOST)):
        raise placement.left_to("torch-sparse", "HGTSampler")
    if not is_ours(self):
        raise Declined
    out = Budgets.on_host(self, {inputs.input_type: inputs.node})
    out.metadata = inputs.input_id, inputs.time
    return out


SEAMS = (
    Seam(HGTSampler, "__init__", initialise),
    Seam(HGTSampler, "sample_from_nodes", sample_from_nodes),
)
