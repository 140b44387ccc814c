"""Backward passes whose gradients no kernel can read must still find the kernels' winners."""

import pytest
import torch
from torch.autograd import forward_ad
from torch_geometric import nn

import adaptive_gnn as ag
from tests.support.message_layer import Layer
from tests.support.patched import NUM_NODES, edge_index, reasons

MESSAGES = {
    "tanh": lambda x_i, x_j: (x_j - x_i).tanh(),
    "sigmoid": lambda x_i, x_j: x_i.sigmoid() * x_j,
    "exp": lambda x_i, x_j: (0.3 * x_j + x_i).exp(),
    "gelu": lambda x_i, x_j: torch.nn.functional.gelu(x_j * x_i),
}


def one_at_a_time(out, x, grads, **options):
    rows = [torch.autograd.grad(out, x, grad, retain_graph=True, **options)[0] for grad in grads]
    return torch.stack(rows)


def batched(out, x, grads, **options):
    return torch.autograd.grad(out, x, grads, is_grads_batched=True, **options)[0]


def mapped(out, x, grads, **options):
    return torch.vmap(lambda grad: torch.autograd.grad(out, x, grad, **options)[0])(grads)


def dual(out, x, grads, **options):
    with forward_ad.dual_level():
        (both,) = torch.autograd.grad(out, x, forward_ad.make_dual(*grads), **options)
        return torch.stack(forward_ad.unpack_dual(both))


def results(layer, way, device, dtype=torch.float32, order=1):
    torch.manual_seed(0)
    x, *grads = torch.randn(3, NUM_NODES, 8).to(device, dtype).unbind()
    x, grads = x.requires_grad_(), torch.stack(grads)
    out = layer(x, edge_index(device))
    grads = grads.to(out.dtype)
    if order == "batch last":
        (out,) = torch.autograd.grad(out.square().sum(), x, create_graph=True)
    if order == "batch first":
        return torch.autograd.grad(way(out, x, grads, create_graph=True).square().sum(), x)[0]
    return way(out, x, grads)


def fused(layer):
    """Strict mode serves any size, but would refuse a batch in backward."""

    def run(*inputs):
        with ag.patch(strict=True):
            return layer(*inputs)

    return run


def compare(layer, way, *args, tolerance=1e-4, **options):
    expected = results(layer, one_at_a_time, *args, **options)
    actual = results(fused(layer), way, *args, **options)
    assert ag.report().accelerated and reasons() == "batched gradients"
    torch.testing.assert_close(actual, expected, rtol=tolerance, atol=tolerance)


@pytest.mark.parametrize("way", [batched, mapped, dual])
@pytest.mark.parametrize("aggr", ["max", "min"])
@pytest.mark.parametrize("name", MESSAGES)
def test_through_an_extreme(device, name, aggr, way):
    compare(Layer(MESSAGES[name], aggr), way, device)


def test_the_cuda_sources(cuda_backend):
    compare(Layer(MESSAGES["sigmoid"], "max"), batched, cuda_backend)


@pytest.mark.parametrize("way", [batched, mapped])
@pytest.mark.parametrize("order", ["batch first", "batch last"])
@pytest.mark.parametrize("aggr", ["max", "softmax"])
def test_second_derivatives(device, aggr, order, way):
    compare(Layer(MESSAGES["tanh"], aggr), way, device, torch.float64, order, tolerance=1e-9)


def test_a_wider_message_than_its_operand(device):
    scale = torch.rand(8, dtype=torch.float64, device=device) + 1
    compare(Layer(lambda x_i, x_j: (x_j * scale).tanh(), "max"), batched, device)


@pytest.mark.parametrize("dtype", [torch.float16, torch.bfloat16], ids=str)
def test_16_bits(device, dtype):
    layer = Layer(lambda x_i, x_j: x_j.sigmoid(), "max")
    compare(layer, batched, device, dtype, tolerance=8 * torch.finfo(dtype).eps)


def test_a_steep_softmax(device):
    """The last bit of a score that is near a million changes its weight by a tenth."""
    layer = Layer(lambda x_i, x_j: x_j.tanh(), nn.aggr.SoftmaxAggregation(t=1e6))
    expected, actual = (results(fused(layer), way, device) for way in (one_at_a_time, batched))
    assert ag.report().accelerated and reasons() == "batched gradients"
    torch.testing.assert_close(actual, expected, rtol=1e-4, atol=1e-4)


@pytest.mark.parametrize("make", [nn.GATv2Conv, nn.GCNConv, nn.SAGEConv])
def test_whole_layers_under_vmap(backend, make):
    conv = make(8, 8).to(backend, torch.float64)

    def layer(x, edges):
        return conv(x.sin(), edges)

    compare(layer, mapped, backend, torch.float64, "batch first", tolerance=1e-9)
