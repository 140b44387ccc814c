import pytest
import torch

import adaptive_gnn as ag
from adaptive_gnn.graph import records


def profile(src, dst, nodes, side="v"):
    return ag.Graph.from_edges(src, dst, nodes, nodes).profile(side)


def test_a_star(device):
    leaves, centre = torch.arange(4, device=device), torch.zeros(4, dtype=torch.long, device=device)
    assert profile(leaves, centre, 4) == pytest.approx((4, 3**0.5, 0.75, 0, 0, 0.875))
    assert profile(leaves, centre, 4, "u") == pytest.approx((1, 0, 0, 0.75, 0.75, 0.875))


def test_one_edge_without_sources(device):
    graph = records.lookup(torch.tensor([1], device=device)).graph(None, 0, 2)
    assert graph.profile("v") == pytest.approx((1, 1, 0.5, 0, 0, 0.875))


def test_locality(device):
    nodes = 2**17
    dst = torch.arange(nodes, device=device).repeat_interleave(8)
    near = (dst + torch.randint_like(dst, 8)) % nodes
    local, scattered = (
        profile(near, dst, nodes),
        profile(torch.randint_like(dst, nodes), dst, nodes),
    )
    assert local.near_reuse > 0.8 > 0.01 > scattered.near_reuse
    assert local.far_reuse > 0.8 > 0.25 > scattered.far_reuse > 0.15

    order = torch.randperm(len(dst), device=device)
    shuffled = profile(near[order], dst[order], nodes)
    assert shuffled[:5] == pytest.approx(local[:5])
    assert shuffled.edge_reuse < 0.01
