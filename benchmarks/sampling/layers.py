"""Each library's mini-batch as the layers that `Reference` checks, from the seeds outwards."""

from __future__ import annotations

from collections.abc import Sequence
from itertools import accumulate, pairwise
from typing import Any

from benchmarks.sampling.reference import Layer

DGL_ID = "_ID"
"""`dgl.NID` and `dgl.EID`."""


def of_dgl(blocks: Sequence[Any]) -> list[Layer]:
    layers = []
    for block in reversed(blocks):
        (src, dst), frontier = block.edges(), slice(0, block.num_dst_nodes())
        ids, weights = block.edata[DGL_ID], block.edata.get("importance")
        layers.append(Layer(block.srcdata[DGL_ID], frontier, src, dst, ids, weights))
    return layers


def of_program(blocks: Sequence[Any]) -> list[Layer]:
    return [
        Layer(
            b.node_ids, slice(0, b.num_dst), b.edge_index[0], b.edge_index[1], b.edge_ids, b.weights
        )
        for b in reversed(blocks)
    ]


def of_subgraph(batch: Any, expand: str) -> list[Layer]:
    """From a `MiniBatch`, or PyG's `Data`."""
    nodes, ids = (batch.n_id, batch.e_id) if hasattr(batch, "n_id") else (batch[0], batch.edge_ids)
    ends, layers = [0, *accumulate(batch.num_sampled_nodes)], []
    for hop, (first, last) in enumerate(pairwise([0, *accumulate(batch.num_sampled_edges)])):
        frontier = slice(0 if expand == "all" else ends[hop], ends[hop + 1])
        src, dst = batch.edge_index[:, first:last]
        layers.append(Layer(nodes[: ends[hop + 2]], frontier, src, dst, ids[first:last]))
    return layers
