"""An ``edge_index`` that is refilled between replays runs on our kernels, as a refillable graph."""

import pytest
import torch
import torch_geometric.nn as gnn
from torch_geometric import utils

import adaptive_gnn as ag
from adaptive_gnn.graph import Graph
from adaptive_gnn.graph.loops import with_fresh_loops, without_loops
from adaptive_gnn.graph.refillable import Refillable
from adaptive_gnn.ir.operator import classic, operands_of
from adaptive_gnn.ir.reducers import BY_NAME, NONE
from adaptive_gnn.planning.planner import execute
from cupy_kernels.schedule import Schedule
from tests.replay.twins import assert_twins, counts
from tests.support.attention import force
from tests.support.patched import reasons

NODES, EDGES = 19, 160


class Own(gnn.MessagePassing):
    def forward(self, x, edge_index):
        return self.propagate(edge_index, x=x)

    def message(self, x_i, x_j, index, size_i):
        return utils.softmax((x_i * x_j).sum(1, keepdim=True), index, None, size_i) * x_j


LAYERS = {  # with the shape of a value per edge
    "gcn": (lambda: gnn.GCNConv(4, 4), None),
    "weighted gcn": (lambda: gnn.GCNConv(4, 4), ()),
    "sage max": (lambda: gnn.SAGEConv(4, 4, "max"), None),
    "sage statistics": (lambda: gnn.SAGEConv(4, 4, ["mean", "max", "var"]), None),
    "gat": (lambda: gnn.GATConv(4, 2, 2), None),
    "gat with edges": (lambda: gnn.GATConv(4, 2, 2, edge_dim=3), (3,)),
    "gatv2 with edges": (lambda: gnn.GATv2Conv(4, 2, 2, edge_dim=3), (3,)),
    "transformer": (lambda: gnn.TransformerConv(4, 2, 2, dropout=0.3), None),
    "own": (Own, None),
}


def new_edges(place):
    """With a hub, and any number of loops: at most one a node, whose weight is then certain."""
    src, dst = torch.randint(NODES, (EDGES,)), (torch.rand(EDGES) ** 4 * NODES).long()
    src = torch.where(src == dst, (src + 1) % NODES, src)
    loops = torch.randperm(NODES)[: torch.randint(NODES, ())]
    src[: len(loops)] = dst[: len(loops)] = loops
    return torch.stack([src, dst]).to(place)


def scenario_of(make, shape, place, is_batched=False):
    def scenario(wrap):
        layer, x = make().to(place), torch.randn(NODES, 4).to(place).requires_grad_()
        values = [] if shape is None else [torch.rand(EDGES, *shape).to(place).requires_grad_()]
        edges, leaves = new_edges(place), [x, *values, *layer.parameters()]

        def step(edges):
            out = layer(x, edges, *values)
            seed = torch.stack([out.cos(), out]).detach() if is_batched else out.detach().cos()
            return out.detach(), torch.autograd.grad(out, leaves, seed, is_grads_batched=is_batched)

        step = wrap(step)
        for _ in range(12):
            yield step(edges.copy_(new_edges(place)))

    return scenario


@pytest.mark.parametrize("name", LAYERS)
def test_a_layer_follows_its_edges(kernels, monkeypatch, name):
    force(monkeypatch, chunk=16)
    assert_twins(scenario_of(*LAYERS[name], kernels), captures=None, patched=True)
    assert counts()["replayed"] >= 3
    assert "changes between replays" not in reasons()
    assert ag.report().accelerated >= 2 * counts()["replayed"]


@pytest.mark.parametrize("bad", [-1, NODES])
@pytest.mark.parametrize("is_argument", [False, True])
def test_a_bad_id_in_refilled_edges_raises(kernels, bad, is_argument):
    ag.patch()
    layer, x = gnn.GCNConv(4, 4).to(kernels).requires_grad_(False), torch.randn(NODES, 4)
    edges, x = new_edges(kernels), x.to(kernels)
    step = ag.replay((lambda edges: layer(x, edges)) if is_argument else lambda: layer(x, edges))
    args = [edges] if is_argument else []
    for _ in range(12):
        edges.copy_(new_edges(kernels))
        step(*args)
    replayed = counts()["replayed"]
    assert replayed
    edges.data[0, 50] = bad
    with pytest.raises(IndexError, match=str(bad)):
        step(*args)
    edges.copy_(new_edges(kernels))
    torch.testing.assert_close(step(*args), layer(x, edges))
    assert counts()["replayed"] == replayed + 1


def test_batched_gradients_leave_out_the_dropped_loops(kernels):
    scenario = scenario_of(*LAYERS["weighted gcn"], kernels, is_batched=True)
    assert_twins(scenario, captures=None, patched=True)
    assert counts()["replayed"] >= 3


def test_deterministic_layers(kernels):
    torch.use_deterministic_algorithms(True, warn_only=True)
    assert_twins(scenario_of(*LAYERS["gcn"], kernels), captures=None, patched=True)
    assert counts()["replayed"] >= 3


def test_dropout_over_replaced_loops_keeps_stocks_draws(kernels):
    scenario = scenario_of(lambda: gnn.GATConv(4, 2, 2, dropout=0.3), None, kernels)
    assert_twins(scenario, captures=None, patched=True)
    assert not counts()["replayed"]


def test_an_index_that_the_step_rewrites_between_two_uses(kernels):
    def scenario(wrap):
        x = torch.randn(EDGES, 4).to(kernels)

        def step(edges):
            index = edges[1].clone()
            before = ag.scatter_reduce(x, index, "sum", NODES)
            return before, ag.scatter_reduce(x, index.copy_(edges[0]), "sum", NODES)

        step = wrap(step)
        return [step(new_edges(kernels)) for _ in range(8)]

    assert_twins(scenario)


@pytest.mark.parametrize("derive", [without_loops, with_fresh_loops])
@pytest.mark.parametrize("reduce", ["sum", "mean", "max", "none"])
@pytest.mark.parametrize("has_kernels", [True, False])
def test_dropped_edges_keep_their_places_and_send_nothing(
    cuda_backend, derive, reduce, has_kernels
):
    src, dst = new_edges(cuda_backend)
    src[100:] = dst[100:]  # so that whole pieces hold nothing else
    x, reducer = torch.randn(NODES, 4, device=cuda_backend), BY_NAME[reduce]
    op = classic("copy", operands_of([x], "u"), reducer, x.dtype, "none")
    fixed = derive(ag.Graph.from_edges(src, dst, NODES))
    padded = derive(Graph.of_ids(*(Refillable(i, has_kernels) for i in (src, dst)), NODES, NODES))
    schedule = Schedule("row", 1, 2, chunk=16)
    expected, actual = (execute(op, g, (x,), (), schedule)[0] for g in (fixed, padded))
    if reducer is NONE:
        assert not actual[padded.dropped].any()
        actual = actual[~padded.dropped]
    torch.testing.assert_close(actual, expected)
