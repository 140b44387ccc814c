"""Edge types are captured together if their edges change, and else on their cached structure."""

import pytest
import torch
from torch_geometric import nn

import adaptive_gnn as ag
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
        if wrap is ag.replay:
            before = grouped_calls()
            step(new_edges() if is_refilled else fixed)
            assert (grouped_calls() > before) == is_refilled

    assert_twins(scenario, patched=True)


def grouped_calls():
    rows = ag.report().to_dict()["operators"]
    return sum(row["calls"] for row in rows if row["operator"] == "typed sage")


def test_an_edit_of_a_generated_model_is_noticed(kernels):
    def scenario(wrap):
        model = MODELS["to_hetero"]().to(kernels).requires_grad_(False)
        xs = {each: torch.randn(6, 4).to(kernels) for each in "ab"}
        step = wrap(lambda edges: model(xs, edges))
        for i in range(20):
            if i == 10:
                node = next(node for node in model.graph.nodes if node.target is torch.add)
                node.target = torch.sub
                model.recompile()
            yield step({each: torch.randint(6, (2, 9)).to(kernels) for each in TYPES})

    assert_twins(scenario, captures=2, patched=True)
