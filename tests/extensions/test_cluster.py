"""The stand-in for ``torch_cluster``, and a real one where that is installed."""

import ctypes
import importlib
import sys

import pytest
import torch

import adaptive_gnn as ag
from adaptive_gnn.geometry import beside
from adaptive_gnn.planning import policy
from adaptive_gnn_torch.stand_ins import cluster
from tests.support.clouds import all_pairs, awkward, batch_of, farthest_first, highest_first

REAL = """
import torch
from tests.support.clouds import highest_first

asked = []
def radius(x, y, r, batch_x=None, batch_y=None, max_num_neighbors=32, num_workers=1,
           batch_size=None):
    return "theirs"
def knn(x, y, k, batch_x=None, batch_y=None, cosine=False, num_workers=1, batch_size=None):
    asked.append(len(y))
    return highest_first(x, y, k, batch_x, batch_y)
def fps(src, batch=None, ratio=None, random_start=True, batch_size=None, ptr=None):
    return torch.tensor([5, 32])
"""


def test_the_cap_of_a_graph_leaves_room_for_the_point_itself(backend):
    x = awkward("repeated", 40)
    found = cluster.radius_graph(x.to(backend), 1.0, max_num_neighbors=3)
    assert torch.equal(found.cpu(), all_pairs(x, x, 4, 1.0, loops="dropped").flip(0))


def test_ways_to_give_clouds_and_ratios(device):
    x = awkward("plain", 30)
    expected = farthest_first(x[:10], 5) + [10 + pick for pick in farthest_first(x[10:], 5)]
    x, ratio = x.to(device), torch.tensor([0.5, 1, 0.25], device=device)
    batch, ptr = batch_of([10, 0, 20]).to(device), [0, 10, 10, 30]
    for clouds in ({"batch": batch}, {"ptr": ptr}, {"ptr": batch.new_tensor(ptr)}):
        assert cluster.fps(x, ratio=ratio, random_start=False, **clouds).tolist() == expected
    assert len(torch.jit.script(cluster.fps)(x)) == 15
    with pytest.raises(ValueError, match="2 entries for 3 clouds"):
        cluster.fps(x, batch, ratio[:2])


def test_walks(device):
    row, col = torch.tensor([[2, 0, 1], [3, 1, 2]], device=device)
    for coalesced, ids in ((True, [1, 2, -1]), (False, [2, 0, -1])):
        nodes, edges = cluster.random_walk(row, col, row[2:], 3, 2, 0.5, coalesced, None, True)
        assert (nodes.tolist(), edges.tolist()) == ([[1, 2, 3, 3]], [ids])
    with pytest.raises(IndexError, match="start holds the id 4"):
        cluster.random_walk(row, col, col + 1, 3, num_nodes=4)


def test_neighbor_sampler():
    rowptr, start = torch.tensor([0, 3, 3, 13]), torch.tensor([2, 1, 0] * 50)
    for size, counts in ((4, [4, 3]), (0.5, [5, 2]), (1, [10, 3])):
        high, low = cluster.neighbor_sampler(start, rowptr, size).view(50, -1).split(counts, 1)
        assert high.unique().tolist() == [*range(3, 13)] and low.unique().tolist() == [0, 1, 2]
        assert high.sort().values.diff().all() and low.sort().values.diff().all()
    with pytest.raises(IndexError, match="start holds the id 3"):
        cluster.neighbor_sampler(start + 1, rowptr, 2)


@pytest.fixture
def real(tmp_path, monkeypatch):
    (tmp_path / "torch_cluster.py").write_text(REAL)
    monkeypatch.syspath_prepend(tmp_path)
    monkeypatch.setitem(sys.modules, "torch_cluster", None)
    monkeypatch.delitem(sys.modules, "torch_cluster")
    monkeypatch.setattr(beside, "_often_tied", set())
    monkeypatch.setattr(ag.reporting, "skipped_seams", {})
    return importlib.import_module("torch_cluster")


def test_a_real_one_settles_the_ties(real, monkeypatch):
    monkeypatch.setattr(policy, "SEARCHED_ON_CPU", 300)
    x, batch, lattice = torch.rand(300, 3), batch_of([100, 200]), awkward("repeated", 300)
    x[150] = x[151]
    cases = (x, x, 2, batch, batch), (lattice, lattice, 2), (lattice, lattice, 2)
    with ag.patch():
        real.knn(*cases[0])
        assert real.asked == [300] and not ag.report().accelerated
        monkeypatch.setattr(policy, "repays_knn_on_cpu", lambda *_: True)
        for case in cases:
            assert torch.equal(real.knn(*case), highest_first(*case))
        assert 2 <= real.asked[1] < 10 and ag.report().accelerated == 2
        with pytest.raises(ValueError, match="sorted"):
            real.knn(x, x, 3, batch.flip(0), batch)


def test_a_real_one_keeps_its_draws_and_its_order(real, monkeypatch):
    x, batch = awkward("plain", 60), batch_of([30, 30])
    expected = farthest_first(x[:30], 15, 5) + [30 + i for i in farthest_first(x[30:], 15, 2)]
    state = torch.get_rng_state()
    with ag.patch(), policy.every_size():
        assert real.fps(x, batch).tolist() == expected
        assert torch.equal(torch.get_rng_state(), state)
        assert real.radius(x, x, 1.0) == "theirs"
        for points in (x / 0, x.half(), x.double(), x.repeat(1, 2)):
            assert real.fps(points, batch).tolist() == [5, 32]
        monkeypatch.setattr(beside, "get_worker_info", lambda: "a worker")
        assert real.fps(x, batch).tolist() == [5, 32]
    assert ag.report().accelerated == 1


def test_against_the_real_one(device):
    real = pytest.importorskip("torch_cluster")
    x, y = torch.randn(900, 3, device=device), torch.randn(70, 3, device=device)
    of_x, of_y = batch_of([600, 10, 290]).to(device), batch_of([30, 25, 15]).to(device)
    cap = 8 if device == "cuda" else 999  # on the CPU, its choice follows from its tree

    def run(side):
        graphs = (
            side.radius_graph(x, 0.7, of_x, False, cap),
            side.radius(x, y, 1.0, of_x, of_y, cap),
        )
        return [
            *(edges.unique(dim=1) for edges in graphs),
            side.radius(x, y, 1.0, of_x, of_y, 8)[0],
            side.knn(x, y, 16, of_x, of_y),
            side.knn_graph(x, 5, of_x),
            side.nearest(x, y, of_x, of_y),
            side.fps(x, of_x, 0.3, False),
            side.grid_cluster(x, x.new_tensor([0.3, 1, 0.7]), x.new_zeros(3)),
        ]

    expected = run(real)
    with ag.patch(), policy.every_size():
        for side in (cluster, real):
            ag.reset_report()
            assert all(map(torch.equal, run(side), expected)) and ag.report().accelerated >= 3
        assert torch.equal(torch.jit.script(real.knn_graph)(x, 5, of_x), expected[4])


@pytest.mark.parametrize("kind", ["plain", "repeated"])
def test_the_real_one_has_the_same_results_under_the_patch(device, kind):
    real = pytest.importorskip("torch_cluster")
    x, batch = awkward(kind, 900).to(device), batch_of([600, 300]).to(device)
    spread = torch.rand_like(x)

    def run():
        torch.manual_seed(1)
        ctypes.CDLL(None).srand(1)  # on the CPU it draws from the C library
        edges = real.knn_graph(x, 6, batch), real.radius_graph(x, 1.5, batch)
        return *edges, real.fps(spread, batch), torch.rand(2), torch.rand(2, device=device)

    expected = run()
    with ag.patch(), policy.every_size():
        assert all(map(torch.equal, run(), expected)) and ag.report().accelerated >= 2
