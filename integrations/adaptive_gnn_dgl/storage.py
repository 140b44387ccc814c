"""A mini-batch from a store, as DGL's ``DataLoader`` gives one."""

from __future__ import annotations

from typing import Any

import dgl
from torch import Tensor

from adaptive_gnn.storage.batch import Batch


def to_blocks(batch: Batch) -> tuple[Tensor, Tensor, list[Any]]:
    """Each block's nodes have ``feat`` and ``label``, as views of the mini-batch's rows."""
    columns = {dgl.NID: batch.node_ids, "feat": batch.x, "label": batch.y}
    blocks, begin, (sources, *reached) = [], 0, batch.num_sampled_nodes
    for new, count in zip(reached, batch.num_sampled_edges, strict=True):
        destinations, sources, edges = sources, sources + new, slice(begin, begin + count)
        # DGL's record_stream looks an array up by the address of its allocation.
        ends = tuple(side[edges].clone() for side in batch.edge_index)
        block = dgl.create_block(ends, sources, destinations, device=batch.node_ids.device)
        block.edata[dgl.EID] = batch.edge_ids[edges]
        for name, rows in columns.items():
            if rows is not None:
                block.srcdata[name], block.dstdata[name] = rows[:sources], rows[:destinations]
        blocks.append(block)
        begin += count
    return batch.node_ids, batch.node_ids[: batch.batch_size], blocks[::-1]
