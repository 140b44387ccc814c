"""Attention layers against stock PyG. The emulated ones share their shapes, and so kernels."""

from functools import partial

import pytest
import torch
from torch.utils.checkpoint import checkpoint
from torch_geometric import nn

import adaptive_gnn as ag
from adaptive_gnn.planning import attention_rule, policy
from tests.support import oracle
from tests.support.attention import ON_GPU_ONLY, force, fused_calls
from tests.support.patched import NUM_NODES, assert_same, edge_index, outputs_and_gradients, randn

KINDS = {"gat": nn.GATConv, "gatv2": nn.GATv2Conv, "transformer": nn.TransformerConv}
OPTIONS = [
    ("gat", {}),
    ("gat", {"concat": False, "residual": True, "negative_slope": -0.5}),
    ("gat", {"add_self_loops": False, "bias": False}),
    ("gat", {"edge_dim": 3, "dropout": 0.6, "fill_value": 0.5}),
    ("gat", {"edge_dim": 3, "dropout": 1.0, "fill_value": 0.5}),
    ("gatv2", {"residual": True}),
    ("gatv2", {"share_weights": True, "bias": False}),
    ("transformer", {"beta": True, "concat": False}),
    ("transformer", {"root_weight": False}),
]
MORE_OPTIONS = [
    ("gat", {"edge_dim": 3, "dropout": 0.6}),
    ("gatv2", {"edge_dim": 3, "dropout": 0.5, "fill_value": "max"}),
    ("transformer", {"edge_dim": 3, "dropout": 0.5}),
]


@pytest.fixture(autouse=True)
def few_kernels(monkeypatch):
    force(monkeypatch, split=1)


def setting(name, device, inputs=8, dtype=torch.float64, **options):
    layer = KINDS[name](inputs, 4, heads=2, **options).to(device, dtype)
    for parameter in layer.parameters():
        torch.nn.init.normal_(parameter, std=0.5)
    return layer, randn(NUM_NODES, 8, device=device, dtype=dtype), edge_index(device)


def assert_fused(run, *inputs, **options):
    assert_same(run, *inputs, **options)
    assert fused_calls() == 6


def check_layer(device, name, options):
    layer, x, edges = setting(name, device, **options)
    attr = [randn(edges.shape[1], 3, device=device)] if "edge_dim" in options else []
    assert_fused(lambda: layer(x, edges, *attr).relu_(), layer, x, *attr)


@pytest.mark.parametrize(("name", "options"), OPTIONS, ids=str)
def test_layers(cuda_backend, name, options):
    check_layer(cuda_backend, name, options)


@ON_GPU_ONLY
@pytest.mark.parametrize(("name", "options"), MORE_OPTIONS, ids=str)
def test_more_edge_features(backend, name, options):
    check_layer(backend, name, options)


@pytest.mark.parametrize("name", KINDS)
@pytest.mark.parametrize("inputs", [8, (8, 5), (-1, -1)], ids=str)
def test_bipartite(cuda_backend, name, inputs):
    layer = KINDS[name](inputs, 4, heads=2).to(cuda_backend, torch.float64)
    edges = torch.stack(oracle.awkward_edges(23, 19)).to(cuda_backend)
    x = (randn(23, 8, device=cuda_backend), randn(19, 8 if inputs == 8 else 5, device=cuda_backend))
    layer(x, edges)
    assert_fused(lambda: layer(x, edges), layer, *x)
    if name == "gat":
        assert_fused(lambda: layer((x[0], None), edges, size=(23, 19)), layer, x[0])


def steps_of(out):
    """The names of autograd's nodes."""
    nodes = [out.grad_fn]
    for node in nodes:
        nodes += [after for after, _ in node.next_functions if after is not None]
    return [type(node).__name__ for node in nodes]


@pytest.mark.parametrize("name", ["gatv2", "transformer"])
def test_one_product_and_one_step_of_autograd(cuda_backend, name):
    layer, x, edges = setting(name, cuda_backend)
    assert_fused(lambda: layer(x, edges), layer, x)
    with ag.patch(strict=True):
        steps = steps_of(layer(x, edges))
    assert steps[0] == "AttendPackedBackward"
    assert sum("mmbackward" in s.lower() or "Linear" in s for s in steps) == 1
    assert_same(torch.no_grad()(lambda: layer(x, edges)))
    assert fused_calls() == 2


@pytest.mark.parametrize("name", ["gatv2", "transformer"])
def test_one_feature_per_head(cuda_backend, name):
    layer = KINDS[name](8, 1, heads=3).to(cuda_backend, torch.float64)
    x, edges = randn(NUM_NODES, 8, device=cuda_backend), edge_index(cuda_backend)
    assert_fused(lambda: layer(x, edges), layer, x)


@pytest.mark.parametrize("tangents", [False, True])
def test_the_gradient_of_an_empty_row_goes_nowhere(cuda_backend, monkeypatch, tangents):
    monkeypatch.setattr(attention_rule, "prefers_tangents", lambda *_: tangents)
    layer, x, edges = setting("gat", cuda_backend, add_self_loops=False, bias=False)
    assert len(edges[1].unique()) < NUM_NODES
    assert_fused(lambda: layer(x, edges).square().sum(1).sqrt(), layer, x)  # NaN flows back to 0


@pytest.mark.parametrize("tangents", [False, True])
def test_a_saturated_softmax_has_no_gradient(cuda_backend, monkeypatch, tangents):
    """Large features would magnify any rounding that is left over."""
    monkeypatch.setattr(attention_rule, "prefers_tangents", lambda *_: tangents)
    layer, x, edges = setting("gat", cuda_backend)
    with ag.patch(strict=True):
        layer(x * 1e8, edges.unique(dim=1)).sin().sum().backward()
    assert not layer.att_src.grad.any()
    assert not layer.att_dst.grad.any()
    assert fused_calls() == 3


@pytest.mark.parametrize("name", KINDS)
def test_second_derivatives_and_batched_gradients(cuda_backend, monkeypatch, name):
    layer, x, edges = setting(name, cuda_backend)
    if name == "transformer":
        layer.lin_key.bias.requires_grad_(False)
    leaves = [x, *(p for p in layer.parameters() if p.requires_grad)]

    def run():
        monkeypatch.setattr("adaptive_gnn.device.devices.KERNEL_DEVICE", cuda_backend)
        out = layer(x, edges)
        monkeypatch.setattr(
            "adaptive_gnn.device.devices.KERNEL_DEVICE", "cuda"
        )  # spares the emulator
        seeds = torch.arange(2 * out.numel()).view(2, *out.shape).sin().to(out)
        batched = torch.autograd.grad(out, leaves, seeds, retain_graph=True, is_grads_batched=True)
        return batched, torch.autograd.grad(out, leaves, seeds[0], create_graph=True)

    monkeypatch.setattr(policy, "serves_whole", lambda *_: True)
    assert_same(run, layer, x, strict=False)
    assert fused_calls() == 2


@pytest.mark.parametrize(
    "meddle",
    [
        lambda layer: layer.lin_key.register_forward_hook(halve),
        lambda layer: layer.lin_skip.register_forward_hook(halve),
        lambda layer: layer.lin_value.register_parameter("bias", None),
        lambda layer: layer.lin_query.requires_grad_(False),
        lambda layer: setattr(layer, "lin_query", layer.lin_key),
    ],
)
def test_projections_that_differ(cuda_backend, meddle):
    layer, x, edges = setting("transformer", cuda_backend)
    meddle(layer)
    assert_fused(lambda: layer(x, edges), layer, x)


def test_evaluation_has_no_dropout(cuda_backend):
    layer, x, edges = setting("gat", cuda_backend, dropout=0.5)
    assert_fused(lambda: (layer.eval()(x, edges), torch.rand(2, device=x.device)), layer, x)


@pytest.mark.parametrize("reentrant", [False, True])
def test_a_checkpoint_draws_the_same_mask(cuda_backend, reentrant):
    layer, x, edges = setting("gat", cuda_backend, edge_dim=3, dropout=0.6, fill_value=0.5)
    attr = randn(edges.shape[1], 3, device=cuda_backend)

    def gradient():
        torch.manual_seed(1)
        x.grad = None
        checkpoint(layer, x, edges, attr, use_reentrant=reentrant).square().sum().backward()
        return x.grad

    expected = gradient()
    with ag.patch(strict=True):
        oracle.assert_close(gradient(), expected)
    assert fused_calls() == 4


@pytest.mark.parametrize("name", KINDS)
def test_a_lazy_layer_in_a_checkpoint(cuda_backend, name):
    """Its first run initialises it, and its second must save the same tensors."""
    x, edges = randn(NUM_NODES, 8, device=cuda_backend), edge_index(cuda_backend)

    def run():
        layer = KINDS[name](-1, 4, heads=2).to(cuda_backend, torch.float64)
        return checkpoint(layer, x, edges, use_reentrant=False)

    assert_same(run, x)
    assert fused_calls() == 8


@ON_GPU_ONLY
def test_a_skip_connection_draws_after_the_mask(backend):
    layer, x, edges = setting("transformer", backend, dropout=0.5)
    layer.lin_skip = torch.nn.Sequential(torch.nn.Dropout(0.5), layer.lin_skip)
    assert_fused(lambda: layer(x, edges), layer, x)


def test_edited_edges_are_noticed(cuda_backend):
    layer, x, edges = setting("gat", cuda_backend)
    with ag.patch(strict=True):
        layer(x, edges)
        edges[0, :40] = edges[1, :40]
        out = layer(x, edges)
    oracle.assert_close(out, layer(x, edges))
    assert fused_calls() == 2


def test_a_bad_id_is_named(cuda_backend):
    layer, x, edges = setting("transformer", cuda_backend)
    edges[0, 3] = 77
    with ag.patch(strict=True), pytest.raises(IndexError, match="77"):
        layer(x, edges)


def halve(layer, inputs, output):
    return output / 2


@pytest.mark.parametrize(
    "meddle",
    [
        lambda layer: layer.register_edge_update_forward_hook(halve),
        lambda layer: setattr(layer, "edge_update", layer.edge_update),
        lambda layer: setattr(layer, "flow", "target_to_source"),
        lambda layer: setattr(layer, "aggr_module", nn.aggr.MeanAggregation()),
    ],
)
def test_an_unusual_layer_runs_its_own_code(cuda_backend, meddle):
    from adaptive_gnn_pyg.layers import attention, unobserved

    layer, x, edges = setting("gat", cuda_backend)
    meddle(layer)
    with ag.patch(strict=True):
        assert attention.gat(layer, unobserved.reducer_of(layer, nn.GATConv), x, edges) is None


@pytest.mark.parametrize("name", KINDS)
def test_weights_on_request(device, name):
    layer, x, edges = setting(name, device, dropout=0.5)
    assert_same(lambda: layer(x, edges, return_attention_weights=True), layer, x)


@pytest.mark.gpu
@pytest.mark.parametrize("name", KINDS)
@pytest.mark.parametrize("dtype", [torch.float16, torch.bfloat16])
def test_autocast(name, dtype):
    layer, x, edges = setting(name, "cuda", dtype=torch.float32, dropout=0.5)
    if name == "transformer":  # a softmax ignores it, so its gradient is nothing but rounding
        layer.lin_key.bias.requires_grad_(False)
    run = torch.autocast("cuda", dtype)(lambda: layer(x, edges))
    assert_fused(run, layer, x, tolerance=8 * oracle.TOLERANCE[dtype])


@pytest.mark.gpu
@pytest.mark.parametrize("name", KINDS)
def test_a_large_graph_needs_no_tensor_per_edge_and_no_wait(name):
    nodes, count = 2**12, 2**21
    layer = KINDS[name](16, 8, heads=8).cuda()
    x = torch.randn(nodes, 16, device="cuda", requires_grad=True)
    edges = (torch.rand(2, count, device="cuda").pow(3) * nodes).long().clamp_(max=nodes - 1)
    expected = outputs_and_gradients(lambda: layer(x, edges), [x])
    with ag.patch():
        ours = outputs_and_gradients(lambda: layer(x, edges), [x])
        torch.cuda.reset_peak_memory_stats()
        before = torch.cuda.memory_allocated()
        torch.cuda.set_sync_debug_mode("error")
        try:
            layer(x, edges).sum().backward()
        finally:
            torch.cuda.set_sync_debug_mode("default")
    assert torch.cuda.max_memory_allocated() - before < count * 8 * 4
    for a, b in zip(ours, expected, strict=True):
        oracle.assert_close(a, b, 1e-3)


def test_torchscript_finds_the_overloads_of_a_patched_forward():
    """Of these layers, stock PyG 2.8 can script only this one."""

    class Model(torch.nn.Module):
        def __init__(self, layer):
            super().__init__()
            self.layer = layer

        def forward(self, x, edges):
            return self.layer(x, edges), self.layer(x, edges, return_attention_weights=True)[1][1]

    layer, x, edges = setting("transformer", "cpu")
    with ag.patch():
        scripted = torch.jit.script(Model(layer))
    torch.testing.assert_close(scripted(x, edges), Model(layer)(x, edges))


@pytest.mark.parametrize("kind", [nn.GATConv, nn.TransformerConv])
def test_a_stream_of_odd_widths_gets_no_kernels_of_its_own(cuda_backend, monkeypatch, kind):
    monkeypatch.setattr(attention_rule, "MOST_ODD_SHAPES", 1)
    monkeypatch.setattr(attention_rule, "_answers", {})
    monkeypatch.setattr(attention_rule, "_odd_shapes", set())
    x, edges, fused = randn(NUM_NODES, 4, device=cuda_backend), edge_index(cuda_backend), []
    for width in (7, 11, 4, 7):
        layer = kind(4, width, 2).double().to(cuda_backend)
        assert_same(partial(layer, x, edges), layer, x)
        fused.append(fused_calls() > 0)
        ag.reset_report()
    assert fused == [True, False, True, True]
