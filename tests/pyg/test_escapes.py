"""A lazy message that reaches code which knows nothing of it gives stock's results."""

import ctypes
import gc
import weakref
from collections.abc import Mapping

import numpy as np
import pytest
import torch
from torch.utils.checkpoint import checkpoint
from torch.utils.dlpack import from_dlpack, to_dlpack
from torch_geometric.nn import (
    GATConv,
    GCNConv,
    GENConv,
    GINEConv,
    MessagePassing,
    ResGatedGraphConv,
    aggr,
)

import adaptive_gnn as ag
from adaptive_gnn.capture.lazy.tensor import Lazy
from tests.support.escapes import ESCAPES, Scene
from tests.support.layers import Custom
from tests.support.patched import NUM_NODES, assert_same, edge_index, randn, reasons


def inputs(device="cpu"):
    edges = edge_index(device)
    return randn(NUM_NODES, 6, device=device), edges, randn(edges.shape[1], 1, device=device)


def assert_same_scene(function, device, reduce="sum"):
    """``function(xi, xj, w, scene)`` is the message, and gets lazy tensors under the patch."""
    (x, edges, w), kinds = inputs(device), []

    def run():
        def message(xi, xj, w):
            kinds.append(type(xj))
            return function(xi, xj, w, scene)

        torch.manual_seed(1)
        scene = Scene()
        return scene.results(Custom(message, reduce).to(device)(x, edges, w), [x, w])

    expected = run()
    with ag.patch():
        for _ in range(2):
            torch.testing.assert_close(run(), expected)
    assert kinds == [torch.Tensor, Lazy, Lazy]


@pytest.mark.parametrize("place", ["gathered", "derived"])
@pytest.mark.parametrize("name", ESCAPES)
def test_escape(device, no_bypass, name, place):
    def message(xi, xj, w, scene):
        return ESCAPES[name](xj if place == "gathered" else xj * w - xi, scene) * xi + xj

    assert_same_scene(message, device)


@pytest.mark.parametrize(
    "reduce",
    ["mean", "max", "std", "softmax", aggr.SoftmaxAggregation(t=0.5, learn=True).double()],
    ids=str,
)
def test_gradients_of_every_intermediate_after_the_reduction(device, no_bypass, reduce):
    def message(xi, xj, w, scene):
        offset = xj - xi
        heads = (offset.clone() * w).view(-1, 2, 3)
        length = (offset * offset).sum(-1, keepdim=True)
        result = heads.flatten(1).tanh() * length
        scene.watched += [xi, xj, offset, heads, result]
        return result

    assert_same_scene(message, device, reduce)


def test_backward_into_an_intermediate_and_its_second_derivative(device, no_bypass):
    (x, edges, w), kept = inputs(device), []
    layer = Custom(lambda xi, xj, w: kept.append(xj - xi) or (kept[-1] * w).sin() * xj)

    def run():
        energy = layer(x, edges, w).square().sum()
        energy.backward(inputs=[kept[-1]], retain_graph=True)
        (slope,) = torch.autograd.grad(energy, kept[-1], create_graph=True)
        first = kept[-1].grad.clone()
        return first, slope, torch.autograd.grad(slope.square().sum(), kept[-1], create_graph=True)

    assert_same(run, x, w, strict=False)


@pytest.mark.parametrize("batch", [(), (3,)], ids=str)
@pytest.mark.parametrize("dtype", [torch.float64, torch.bfloat16], ids=str)
def test_gradients_of_intermediates_with_other_shapes_and_types(device, no_bypass, batch, dtype):
    (_, edges, w), kept = inputs(device), []
    x = randn(*batch, NUM_NODES, 6, device=device, dtype=dtype)

    def message(xi, xj, w):
        kept[:] = xj, xj - xi
        return (kept[1] * w[0, 0]).tanh() * w.float() + xj * (w > 0)

    def run():
        out = Custom(message, "mean")(x, edges, w)
        return out, torch.autograd.grad(out.sum(), kept, retain_graph=True)

    assert_same(run, x, w, strict=False, tolerance=0.1 if dtype == torch.bfloat16 else None)


def test_batched_gradients_of_an_intermediate(device, no_bypass):
    (x, edges, w), kept = inputs(device), []
    layer = Custom(lambda xi, xj, w: kept.append(xj - xi) or kept[-1].tanh() * w, "max")

    def run():
        out, seeds = layer(x, edges, w).sum(0), torch.eye(6).to(x)
        return torch.autograd.grad(out, (kept[-1], x), seeds, is_grads_batched=True)

    assert_same(run, strict=False)


@pytest.mark.parametrize("is_module", [False, True])
def test_a_users_activation_in_a_layer_of_pyg(device, no_bypass, is_module):
    class Hooked(torch.nn.Module):
        def forward(self, m):
            return ESCAPES["hooked_after_use"](m, None)

    x, edges, _ = inputs(device)
    layer = ResGatedGraphConv(6, 6, act=Hooked() if is_module else Hooked().forward)
    assert_same(lambda: layer(x, edges), layer.to(device).double(), x, strict=False)


def test_an_escape_that_comes_only_later(no_bypass):
    (x, edges, w), escapes = inputs(), []
    layer = Custom(lambda xi, xj, w: from_dlpack(to_dlpack(xj)) * w if escapes else xj * w)
    expected = layer(x, edges, w)
    with ag.patch():
        for is_escaping in (False, False, True, False):
            ag.reset_report()
            escapes[:] = [True] * is_escaping
            torch.testing.assert_close(layer(x, edges, w), expected)
            assert ag.report().fallbacks == is_escaping


def test_strict_mode_refuses_a_native_reader():
    layer = Custom(lambda xi, xj, w: to_dlpack(xj))
    with ag.patch(strict=True), pytest.raises(ag.Unsupported, match="reads their memory"):
        layer(*inputs())


def test_messages_are_built_on_a_pytorch_that_does_not_ask(no_bypass, monkeypatch):
    monkeypatch.setattr("adaptive_gnn.capture.lazy.tensor._IS_TOLD_OF_READERS", False)
    layer, given = Custom(lambda xi, xj, w: xj * w * (type(xj) is torch.Tensor)), inputs()
    assert_same(lambda: layer(*given), given[0], strict=False)
    assert "unseen" in reasons()


def test_to_ask_for_its_type_leaves_it_lazy(device):
    def message(xi, xj, w):
        assert isinstance(xj, torch.Tensor) and torch.is_tensor(xj) and xj.__class__ is torch.Tensor
        assert not isinstance(xj, (tuple, Mapping, torch.nn.Parameter))
        assert xj.is_contiguous() and xj.stride() == (6, 1) and not hasattr(xj, "absent")
        layer.latest = xj
        return np.sqrt(2) * torch.pow(xj - xi, 2)

    layer, given = Custom(message), inputs(device)
    assert_same(lambda: layer(*given), given[0])


def test_an_escape_inside_a_question_about_types(no_bypass):
    def message(xi, xj, w):
        is_tensor = isinstance(capsule := to_dlpack(xj), torch.Tensor)
        return from_dlpack(capsule) * w + is_tensor

    layer, given = Custom(message), inputs()
    assert_same(lambda: layer(*given), given[2], strict=False)


def test_a_compiled_module_is_compiled_once(no_bypass):
    graphs = []

    def backend(module, _):
        graphs.append(module)
        return module

    def compiled(pair, w):
        return (pair[0] * pair[1]).sin() * w

    compiled, given = torch.compile(compiled, backend=backend, fullgraph=True), inputs()
    with ag.patch():
        results = [Custom(lambda xi, xj, w: compiled((xi, xj), w))(*given) for _ in range(10)]
    assert len(graphs) == 1 and "a compiled function" in reasons()
    expected = Custom(lambda xi, xj, w: (xi * xj).sin() * w)(*given)
    torch.testing.assert_close(results, [expected] * 10)


def test_a_compiled_function_that_has_met_plain_tensors_settles(no_bypass):
    graphs, (x, edges, w) = [], inputs()
    compiled = torch.compile(lambda m: m.cos(), backend=lambda g, _: graphs.append(g) or g)
    layer = Custom(lambda xi, xj, w: compiled(xj))
    expected = [layer(given, edges, w) for given in (x, x.detach())]
    with ag.patch():
        for _ in range(5):
            torch.testing.assert_close([layer(t, edges, w) for t in (x, x.detach())], expected)
    assert len(graphs) <= 4


class Scores(MessagePassing):
    def forward(self, x, edge_index):
        return self.edge_updater(edge_index, x=x)

    def edge_update(self, x_i, x_j):
        return (x_i * x_j).tanh()


@pytest.mark.parametrize("is_reentrant", [False, True])
def test_a_checkpoint_that_returns_messages(device, no_bypass, is_reentrant):
    x, edges, _ = inputs(device)

    def run():
        out = checkpoint(Scores(), x, edges, use_reentrant=is_reentrant)
        out.backward(torch.ones(out.shape).to(x))
        grad, x.grad = x.grad, None
        return out.detach(), grad

    assert_same(run, strict=False)


def test_nothing_is_held_after_backward(no_bypass):
    (x, edges, w), copies = inputs(), []

    def message(xi, xj, w):
        result = (xj * w).tanh() * xi
        copies.extend(weakref.ref(term.tensor) for term in result.pending().terms)
        return result

    gc.disable()
    try:
        with ag.patch():
            loss = Custom(message, "max")(x, edges, w).sum()
            loss.backward()
        assert len(copies) == 3 and not any(copy() is not None for copy in copies)
    finally:
        gc.enable()


WITH_EDGE_FEATURES = {
    "GINE": lambda: GINEConv(torch.nn.Identity()),
    "GINE by max": lambda: GINEConv(torch.nn.Identity(), aggr="max"),
    "GEN": lambda: GENConv(6, 6, norm=None, learn_t=True),
    "GAT": lambda: GATConv(6, 3, 2, edge_dim=6),
}
EDITS = {
    "in place": lambda attr: attr.zero_(),
    "through data": lambda attr: attr.data.fill_(3),
    "through DLPack": lambda attr: from_dlpack(to_dlpack(attr)).detach().neg_(),
}


@pytest.mark.parametrize("is_learned", [False, True])
@pytest.mark.parametrize("edit", EDITS)
@pytest.mark.parametrize("name", WITH_EDGE_FEATURES)
def test_edge_features_that_are_reused_before_backward(device, name, edit, is_learned):
    (x, edges, _), layer = inputs(device), WITH_EDGE_FEATURES[name]().to(device).double()
    attr = randn(edges.shape[1], 6, device=device).requires_grad_(is_learned)

    def run():
        own = attr * 1
        outputs = [layer(x, edges, own) for _ in range(2)]
        EDITS[edit](own)
        return outputs, own

    assert_same(run, layer, x, attr)


@pytest.mark.parametrize("alias", [torch.Tensor.numpy, lambda t: from_dlpack(to_dlpack(t))])
def test_edge_features_keep_sharing_their_memory(alias):
    (x, edges, _), layer = inputs(), GINEConv(torch.nn.Identity())
    attr = randn(edges.shape[1], 6).detach()

    def run():
        shared = alias(own := attr.clone())
        out = layer(x, edges, own)
        shared[:] = 2
        own += 1
        return out, torch.as_tensor(shared)

    assert_same(run, x)


@pytest.mark.parametrize("name", WITH_EDGE_FEATURES)
def test_a_buffer_of_edge_features_keeps_its_address_and_may_grow(name):
    (x, edges, _), layer = inputs(), WITH_EDGE_FEATURES[name]().double()
    attr = randn(edges.shape[1], 6).detach()

    def run():
        address = (buffer := attr.clone()).data_ptr()
        out = layer(x, edges, buffer)
        ctypes.memset(address, 0, buffer.nbytes)
        assert buffer.data_ptr() == address
        again = layer(x, edges, grown := attr.clone())
        grown.resize_(2 * len(attr), 6).fill_(1)
        return out, again

    assert_same(run, layer, x)


def test_features_that_a_layer_without_its_projection_gathers(device):
    (x, edges, w), layer = inputs(device), GCNConv(6, 6, normalize=False).to(device).double()
    layer.lin = torch.nn.Identity()
    assert_same(lambda: (layer(own := x * 1, edges, w[:, 0]), own.zero_()), x, w)


def test_a_replaced_message_may_edit_its_operands(device):
    (x, edges, _), layer = inputs(device), GINEConv(torch.nn.Identity()).to(device)
    attr = randn(edges.shape[1], 6, device=device)
    layer.message = lambda x_j, edge_attr: (x_j + edge_attr, edge_attr.zero_())[0]
    assert_same(lambda: layer(x, edges, attr * 1), x, attr)


@pytest.mark.parametrize("bad", [-1, NUM_NODES + 2])
@pytest.mark.parametrize("row", [0, 1])
def test_a_bad_id_is_reported_in_the_words_of_stock(row, bad):
    (x, edges, _), layer = inputs(), GINEConv(torch.nn.Identity())
    edges[row, 5], attr = bad, randn(edges.shape[1], 6)
    with pytest.raises((IndexError, ValueError, RuntimeError)) as stock:
        layer(x, edges, attr)
    with ag.patch(strict=True), pytest.raises(stock.type, match="out of bounds") as ours:
        layer(x, edges, attr)
    assert str(stock.value) in str(ours.value)
