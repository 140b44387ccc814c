"""PyG's `TransformerConv` with its default arguments, written with DGL's built-in functions."""

from __future__ import annotations

from typing import Any

import dgl.function as fn
from dgl.nn.functional import edge_softmax
from torch import Tensor, nn


class TransformerConv(nn.Module):
    """DGL's nearest layer, `DotGatConv`, has one projection where this has four."""

    def __init__(self, inputs: int, per_head: int, heads: int) -> None:
        super().__init__()
        self.lin_key, self.lin_query, self.lin_value, self.lin_skip = (
            nn.Linear(inputs, heads * per_head) for _ in range(4)
        )
        self._shape, self._scale = (-1, heads, per_head), per_head**-0.5

    def forward(self, graph: Any, x: Tensor) -> Tensor:
        with graph.local_scope():
            graph.srcdata["key"] = self.lin_key(x).view(self._shape)
            graph.srcdata["value"] = self.lin_value(x).view(self._shape)
            graph.dstdata["query"] = self.lin_query(x).view(self._shape)
            graph.apply_edges(fn.u_dot_v("key", "query", "score"))
            graph.edata["weight"] = edge_softmax(graph, graph.edata.pop("score") * self._scale)
            graph.update_all(fn.u_mul_e("value", "weight", "message"), fn.sum("message", "out"))
            return graph.dstdata["out"].flatten(1) + self.lin_skip(x)
