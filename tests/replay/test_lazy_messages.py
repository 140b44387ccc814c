"""Messages that leave their layer lazily, inside a replayed step."""

import pytest
import torch
from torch_geometric.nn import GINEConv, MessagePassing

from tests.replay.twins import CALLS, assert_twins
from tests.support.escapes import ESCAPES
from tests.support.layers import Custom
from tests.support.patched import NUM_NODES, edge_index, reasons


def calls_of(step, x):
    for _ in range(CALLS):
        x.detach().copy_(torch.randn(x.shape))
        yield step()


@pytest.mark.parametrize("name", ["data_of_another", "edited_through_a_view"])
def test_an_escape(kernels, name):
    def scenario(wrap):
        x, edges = torch.randn(NUM_NODES, 4).to(kernels).requires_grad_(), edge_index(kernels)
        escape = ESCAPES[name]
        layer = Custom(lambda xi, xj, w: escape(xj, None))
        step = wrap(lambda: torch.autograd.grad(layer(x, edges, None).sin().sum(), x))
        return calls_of(step, x)

    assert_twins(scenario, patched=True, tolerance=1e-3)


@pytest.mark.parametrize("mode", [torch.no_grad, torch.inference_mode])
def test_a_view_stays_lazy(kernels, mode):
    def scenario(wrap):
        x, edges = torch.randn(NUM_NODES, 4).to(kernels), edge_index(kernels)
        layer = Custom(lambda xi, xj, w: xj.view(-1, 2, 2).flatten(1) + xi.t().t())
        return calls_of(wrap(mode()(lambda: layer(x, edges, None))), x)

    assert_twins(scenario, patched=True)
    assert reasons().count("messages are built") == 1 and "built for t" in reasons()


class Scores(MessagePassing):
    def forward(self, x, edge_index):
        return self.edge_updater(edge_index, x=x)

    def edge_update(self, x_i, x_j):
        self.latest = x_i - x_j if self.keeps else None
        return x_i - x_j


@pytest.mark.parametrize("is_returned", [True, False])
def test_a_message_that_outlives_the_step(kernels, is_returned):
    def scenario(wrap):
        x, edges, layer = torch.randn(NUM_NODES, 4).to(kernels), edge_index(kernels), Scores()
        layer.keeps = not is_returned
        step = wrap(lambda: layer(x, edges) if is_returned else (layer(x, edges), x * 2)[1])
        for result in calls_of(step, x):
            yield result if is_returned else layer.latest.clone()

    assert_twins(scenario, captures=None, patched=True)


def test_edge_features_that_the_step_reuses(kernels):
    def scenario(wrap):
        x, edges = torch.randn(NUM_NODES, 4).to(kernels).requires_grad_(), edge_index(kernels)
        layer, attr = GINEConv(torch.nn.Identity()).to(kernels), x.detach()[edges[1]]

        def step():
            out = layer(x, edges, own := attr * 2)
            own.zero_()
            return torch.autograd.grad(out.square().sum(), x)

        return calls_of(wrap(step), x)

    assert_twins(scenario, patched=True, tolerance=1e-3)
