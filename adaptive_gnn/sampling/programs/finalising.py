"""The last step of a layer: numbers its nodes, and cuts the group into mini-batches."""

from __future__ import annotations

from typing import NamedTuple

import torch
from torch import Tensor

from adaptive_gnn.sampling.numbering import relabel
from adaptive_gnn.sampling.programs.blocks import Block
from adaptive_gnn.sampling.programs.frames import Part
from adaptive_gnn.sampling.sharing import publish_all
from adaptive_gnn.sampling.work import Frontier


class Layer(NamedTuple):
    blocks: list[Block]
    sources: Frontier


class _Nodes(NamedTuple):
    """The destinations by mini-batch, and then the new nodes by mini-batch."""

    ids: Tensor
    batches: Tensor
    numbers: Tensor
    """The place here of each edge's source."""
    seed_index: Tensor | None
    inputs: dict[str, Tensor]


def _one_per_mini_batch(frame: Part) -> _Nodes:
    frontier, stride = frame.frontier, frame.stride
    known = frontier.ids.add(frontier.batches, alpha=stride)
    keys, numbers = relabel(frame.edge_keys(), known, frame.size("layer") * stride)
    return _Nodes(keys % stride, keys // stride, numbers, None, {})


def _inheriting(frontier: Frontier, ids: Tensor, numbers: Tensor, parents: Tensor) -> _Nodes:
    """Each node has the mini-batch, the seed and the inputs of an entry of the frontier."""
    assert frontier.seed_index is not None
    inputs = {name: values.index_select(0, parents) for name, values in frontier.inputs.items()}
    batches, seed_index = (
        values.index_select(0, parents) for values in (frontier.batches, frontier.seed_index)
    )
    return _Nodes(ids, batches, numbers, seed_index, inputs)


def _one_per_seed(frame: Part) -> _Nodes:
    frontier, stride, edges = frame.frontier, frame.stride, frame.edges
    assert frontier.seed_index is not None
    seeds = frontier.offsets.index_select(0, frontier.batches) + frontier.seed_index
    keys = edges.neighbours.add(seeds.index_select(0, edges.owners), alpha=stride)
    keys, numbers = relabel(keys, frontier.ids.add(seeds, alpha=stride), len(seeds) * stride)
    return _inheriting(frontier, keys % stride, numbers, keys // stride)


def _one_per_edge(frame: Part, handed: dict[str, Tensor]) -> _Nodes:
    frontier, edges, known = frame.frontier, frame.edges, frame.size("dst")
    ids = torch.cat([frontier.ids, edges.neighbours])
    places = torch.arange(len(ids), device=ids.device)
    nodes = _inheriting(frontier, ids, places[known:], torch.cat([places[:known], edges.owners]))
    for name, values in handed.items():
        nodes.inputs[name][known:] = values.detach()
    return nodes


def finalise(frame: Part, values: Tensor, handed: dict[str, Tensor] | None) -> Layer:
    """With ``handed``, each edge gets a source of its own, and these inputs come from the edge."""
    frontier, known, count = frame.frontier, frame.size("dst"), frame.size("layer")
    if frontier.seed_index is None:
        found = _one_per_mini_batch(frame)
    else:
        found = _one_per_seed(frame) if handed is None else _one_per_edge(frame, handed)
    # The destinations and the new nodes are merged by mini-batch.
    batches, marks = found.batches, torch.arange(count + 1, device=values.device)
    news = torch.searchsorted(batches[known:], marks)
    offsets, slots = frontier.offsets + news, torch.arange(len(batches), device=values.device)
    slots[:known].add_(news.index_select(0, frontier.batches))
    slots[known:].add_((frontier.offsets[1:] - known).index_select(0, batches[known:]))

    def merged(rows: Tensor) -> Tensor:
        return torch.empty_like(rows).index_copy_(0, slots, rows)

    homes = frame.links("edge", "layer")
    edge_index, sources = slots.new_empty(2, len(homes)), slots.index_select(0, found.numbers)
    torch.sub(sources, offsets.index_select(0, homes), out=edge_index[0])
    torch.sub(frame.edges.owners, frontier.offsets.index_select(0, homes), out=edge_index[1])
    ends = torch.stack([offsets, torch.searchsorted(homes, marks)])
    nodes, edges = ends.diff().tolist()
    ids, seed_index = merged(found.ids), None
    if found.seed_index is not None:
        seed_index = merged(found.seed_index)
    inputs = {name: merged(rows) for name, rows in found.inputs.items()}
    edge_ids, values = frame.ids("edge"), values.contiguous()
    if count > 1:  # the later mini-batches may be asked for on another stream
        publish_all(ids, edge_index, edge_ids, values, seed_index, *inputs.values())
    fields = (
        *(ids.split(nodes), frontier.counts, edge_index.split(edges, 1)),
        *(edge_ids.split(edges), values.split(edges)),
    )
    blocks = list(map(Block, *fields))
    pieces = {name: rows.split(nodes) for name, rows in inputs.items()}
    indices = [None] * count if seed_index is None else seed_index.split(nodes)
    for i, block in enumerate(blocks):
        block.seed_index, block.inputs = indices[i], {name: pieces[name][i] for name in pieces}
    return Layer(blocks, Frontier(ids, merged(batches), offsets, nodes, seed_index, inputs))


def next_frontier(layer: Layer) -> Frontier:
    return layer.sources
