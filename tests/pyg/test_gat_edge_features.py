"""``GATConv`` with edge features against stock PyG, with self loops and every ``fill_value``."""

import pytest
import torch
from torch_geometric import nn

import adaptive_gnn as ag
from adaptive_gnn.layers import edge_features
from benchmarks import census
from tests.support import oracle
from tests.support.attention import force
from tests.support.patched import NUM_NODES, assert_same, edge_index, randn

FILLS = ["mean", "add", "sum", "max", "min", "mul", 0.5, None, torch.tensor([1.0, -2.0, 3.0])]


@pytest.fixture(autouse=True)
def served(monkeypatch):
    """The calls that took our route."""
    calls, scores = [], edge_features.scores
    monkeypatch.setattr(edge_features, "scores", lambda *call: calls.append(1) or scores(*call))
    force(monkeypatch, split=1)
    return calls


def setting(device, loops=slice(0, 90, 7), edge_dim=3, **options):
    layer = nn.GATConv(8, 4, 2, edge_dim=edge_dim, **options).to(device, torch.float64)
    edges = edge_index(device)
    edges = edges[:, edges[0] != edges[1]]
    edges[0, loops] = edges[1, loops]
    attr = randn(edges.shape[1], 3, device=device).detach()
    return layer, randn(NUM_NODES, 8, device=device), edges, attr


@pytest.mark.parametrize("fill", FILLS, ids=str)
@pytest.mark.parametrize("loops", [slice(0), slice(0, 90, 7), slice(None)], ids=str)
@pytest.mark.parametrize("learned", [False, True])
def test_every_fill_value(device, served, no_bypass, fill, loops, learned):
    layer, x, edges, attr = setting(device, loops, fill_value=fill, dropout=0.3)
    if loops == slice(None):  # a lone edge's score has no gradient, but for rounding
        for parameter in (layer.att_src, layer.att_dst):
            parameter.requires_grad_(False)
    attr.requires_grad_(learned)
    assert_same(lambda: layer(x, edges, attr), layer, x, attr)
    assert len(served) == 2


@pytest.mark.parametrize("fill", ["mean", "max", 1.0])
def test_the_features_of_replaced_loops_are_never_used(backend, served, fill):
    layer, x, edges, attr = setting(backend, fill_value=fill)
    attr[edges[0] == edges[1]] = torch.nan
    assert_same(lambda: layer(x, edges, attr), layer, x)
    assert len(served) == 2


@pytest.mark.parametrize(
    "options",
    [{"add_self_loops": False}, {"concat": False, "residual": True}, {"edge_dim": 1}],
    ids=str,
)
def test_options(device, served, options):
    layer, x, edges, attr = setting(device, **options)
    attr = attr[:, 0] if "edge_dim" in options else attr
    assert_same(lambda: layer(x, edges, attr), layer, x)
    assert len(served) == 2


@pytest.mark.parametrize("loops", [slice(0), slice(0, 90, 7)], ids=str)
def test_features_that_are_edited_before_backward(device, served, loops):
    layer, x, edges, attr = setting(device, loops)
    assert_same(lambda: (layer(x, edges, own := attr.clone()), own.mul_(2)), layer, x)
    assert len(served) == 2


@pytest.mark.parametrize("loops", [slice(0), slice(0, 90, 7), slice(None)], ids=str)
@pytest.mark.parametrize("mode", [torch.no_grad, torch.inference_mode])
def test_wide_features(device, served, loops, mode):
    layer, x, edges, _ = setting(device, loops, edge_dim=8)
    with mode():
        attr = torch.randn(edges.shape[1], 8, dtype=x.dtype, device=device)
        attr[edges[0] == edges[1]] = torch.nan
    assert_same(lambda: layer(x, edges, attr), layer.lin_edge, x)
    assert len(served) == 2


def test_a_learned_fill_and_second_derivatives(device, served):
    fill = randn(3, device=device)
    layer, x, edges, attr = setting(device, fill_value=fill)

    def run():
        leaves = (x, fill, layer.lin_edge.weight)
        return torch.autograd.grad(layer(x, edges, attr).square().sum(), leaves, create_graph=True)

    assert_same(run, layer, x, fill)
    assert len(served) == 2


def test_pairs(device, served):
    layer, x, _, _ = setting(device)
    edges, few = torch.stack(oracle.awkward_edges(23, 19)).to(device), randn(19, 8, device=device)
    attr = randn(edges.shape[1], 3, device=device).detach()
    assert_same(lambda: layer((x, few), edges, attr), layer, x, few)
    assert len(served) == 2
    back = edges.flip(0)
    back[1] = back[1].clamp(max=19)
    assert back[1].max() == 19  # there is no loop for this destination's mean to fill
    with ag.patch(strict=True), pytest.raises(IndexError, match="19"):
        layer((few, x), back, attr)


def test_no_tensor_is_wider_than_the_copy_of_the_edge_features():
    record = census.measure("GATConv", torch.device("cpu"))
    assert record["status"] == "ok"
    assert record["floats_per_edge"] <= record["width"] < record["stock_floats_per_edge"]
