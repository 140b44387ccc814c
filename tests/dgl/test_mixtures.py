"""``NNConv`` and ``GMMConv`` served whole, against stock DGL."""

from unittest import mock

import pytest
import torch
from torch.nn import Linear, Sequential, Tanh

import adaptive_gnn as ag
from adaptive_gnn.layers import mixtures
from tests.support.patched_dgl import assert_same, block, dgl, graph, rows


def nn_conv(outputs, reduce):
    net = Sequential(Linear(3, 4), Tanh(), Linear(4, 6 * outputs))
    return dgl.nn.NNConv(6, outputs, net, reduce, residual=True)


LAYERS = {
    "nn": lambda reduce: nn_conv(8, reduce),
    "narrowing nn": lambda reduce: nn_conv(4, reduce),
    "gmm": lambda reduce: dgl.nn.GMMConv(6, 4, 3, 2, reduce, True, allow_zero_in_degree=True),
}
every_layer = pytest.mark.parametrize("name", LAYERS)


def setting(name, g, reduce="mean"):
    layer = LAYERS[name](reduce).double()
    torch.nn.init.normal_(layer.bias)
    return layer, g, rows(g, "u", 6), rows(g, "e", 3)


def call(layer, *args):
    return layer(*args)


@pytest.fixture
def served(name):
    function = "gaussians" if name == "gmm" else "_through_matrices"
    with mock.patch.object(mixtures, function, wraps=getattr(mixtures, function)) as spy:
        yield spy


@every_layer
@pytest.mark.parametrize("reduce", ["sum", "mean", "max"])
def test_layer(served, place, name, reduce):
    assert_same(call, *setting(name, graph(), reduce), device=place)
    assert served.called == (reduce != "max")


@every_layer
@pytest.mark.parametrize("is_pair", [False, True])
def test_a_block(served, place, name, is_pair):
    layer, g, x, attr = setting(name, block(torch.int32))
    assert_same(call, layer, g, (x, rows(g, "v", 6)) if is_pair else x, attr, device=place)
    assert served.called


class Stop(torch.autograd.Function):
    forward = staticmethod(lambda ctx, x: x.clone())
    backward = staticmethod(lambda ctx, grad: None)


@every_layer
def test_a_missing_gradient_counts_as_zeros(served, name):
    layer, g, x, attr = setting(name, graph())

    def gradients():
        loss = Stop.apply(layer(g, x, attr)).sum()
        return torch.autograd.grad(loss, [x, attr, *layer.parameters()], allow_unused=True)

    expected = gradients()
    with ag.patch(strict=True):
        torch.testing.assert_close(gradients(), expected)
    assert served.called


def test_a_node_without_in_edges_is_refused():
    layer, *inputs = setting("gmm", graph())
    layer.set_allow_zero_in_degree(False)
    with ag.patch(strict=True), pytest.raises(dgl.DGLError, match="0-in-degree"):
        layer(*inputs)
