"""The PyG model as an expert would set it up for `torch.compile`, and for a CSR matrix."""

from __future__ import annotations

import warnings
from dataclasses import dataclass, replace
from typing import Any

import torch
from torch import Tensor, nn
from torch_geometric.nn.conv.gcn_conv import gcn_norm
from torch_geometric.utils import add_remaining_self_loops, remove_self_loops

from adaptive_gnn.tools.datasets import GraphData
from adaptive_gnn.tools.workloads.framework import ATTENTION, WITH_LOOPS
from adaptive_gnn.tools.workloads.task import Task, node_task
from adaptive_gnn_pyg.workloads import FRAMEWORK
from adaptive_gnn_pyg.workloads.models import Model
from benchmarks.case import Case, Workbench

from .compilation import Compiled, marked_dynamic, overflows, share_on_disk
from .side import Entry

FUSED_WITH_CSR = ("gcn", "gin", "sage-sum", "sage-mean")
"""Given a CSR matrix, the attention layers still gather, and a max is refused on a GPU."""

_PROJECT_FIRST = ("gcn", *ATTENTION)
"""These never gather the inputs."""

_compiled: dict[tuple, Compiled] = {}


@dataclass(frozen=True, eq=False)
class _GivenTask(Task):
    given: tuple[Tensor, ...] = ()

    @property
    def arguments(self) -> tuple[Any, ...]:
        return self.given


class _Preprocessed(Model):
    """Takes its self loops and normalisation as given, so that it compiles as one graph."""

    def __init__(self, *arguments: Any) -> None:
        super().__init__(*arguments)
        layer: Any
        for layer in (self.first, self.second):
            if hasattr(layer, "add_self_loops"):
                layer.add_self_loops = layer.normalize = False

    def forward(self, x: Tensor, *edges: Any) -> Tensor:
        return self.second(self.first(x, *edges).relu(), *edges)


def unchanged(case: Case, bench: Workbench) -> Entry:
    return Entry(FRAMEWORK, bench.derived(node_task))


def compiled(case: Case, bench: Workbench, static: bool = False) -> Entry:
    task = bench.derived(node_task)
    edges: tuple[Tensor, ...] = (task.edge_index,)
    if case.subject in WITH_LOOPS:
        edges = bench.derived(normalised)[: 2 if case.subject == "gcn" else 1]
    count = edges[0].size(1)
    if static:
        sizes = f"{len(task.x)} x {count}"
        return _compiled_entry(case, task, (task.x, *edges), _Preprocessed, sizes)
    given = marked_dynamic(task.x, 0), *(marked_dynamic(part, -1) for part in edges)
    sizes = overflows(count, (case.width, task.x.size(1) * (case.subject not in _PROJECT_FIRST)))
    return _compiled_entry(case, task, given, _Preprocessed, sizes)


def patched_and_compiled(case: Case, bench: Workbench) -> Entry:
    """The model is unmodified."""
    task = bench.derived(node_task)
    given = marked_dynamic(task.x, 0), marked_dynamic(task.edge_index, -1)
    return _compiled_entry(case, task, given, Model, "any")


def _compiled_entry(
    case: Case, task: Task, given: tuple[Tensor, ...], kind: type[Model], sizes: str
) -> Entry:
    """A model is compiled once for all the graphs whose `sizes` are the same."""
    share_on_disk(sizes)

    def model(*arguments: Any) -> nn.Module:
        key = kind, arguments, sizes, task.x.device
        if key not in _compiled:
            _compiled[key] = Compiled(kind(*arguments), whole=kind is _Preprocessed)
        return _compiled[key]

    return Entry(
        replace(FRAMEWORK, model=model),
        _GivenTask(**vars(task), given=given),
        lambda named: {f"model.{name}": value for name, value in named.items()},
        f"{task.x.size(1)} > {task.num_classes}, {sizes}",
    )


def normalised(data: GraphData) -> tuple[Tensor, Tensor]:
    edge_index, _ = add_remaining_self_loops(data.edge_index, num_nodes=data.num_nodes)
    return gcn_norm(edge_index, num_nodes=data.num_nodes, add_self_loops=False)


def with_csr(case: Case, bench: Workbench) -> Entry:
    def model(*arguments: Any) -> nn.Module:
        built = Model(*arguments)
        layer: Any
        for layer in (built.first, built.second):
            if hasattr(layer, "cached"):
                layer.cached = True
        return built

    task = bench.derived(node_task)
    # To a matrix, GCNConv adds a loop even where there is one.
    adj_t = _csr_without_loops(bench.graph) if case.subject == "gcn" else bench.derived(_csr)
    return Entry(replace(FRAMEWORK, model=model), _GivenTask(**vars(task), given=(task.x, adj_t)))


def _csr(data: GraphData) -> Tensor:
    ones, size = torch.ones(data.num_edges, device=data.device), (data.num_nodes,) * 2
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Sparse (CSR tensor support|invariant checks)")
        return torch.sparse_csr_tensor(data.indptr(), data.edge_index[0], ones, size)


def _csr_without_loops(data: GraphData) -> Tensor:
    return _csr(replace(data, edge_index=remove_self_loops(data.edge_index)[0]))
