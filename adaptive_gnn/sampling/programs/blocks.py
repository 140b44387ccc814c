"""The last step of a layer: numbers its nodes, and cuts the group into mini-batches."""

from __future__ import annotations

from itertools import pairwise
from typing import NamedTuple

import torch
from torch import Tensor

from adaptive_gnn.graph import Graph
from adaptive_gnn.sampling.numbering import relabel
from adaptive_gnn.sampling.programs.frames import Part
from adaptive_gnn.sampling.work import Frontier


class Block(NamedTuple):
    """One layer of a mini-batch. The tensors are views of memory that a whole group shares."""

    node_ids: Tensor
    """The destinations, and then the other sources in the order of their first edges."""
    num_dst: int
    edge_index: Tensor
    """``[2, edges]``: places in ``node_ids``, sorted by destination."""
    edge_ids: Tensor
    weights: Tensor
    """The values of the matrix that the program returned."""

    def graph(self) -> Graph:
        """For the operators: from all of ``node_ids`` to the first ``num_dst``."""
        src, dst = self.edge_index
        return Graph.from_edges(src, dst, len(self.node_ids), self.num_dst)


class Layer(NamedTuple):
    blocks: list[Block]
    sources: Frontier


def _counts(offsets: list[int]) -> list[int]:
    return [after - before for before, after in pairwise(offsets)]


def finalise(frame: Part, values: Tensor) -> Layer:
    frontier, stride = frame.frontier, frame.stride
    known = frontier.ids.add(frontier.batches, alpha=stride)
    keys, numbers = relabel(frame.edge_keys(), known, frame.size("layer") * stride)
    batches, order = (keys // stride).sort(stable=True)
    offsets = torch.searchsorted(batches, torch.arange(len(frontier.offsets), device=keys.device))
    places = torch.arange(len(keys), device=keys.device).sub_(offsets.index_select(0, batches))
    src = torch.empty_like(places).index_copy_(0, order, places).index_select(0, numbers)
    dst = frame.edges.owners - frontier.offsets.index_select(0, frame.links("edge", "layer"))
    node_ids = keys.index_select(0, order) % stride
    nodes, edges = map(_counts, torch.stack([offsets, frame.offsets("edge", "layer")]).tolist())
    fields = (
        *(node_ids.split(nodes), frontier.counts, torch.stack([src, dst]).split(edges, 1)),
        *(frame.ids("edge").split(edges), values.contiguous().split(edges)),
    )
    return Layer(list(map(Block, *fields)), Frontier(node_ids, batches, offsets, nodes))


def next_frontier(layer: Layer) -> Frontier:
    return layer.sources
