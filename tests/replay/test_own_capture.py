"""Our calls inside the user's own CUDA graph: right for a fixed index, and never silently stale."""

import gc

import pytest
import torch

import adaptive_gnn as ag
from adaptive_gnn.device import mode
from adaptive_gnn.ir.reducers import MEAN
from adaptive_gnn.ops.convolution import convolve
from adaptive_gnn.planning import policy
from tests.replay.stand_in import StandIn
from tests.support.patched import NUM_NODES, edge_index

REDUCTIONS = ["sum", "mean", "max", "min"]


def captured(call, place):
    """Its results, and what fills them."""
    results = []
    if place == "cpu":
        with pytest.MonkeyPatch.context() as patch:
            patch.setattr(mode, "of", lambda tensor: mode.Mode.CAPTURED)
            patch.setattr(mode, "is_capturing", lambda device=0: True)
            graph = StandIn().record(lambda: results.extend(call()), place)
    else:
        graph = torch.cuda.CUDAGraph()
        with torch.cuda.graph(graph):
            results.extend(call())
    return results, graph.replay


def with_gradient(function, x):
    def call():
        leaf = x.detach().requires_grad_()
        out = function(leaf)
        weights = torch.arange(out.numel(), device=x.device).view_as(out) / out.numel() + 1
        return out.detach(), *torch.autograd.grad(out, leaf, weights)

    return call


def assert_follows(function, index, other, place):
    x = torch.tensor([[1, 2], [1, torch.nan], [0, 3], [-torch.inf, 5], [4, 5], [4, -1]]).to(place)
    call = with_gradient(function, x)
    call()
    results, replay = captured(call, place)
    for ids in (index.clone(), torch.tensor(other)):
        index.copy_(ids)
        replay()
        torch.testing.assert_close(results, list(call()), equal_nan=True)
    assert "CUDA graph capture" in str(ag.report())


@pytest.mark.parametrize("reduce", REDUCTIONS)
def test_scatter_and_segments_follow_a_refilled_index(place, reduce):
    index = torch.tensor([0, 0, 0, 3, 1, 1], dtype=torch.int32, device=place)
    assert_follows(lambda x: ag.scatter_reduce(x, index, reduce, 4), index, [2, 1] * 3, place)
    offsets = torch.tensor([0, 3, 3, 4, 6], device=place)
    assert_follows(lambda x: ag.segment_reduce(x, offsets, reduce), offsets, [0, 0, 1, 6, 6], place)


@pytest.mark.parametrize("reduce", [*REDUCTIONS, "scatter_add", "gather_mm"])
def test_dgls_segments_follow_refilled_lengths(place, reduce):
    dgl = pytest.importorskip("tests.support.patched_dgl").dgl
    ag.patch(strict=True)
    if reduce == "scatter_add":
        ids = torch.tensor([0, 0, 0, 3, 1, 1], device=place)
        assert_follows(lambda x: dgl.backend.scatter_add(x, ids, 4), ids, [2, 1] * 3, place)
    elif reduce == "gather_mm":
        ids, matrices = torch.tensor([0, 0, 0, 3, 1, 1]).to(place), torch.randn(4, 2, 3).to(place)
        assert_follows(lambda x: dgl.ops.gather_mm(x, matrices, idx_b=ids), ids, [2, 1] * 3, place)
    else:
        sizes = torch.tensor([3, 0, 1, 2], device=place)
        assert_follows(
            lambda x: dgl.ops.segment_reduce(sizes, x, reduce), sizes, [0, 2, 2, 1], place
        )


@pytest.mark.parametrize("name", ["scatter_reduce", "gather_mm"])
def test_a_fixed_index_keeps_its_structure(kernels, name):
    edges, x = edge_index(kernels), torch.randn(NUM_NODES, 4).to(kernels)
    if name == "scatter_reduce":
        function = lambda x: ag.scatter_reduce(x.index_select(0, edges[0]), edges[1], "sum")  # noqa: E731
    else:
        dgl = pytest.importorskip("tests.support.patched_dgl").dgl
        matrices, types = torch.randn(3, 4, 20).to(kernels), edges[0, :NUM_NODES].remainder_(3)
        function = lambda x: dgl.ops.gather_mm(x, matrices, idx_b=types)  # noqa: E731
    ag.patch()
    call = with_gradient(function, x)
    for _ in range(16):
        call()
    results, replay = captured(call, kernels)
    ag.invalidate()
    gc.collect()
    x.mul_(2)
    expected = list(call())
    replay()
    torch.testing.assert_close(results, expected, rtol=5e-3, atol=5e-3)
    edges.zero_()
    if kernels == "cpu":  # on a GPU the assertion would end the context
        with pytest.raises(RuntimeError, match="an index has changed"):
            replay()
        with pytest.raises(ag.Unsupported, match="run the same step once before"):
            captured(call, kernels)


def test_it_outlasts_a_replay_that_sorts_the_same_graph(kernels):
    dgl = pytest.importorskip("tests.support.patched_dgl").dgl
    ag.patch(strict=True)
    g = dgl.graph(tuple(edge_index(kernels)), num_nodes=NUM_NODES)
    layer, x = dgl.nn.RelGraphConv(4, 4, 3).to(kernels), torch.randn(NUM_NODES, 4).to(kernels)
    types = torch.randint(3, (g.num_edges(),)).to(kernels)
    call = torch.no_grad()(lambda: [layer(g, x, types)])
    call()
    results, replay = captured(call, kernels)
    step = ag.replay(call)
    for _ in range(10):
        step()
    schedules = {row["schedule"][-3:] for row in ag.report().to_dict()["operators"]}
    assert schedules > {" w0"} and ag.report().replayed  # buckets have no list of tasks
    gc.collect()
    x.mul_(2)
    replay()
    torch.testing.assert_close(results, step(), rtol=5e-3, atol=5e-3)


def test_no_plan_is_lost_when_a_graph_turns_familiar(cuda_backend, monkeypatch):
    """A capture may follow any step, and can prepare nothing."""
    g = ag.Graph.from_edges(*torch.randint(9, (2, 60), device=cuda_backend), 9)
    x = torch.randn(9, 4, device=cuda_backend)

    def step():
        return convolve(g, MEAN, x), [ag.gspmm(g, "copy", "sum", x) for _ in range(4)]

    monkeypatch.setattr(policy, "SORTED_LAYER_EDGES", 0)
    step()
    planned = set(g.plans)
    for _ in range(8):
        step()
        assert set(g.plans) == planned
