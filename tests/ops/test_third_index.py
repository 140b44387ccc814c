"""Operands that the edges gather by an index of their own, such as their type."""

import gc
import weakref

import pytest
import torch
from torch.profiler import ProfilerActivity, profile

import adaptive_gnn as ag
from adaptive_gnn.backends.cpu import compile_budget
from adaptive_gnn.graph import Graph
from adaptive_gnn.graph.loops import without_loops
from adaptive_gnn.graph.refillable import Refillable
from adaptive_gnn.graph.survey import survey
from adaptive_gnn.ops import autograd
from adaptive_gnn.planning import policy
from cupy_kernels.schedule import Schedule
from tests.support import oracle
from tests.support.operators import Case, launches

F32 = torch.float32
FORMS = [Schedule("row", 2, 2, chunk=16), Schedule("edge", 2)]


def typed(case, size=5):
    """The last row is never read."""
    return case.with_third(torch.randint(size - 1, (case.rows["e"],)), size)


def distmult(device, reduce="sum", ties="none", **options):
    return Case(device, "a * b", torch.mul, "uw", reduce, ties, **options)


def ids_of(values):
    return survey(values[None])[0]


@pytest.mark.parametrize("schedule", FORMS, ids=str)
@pytest.mark.parametrize(
    ("reduce", "ties"), [("mean", "none"), ("none", "none"), ("max", "first"), ("min", "share")]
)
def test_every_side_at_once(backend, reduce, ties, schedule):
    def function(a, b, c, d):
        return (a * b + c).sin() * d

    case = typed(Case(backend, "sin(a * b + c) * d", function, "uwve", reduce, ties))
    case.check(case.random((2, 2), (2, 2), (2, 2), (2, 1)), schedule=schedule)


@pytest.mark.parametrize("shape", [(2, 4), (2, 1), (4,), ()], ids=str)
def test_three_orders(backend, shape):
    def function(a, b):
        return (a * b.view(-1, *[1] * (2 - len(shape)), *shape)).sin()

    case = typed(Case(backend, "sin(a * b)", function, "uw"))
    case.check(case.random((2, 4), shape), orders=3 if shape == (2, 4) else 1)


@pytest.mark.parametrize("history", ["new", "familiar", "deterministic"])
@pytest.mark.parametrize("table", ["one row", "few rows", "sorted", "permutation"])
def test_tables(backend, history, table):
    case = distmult(backend, edges=oracle.awkward_edges(count=900))
    count, case.graph.usage.is_familiar = case.rows["e"], history == "familiar"
    size = {"one row": 1, "permutation": count}.get(table, 3)
    ids = torch.randperm(count) % size
    case.with_third(ids.sort().values if table == "sorted" else ids, size)
    torch.use_deterministic_algorithms(history == "deterministic")
    case.check(case.random((8,), (8,), dtype=F32))
    assert launches()["sum (v*u) -> w"] == 1


def test_a_graph_that_comes_back_is_sorted_for_the_table_too(cuda_backend):
    case = distmult(cuda_backend)
    case.graph.usage.is_familiar = False
    tensors = typed(case).random((8,), (8,), dtype=F32)
    for _ in range(16):
        case.check(tensors)
    assert not any(plan.is_provisional for plan in case.graph.plans.values())
    assert case.graph.ids("w").is_sorted


def test_very_long_rows_take_no_atomics(cuda_backend, monkeypatch):
    monkeypatch.setattr(policy, "CROWDED_DEGREE", 100)
    case = typed(distmult(cuda_backend), 3)
    case.graph.usage.is_familiar = False
    case.check(case.random((8,), (8,), dtype=F32))
    assert case.graph.ids("w").is_sorted


def test_deterministic_mode_gives_identical_bits(backend):
    case = typed(distmult(backend, edges=oracle.awkward_edges(count=900)), 3)
    tensors = [t.to(backend).requires_grad_() for t in case.random((8,), (8,), dtype=F32)]
    torch.use_deterministic_algorithms(True)
    out = autograd.apply(case.operator(tensors, F32), case.graph, tensors, (), FORMS[1])
    first, second = (torch.autograd.grad(out, tensors, out, retain_graph=True) for _ in range(2))
    assert all(map(torch.equal, first, second))


def test_a_graph_without_sources(backend):
    case = Case(backend, "a * b", torch.mul, "ew")
    case.graph = Graph.of_ids(None, case.graph.dst, 0, case.rows["v"])
    typed(case).check(case.random((4,), (4,)), orders=2)


def test_no_edges(backend):
    case = typed(distmult(backend, edges=(torch.arange(0), torch.arange(0))))
    case.check(case.random((4,), (4,)))


@pytest.mark.parametrize("wide", ["graph", "third"])
def test_ids_of_two_widths(backend, wide):
    case = distmult(backend)
    graph = case.graph
    third = typed(case).graph.ids("w")
    if wide == "graph":
        graph = Graph.of_ids(graph.src.widened(), graph.dst, graph.num_src, graph.num_dst)
    case.graph = graph.with_third(third.widened() if wide == "third" else third, 5)
    case.check(case.random((4,), (4,)))


@pytest.mark.parametrize("refilled", ["graph", "third", "both", "without loops"])
def test_refillable_ids(cuda_backend, refilled):
    src, dst = oracle.awkward_edges(19, 19)
    case = distmult(cuda_backend, edges=(src, dst))
    graph = case.graph
    third = typed(case).graph.ids("w")
    if refilled != "third":
        graph = Graph.of_ids(graph.src, Refillable(graph.dst.values, True), 23, 19)
    if refilled in ("third", "both"):
        third = Refillable(third.values, True)
    if refilled == "without loops":
        graph = without_loops(graph)
        case.ids = {side: ids[src != dst] for side, ids in case.ids.items()}
    case.graph = graph.with_third(third, 5)
    assert case.graph.is_refillable and case.graph is graph.with_third(third, 5)
    assert graph.is_refillable or case.graph not in graph.of_thirds.values()
    case.check(case.random((4,), (4,)), orders=2)


@pytest.mark.parametrize("reduce", ["sum", "none"])
def test_without_a_kernel_of_its_own(monkeypatch, reduce):
    monkeypatch.setattr(compile_budget.Slot, "compile_on_trust", lambda _: None)
    monkeypatch.setattr(compile_budget.Slot, "if_earned", lambda _: None)
    case = typed(Case("cpu", "a * b / 3", lambda a, b: a * b / 3, "uw", reduce))
    case.check(case.random((5,), (5,)))


def test_no_tensor_has_a_row_of_features_per_edge(device):
    count, width = 20_000, 128
    case = typed(distmult(device, edges=(torch.randint(23, (count,)), torch.randint(19, (count,)))))
    tensors = [t.to(device).requires_grad_() for t in case.random((width,), (width,), dtype=F32)]
    with profile(activities=[ProfilerActivity.CPU], profile_memory=True) as recorded:
        autograd.apply(case.operator(tensors, F32), case.graph, tensors).sum().backward()
    assert max(e.nbytes() for e in recorded.profiler.kineto_results.events()) < count * width


def test_it_shares_the_graphs_structure_and_dies_with_it():
    graph = ag.Graph.from_edges(*oracle.awkward_edges())
    ids = ids_of(torch.arange(graph.num_edges) % 3)
    joined = graph.with_third(ids, 4)
    assert joined is graph.with_third(ids, 4) and joined is not graph.with_third(ids, 5)
    assert joined.sorted_neighbours("v") is graph.sorted_neighbours("v")
    assert joined.usage is joined.turned().usage is graph.usage
    assert (joined.ids("w"), joined.rows("w")) == (ids, 4)
    with pytest.raises(ValueError, match="do not fit"):
        graph.with_third(ids_of(torch.arange(3)), 4)
    alive = weakref.ref(joined)
    gc.disable()
    try:
        del graph, joined
        assert alive() is None
    finally:
        gc.enable()
