"""``RelGraphConv`` without its messages, against stock DGL."""

from unittest import mock

import pytest
import torch

import adaptive_gnn as ag
from tests.support.patched_dgl import assert_same, block, dgl, graph, rows

TYPES = 5


def setting(g, regularizer=None, **options):
    layer = dgl.nn.RelGraphConv(8, 4, TYPES, regularizer, regularizer and 2, **options).double()
    torch.nn.init.normal_(layer.h_bias)
    return layer, g, rows(g, "u", 8), torch.randint(TYPES - 1, (g.num_edges(),))


def call(layer, *args):
    return layer(*args)


@pytest.fixture
def pairs_of():
    from adaptive_gnn_dgl import rel_graph_conv

    with mock.patch.object(rel_graph_conv, "pairs_of", wraps=rel_graph_conv.pairs_of) as spy:
        yield spy


@pytest.mark.parametrize("regularizer", [None, "basis", "bdd"])
@pytest.mark.parametrize("norm", ["none", "fixed", "learnt"])
def test_layer(pairs_of, place, regularizer, norm):
    inputs = setting(graph(), regularizer, activation=torch.tanh, layer_norm=True)
    weight = None if norm == "none" else rows(inputs[1], "e", 1).requires_grad_(norm == "learnt")
    assert_same(call, *inputs, weight, device=place)
    assert pairs_of.called


def test_a_block_with_sorted_types(pairs_of, place):
    layer, g, x, types = setting(block(torch.int32))

    def run(layer, *args):
        return layer(*args, presorted=True)

    assert_same(run, layer, g, x, types.sort().values, device=place)
    assert pairs_of.called


def test_a_norm_that_the_graph_holds(pairs_of, device):
    layer, g, x, types = setting(graph(), self_loop=False)
    g.edata["norm"] = rows(g, "e", 1).detach()
    assert_same(call, layer, g, x, types, device=device)
    assert pairs_of.called


def test_second_derivatives(pairs_of, device):
    def gradients(layer, g, x, types):
        loss = layer(g, x, types).tanh().sum()
        return torch.autograd.grad(loss, [x, layer.linear_r.W], create_graph=True)

    assert_same(gradients, *setting(graph(), "bdd"), device=device)
    assert pairs_of.called


def test_a_hook_sees_the_messages(pairs_of):
    layer, *inputs = setting(graph())
    layer.linear_r.register_forward_hook(lambda _, args, out: out.tanh())
    assert_same(call, layer, *inputs, device="cpu")
    assert not pairs_of.called


def test_a_type_out_of_range(device):
    layer, g, x, types = setting(graph())
    types[3] = TYPES
    with ag.patch(strict=True), pytest.raises(dgl.DGLError, match=f"id {TYPES}"):
        layer.to(device)(g.to(device), x.to(device), types.to(device))
