"""Every method draws subsets with their exact probabilities."""

import pytest
import torch

import adaptive_gnn as ag
from adaptive_gnn.sampling.adjacency import Adjacency
from adaptive_gnn.sampling.methods import WEIGHTED_ALGORITHMS
from adaptive_gnn.sampling.one_hop import sample_hop
from adaptive_gnn.sampling.randomness import Key
from adaptive_gnn.sampling.weights import Weights
from tests.support.distributions import assert_follows, fit, subset_probabilities
from tests.support.sampling import methods_of, on_cpu_kernels


def singles(*weights):
    return [(weight, 1) for weight in weights]


# The classes of edges, as (weight, number), and the fan-out.
UNIFORM = {
    "few": (singles(1, 1, 1, 1, 1, 1), 3),
    "all but one": (singles(1, 1, 1, 1), 3),
    "hub": ([(1, 10), (1, 90), (1, 200)], 4),
}
WEIGHTED = {
    "plain": (singles(1, 2, 3, 4, 5), 2),
    "zeros": (singles(0, 3, 0, 1, 2, 1, 0), 3),
    "tiny": (singles(1e-30, 2e-30, 0, 3e-30, 4e-30), 2),
    "huge": (singles(3e38, 1e38, 2e38, 3e38), 2),
    "skewed": (singles(1e-30, 1e30, 3e-30, 1, 2e-30), 3),
    "hub": ([(0, 30), (0.01, 150), (1, 6), (5, 1)], 3),
}
DOUBLE = {
    "huge": (singles(1.7e308, 1e308, 0.5e308, 1.7e308), 2),
    "skewed": (singles(5e-324, 1e308, 1.5e-323, 1e-323, 1e-323), 3),
}


def draw(classes, fanout, replace, method, device, dtype):
    """Sorted tuples of classes, drawn for a node that lies between two others."""
    labels = torch.repeat_interleave(torch.tensor([size for _, size in classes]))
    if dtype:
        labels = labels[torch.randperm(len(labels))]
    dst = torch.tensor([2, 0, 0, *[1] * len(labels)], device=device)
    lists = Adjacency.of(ag.Graph.from_edges(torch.zeros_like(dst), dst), "in")
    weights = None
    if dtype:
        values = [7, 1, 3, *(classes[label][0] for label in labels.tolist())]
        weights = Weights(lists, torch.tensor(values, dtype=dtype, device=device))
    # Teams are slow to emulate, and test_one_hop.py shows that they pick what a thread picks.
    count = {"thread": 5000, "warp": 500, "block": 200}[method.granularity]
    count = 20000 if device == "cuda" else count
    options = {"weights": weights, "replace": replace, "method": method}
    picks = sample_hop(lists, dst.new_ones(count), fanout, Key(5), **options)
    ids = picks.edge_ids.cpu().view(count, fanout).sort().values - 3
    assert ids.min() >= 0
    assert replace or (ids.diff() > 0).all()
    return list(map(tuple, labels[ids].sort().values.tolist()))


def check(cases, algorithm, replace, device, dtype, teams=3):
    for method in methods_of(algorithm, device)[:teams]:
        for name, (classes, fanout) in cases.items():
            outcomes = draw(classes, fanout, replace, method, device, dtype)
            assert_follows(outcomes, subset_probabilities(classes, fanout, replace), (name, method))


@pytest.mark.parametrize("replace", [False, True])
def test_uniform(backend, replace):
    check(UNIFORM, "floyd", replace, backend, None)


@pytest.mark.parametrize("replace", [False, True])
@pytest.mark.parametrize("algorithm", WEIGHTED_ALGORITHMS)
def test_weighted(backend, algorithm, replace):
    check(WEIGHTED, algorithm, replace, backend, torch.float32)


@pytest.mark.parametrize("replace", [False, True])
@pytest.mark.parametrize("algorithm", WEIGHTED_ALGORITHMS)
def test_the_whole_range_of_float64(backend, algorithm, replace):
    check(DOUBLE, algorithm, replace, backend, torch.float64, teams=1)


def test_a_mask_is_uniform_over_its_edges(backend):
    g = ag.Graph.from_edges(torch.arange(6, device=backend), torch.zeros(6, device=backend).long())
    mask = torch.tensor([1, 0, 1, 1, 0, 1], dtype=torch.bool, device=backend)
    seeds = torch.zeros(600, dtype=torch.int64, device=backend)
    src = ag.sampling.sample_neighbors(g, seeds, 2, weights=mask).src.view(-1, 2).sort().values
    expected = subset_probabilities(singles(1, 0, 1, 1, 0, 1), 2, False)
    assert_follows(list(map(tuple, src.tolist())), expected)


def test_the_test_notices_a_small_error():
    (method,), (classes, fanout) = methods_of("alias", "cpu"), WEIGHTED["plain"]
    outcomes = draw(classes, fanout, False, method, "cpu", torch.float32)
    assert fit(outcomes, subset_probabilities(singles(1, 2, 3, 4, 6), fanout, False)) < 1e-4


def test_alias_tables_give_each_edge_its_share(backend):
    degrees = torch.tensor([0, 1, 5000, 2, 0, 40, 7, 7, 300])
    dst = torch.repeat_interleave(degrees)
    values = (torch.randn(len(dst)) * 3).exp() * (torch.rand(len(dst)) < 0.8)
    values[dst == 6], values[dst == 7], values[0] = 0, 0.1, 2
    src = torch.randint(9, dst.shape)
    lists = Adjacency.of(ag.Graph.from_edges(src.to(backend), dst.to(backend)), "in")
    threshold, alias, own, other = Weights(lists, values.to(backend)).buckets.cpu().long().t()
    live = dst != 6
    assert (alias[~live] == -1).all()
    assert (threshold[~live] == 0).all()
    alias, kept = (alias + lists.offsets.cpu()[dst])[live], threshold.double() / 2**31
    assert torch.equal(own[live], src[live])
    assert torch.equal(other[live], src[alias])
    shares = (kept.index_add(0, alias, 1 - kept[live]) / degrees[dst])[live]
    totals = torch.zeros(9).double().index_add(0, dst, values.double())
    torch.testing.assert_close(shares, (values / totals[dst])[live], rtol=1e-7, atol=1e-9)
    assert (shares[values[live] == 0] == 0).all()


def test_alias_tables_are_the_same_on_every_device(cuda_backend):
    """Small whole weights make sums tie, and this many edges make several tasks on the CPU."""
    src, dst = torch.randint(30000, (2, 140000))
    values = torch.tensor([0.0, 1, 1, 2, 2, 3, 4, 4])[torch.randint(8, dst.shape)]

    def buckets(device):
        lists = Adjacency.of(ag.Graph.from_edges(src.to(device), dst.to(device)), "in")
        return Weights(lists, values.to(device)).buckets.cpu()

    assert torch.equal(buckets(cuda_backend), on_cpu_kernels(buckets))
