"""PinSAGE, ShaDow, temporal and negative sampling, and the public forms of walks."""

from collections import Counter, defaultdict
from itertools import combinations, pairwise, product

import pytest
import torch

import adaptive_gnn as ag
from adaptive_gnn import sampling
from adaptive_gnn.sampling.algorithms.pinsage import top_visits
from tests.support.distributions import assert_follows, subset_probabilities, walk_probabilities
from tests.support.sampling import NODES, lumpy_edges, lumpy_graph

EDGES = [(0, 1, 1.0), (0, 2, 3.0), (1, 0, 1.0), (1, 3, 1.0), (2, 1, 2.0), (3, 0, 1.0), (4, 0, 2.0)]


def small(device, edges=EDGES, *sizes):
    src, dst, weights = (torch.tensor(column, device=device) for column in zip(*edges, strict=True))
    return ag.Graph.from_edges(src, dst, *sizes), weights


def zeros(count, device):
    return torch.zeros(count, dtype=torch.int64, device=device)


def grouped(values, offsets):
    values = values.tolist()
    return [values[begin:end] for begin, end in pairwise(offsets.tolist())]


def test_walks_with_restart(device):
    g, weights = small(device)
    walks = sampling.random_walk(
        g, zeros(5000, device), 3, weights=weights, restart_prob=0.3, seed=1
    )
    assert_follows(list(map(tuple, walks.tolist())), walk_probabilities(EDGES, 0, 3, restart=0.3))


def test_metapath_walks(device):
    there, weights = small(device, [(0, 0, 1.0), (0, 2, 3.0), (1, 1, 1.0)], 2, 3)
    back, _ = small(device, [(0, 0, 1.0), (2, 0, 1.0), (2, 1, 1.0)], 3, 2)
    starts, options = zeros(4000, device), {"weights": [weights, None], "seed": 1}
    walks = sampling.random_walk([there, back], starts, 2, **options)
    exact = {(0, 0, 0): 1 / 4, (0, 2, 0): 3 / 8, (0, 2, 1): 3 / 8}
    assert_follows(list(map(tuple, walks.tolist())), exact)
    best = sampling.sample_visited([there, back], starts, 1, num_walks=1, length=1, **options)
    assert_follows(best.src.tolist(), {0: 5 / 8, 1: 3 / 8})


@pytest.mark.parametrize("k", [0, 3, 50])
def test_top_visits(device, k):
    visits = torch.randint(-1, 6, (30, 12))
    visits[4] = -1
    top = top_visits(visits.to(device), k)
    pairs = grouped(torch.stack([top.counts, top.neighbours], 1), top.offsets)
    for got, row in zip(pairs, visits.tolist(), strict=True):
        assert got == sorted(([n, v] for v, n in Counter(row).items() if v >= 0), reverse=True)[:k]
    assert top.owners.tolist() == [i for i, row in enumerate(pairs) for _ in row]


def test_visit_counts_have_their_exact_probabilities(device):
    (g, weights), exact = small(device), defaultdict(float)
    for path, chance in walk_probabilities(EDGES, 0, 3, stop=[0, 0.4, 0.4]).items():
        exact[tuple(sorted(v for v in path[1:] if v >= 0))] += chance
    options = {"num_walks": 1, "length": 3, "weights": weights, "stop_prob": 0.4, "seed": 2}
    top = sampling.sample_visited(g, zeros(4000, device), 3, **options)
    rows = grouped(torch.stack([top.src, top.counts], 1), top.offsets)
    assert_follows([tuple(sorted(v for v, n in row for _ in range(n))) for row in rows], exact)


def test_shadow_draws_each_root_apart_and_keeps_all_edges_among_its_nodes(device):
    g, weights = small(device)
    out = sampling.sample_shadow(g, zeros(3000, device), [1, 1], weights=weights, seed=1)
    assert out.node_ids[:3000].tolist() == [0] * 3000 and out.batch[:3000].tolist() == [
        *range(3000)
    ]
    nodes, edges = defaultdict(list), defaultdict(list)
    for root, node in zip(out.batch.tolist(), out.node_ids.tolist(), strict=True):
        nodes[root].append(node)
    ends, roots = (ids[out.edge_index].t().tolist() for ids in (out.node_ids, out.batch))
    for (root, other), (u, v), edge in zip(roots, ends, out.edge_ids.tolist(), strict=True):
        assert root == other and EDGES[edge][:2] == (u, v)
        edges[root].append(edge)
    for root, own in nodes.items():
        assert sorted(edges[root]) == [i for i, e in enumerate(EDGES) if set(e[:2]) <= set(own)]
    exact = {(0, 1): 1 / 12, (0, 1, 2): 1 / 6, (0, 3, 1): 1 / 4, (0, 4): 1 / 2}
    assert_follows(list(map(tuple, nodes.values())), exact)


def shadow_sets(lists, root, fanouts, replace):
    """The probability of each set of nodes, hop by hop over the sets that a hop can draw."""
    states = {(frozenset([root]), frozenset([root])): 1.0}
    for fanout in fanouts:
        following = defaultdict(float)
        for (seen, level), chance in states.items():
            choices = [
                [lists[v]]
                if len(lists[v]) <= fanout
                else list(
                    product(lists[v], repeat=fanout) if replace else combinations(lists[v], fanout)
                )
                for v in level
            ]
            for picks in (outcomes := list(product(*choices))):
                drawn = frozenset().union(*picks)
                following[seen | drawn, drawn] += chance / len(outcomes)
        states = following
    sets = defaultdict(float)
    for (seen, _), chance in states.items():
        sets[tuple(sorted(seen))] += chance
    return sets


@pytest.mark.parametrize("weighted", [False, True])
@pytest.mark.parametrize("replace", [False, True])
def test_shadow_samples_a_node_again_and_takes_short_lists_whole(device, replace, weighted):
    lists = {0: [1, 2, 3, 4], 1: [0, 5], 2: [0], 3: [], 4: [0], 5: []}
    g, weights = small(device, [(u, v, 1.0) for v in lists for u in lists[v]])
    options = {"weights": weights if weighted else None, "replace": replace, "seed": 1}
    out, nodes = sampling.sample_shadow(g, zeros(3000, device), [2, 2, 2], **options), {}
    for root, node in zip(out.batch.tolist(), out.node_ids.tolist(), strict=True):
        nodes.setdefault(root, []).append(node)
    drawn = [tuple(sorted(own)) for own in nodes.values()]
    assert_follows(drawn, shadow_sets(lists, 0, [2, 2, 2], replace))


def test_node2vec_can_test_the_edge_back_as_its_authors_code_does(device):
    g, weights = small(device)
    options = {"weights": weights, "p": 2, "q": 0.2, "reverse_test": True, "seed": 1}
    walks = sampling.random_walk(g, zeros(5000, device), 3, **options)
    exact = walk_probabilities(EDGES, 0, 3, 2, 0.2, reverse=True)
    assert_follows(list(map(tuple, walks.tolist())), exact)


@pytest.mark.parametrize("start", [1_700_000_000, 2**63 - 8, 2.0**52])
def test_times_that_differ_by_1_are_told_apart(device, start):
    ids = torch.arange(8, device=device)
    times = (ids.double() if isinstance(start, float) else ids).flip(0) + start
    sampler = sampling.TemporalSampler(ag.Graph.from_edges(ids, ids * 0), times)
    assert sampler.sample(ids * 0, times, 1, strategy="last").edge_ids.tolist() == ids.tolist()


def test_temporal_sampling(device):
    times = torch.tensor([5, 1, 9, 3, 3, 7], device=device)
    g = ag.Graph.from_edges(torch.arange(6, device=device), zeros(6, device))
    sampler, seeds = sampling.TemporalSampler(g, times), zeros(3000, device)
    edges = sampler.sample(seeds, seeds + 5, 2, seed=1)
    drawn = [tuple(sorted(row)) for row in grouped(edges.edge_ids, edges.offsets)]
    assert_follows(drawn, subset_probabilities([(t <= 5, 1) for t in times.tolist()], 2, False))
    last = sampler.sample(seeds[:3], times.new_tensor([0, 2, 6]), 2, strategy="last")
    assert grouped(last.src, last.offsets) == [[], [1], [4, 0]]


@pytest.mark.parametrize("exclude_self", [False, True])
@pytest.mark.parametrize("weights", [None, [2, 1e-3, 0, 1, 3], [1e30, 3e30, 1e30, 0, 2e30]])
def test_negatives_follow_the_weights_among_the_non_neighbours(device, weights, exclude_self):
    g, _ = small(device, [*EDGES, (0, 1, 1.0), (2, 2, 1.0)])
    given = weights and torch.tensor(weights, dtype=torch.float32, device=device)
    src = torch.tensor([4, 0, 1, 2, 4], device=device)
    out = sampling.sample_negatives(g, src, 2000, weights=given, exclude_self=exclude_self, seed=1)
    assert not torch.equal(out[0], out[4])
    for u, row in zip(src.tolist(), out.tolist(), strict=True):
        barred = {v for s, v, _ in EDGES if s == u} | ({u} if exclude_self or u == 2 else set())
        masses = {v: weights[v] if weights else 1 for v in range(5) if v not in barred}
        assert_follows(row, {v: mass / sum(masses.values()) for v, mass in masses.items()})


def test_negatives_of_hubs_and_of_nodes_with_none_left(device):
    (src, dst), g, nodes = lumpy_edges(device), lumpy_graph(device), torch.arange(NODES).to(device)
    out = sampling.sample_negatives(g, nodes, 1500, seed=1)
    drawn, linked = torch.zeros(2, NODES, NODES, dtype=torch.bool, device=device)
    drawn[nodes[:, None], out] = linked[src, dst] = True
    assert torch.equal(drawn, ~linked)
    only = nodes == dst[0]
    assert sampling.sample_negatives(g, src[:1], 2, weights=only).tolist() == [[-1, -1]]
    anything = sampling.sample_negatives(g, src[:1], weights=only, exclude_edges=False)
    assert anything.tolist() == [[dst[0]]]


def test_negatives_survive_totals_that_wrap_around(device):
    src = torch.arange(20000, device=device)
    g = ag.Graph.from_edges(src, src % 2, 20000, 3)
    weights = torch.tensor([1.0, 1.0, 0.0], device=device)
    assert torch.equal(sampling.sample_negatives(g, src, weights=weights)[:, 0], 1 - src % 2)


G, IDS, BAD = lumpy_graph("cpu"), torch.arange(3), torch.tensor([NODES])
WIDE = ag.Graph.from_edges(IDS, IDS, 3, 5)
TIMED = sampling.TemporalSampler(G, torch.arange(900))


@pytest.mark.parametrize(
    ("call", "error", "message"),
    [
        (lambda: sampling.sample_labor(G, BAD, 2), IndexError, "seeds"),
        (lambda: sampling.sample_labor(G, IDS, 2, iterations=-2), ValueError, "iterations"),
        (
            lambda: sampling.sample_labor(G, IDS, 2, weights=-torch.ones(900)),
            ValueError,
            "negative",
        ),
        (lambda: sampling.sample_shadow(G, BAD, [2]), IndexError, "roots"),
        (lambda: sampling.sample_shadow(G, IDS, 2), TypeError, "fanouts"),
        (lambda: sampling.sample_shadow(WIDE, IDS, [2]), ValueError, "square"),
        (lambda: sampling.sample_visited(G, BAD, 2, num_walks=1, length=1), IndexError, "seeds"),
        (lambda: sampling.sample_visited(WIDE, IDS, 2, num_walks=1, length=1), ValueError, "began"),
        (lambda: sampling.sample_negatives(G, BAD), IndexError, "src"),
        (lambda: sampling.sample_negatives(G, IDS, weights=torch.ones(9)), ValueError, "60 rows"),
        (lambda: sampling.sample_negatives(G, IDS, weights=torch.ones(60) / 0), ValueError, "inf"),
        (lambda: sampling.sample_negatives(G, IDS, weights=torch.zeros(60) / 0), ValueError, "nan"),
        (lambda: sampling.sample_negatives(WIDE, IDS, exclude_self=True), ValueError, "square"),
        (lambda: sampling.random_walk([], IDS, 2), ValueError, "at least one"),
        (lambda: sampling.random_walk([WIDE, G], IDS, 2), ValueError, "ends among 5"),
        (lambda: sampling.random_walk([G], IDS, 2, weights=torch.ones(900)), ValueError, "each of"),
        (lambda: sampling.SaintSampler(G, "edges", 2, 1), ValueError, "kind"),
        (lambda: sampling.SaintSampler(G, "edge", 0, 1), ValueError, "budget"),
        (lambda: sampling.TemporalSampler(G, IDS), ValueError, "shape"),
        (lambda: TIMED.sample(BAD, BAD, 2), IndexError, "seeds"),
        (lambda: TIMED.sample(IDS, IDS.float(), 2), ValueError, "until must be torch.int64"),
        (lambda: TIMED.sample(IDS, IDS, 2, strategy="last", replace=True), ValueError, "replace"),
    ],
)
def test_bad_input(call, error, message):
    with pytest.raises(error, match=message):
        call()


def test_no_seeds(device):
    g, none = lumpy_graph(device), zeros(0, device)
    assert sampling.sample_labor(g, none, 2, iterations=-1).offsets.tolist() == [0]
    assert sampling.sample_visited(g, none, 2, num_walks=2, length=2).offsets.tolist() == [0]
    assert sampling.sample_shadow(g, none, [2]).edge_index.shape == (2, 0)
    assert sampling.sample_negatives(g, none, 2).shape == (0, 2)
