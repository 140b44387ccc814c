from itertools import pairwise

import pytest
import torch

import adaptive_gnn as ag
from adaptive_gnn.sampling.adjacency import Adjacency
from adaptive_gnn.sampling.algorithms import labor
from adaptive_gnn.sampling.randomness import Key, variates
from adaptive_gnn.sampling.weights import Weights
from tests.support.distributions import assert_follows
from tests.support.programs import assert_unbiased
from tests.support.sampling import NODES, lumpy_edges, lumpy_graph, lumpy_weights, on_cpu_kernels


def every_edge(monkeypatch, device, fanout, weights, iterations):
    """With variates of 0, each edge is kept and shows its probability."""
    monkeypatch.setattr(labor, "variates", lambda ids, key: torch.zeros_like(ids).double())
    lists = Adjacency.of(lumpy_graph(device), "in")
    prepared = None if weights is None else Weights(lists, weights)
    frontier = torch.arange(1, 9, device=device)
    return labor.labor_hop(lists, frontier, fanout, Key(0), weights=prepared, iterations=iterations)


def test_variates_are_uniform_and_the_same_on_every_back_end(backend):
    def draw(device):
        ids = torch.arange(3000, device=device)
        rows = ids // 1000
        return variates(ids % 500 + (ids // 500 % 2 << 40), Key(4, 7, 1), rows).cpu()

    values = draw(backend)
    assert torch.equal(values, on_cpu_kernels(draw)) and len(values.unique()) == 3000
    assert_follows((values * 10).long().tolist(), dict.fromkeys(range(10), 0.1))


@pytest.mark.parametrize("iterations", [0, 1, -1])
@pytest.mark.parametrize("scale", [None, 1e-30, 1e30])
def test_each_node_has_the_variance_of_uniform_draws(monkeypatch, device, scale, iterations):
    weights = scale and lumpy_weights(device) * scale
    picks = every_edge(monkeypatch, device, 4, weights, iterations)
    given = torch.ones(900, device=device) if weights is None else weights
    for node, (begin, end) in enumerate(pairwise(picks.offsets.tolist()), 1):
        shares, chances = given[picks.edge_ids[begin:end]].double(), picks.probabilities[begin:end]
        assert end - begin == ((lumpy_edges(device)[1] == node) & (given > 0)).sum()
        if end > begin:
            shares /= shares.sum()
            variance = float((shares**2 * (1 / chances - 1)).sum())
            assert variance == pytest.approx(max(1 / 4 - 1 / (end - begin), 0))
            torch.testing.assert_close(picks.weights[begin:end], shares / chances)
            assert float(picks.importances()[begin:end].mean()) == pytest.approx(1)


def test_iterations_reach_fewer_nodes(monkeypatch, device):
    def expected_nodes(iterations):
        picks = every_edge(monkeypatch, device, 4, None, iterations)
        best = picks.probabilities.new_zeros(NODES)
        return best.scatter_reduce_(0, picks.neighbours, picks.probabilities, "amax").sum()

    assert expected_nodes(0) > expected_nodes(1) > expected_nodes(-1)


@pytest.mark.parametrize(("weighted", "iterations"), [(False, 0), (True, 0), (True, 2)])
def test_the_weights_estimate_the_mean(device, weighted, iterations):
    """On many copies of one graph, which share no source."""
    src, dst = torch.tensor([[0, 1, 2, 3, 4, 2, 3, 4], [0, 0, 0, 0, 0, 1, 1, 1]], device=device)
    values = torch.tensor([1, 2, 3, 0, 2, 1, 1, 4.0], device=device) ** weighted
    shifts = torch.arange(4000, device=device)[:, None] * 5
    g = ag.Graph.from_edges((src + shifts).flatten(), (dst + shifts).flatten())
    options = {"weights": values.repeat(4000) if weighted else None, "iterations": iterations}
    edges = ag.sampling.sample_labor(g, torch.arange(20000, device=device), 2, seed=1, **options)
    assert torch.equal(edges.src % 5, src[edges.edge_ids % 8])
    assert torch.equal(edges.dst % 5, dst[edges.edge_ids % 8])
    found = values.new_zeros(4000 * 8).index_copy_(0, edges.edge_ids, edges.weights).view(-1, 8)
    assert_unbiased(found, values / values.new_zeros(2).index_add_(0, dst, values)[dst])
    if not weighted:  # the edges from node 2 share a number, and have the chances 2/5 and 2/3
        pairs = list(map(tuple, (found[:, [2, 5]] > 0).tolist()))
        assert_follows(pairs, {(True, True): 2 / 5, (False, True): 4 / 15, (False, False): 1 / 3})


def test_a_blend_moves_between_two_keys(device):
    ids = torch.arange(4000, device=device)
    lists = Adjacency.of(ag.Graph.from_edges(ids, ids * 0), "in")

    def kept(key, **options):
        return set(labor.labor_hop(lists, ids[:1], 2000, key, **options).neighbours.tolist())

    first, second = kept(Key(1)), kept(Key(2))
    assert kept(Key(1), blend=(Key(2), 0)) == first and kept(Key(1), blend=(Key(2), 1)) == second
    half = kept(Key(1), blend=(Key(2), 0.5))
    # Normal variables at an angle of 45 degrees agree in sign three times out of four.
    cells = {(True, True): 3 / 8, (False, False): 3 / 8, (True, False): 1 / 8, (False, True): 1 / 8}
    assert_follows([(node in half, node in first) for node in range(4000)], cells)
