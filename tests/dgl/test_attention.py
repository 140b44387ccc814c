"""Attention layers against stock DGL. The emulated ones share their kernels with PyG's tests."""

import pytest
import torch

import adaptive_gnn as ag
from tests.support import oracle
from tests.support.attention import ON_GPU_ONLY, force, fused_calls
from tests.support.patched import outputs_and_gradients
from tests.support.patched_dgl import assert_same, block, dgl, graph, rows

nn = dgl.nn
ANY_DEGREE = {"allow_zero_in_degree": True}
LAYERS = {
    "gat": lambda inputs: nn.GATConv(inputs, 4, 2, **ANY_DEGREE),
    "gat bare": lambda inputs: nn.GATConv(inputs, 4, 2, bias=False, **ANY_DEGREE),
    "gat residual": lambda inputs: nn.GATConv(
        inputs, 4, 2, negative_slope=0.5, residual=True, activation=torch.tanh, **ANY_DEGREE
    ),
    "gatv2": lambda inputs: nn.GATv2Conv(inputs, 4, 2, **ANY_DEGREE),
    "gatv2 shared": lambda inputs: nn.GATv2Conv(
        inputs, 4, 2, residual=True, share_weights=True, **ANY_DEGREE
    ),
    "dot": lambda inputs: nn.DotGatConv(inputs, 4, 2, **ANY_DEGREE),
}


@pytest.fixture(autouse=True)
def few_kernels(monkeypatch):
    force(monkeypatch, split=1)


def assert_fused(function, *inputs, device):
    assert_same(function, *inputs, device=device)
    assert fused_calls() == 6


@pytest.mark.parametrize("name", LAYERS)
@pytest.mark.parametrize("kind", ["graph", "block", "pair"])
def test_layers(cuda_backend, name, kind):
    g = graph(torch.int32) if kind == "graph" else block()
    layer = LAYERS[name]((8, 5) if kind == "pair" else 8).double()
    x = (rows(g, "u", 8), rows(g, "v", 5)) if kind == "pair" else rows(g, "u", 8)
    assert_fused(lambda layer, g, x: layer(g, x), layer, g, x, device=cuda_backend)


def test_the_result_can_be_edited(cuda_backend):
    g, layer = graph(), LAYERS["gatv2"](8).double()
    x = rows(g, "u", 8)
    assert_fused(lambda layer, g, x: layer(g, x).relu_(), layer, g, x, device=cuda_backend)


@ON_GPU_ONLY
@pytest.mark.parametrize("name", ["weights", "features"])
def test_edge_inputs(backend, name):
    g = graph(loops=True)
    layer = nn.GATConv(8, 4, 2) if name == "weights" else nn.EdgeGATConv(8, 3, 4, 2)
    inputs = (g, rows(g, "u", 8), rows(g, "e") if name == "weights" else rows(g, "e", 3))
    assert_fused(lambda layer, *inputs: layer(*inputs), layer.double(), *inputs, device=backend)


def compare_with_own_code(layer, g, x, tolerance=None):
    """On one device, since dropout and autocast differ between them."""
    leaves = [x, *layer.parameters()]
    expected = outputs_and_gradients(lambda: layer(g, x, get_attention=True)[0], leaves)
    assert fused_calls() == 0
    for a, b in zip(outputs_and_gradients(lambda: layer(g, x), leaves), expected, strict=True):
        assert a.dtype == b.dtype
        oracle.assert_close(a, b, tolerance)
    assert fused_calls() == 3


def test_dropout(cuda_backend):
    layer = nn.GATConv(8, 4, 2, feat_drop=0.3, attn_drop=0.6).to(cuda_backend, torch.float64)
    with ag.patch(strict=True):
        g = graph(loops=True).to(cuda_backend)
        compare_with_own_code(layer, g, rows(g, "u", 8).to(cuda_backend))


@pytest.mark.parametrize(("name", "vector"), [("gat", "attn_l"), ("gatv2", "attn")])
def test_a_parametrised_vector_is_computed_once(device, name, vector):
    layer, calls = LAYERS[name](8).double().to(device), []
    torch.nn.utils.parametrize.register_parametrization(layer, vector, torch.nn.Identity())
    layer.parametrizations[vector][0].register_forward_hook(lambda *_: calls.append(1))
    with ag.patch(strict=True):
        g = graph().to(device)
        layer(g, rows(g, "u", 8).to(device))
    assert len(calls) == 1


@pytest.mark.gpu
@pytest.mark.parametrize("name", ["gat", "gatv2", "dot"])
def test_autocast(name):
    layer = LAYERS[name](8).cuda()
    if name != "dot":
        layer.attn_drop.p = 0.5
    with ag.patch(strict=True):
        g = graph().to("cuda")
        layer.forward = torch.autocast("cuda", torch.float16)(layer.forward)
        compare_with_own_code(layer, g, rows(g, "u", 8, dtype=torch.float32).cuda(), 2e-2)


@ON_GPU_ONLY
def test_errors_and_hooks_are_the_layers_own(backend):
    layer, seen = nn.GATConv(8, 4, 2).to(backend), []
    with ag.patch(strict=True):
        g, x = graph().to(backend), torch.randn(23, 8, device=backend)
        with pytest.raises(dgl.DGLError, match="0-in-degree"):
            layer(g, x)
        layer.set_allow_zero_in_degree(True)
        with pytest.raises(dgl.DGLError, match="number of"):
            layer(g, x[:20])
        layer.attn_drop.register_forward_hook(lambda *call: seen.append(call[-1].shape))
        layer(g, x)
    assert seen == [(g.num_edges(), 2, 1)]
    assert fused_calls() == 0
