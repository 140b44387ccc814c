"""A replay's calls count for the modules that made them in the capture."""

import torch
from torch_geometric.nn import GIN

import adaptive_gnn as ag
from tests.replay.twins import counts, repeat
from tests.support.counting import modules


def test_replays_count_exactly_by_module(kernels):
    model = GIN(4, 4, 3).to(kernels)
    x, edges = torch.randn(30, 4, device=kernels), torch.randint(30, (2, 200), device=kernels)

    @ag.replay
    def step():
        model.zero_grad()
        model(x, edges).sum().backward()

    with ag.patch(strict=True):
        repeat(step, times=60)
        assert counts()["replayed"] > 50
        layers = [(row["module"], row["accelerated"]) for row in modules() if row["class"]]
        assert layers == [(f"convs.{i}", 60) for i in range(3)]
        assert all(row["exact"] for row in modules())
        step()
        ag.reset_report()
        step()
    assert [row["accelerated"] for row in modules()] == [1, 1, 1, 2]
