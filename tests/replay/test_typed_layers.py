"""A step whose edge types run together when it is eager is captured type by type."""

import pytest
import torch
from torch_geometric import nn

from tests.replay.twins import assert_twins, sgd

TYPES = [("a", "r", "b"), ("b", "r", "a"), ("a", "s", "b"), ("b", "s", "b")]


class Net(torch.nn.Module):
    def __init__(self):
        super().__init__()
        self.conv = nn.SAGEConv(4, 4)

    def forward(self, x, edge_index):
        return self.conv(x, edge_index)


MODELS = {
    "to_hetero": lambda: nn.to_hetero(Net(), (["a", "b"], TYPES)),
    "HeteroConv": lambda: nn.HeteroConv({each: nn.SAGEConv(4, 4) for each in TYPES}),
}


@pytest.mark.parametrize("name", MODELS)
@pytest.mark.parametrize("is_refilled", [False, True])
def test_replayed(kernels, name, is_refilled):
    def new_edges():
        return {each: torch.randint(6, (2, 9)).to(kernels) for each in TYPES}

    def scenario(wrap):
        model, fixed = MODELS[name]().to(kernels), new_edges()
        xs, optimiser = (
            {each: torch.randn(6, 4).to(kernels) for each in "ab"},
            sgd(model.parameters()),
        )

        @wrap
        def step(edges):
            optimiser.zero_grad()
            loss = model(xs, edges)["b"].square().mean()
            loss.backward()
            optimiser.step()
            return loss.detach()

        for _ in range(12):
            yield step(new_edges() if is_refilled else fixed)
            with torch.no_grad():
                yield model(xs, new_edges())

    assert_twins(scenario, patched=True)
