"""The kernels that one training step of a layer launches, which set a small graph's time."""

from collections import Counter

import pytest
import torch
from torch_geometric import nn

import adaptive_gnn as ag
from cupy_kernels import runtime
from tests.conftest import forget_kernels
from tests.support.patched import NUM_NODES, edge_index

_CHECK = {"digest_ids": 1}
_SUM = {"aggregate_rows": 2}
_ATTENTION = {"attend": 1, "attend_backward": 2}

LAUNCHES = {  # on a graph that has come back
    "gcn": (lambda: nn.GCNConv(8, 8), _CHECK | _SUM),
    "sage mean": (lambda: nn.SAGEConv(8, 8), _CHECK | _SUM),
    "sage max": (lambda: nn.SAGEConv(8, 8, "max"), _CHECK | _SUM),
    "gin": (lambda: nn.GINConv(torch.nn.Linear(8, 8)), _CHECK | _SUM),
    "gat": (lambda: nn.GATConv(8, 4, 2), _CHECK | _ATTENTION | {"project_heads": 2}),
    "gatv2": (lambda: nn.GATv2Conv(8, 4, 2), _CHECK | _ATTENTION),
    "transformer": (lambda: nn.TransformerConv(8, 4, 2), _CHECK | _ATTENTION),
}


@pytest.fixture
def launches(cuda_backend, monkeypatch):
    counts, load = Counter(), runtime.load

    def counted(source, device):
        run = load(source, device)
        return lambda *arguments: counts.update([source.name]) or run(*arguments)

    forget_kernels()
    monkeypatch.setattr(runtime, "load", counted)
    yield counts
    forget_kernels()


@pytest.mark.parametrize("name", LAUNCHES)
def test_a_training_step(cuda_backend, launches, name):
    make, expected = LAUNCHES[name]
    layer, edges = make().to(cuda_backend), edge_index(cuda_backend)
    x = torch.randn(NUM_NODES, 8, device=cuda_backend, requires_grad=True)
    ag.patch(strict=True)
    for _ in range(20):
        launches.clear()
        layer(x, edges).sum().backward()
    assert launches == expected


@pytest.mark.parametrize("kind", [nn.GINConv, nn.GINEConv])
def test_a_training_step_on_a_small_new_graph(cuda_backend, launches, kind):
    layer, edges = kind(torch.nn.Identity()).to(cuda_backend), edge_index(cuda_backend)
    x, *per_edge = (
        torch.randn(rows, 8, device=cuda_backend, requires_grad=True)
        for rows in (NUM_NODES, edges.shape[1])[: 1 + (kind is nn.GINEConv)]
    )
    ag.patch()
    out = layer(x, edges, *per_edge)
    out.sum().backward()
    assert launches == {"bound_ids": 1, "sum_unprepared": 2}
    assert {node.name() for node, _ in out.grad_fn.next_functions if node} == {
        "torch::autograd::AccumulateGrad"
    }
