import itertools
import math
from collections import defaultdict

import pytest
import torch

import adaptive_gnn as ag
from adaptive_gnn.sampling.algorithms import saint
from tests.support.distributions import assert_follows

# Directed, with a repeated edge, a loop and a dead end.
EDGES = [(0, 1), (1, 0), (1, 2), (2, 0), (0, 1), (2, 2), (2, 3), (0, 3)]
OUT, IN = ([sum(edge[end] == v for edge in EDGES) for v in range(4)] for end in (0, 1))


def one_draw(kind):
    """The nodes that a draw adds, with its weight."""
    if kind == "node":
        return [({u}, 1 / IN[v] ** 2) for u, v in EDGES]
    if kind == "degree":
        return [({u}, OUT[u]) for u in range(3)]
    if kind == "edge":
        return [({u, v}, 1 / OUT[u] + 1 / IN[v]) for u, v in EDGES]
    return [({u, v}, 1 / OUT[u]) for u, v in EDGES] + [({3}, 1)]


def exact_sets(kind):
    sets, total = defaultdict(float), sum(weight for _, weight in one_draw(kind))
    for (first, p), (second, q) in itertools.product(one_draw(kind), repeat=2):
        sets[tuple(sorted(first | second))] += p * q / total**2
    return sets


@pytest.mark.parametrize("kind", ["node", "degree", "edge", "walk"])
def test_subgraphs_and_weights_follow_the_exact_probabilities(device, kind):
    g, exact = ag.Graph.from_edges(*torch.tensor(EDGES, device=device).t()), exact_sets(kind)
    sampler = ag.sampling.SaintSampler(g, kind, 2, 600, walk_length=1, presamples=1500, seed=0)
    epoch = list(sampler)
    drawn = [tuple(subgraph.node_ids.tolist()) for subgraph in epoch]
    subgraphs = dict(zip(drawn, epoch, strict=True))
    assert len(sampler) == len(drawn) == 600
    assert_follows(drawn, exact)

    def chance(*nodes):
        return sum(p for taken, p in exact.items() if set(nodes) <= set(taken))

    tolerance = 0.12 if kind == "walk" else 1e-5  # counted, or exact
    for nodes, subgraph in subgraphs.items():
        ids = subgraph.edge_ids.tolist()
        assert sorted(ids) == [i for i, edge in enumerate(EDGES) if set(edge) <= set(nodes)]
        ends = subgraph.node_ids[subgraph.edge_index].t().tolist()
        assert list(map(tuple, ends)) == [EDGES[i] for i in ids]
        # These make the loss, and each aggregation given its destination, unbiased.
        losses, messages = (
            [1 / (4 * chance(v)) for v in nodes],
            [chance(v) / chance(u, v) for u, v in ends],
        )
        assert subgraph.node_weights.tolist() == pytest.approx(losses, rel=tolerance)
        assert subgraph.edge_weights.tolist() == pytest.approx(messages, rel=tolerance)


def test_presampling_covers_each_node_50_times_however_much_the_walks_overlap(device):
    """The 200 steps of a subgraph reach at most one node of the 10 that have a loop each."""
    loops = torch.arange(10, device=device)
    g = ag.Graph.from_edges(loops, loops)
    sampler = ag.sampling.SaintSampler(g, "walk", 1, 30, walk_length=200, seed=0)
    for subgraph in sampler:
        assert subgraph.node_weights.tolist() == pytest.approx([1], rel=0.5)


@pytest.mark.parametrize(
    ("touched", "both", "draws", "expected"),
    [
        ([1e-14, 1e-14], 0, 1000, 1000 * 999 * 1e-28),
        ([1e-14, 1e-14], 1e-14, 1000, 1e-11),
        ([0.5, 0.5], 0.5, 10**5, 1),
        ([0.5, 0.5], 0, 2, 0.5),
        ([1, 0.25], 0.25, 2, 1 - 0.75**2),
    ],
)
def test_extreme_inclusion_probabilities(touched, both, draws, expected):
    chances = (torch.tensor(values, dtype=torch.float64) for values in (touched, [both]))
    _, edges = saint._inclusions(*chances, torch.tensor([0]), torch.tensor([1]), draws)
    assert math.isclose(edges, expected, rel_tol=1e-6)
