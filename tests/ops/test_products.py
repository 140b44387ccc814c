"""``prod``, whose gradient is the product of the other messages, zeros among them."""

from types import SimpleNamespace

import pytest
import torch
import torch_geometric.nn as gnn
import torch_geometric.typing
from torch_geometric import utils

import adaptive_gnn as ag
from adaptive_gnn.device import mode
from adaptive_gnn.ir.reducers import MAX, PROD, SUM
from adaptive_gnn_pyg.stock import ties_of
from cupy_kernels.schedule import Schedule
from tests.support import oracle
from tests.support.patched import assert_same

NODES = 19


def near_one(*shape):
    return (1 + torch.randn(shape) / 8) * torch.randn(shape).sign()


@pytest.mark.parametrize(
    ("values", "product", "gradient"),
    [
        ([], 1, []),
        ([2, -3, 4], -24, [-12, 8, -6]),
        ([2, 0, 4], 0, [0, 8, 0]),
        ([0, 3, 0], 0, [0, 0, 0]),
        ([0], 0, [1]),
        ([0, 1e30, 1e30, 0], 0, [0, 0, 0, 0]),
    ],
)
def test_one_row(backend, values, product, gradient):
    values = torch.tensor([*values, 5.0], device=backend, requires_grad=True)
    index = torch.tensor([0] * len(gradient) + [1], device=backend)
    out = ag.scatter_reduce(values, index, "prod", 2)
    out[0].backward()
    assert out.tolist() == [product, 5]
    assert values.grad.tolist() == [*gradient, 0]


@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16], ids=str)
@pytest.mark.parametrize("schedule", [None, Schedule("row", 1, 2, chunk=16), ag.schedules()[-1]])
def test_weighted_messages(backend, dtype, schedule):
    src, dst = oracle.awkward_edges(NODES, NODES)
    g = ag.Graph.from_edges(src.to(backend), dst.to(backend), NODES)
    x, weight = near_one(NODES, 4), near_one(len(src), 1)
    weight[::40] = 0
    oracle.assert_matches(
        lambda x, weight: ag.gspmm(g, "mul", "prod", x, weight, schedule=schedule),
        lambda x, weight: torch.stack([(x[src] * weight)[dst == v].prod(0) for v in range(NODES)]),
        [x.to(dtype), weight.to(dtype)],
        backend,
    )


def test_second_derivatives_at_zeros(device):
    values = torch.tensor([2, 3, 0, 4, 5, 0, 0, 6, 0, 0, 0.0], device=device).double()
    index = torch.tensor([0, 0, 1, 1, 1, 2, 2, 2, 3, 3, 3], device=device)
    assert torch.autograd.gradgradcheck(
        lambda values: ag.scatter_reduce(values, index, "prod", 5), values.requires_grad_()
    )


@pytest.mark.parametrize("compiles", [False, True])
@pytest.mark.parametrize("make", [gnn.SimpleConv, lambda aggr: gnn.SAGEConv(4, 3, aggr)])
def test_pyg_calls_it_mul(device, make, compiles):
    edges = torch.stack(oracle.awkward_edges(NODES, NODES, 60, 20)).to(device)
    x, layer = near_one(NODES, 4).to(device).double(), make("mul").to(device).double()
    x[::7, 1] = 0
    run = torch.compile(layer, backend="aot_eager") if compiles else layer
    assert_same(lambda: run(x, edges), layer, x.requires_grad_())
    assert any("prod" in row["operator"] for row in ag.report().to_dict()["operators"])


def test_torch_scatter_keeps_its_rules_only_for_eager_calls_on_a_gpu(monkeypatch):
    monkeypatch.setattr(torch_geometric.typing, "WITH_TORCH_SCATTER", True)
    index = SimpleNamespace(is_cuda=True, device=torch.device("cpu"))
    assert [ties_of(reduce, index) for reduce in (SUM, MAX, PROD)] == ["none", "first", None]
    monkeypatch.setattr(mode, "is_compiling", lambda: True)
    assert [ties_of(reduce, index) for reduce in (SUM, MAX, PROD)] == ["none", "share", "none"]


def test_pyg_refuses_the_name_prod():
    with ag.patch(strict=True), pytest.raises(ValueError, match="prod"):
        utils.scatter(torch.ones(3), torch.arange(3), reduce="prod")
