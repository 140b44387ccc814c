"""Threads that share a loader, or one of its epochs."""

import pytest
import torch
from torch_geometric.loader import GraphSAINTEdgeSampler, NeighborLoader, ShaDowKHopSampler

import adaptive_gnn as ag
from tests.support.loader_graphs import assert_consistent, heterogeneous, homogeneous, star
from tests.support.threads import THREADS, in_threads

GPU = pytest.mark.gpu
MODES = ["host", pytest.param("resident", marks=GPU), pytest.param("pinned", marks=GPU)]


@pytest.fixture(params=MODES)
def places(request):
    """Where the data lies, and where it is sampled."""
    with ag.patch(strict=True, sample_on="cuda" if request.param == "pinned" else None):
        yield {"host": ("cpu", "cpu"), "resident": ("cuda", "cuda"), "pinned": ("cpu", "cuda")}[
            request.param
        ]
    assert ag.report().accelerated


def test_threads_share_one_epoch(places):
    seeds, data = torch.zeros(90).long(), star(500, weight=torch.rand(500) + 1).to(places[0])
    epoch = iter(NeighborLoader(data, [8], seeds, weight_attr="weight"))

    def work(_):
        return [(int(batch.input_id), tuple(batch.e_id.tolist())) for batch in epoch]

    numbers, samples = zip(*(b for part in in_threads(work, places[1]) for b in part), strict=True)
    assert sorted(numbers) == list(range(90)) and len(set(samples)) == 90


@pytest.mark.parametrize(("graph", "seeds"), [(homogeneous, None), (heterogeneous, "a")])
def test_threads_share_a_loader(places, graph, seeds):
    data = graph()
    loader = NeighborLoader(data.clone().to(places[0]), [2, 2], seeds, batch_size=6)
    epochs = in_threads(lambda _: [batch.cpu() for batch in loader], places[1])
    assert list(map(len, epochs)) == [len(loader)] * THREADS
    for batch in (batch for epoch in epochs for batch in epoch):
        assert_consistent(batch, data)


def test_threads_share_the_subgraph_samplers(places):
    data = homogeneous()
    moved = data.clone().to(places[0])
    samplers = GraphSAINTEdgeSampler(moved, 6, 4), ShaDowKHopSampler(moved, 2, 2, batch_size=15)
    for epoch in in_threads(lambda i: [batch.cpu() for batch in samplers[i // 3]], places[1]):
        assert len(epoch) == 4
        for batch in epoch:
            ends = batch.x[:, 0].long()[batch.edge_index]
            assert torch.equal(ends, data.edge_index[:, batch.edge_attr])
