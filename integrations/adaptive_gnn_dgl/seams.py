"""Every place at which DGL is patched."""

from __future__ import annotations

import sys

import dgl

from adaptive_gnn import reporting
from adaptive_gnn.capture.recognition import Catalogue, Part
from adaptive_gnn.capture.seams import Override
from adaptive_gnn_dgl.repair import adopt_submodules

_ON_RELATIONS = Part(("relations",))
_ON_NEIGHBORS = Part(("sampling.neighbors",))
_LINEAR = ("nn.pytorch:TypedLinear.forward",)
_BATCHING = ("heterograph:DGLGraph.batch_num_nodes", "heterograph:DGLGraph.batch_num_edges")
_TYPED = (
    "nn.pytorch:SAGEConv.forward",
    *(f"nn.pytorch.hetero:_{name}_func" for name in ("agg", "sum_reduce", "mean_reduce")),
)

CATALOGUE = Catalogue(
    "dgl",
    "adaptive_gnn_dgl",
    {
        "relations": Part(),
        "guards": Part(),
        **dict.fromkeys(("spmm", "sddmm", "softmax", "segment", "matmul"), _ON_RELATIONS),
        "user_functions": Part(("spmm", "sddmm")),
        "core": Part(("user_functions",)),
        "degrees": _ON_RELATIONS,
        "adjacency": _ON_RELATIONS,
        "attention": Part(("core", "degrees", "softmax")),
        "graph_conv": Part(("core", "degrees")),
        "hetero_graph_conv": Part(("core", "degrees"), _TYPED),
        "mixtures": Part(("core", "degrees")),
        "rel_graph_conv": Part(("core", "matmul"), _LINEAR),
        **dict.fromkeys(("sampling.neighbors", "sampling.blocks", "sampling.walks"), _ON_RELATIONS),
        "sampling.labor": _ON_NEIGHBORS,
        "sampling.neighbor_sampler": Part(("sampling.neighbors", "sampling.blocks")),
        "sampling.subgraphs": _ON_NEIGHBORS,
        "sampling.pinsage": Part(("sampling.walks",)),
        "sampling.loader": Part(("sampling.neighbor_sampler",)),
        "sampling.unserved": Part(),
        "search": _ON_RELATIONS,
        "mirror": _ON_RELATIONS,
        "batching": Part(("relations",), _BATCHING),
    },
)
_installed: list[Override] = []
"""Kept after ``uninstall``, since some outlast it and give way at a later call."""

adopt_submodules(dgl)


def switch(active: bool) -> None:
    for seam in _installed:
        seam.switch(active)


def install() -> None:
    if (backend := dgl.backend.backend_name) != "pytorch":
        reporting.skipped_seams["dgl"] = {"all": f"the back end is {backend}, not PyTorch"}
        return
    _installed[:] = CATALOGUE.recognised()
    switch(True)


def uninstall() -> None:
    switch(False)


def invalidate() -> None:
    if relations := sys.modules.get("adaptive_gnn_dgl.relations"):
        relations.invalidate()
