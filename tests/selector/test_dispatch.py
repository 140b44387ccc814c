"""Operators under a model."""

import random

import pytest
import torch
from torch_geometric.nn import GAT, GCN, GraphSAGE

import adaptive_gnn as ag
from adaptive_gnn.graph.ids import Ids
from adaptive_gnn.planning import policy, selector
from adaptive_gnn.planning.gpu import observers
from adaptive_gnn.planning.selector import choice, rule
from adaptive_gnn.planning.selector.break_even import BreakEven
from adaptive_gnn.planning.selector.menu import menu_for
from tests.support import oracle
from tests.support.planted import GPU


@pytest.fixture
def problems():
    seen = []
    observers.append(lambda op, graph, problem: seen.append(problem))
    yield seen
    observers.pop()


def reported():
    return [row["schedule"] for row in ag.report().to_dict()["operators"]]


def summed(device, schedule=None):
    src, dst = (ids.to(device) for ids in oracle.awkward_edges(30, 20))
    g, x = ag.Graph.from_edges(src, dst, 30, 20), torch.randn(30, 8, device=device)
    for _ in range(3):
        out = ag.gspmm(g, "copy", "sum", x, schedule=schedule)
    torch.testing.assert_close(out, x.new_zeros(20, 8).index_add(0, dst, x[src]), atol=1e-4, rtol=0)


def test_the_model_is_asked_once_and_the_report_shows_it(cuda_backend, shipped, model, problems):
    summed(cuda_backend)
    (problem,) = problems
    assert problem.profile is not None
    assert reported() == [str(model.best(problem, GPU))] != [str(rule.choose(problem))]


def test_a_given_schedule_overrides_the_model(cuda_backend, shipped, problems):
    summed(cuda_backend, ag.schedules()[0])
    assert (reported(), problems) == ([str(ag.schedules()[0])], [])


def test_deterministic_bits_depend_on_no_model(cuda_backend, new_process, request):
    torch.use_deterministic_algorithms(True)
    summed(cuda_backend)
    request.getfixturevalue("shipped")
    new_process()
    summed(cuda_backend)
    assert len(reported()) == 1


def test_graphs_seen_once_get_nothing_that_waits(cuda_backend, shipped, problems, monkeypatch):
    edges = 2**22 if cuda_backend == "cuda" else 300
    monkeypatch.setattr(rule, "EDGES_WORTH_PREPARING", edges)
    monkeypatch.setattr("adaptive_gnn.graph.graph.measure_profile", None)
    monkeypatch.setattr(Ids, "tasks", None)
    for _ in range(2):
        index = torch.randint(50, (edges,), device=cuda_backend)
        out = ag.scatter_reduce(torch.ones(edges, 4, device=cuda_backend), index, "sum", 50)
        assert torch.equal(out[:, 0].long(), index.bincount(minlength=50))
    assert [problem.kind for problem in problems] == ["once", "once"]


@pytest.mark.parametrize("kind", [GCN, GAT, GraphSAGE])
def test_a_mini_batch_stays_new_from_layer_to_layer(cuda_backend, problems, kind):
    options = {"flow": "target_to_source"} if kind is GAT else {}  # fused attention has a rule
    model, x = kind(4, 4, 4, **options).to(cuda_backend), torch.randn(50, 4, device=cuda_backend)
    edges = torch.randint(50, (2, 300), device=cuda_backend)
    for conv in model.convs:  # a layer that is served whole asks nothing about a new graph
        conv.register_propagate_forward_hook(lambda *_: None)
    with ag.patch(strict=True):
        model(x, edges).sum().backward()
        assert {"once"} <= {problem.kind for problem in problems} <= {"once", "map", "dot"}
        for _ in range(12):
            model(x, edges)
    assert "reused" in {problem.kind for problem in problems}


def test_a_graph_that_comes_back_is_profiled_once(cuda_backend, shipped, problems):
    index = torch.randint(50, (300,), device=cuda_backend)
    for _ in range(20):
        out = ag.scatter_reduce(torch.ones(300, 4, device=cuda_backend), index, "sum", 50)
    assert torch.equal(out[:, 0].long(), index.bincount(minlength=50))
    assert [problem.kind for problem in problems] == ["once", "reused"]


def test_a_second_run_loads_no_model(cuda_backend, shipped, new_process, monkeypatch):
    for _ in range(2):
        torch.manual_seed(0)
        summed(cuda_backend)
        new_process()
        monkeypatch.setattr(choice, "read_model", None)
    assert len(reported()) == 1


def test_schedules_from_the_menu_agree(cuda_backend, problems):
    summed(cuda_backend)
    cells = list(menu_for(problems[0]).cells)
    for schedule in random.Random(0).sample(cells, 3 if cuda_backend == "cpu" else 100):
        summed(cuda_backend, schedule)


class OnGpu:
    is_cpu, is_cuda, itemsize, requires_grad = False, True, 4, True

    def get_device(self):
        return 0


def test_what_is_left_to_stock_is_the_selectors_choice():
    assert not policy.is_large(OnGpu(), 1000, 64_000)
    for sizes in (BreakEven(new_edges=1000), BreakEven(new_work=64_000)):
        selector.for_device(0).break_even = sizes
        assert policy.is_large(OnGpu(), 1000, 64_000)
        assert not policy.is_large(OnGpu(), 999, 63_999)
