import pytest
import torch

import adaptive_gnn as ag
from adaptive_gnn.graph import clusters, profile
from adaptive_gnn.planning import policy
from cupy_kernels.schedule import Schedule

NODES, COMMUNITY, DEGREE = 2048, 32, 12


@pytest.fixture(autouse=True)
def small_cache(monkeypatch):
    monkeypatch.setattr(policy, "PREPARED_AT_ONCE", 1)
    monkeypatch.setattr(policy, "CLUSTERED_NODES", 1)
    monkeypatch.setattr(profile, "_FAR", 1024)


def communities(device, shuffled):
    """With a hub, a row without edges, and edges in no order."""
    dst = torch.arange(1, NODES).repeat_interleave(DEGREE)
    dst = torch.cat([dst, torch.full((300,), 7)])[torch.randperm(len(dst) + 300)]
    src = dst // COMMUNITY * COMMUNITY + torch.randint_like(dst, COMMUNITY)
    names = torch.randperm(NODES) if shuffled else torch.arange(NODES)
    return names[src].to(device), names[dst].to(device)


@pytest.mark.parametrize("side", "uv")
def test_shuffled_communities_are_visited_together(cuda_backend, side):
    graph = ag.Graph.from_edges(*communities(cuda_backend, shuffled=True), NODES)
    graph.cluster(side)
    visits = graph.visits(side)
    assert visits.sort().values.tolist() == list(range(NODES))
    offsets, neighbours = graph.ids(side).offsets(NODES), graph.sorted_neighbours(side)
    assert profile.far_reuse(offsets, neighbours, None) < 0.4
    assert graph.profile(side).far_reuse > 0.75


def test_ids_are_left_alone_if_they_are_local_or_there_are_no_communities(cuda_backend):
    src, dst = communities(cuda_backend, shuffled=False)
    for sources in (src, torch.randint_like(src, NODES)):
        assert clusters.order_by_cluster(ag.Graph.from_edges(sources, dst, NODES), "v") is None


@pytest.mark.parametrize("reduce", ["sum", "max"])
@pytest.mark.parametrize("cut", [(0, 0), (64, 0), (64, 256)], ids=str)
def test_the_order_changes_no_bit(cuda_backend, monkeypatch, reduce, cut):
    edges = communities(cuda_backend, shuffled=True)
    x = torch.randn(NODES, 4, device=cuda_backend, requires_grad=True)
    schedule = Schedule("row", 1, 2, chunk=cut[0], window=cut[1])

    def run():
        graph = ag.Graph.from_edges(*edges, NODES)
        out = ag.gspmm(graph, "copy", reduce, x, schedule=schedule)
        return graph.visits("v"), out, *torch.autograd.grad(out.square().sum(), x)

    visits, *reordered = run()
    monkeypatch.setattr(policy, "PREPARED_AT_ONCE", 2**24)
    no_visits, *plain = run()
    assert visits is not None
    assert no_visits is None
    torch.testing.assert_close(reordered, plain, rtol=0, atol=0)
