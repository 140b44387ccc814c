"""A step that searches has sizes that follow from data, so it stays eager and right."""

import torch

import adaptive_gnn as ag


def test_a_step_that_searches_is_not_captured(place):
    def step(x):
        source, target = ag.geometry.radius_graph(x, 0.4)
        return (x[source] - x[target]).square().sum() + ag.geometry.nearest(x, x[:3]).sum()

    replayed = ag.replay(step)
    for _ in range(6):
        x = torch.rand(30, 3, device=place)
        torch.testing.assert_close(replayed(x), step(x))
    assert ag.report().replayed == 0 and ag.report().accelerated
