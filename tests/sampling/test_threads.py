"""Threads that share graphs, samplers and epochs draw what one thread draws."""

import pytest
import torch

import adaptive_gnn as ag
from adaptive_gnn import sampling
from tests.support.threads import THREADS, in_threads


def listed(result):
    if isinstance(result, torch.Tensor):
        return [] if result.is_floating_point() else result.tolist()
    return list(map(listed, result)) if isinstance(result, tuple | list) else result


class Inputs:
    """Skewed, with weights whose sums are exact in any order."""

    def __init__(self, device):
        self.nodes, count = (20_000, 400_000) if device == "cuda" else (200, 3000)
        self.edges = (torch.rand(2, count) ** 2 * self.nodes).long().to(device)
        self.weights = torch.randint(5, (count,)).float().to(device)
        self.seeds = torch.randperm(self.nodes)[:96].to(device)

    def graph(self):
        return ag.Graph.from_edges(*self.edges, self.nodes)


CALLS = [
    lambda g, ids, w: sampling.sample_neighbors(g, ids, 3, seed=1),
    lambda g, ids, w: sampling.sample_neighbors(g, ids, 3, weights=w, seed=1),
    lambda g, ids, w: sampling.random_walk(g, ids, 5, weights=w, p=0.5, q=2, seed=1),
    lambda g, ids, w: sampling.sample_shadow(g, ids, [2, 2], seed=1),
    lambda g, ids, w: sampling.sample_labor(g, ids, 3, seed=1),
    lambda g, ids, w: sampling.sample_visited(g, ids, 3, num_walks=4, length=3, seed=1),
    lambda g, ids, w: sampling.sample_negatives(g, ids, 2, seed=1),
    lambda g, ids, w: sampling.TemporalSampler(g, w).sample(ids, w[:96], 2, seed=1),
]
OPTIONS = {"shuffle": True, "seed": 1, "group_size": 4}
SAMPLERS = {
    "neighbors": lambda g, ids, w: sampling.NeighborSampler(
        g, ids, [3, 3], 8, weights=w, **OPTIONS
    ),
    "graphsage-weighted": lambda g, ids, w: sampling.ProgramSampler(
        g, ids, "graphsage-weighted", [3, 3], 8, weights=w, **OPTIONS
    ),
    "ladies": lambda g, ids, w: sampling.ProgramSampler(
        g, ids, "ladies", [9, 9], 8, weights=w, **OPTIONS
    ),
    "saint": lambda g, ids, w: sampling.SaintSampler(g, "degree", 20, 12, seed=1),
}


def test_threads_prepare_and_sample_new_graphs_together(device):
    given = Inputs(device)
    expected = [listed(call(given.graph(), given.seeds, given.weights)) for call in CALLS]
    for _ in range(8 if device == "cuda" else 2):

        def work(number, g=given.graph()):  # noqa: B008
            for turn in range(number, number + len(CALLS)):
                which = turn % len(CALLS)
                assert listed(CALLS[which](g, given.seeds, given.weights)) == expected[which], which

        in_threads(work, device)


@pytest.mark.parametrize("name", SAMPLERS)
def test_each_thread_gets_an_epoch_of_its_own(device, name):
    given = Inputs(device)
    alone, shared = (SAMPLERS[name](given.graph(), given.seeds, given.weights) for _ in range(2))
    expected = [listed(list(alone)) for _ in range(THREADS)]
    assert sorted(in_threads(lambda _: listed(list(shared)), device)) == sorted(expected)


@pytest.mark.parametrize("name", SAMPLERS)
def test_threads_share_the_mini_batches_of_one_epoch(device, name):
    given = Inputs(device)
    alone, shared = (SAMPLERS[name](given.graph(), given.seeds, given.weights) for _ in range(2))
    epoch = iter(shared)
    parts = in_threads(lambda _: list(map(listed, epoch)), device)
    assert sorted(batch for part in parts for batch in part) == sorted(map(listed, alone))
