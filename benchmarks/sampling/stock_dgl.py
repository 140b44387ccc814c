"""DGL as its expert would set it up for sampling, and what it has to be written for."""

from __future__ import annotations

import os
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from itertools import pairwise
from pathlib import Path
from typing import Any

import dgl
import torch
from dgl.nn import SAGEConv
from torch import Tensor, nn

from adaptive_gnn.tools.datasets import GraphData


def graph(data: GraphData) -> Any:
    """With int32 ids on a GPU. On the CPU, DGL's fused sampler needs int64."""
    edges = data.edge_index if data.edge_index.is_cpu else data.edge_index.int()
    g = dgl.graph(tuple(edges), num_nodes=data.num_nodes)
    g.create_formats_()
    return g


def sorted_host_graph(data: GraphData) -> Any:
    """Told that its rows are sorted, DGL's node2vec finds an edge by binary search."""
    nodes = data.num_nodes
    keys = (data.edge_index[0] * nodes + data.edge_index[1]).sort().values
    edges = (keys // nodes).int().cpu(), (keys % nodes).int().cpu()
    return dgl.graph(edges, num_nodes=nodes, row_sorted=True, col_sorted=True)


def usable_cores() -> int:
    """A container may see more cores than it is given time for."""
    cores = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count()
    with suppress(OSError, ValueError):
        quota, period = map(int, Path("/sys/fs/cgroup/cpu.max").read_text().split())
        return min(cores or 1, -(-quota // period))
    return cores or 1


@contextmanager
def on_all_cores() -> Iterator[None]:
    before = dgl.utils.get_num_threads()
    dgl.utils.set_num_threads(usable_cores())
    try:
        yield
    finally:
        dgl.utils.set_num_threads(before)


def ladies(g: Any, weights: Tensor, seeds: Tensor, sizes: Sequence[int]) -> list[Any]:
    """The blocks of the program "ladies". Scores stay in a vector over all nodes, so that only the
    kept edges are relabelled and nothing is sorted."""
    blocks, nodes, own = [], g.num_nodes(), seeds.long()
    for size in sizes:
        src, dst, ids = g.in_edges(seeds, form="all")
        values = weights.index_select(0, ids)
        scores = values.new_zeros(nodes).index_add_(0, src, values.square())
        keys = scores / torch.empty_like(scores).exponential_()
        winners = keys.topk(min(size, nodes), sorted=False).indices
        drawn = torch.zeros_like(scores, dtype=torch.bool).index_fill_(0, winners, True)
        kept = drawn.index_fill_(0, own, True).index_select(0, src).nonzero().squeeze(1)
        src, dst, ids, values = (t.index_select(0, kept) for t in (src, dst, ids, values))
        values /= scores.index_select(0, src)
        values /= scores.zero_().index_add_(0, dst, values).index_select(0, dst)
        block = dgl.to_block(dgl.graph((src, dst), num_nodes=nodes), seeds)
        order = block.edata[dgl.EID]
        block.edata[dgl.EID] = ids.index_select(0, order)
        block.edata["importance"] = values.index_select(0, order)
        seeds = block.srcdata[dgl.NID]
        blocks.append(block)
    return blocks[::-1]


class Sage(nn.Module):
    def __init__(self, widths: Sequence[int]) -> None:
        super().__init__()
        self.layers = nn.ModuleList(SAGEConv(*pair, "mean") for pair in pairwise(widths))

    def forward(self, blocks: Sequence[Any], x: Tensor) -> Tensor:
        for number, (layer, block) in enumerate(zip(self.layers, blocks, strict=True)):
            x = layer(block, x.relu() if number else x)
        return x
