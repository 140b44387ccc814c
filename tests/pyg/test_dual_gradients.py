"""Forward-mode differentiation of a backward pass whose forward pass ran on our kernels."""

import pytest
import torch
from torch.autograd import forward_ad
from torch_geometric import nn

import adaptive_gnn as ag
from tests.support.patched import NUM_NODES, edge_index

LAYERS = {
    "gcn": lambda: nn.GCNConv(4, 4),
    "sage": lambda: nn.SAGEConv(4, 4),
    "max": lambda: nn.SAGEConv(4, 4, aggr="max"),
    "softmax": lambda: nn.SimpleConv(aggr="softmax"),
    "agnn": nn.AGNNConv,
    "gat": lambda: nn.GATConv(4, 2, heads=2),
    "transformer": lambda: nn.TransformerConv(4, 2, heads=2),
}


@pytest.mark.parametrize("name", LAYERS)
def test_a_gradient_keeps_its_tangent(backend, name):
    layer, edges = LAYERS[name]().to(backend, torch.float64), edge_index(backend)
    x, grad, tangent = torch.randn(3, NUM_NODES, 4, dtype=torch.float64, device=backend)
    inputs = [x.requires_grad_(), *layer.parameters()]
    expected = torch.autograd.grad(layer(x, edges), inputs, tangent)
    with ag.patch(strict=True):
        out = layer(x, edges)
    assert ag.report().accelerated
    with forward_ad.dual_level():
        duals = torch.autograd.grad(out, inputs, forward_ad.make_dual(grad, tangent))
        found = [forward_ad.unpack_dual(dual).tangent for dual in duals]
    torch.testing.assert_close(found, list(expected))
