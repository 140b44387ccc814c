"""Large features saturate a softmax, and magnify whatever is left of its gradient."""

import pytest
import torch
from torch_geometric import nn

import adaptive_gnn as ag


def gradients(layer, x, edges, grad):
    torch.manual_seed(1)
    x = x.clone().requires_grad_()
    return torch.autograd.grad(layer(x, edges), [x, *layer.parameters()], grad)


@pytest.mark.parametrize("make", [nn.GATConv, nn.GATv2Conv, nn.TransformerConv])
def test_dropout_leaves_no_rounding_error_behind(cuda_backend, make):
    """No edge repeats, so one has all the weight, and stock code's scores get exactly zero."""
    layer = make(8, 8, heads=2, dropout=0.3).to(cuda_backend)
    edges = torch.randint(60, (2, 400)).unique(dim=1).to(cuda_backend)
    x, grad = (1e6 * torch.randn(60, 8)).to(cuda_backend), torch.randn(60, 16).to(cuda_backend)
    expected = gradients(layer, x, edges, grad)
    with ag.patch(strict=True):
        actual = gradients(layer, x, edges, grad)
    assert any("attention" in row["operator"] for row in ag.report().to_dict()["operators"])
    for ours, stock in zip(actual, expected, strict=True):
        assert (ours - stock).norm() <= 1e-5 * stock.norm() + 1e-6
