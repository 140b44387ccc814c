"""What may happen between a compiled forward pass and its backward pass."""

import pytest
import torch
from torch_geometric import nn

import adaptive_gnn as ag
from adaptive_gnn.structure import cache
from tests.support.compiled import compile_anew, needs_custom_ops
from tests.support.patched import NUM_NODES, edge_index, randn

pytestmark = needs_custom_ops


@pytest.mark.parametrize(
    ("device", "compiler"),
    [("cpu", "aot_eager"), pytest.param("cuda", "inductor", marks=pytest.mark.gpu)],
)
def test_layers_with_their_own_loops_let_the_caller_refill_the_edges(device, compiler, monkeypatch):
    layers = torch.nn.ModuleList([nn.GCNConv(4, 4), nn.GATConv(4, 4)]).to(device, torch.float64)
    x, edges = randn(NUM_NODES, 4, device=device), edge_index(device)

    def model(x, edges):
        return layers[1](layers[0](x, edges), edges)

    def gradient(function, edges, refill):
        out = function(x, edges)
        refill(edges)
        return torch.autograd.grad(out.square().sum(), x)[0]

    compiled, given = compile_anew(model, compiler)[0], edges.clone()
    expected = gradient(model, edges.clone(), torch.Tensor.zero_)
    with ag.patch(strict=True):
        for refill in (torch.Tensor.zero_, lambda edges: edges.data.zero_()):
            torch.testing.assert_close(gradient(compiled, given.copy_(edges), refill), expected)
        monkeypatch.setattr(cache, "survey", None)  # the copy of a known graph is known
        torch.testing.assert_close(gradient(compiled, given.copy_(edges), id), expected)
    assert ag.report().accelerated
