"""The last step of a layer: numbers its nodes, and cuts the group into mini-batches."""

from __future__ import annotations

from typing import NamedTuple

import torch
from torch import Tensor

from adaptive_gnn.graph import Graph
from adaptive_gnn.sampling.numbering import relabel
from adaptive_gnn.sampling.programs.frames import Part
from adaptive_gnn.sampling.sharing import publish_all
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


def finalise(frame: Part, values: Tensor) -> Layer:
    frontier, stride, count = frame.frontier, frame.stride, frame.size("layer")
    known = frontier.ids.add(frontier.batches, alpha=stride)
    keys, numbers = relabel(frame.edge_keys(), known, count * stride)
    # The destinations come by mini-batch, and then so do the new nodes. The two runs are merged.
    batches, marks = keys // stride, torch.arange(count + 1, device=keys.device)
    news = torch.searchsorted(batches[len(known) :], marks)
    offsets, slots = frontier.offsets + news, torch.arange(len(keys), device=keys.device)
    slots[: len(known)].add_(news.index_select(0, frontier.batches))
    shifts = frontier.offsets[1:] - len(known)
    slots[len(known) :].add_(shifts.index_select(0, batches[len(known) :]))
    merged = torch.empty_like(keys).index_copy_(0, slots, keys)

    homes = frame.links("edge", "layer")
    edge_index = keys.new_empty(2, len(homes))
    torch.sub(slots.index_select(0, numbers), offsets.index_select(0, homes), out=edge_index[0])
    torch.sub(frame.edges.owners, frontier.offsets.index_select(0, homes), out=edge_index[1])
    ends = torch.stack([offsets, torch.searchsorted(homes, marks)])
    nodes, edges = ends.diff().tolist()
    sources = Frontier(merged % stride, merged // stride, offsets, nodes)
    edge_ids, values = frame.ids("edge"), values.contiguous()
    if count > 1:  # the later mini-batches may be asked for on another stream
        publish_all(sources.ids, edge_index, edge_ids, values)
    fields = (
        *(sources.ids.split(nodes), frontier.counts, edge_index.split(edges, 1)),
        *(edge_ids.split(edges), values.split(edges)),
    )
    return Layer(list(map(Block, *fields)), sources)


def next_frontier(layer: Layer) -> Frontier:
    return layer.sources
