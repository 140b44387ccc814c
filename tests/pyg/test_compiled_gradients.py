"""What may happen between a compiled forward pass and its backward pass."""

import pytest
import torch
from torch_geometric import nn

import adaptive_gnn as ag
from adaptive_gnn.graph import records
from tests.support.compiled import compile_anew, needs_custom_ops
from tests.support.message_layer import Layer
from tests.support.missing import gradients_after_stop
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
        monkeypatch.setattr(records, "survey", None)  # the copy of a known graph is known
        torch.testing.assert_close(gradient(compiled, given.copy_(edges), id), expected)
    assert ag.report().accelerated


@pytest.mark.parametrize("compiler", ["eager", "aot_eager"])
def test_batched_and_missing_gradients(compiler):
    own = Layer(lambda x_i, x_j: (x_j - x_i).tanh(), "max")
    layers = torch.nn.ModuleList([nn.GCNConv(4, 4), nn.GATConv(4, 4), own]).double()
    x, edges, grads = randn(NUM_NODES, 4), edge_index(), randn(2, NUM_NODES, 4).detach()

    def model(x):
        for layer in layers:
            x = layer(x, edges)
        return x

    def pulled_back(out, grad, **options):
        return torch.autograd.grad(out, x, grad, retain_graph=True, **options)[0]

    expected = pulled_back(model(x), grads, is_grads_batched=True)
    with ag.patch(strict=True):
        out = compile_anew(model, compiler)[0](x)
    assert ag.report().accelerated
    if compiler == "eager":
        torch.testing.assert_close(torch.vmap(lambda grad: pulled_back(out, grad))(grads), expected)
    torch.testing.assert_close(pulled_back(out, grads, is_grads_batched=True), expected)
    if compiler == "eager":
        assert gradients_after_stop(out, [x]) == [None]


@pytest.mark.parametrize(("ties", "dtype"), [("first", torch.int64), ("share", torch.float32)])
def test_a_maximum_over_very_many_edges_keeps_its_ties(ties, dtype):
    from adaptive_gnn.ops.custom import Recorded, operator

    edges, x = Recorded(torch.zeros(1), [9, 9, 2**33], "graph"), torch.empty(9, 4, device="meta")
    fields = ("u", repr(("load", 0)), [], [4], [4], "v", "max", x.dtype, ties, "")
    assert operator._fake(edges, [x], *fields)[1].dtype == dtype
