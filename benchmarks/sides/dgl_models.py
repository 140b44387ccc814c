"""Stock DGL computing the PyG model's function, from the same weights.

DGL's own layers serve wherever one has that function.
"""

from __future__ import annotations

import importlib
from dataclasses import replace
from functools import partial
from typing import Any

import torch
from torch import Tensor, nn

from adaptive_gnn.tools.datasets import GraphData
from adaptive_gnn.tools.workloads.framework import WITH_LOOPS
from adaptive_gnn.tools.workloads.task import Task, node_task
from benchmarks import dgl_build
from benchmarks.case import Case, Workbench

from .side import Entry, Named

_SAGE = {
    "lin_l.weight": "fc_neigh.weight",
    "lin_l.bias": "fc_self.bias",
    "lin_r.weight": "fc_self.weight",
}
_RENAMED = {
    "gcn": {"lin.weight": "weight"},
    "gin": {"nn.": "apply_func."},
    **dict.fromkeys(("sage-sum", "sage-mean", "sage-max"), _SAGE),
    "gat": {"lin.": "fc.", "att_src": "attn_l", "att_dst": "attn_r"},
    "gatv2": {"lin_l.": "fc_src.", "lin_r.": "fc_dst.", "att": "attn"},
    "transformer": {},
}
"""From the names of PyG's parameters to DGL's. GATv2's last bias, which starts at 0, has none."""


class _Sage(nn.Module):
    """Like DGL's layer with a mean, it narrows the features before a sum."""

    def __init__(self, inputs: int, outputs: int, reduce: str) -> None:
        super().__init__()
        self.fc_neigh = nn.Linear(inputs, outputs, bias=False)
        self.fc_self = nn.Linear(inputs, outputs)
        self._narrows = reduce == "sum" and outputs < inputs
        fn = importlib.import_module("dgl.function")
        self._functions = fn.copy_u("x", "message"), getattr(fn, reduce)("message", "out")

    def forward(self, graph: Any, x: Tensor) -> Tensor:
        with graph.local_scope():
            graph.srcdata["x"] = self.fc_neigh(x) if self._narrows else x
            graph.update_all(*self._functions)
            out = graph.dstdata["out"]
        return self.fc_self(x) + (out if self._narrows else self.fc_neigh(out))


class _DirectedGcn(nn.Module):
    """PyG divides by the in-degree at both ends, where `GraphConv` takes a source's out-degree."""

    def __init__(self, inputs: int, outputs: int) -> None:
        super().__init__()
        self.weight = nn.Parameter(torch.empty(inputs, outputs))
        self.bias = nn.Parameter(torch.empty(outputs))
        layer = importlib.import_module("dgl.nn").GraphConv
        self._convolve = layer(inputs, outputs, norm="none", weight=False, bias=False)

    def forward(self, graph: Any, x: Tensor) -> Tensor:
        scale = graph.in_degrees().to(x).rsqrt().unsqueeze(1)
        return self._convolve(graph, x * scale, weight=self.weight) * scale + self.bias


def set_up(case: Case, bench: Workbench) -> Entry:
    framework = dgl_build.peer(bench.graph.device)
    graph = bench.derived(_with_loops if case.subject in WITH_LOOPS else _plain)
    task = bench.derived(node_task)

    def model(name: str, inputs: int, width: int, outputs: int, dropout: float) -> nn.Module:
        built = framework.model(name, inputs, width, outputs, dropout)
        layer: Any = None
        if name in ("sage-sum", "sage-max"):
            layer = partial(_Sage, reduce=name.removeprefix("sage-"))
        elif name == "gcn" and not torch.equal(graph.in_degrees(), graph.out_degrees()):
            layer = _DirectedGcn
        if layer:
            built.first, built.second = layer(inputs, width), layer(width, outputs)
        return built

    kind = importlib.import_module("adaptive_gnn_dgl.workloads.task").GraphTask
    translate = partial(_translate, case.subject)
    return Entry(replace(framework, model=model), kind(**vars(task), graph=graph), translate)


def _graph(model: str, data: GraphData) -> Any:
    nodes = torch.empty(data.num_nodes, 0, device=data.device)
    task: Any = dgl_build.framework().prepare(Task(nodes, data.edge_index, nodes, 0), model)
    return task.graph


_plain, _with_loops = partial(_graph, "gin"), partial(_graph, "gcn")


def _translate(model: str, named: Named) -> Named:
    translated = {}
    for name, value in named.items():
        for theirs, ours in _RENAMED[model].items():
            name = name.replace(theirs, ours)
        translated[name] = value.T if model == "gcn" and value.dim() == 2 else value
    return translated
