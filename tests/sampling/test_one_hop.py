import numba
import pytest
import torch

import adaptive_gnn as ag
from adaptive_gnn.sampling import methods
from adaptive_gnn.sampling.adjacency import Adjacency
from adaptive_gnn.sampling.host.philox import random_bits
from adaptive_gnn.sampling.one_hop import sample_hop
from adaptive_gnn.sampling.randomness import Key, make_key
from adaptive_gnn.sampling.temporal import Timeline
from adaptive_gnn.sampling.weights import Weights
from tests.support.distributions import assert_follows, subset_probabilities
from tests.support.sampling import (
    NODES,
    lumpy_edges,
    lumpy_graph,
    lumpy_weights,
    methods_of,
    on_cpu_kernels,
)


def per_entry(offsets, values):
    return [part.tolist() for part in values.split(offsets.diff().tolist())]


def test_philox_gives_the_published_answer():
    """The known answer of Random123 for a counter and key made of the digits of pi."""
    random = (0x299F31D0_A4093822, 0x13198A2E, 0x7344, 0x85A308D3)
    bits = numba.njit(lambda random: random_bits(random, 0x243F6A88, 0x0370))(random)
    assert bits == (0xD16CFE09_94FDCCEB, 0x5001E420, 0x24126EA1)


@pytest.mark.parametrize("weighted", [False, True])
@pytest.mark.parametrize("replace", [False, True])
@pytest.mark.parametrize("fanout", [-1, 0, 1, 8, 40])
def test_edges_exist_and_carry_their_ids(backend, fanout, replace, weighted):
    (src, dst), weights = lumpy_edges(backend), lumpy_weights(backend) if weighted else None
    seeds = torch.tensor([5, 0, 59, 3, 5, *range(20)], dtype=torch.int32, device=backend)
    options = {"weights": weights, "replace": replace}
    out = ag.sampling.sample_neighbors(lumpy_graph(backend), seeds, fanout, **options)
    assert torch.equal(out.src, src[out.edge_ids])
    assert torch.equal(out.dst, dst[out.edge_ids])
    for node, ids in zip(seeds.tolist(), per_entry(out.offsets, out.edge_ids), strict=True):
        allowed = ((dst == node) & (weights > 0 if weighted else True)).nonzero()[:, 0].tolist()
        if fanout < 0 or not allowed or (not replace and fanout >= len(allowed)):
            assert ids == allowed
        else:
            assert set(ids) <= set(allowed)
            assert len(ids if replace else set(ids)) == fanout


@pytest.mark.parametrize("replace", [False, True])
@pytest.mark.parametrize("algorithm", ["floyd", *methods.WEIGHTED_ALGORITHMS])
def test_every_team_picks_what_the_cpu_picks(cuda_backend, algorithm, replace):
    def sample(device, method=None):
        lists = Adjacency.of(lumpy_graph(device), "in")
        weights = None if algorithm == "floyd" else Weights(lists, lumpy_weights(device))
        frontier = torch.tensor([0] * 6 + list(range(NODES)), device=device)
        fanouts = torch.tensor([-1, 0, 33, 70, 200, 280] + [5] * NODES, device=device)
        options = {"weights": weights, "replace": replace}
        method = method or methods.Method(algorithm)
        picks = sample_hop(lists, frontier, fanouts, Key(-7, 3, 2), **options, method=method)
        return [tensor.tolist() for tensor in picks]

    expected = on_cpu_kernels(sample)
    for method in methods_of(algorithm, cuda_backend):
        assert sample(cuda_backend, method) == expected, method


def test_keys_and_seeds_decide_the_sample():
    g, seeds = lumpy_graph("cpu"), torch.tensor([0, 0])
    keys = [Key(1), Key(2), Key(1, batch=1), Key(1, hop=1), Key(1).derive("a"), Key(1 + 2**32)]
    lists = Adjacency.of(g, "in")
    drawn = torch.cat([sample_hop(lists, seeds, 9, key).edge_ids for key in keys * 2]).view(-1, 9)
    assert len(drawn.unique(dim=0)) == 2 * len(keys)

    def unseeded():
        return ag.sampling.sample_neighbors(g, seeds, 9).edge_ids.tolist()

    torch.manual_seed(3)
    first = unseeded()
    assert unseeded() != first
    torch.manual_seed(3)
    assert unseeded() == first


def test_the_choice_is_valid_and_a_seed_or_determinism_pins_it():
    lists = Adjacency.of(lumpy_graph("cpu"), "in")
    weights = Weights(lists, lumpy_weights("cpu"))

    def algorithms(key):
        problems = [
            methods.describe(lists, weights, key, entries, 5, replace, walk)._replace(on_host=host)
            for entries in (1, 10**6)
            for replace, walk in ((False, False), (True, False), (True, True))
            for host in (False, True)
        ]
        assert all(methods.choose_method(p) in methods.valid_methods(p) for p in problems)
        return {methods.choose_method(problem).algorithm for problem in problems}

    assert len(algorithms(make_key())) > 1
    assert len(algorithms(make_key(0))) == 1
    torch.use_deterministic_algorithms(True)
    assert len(algorithms(make_key())) == 1


def test_prepared_weights_are_a_copy_and_plain_ones_are_read_anew(backend):
    g = ag.Graph.from_edges(torch.arange(2, device=backend), torch.zeros(2, device=backend).long())
    lists, seeds = Adjacency.of(g, "in"), torch.zeros(1, dtype=torch.int64, device=backend)
    values = torch.tensor([1.0, 0.0], device=backend, requires_grad=True)
    prepared = Weights(lists, values)
    assert ag.sampling.sample_neighbors(g, seeds, 1, weights=values).src.tolist() == [0]
    values.data.copy_(torch.tensor([0.0, 1.0]))
    assert ag.sampling.sample_neighbors(g, seeds, 1, weights=values).src.tolist() == [1]
    assert sample_hop(lists, seeds, 1, Key(0), weights=prepared).neighbours.tolist() == [0]


def test_directions_of_a_bipartite_graph_and_compressed_arrays(backend):
    def ids(*values):
        return torch.tensor(values, device=backend)

    def edges(lists, *frontier):
        return [tensor.tolist() for tensor in sample_hop(lists, ids(*frontier), -1, Key(0))[:3]]

    g = ag.Graph.from_edges(ids(4, 0, 4, 2), ids(1, 1, 0, 1), 5, 2)
    assert edges(Adjacency.of(g, "in"), 1, 2, -1) == [[4, 0, 2], [0, 0, 0], [0, 1, 3]]
    assert edges(Adjacency.of(g, "out"), 1, 4) == [[1, 0], [1, 1], [0, 2]]
    csc = ids(0, 1, 4), ids(4, 4, 0, 2), 5
    assert edges(Adjacency.from_compressed(*csc), 1) == [[4, 0, 2], [0, 0, 0], [1, 2, 3]]
    assert edges(Adjacency(*csc[:2], ids(2, 0, 1, 3), 5), 1)[2] == [0, 1, 3]


def test_64_bit_lists_give_the_same_sample(cuda_backend):
    narrow = Adjacency.of(lumpy_graph(cuda_backend), "in")
    wide = Adjacency(narrow.offsets, narrow.neighbours.long(), narrow.edge_ids, NODES)
    frontier, values = torch.arange(NODES, device=cuda_backend), lumpy_weights(cuda_backend)
    first, second = (
        sample_hop(lists, frontier, 3, make_key(1), weights=Weights(lists, values))
        for lists in (narrow, wide)
    )
    assert all(map(torch.equal, first, second))
    assert torch.equal(narrow.sorted_neighbours.long(), wide.sorted_neighbours)


def test_graphs_and_frontiers_without_edges(backend):
    none = torch.empty(0, dtype=torch.int64, device=backend)
    empty, seeds = ag.Graph.from_edges(none, none, 3), torch.arange(3, device=backend)
    for weights in (None, none.float()):
        out = ag.sampling.sample_neighbors(empty, seeds, 2, weights=weights, replace=True, seed=0)
        assert out.offsets.tolist() == [0, 0, 0, 0]
        walks = ag.sampling.random_walk(empty, seeds, 1, weights=weights, p=2)
        assert walks.tolist() == [[0, -1], [1, -1], [2, -1]]
    assert ag.sampling.sample_neighbors(lumpy_graph(backend), none, 2).offsets.tolist() == [0]
    assert ag.sampling.random_walk(lumpy_graph(backend), none, 2).shape == (0, 3)


@pytest.mark.parametrize("per_node", [False, True])
@pytest.mark.parametrize("last", [-1, 0, 3])
def test_windows_hold_the_edges_up_to_a_time(backend, last, per_node):
    src, dst = lumpy_edges(backend)
    times = torch.randint(20, (NODES if per_node else 900,), device=backend) * 10**15
    timeline = Timeline(Adjacency.of(lumpy_graph(backend), "in"), times, per_node)
    frontier = torch.arange(NODES, device=backend)
    until = torch.randint(-2, 44, (NODES,), device=backend) * (10**15 // 2)
    window = timeline.window(frontier, until, last)
    picks = sample_hop(timeline.adjacency, frontier, -1, Key(0), window=window)
    assert torch.equal(picks.neighbours, src[picks.edge_ids])
    times = times[src] if per_node else times
    for node, ids in enumerate(per_entry(picks.offsets, picks.edge_ids)):
        early = ((dst == node) & (times <= until[node])).nonzero()[:, 0].tolist()
        early.sort(key=times.tolist().__getitem__)
        assert ids == (early if last < 0 else early[max(len(early) - last, 0) :])


def test_draws_from_a_window_are_uniform(backend):
    g = ag.Graph.from_edges(torch.arange(6, device=backend), torch.ones(6, device=backend).long())
    timeline = Timeline(Adjacency.of(g, "in"), torch.tensor([9.0, 1, 5, 7, 2, 0], device=backend))
    frontier = torch.ones(2000, dtype=torch.int64, device=backend)
    window = timeline.window(frontier, frontier * 5.0)
    picks = sample_hop(timeline.adjacency, frontier, 2, Key(0), window=window)
    expected = subset_probabilities([(weight, 1) for weight in (0, 1, 1, 0, 1, 1)], 2, False)
    assert_follows([tuple(sorted(pair)) for pair in picks.edge_ids.view(-1, 2).tolist()], expected)
