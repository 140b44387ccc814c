"""Models as their authors write them, in PyG, DGL and plain PyTorch. None knows of the patch.

module, inputs, loss = build("egnn", scale=0.01)
loss(module(*inputs)).backward()
"""

from __future__ import annotations

import importlib
from dataclasses import dataclass

import torch

from adaptive_gnn.tools.datasets import GraphData

from . import graphs
from .workload import Workload


@dataclass(frozen=True)
class Model:
    """`builder` names a function of a graph and a width. Its module is imported on first use."""

    builder: str
    graph: str
    width: int

    def on(self, graph: GraphData, width: int | None = None) -> Workload:
        """Always the same weights and inputs, on the graph's device, which shares its edges."""
        module, function = self.builder.split(".")
        builder = getattr(importlib.import_module(f"{__name__}.{module}"), function)
        with torch.random.fork_rng(devices=[]):
            torch.default_generator.manual_seed(0)
            workload: Workload = builder(graph, width or self.width)
        return workload


GRAPH_MODELS = {
    "meshgraphnet": Model("meshgraphnet.build", "road-NY", 128),
    "egnn": Model("egnn.build", "atoms", 128),
    "schnet-forces": Model("schnet.build", "atoms", 128),
    "painn": Model("painn.build", "atoms", 128),
    "cgconv": Model("stock_layers.cgconv", "atoms", 128),
    "edgeconv": Model("stock_layers.edgeconv", "points", 64),
    "chemprop": Model("chemprop.build", "bonds", 300),
    "nnconv": Model("stock_layers.nnconv", "bonds", 64),
    "nbfnet": Model("nbfnet.build", "FB15k-237", 32),
    "pna": Model("stock_layers.pna", "artist", 64),
    "own-attention": Model("attention.own", "artist", 128),
    "gatedgcn": Model("gatedgcn.build", "artist", 96),
    "link-decoder": Model("recommenders.link_decoder", "artist", 128),
    "lightgcn": Model("recommenders.lightgcn", "artist", 64),
    "dgl-functions": Model("dgl_functions.build", "artist", 64),
}
WITHOUT_GRAPH = {
    "text-transformer": Model("without_graph.transformer", graphs.NONE, 512),
    "experts": Model("without_graph.experts", graphs.NONE, 512),
    "cnn": Model("without_graph.cnn", graphs.NONE, 64),
}
MODELS = {
    **GRAPH_MODELS,
    "transformerconv": Model("attention.stock", "artist", 128),
    **WITHOUT_GRAPH,
}


def build(
    name: str, scale: float = 1.0, device: torch.device | str = "cpu", width: int | None = None
) -> Workload:
    """`scale` multiplies the number of nodes. Only a scale of 1 reads the real graphs' files."""
    if name not in MODELS:
        raise ValueError(f"unknown model {name!r}; expected one of {', '.join(MODELS)}")
    model = MODELS[name]
    return model.on(graphs.load(model.graph, scale).to(device), width)
