"""Element-wise chains in PyG's layers and in users' own, fused with their aggregation."""

import math

import pytest
import torch
import torch.nn.functional as F
from torch_geometric.nn import (
    FiLMConv,
    GENConv,
    GINEConv,
    MessagePassing,
    ResGatedGraphConv,
    aggr,
)

import adaptive_gnn as ag
from benchmarks import allocations
from tests.support.compiled import assert_agrees, compile_anew, needs_custom_ops
from tests.support.functions import BINARY, UNARY
from tests.support.layers import Custom
from tests.support.patched import NUM_NODES, assert_same, edge_index, randn, reasons

WIDTH = 16


class Gaussian(MessagePassing):
    def __init__(self):
        super().__init__(aggr="mean")
        self.sharpness = torch.nn.Parameter(torch.rand(WIDTH))

    def forward(self, x, edge_index):
        return self.propagate(edge_index, x=x)

    def message(self, x_i, x_j):
        return torch.exp(-self.sharpness * (x_i - x_j) ** 2) * x_j


# name: the layer, and the width of its per-edge input
LAYERS = {
    "GINE": (lambda: GINEConv(torch.nn.Identity()), WIDTH),
    "GEN": (lambda: GENConv(WIDTH, WIDTH, norm=None), None),
    "GEN with edges": (lambda: GENConv(WIDTH, WIDTH, norm=None, learn_t=True), WIDTH),
    "GEN by power mean": (lambda: GENConv(WIDTH, WIDTH, "powermean", p=2.2, norm=None), WIDTH),
    "FiLM": (lambda: FiLMConv(WIDTH, WIDTH), None),
    "FiLM with GELU": (lambda: FiLMConv(WIDTH, WIDTH, act=torch.nn.GELU()), None),
    "ResGated": (lambda: ResGatedGraphConv(WIDTH, WIDTH), None),
    "ResGated with tanh": (lambda: ResGatedGraphConv(WIDTH, WIDTH, act=torch.nn.Tanh()), None),
    "Gaussian": (Gaussian, None),
    "crystal": (lambda: Custom(lambda xi, xj, w: (xi + w).sigmoid() * F.softplus(xj + w)), 1),
    "distance": (lambda: Custom(lambda xi, xj, w: ((xj - xi).abs() + 1).log() * w, "max"), 1),
    "bounded": (lambda: Custom(lambda xi, xj, w: F.elu(xj.maximum(xi * w)).clamp(max=1)), 1),
}


def layer_and_inputs(name, edges, nodes, dtype):
    make, width = LAYERS[name]
    options = {"device": edges.device, "dtype": dtype}
    per_edge = [randn(edges.shape[1], width, **options)] if width else []
    return make().to(**options), [randn(nodes, WIDTH, **options), edges, *per_edge]


@pytest.mark.parametrize("name", LAYERS)
def test_layer(device, name):
    layer, inputs = layer_and_inputs(name, edge_index(device), NUM_NODES, torch.float64)
    assert_same(lambda: layer(*inputs), layer, *inputs)


@pytest.mark.parametrize("name", ["GEN", "crystal"])
def test_layer_on_the_cuda_sources(cuda_backend, name):
    layer, inputs = layer_and_inputs(name, edge_index(cuda_backend), NUM_NODES, torch.float32)
    assert_same(lambda: layer(*inputs), layer, inputs[0], tolerance=1e-4)


@pytest.mark.parametrize("name", LAYERS)
def test_no_tensor_of_edges_by_width(device, name):
    nodes, count = 101, 20_000
    edges = torch.randint(nodes, (2, count), device=device)
    layer, inputs = layer_and_inputs(name, edges, nodes, torch.float32)
    if LAYERS[name][1] == WIDTH:
        inputs[2].requires_grad_(False)  # or its gradient would be such a tensor

    def sizes():
        layer(*inputs).sum().backward()
        return sorted(allocations.sizes(lambda: layer(*inputs).sum().backward(), edges.device))

    assert sizes()[-2] >= 4 * WIDTH * count
    is_copied = LAYERS[name][1] == WIDTH  # the edge features, for backward
    with ag.patch(strict=True):
        assert sizes()[-2 if is_copied else -1] <= 8 * count


SOFTMAXES = {
    "plain": {},
    "sharp": {"t": 300.0},
    "learned": {"t": 0.5, "learn": True},
    "by channel": {"learn": True, "channels": 6},
    "without the weights' gradient": {"semi_grad": True},
}


@pytest.mark.parametrize("name", SOFTMAXES)
def test_softmax_aggregation(device, name):
    edges, x = edge_index(device), randn(NUM_NODES, 6, device=device)
    w = randn(edges.shape[1], 1, device=device)
    softmax = aggr.SoftmaxAggregation(**SOFTMAXES[name])
    layer = Custom(lambda xi, xj, w: xj * w - xi, softmax).to(device).double()

    def twice():
        out = layer(x, edges, w).mul_(2)
        return out, torch.autograd.grad(out.square().sum(), (x, w), create_graph=True)

    assert_same(twice, layer, x, w, tolerance=1e-8)


def test_softmax_aggregation_of_extreme_messages(device):
    edges, x = edge_index(device), randn(NUM_NODES, 6, device=device)
    with torch.no_grad():
        x[:, 0] *= 1e4
        x[4, 1:4] = torch.tensor([math.inf, -math.inf, math.nan])
    layer = Custom(lambda xi, xj, w: xj, "softmax")
    assert_same(lambda: layer(x, edges, None), x)


@pytest.mark.parametrize("learn", [False, True])
def test_softmax_aggregation_in_half_precision(device, learn):
    edges, x = edge_index(device), randn(2, NUM_NODES, 6, device=device, dtype=torch.bfloat16)
    layer = Custom(lambda xi, xj, w: xj, aggr.SoftmaxAggregation(learn=learn)).to(device)
    assert_same(lambda: layer(x, edges, None), x, tolerance=0.15)


def test_a_replaced_softmax_aggregation_is_called():
    layer, x, edges = Custom(lambda xi, xj, w: xj, "softmax"), randn(NUM_NODES, 6), edge_index()
    forward = layer.aggr_module.forward
    layer.aggr_module.forward = lambda *args, **kwargs: 2 * forward(*args, **kwargs)
    assert_same(lambda: layer(x, edges, None), x)


def test_a_long_chain(device):
    def function(xi, xj, w):
        for _ in range(11):
            xj = F.softplus(F.elu(xj))
        return xj

    edges, x = edge_index(device), randn(NUM_NODES, 4, device=device)
    assert_same(lambda: Custom(function)(x, edges, None), x)


def test_a_value_that_is_used_again_is_read_once(backend):
    def function(xi, xj, w):
        step = F.leaky_relu(xj * 0.5 - xi * w, 0.5)
        return step * step + 0.5 * step - xj

    edges, x = edge_index(backend), randn(NUM_NODES, 4, device=backend)
    w = randn(edges.shape[1], 1, device=backend).detach()
    assert_same(lambda: Custom(function)(x, edges, w), x)
    assert "sum f(u, v, e) -> v" in {row["operator"] for row in ag.report().to_dict()["operators"]}


@pytest.mark.parametrize(
    ("function", "reduce", "reason"),
    [
        (lambda xi, xj, w: F.softplus(xi + xj).sin().tanh(), "sum", "tanh"),
        (lambda xi, xj, w: F.softplus(xi + xj).sin(), ["std", "powermean"], "several reductions"),
    ],
)
def test_the_cpu_stores_what_is_slower_to_recompute(function, reduce, reason):
    edges, x = torch.randint(500, (2, 2**15)), randn(500, 8)
    layer = Custom(function, reduce)
    assert_same(lambda: layer(x, edges, None), x, strict=False)
    assert f"messages are built for {reason}" in reasons()
    ag.reset_report()
    with ag.patch():
        layer(x.detach(), edges, None)
    with ag.patch(strict=True):
        layer(x, edges, None)
    assert ag.report().accelerated > 0 and ag.report().fallbacks == 0


def test_batched_gradients(device, no_bypass):
    edges, x = edge_index(device), randn(NUM_NODES, 4, device=device)
    layer = Custom(lambda xi, xj, w: F.gelu(xj - xi).abs().sqrt() + F.elu(xj), "softmax")

    def jacobian():
        return torch.autograd.functional.jacobian(
            lambda x: layer(x, edges[:, edges[0] != edges[1]], None), x, vectorize=True
        )

    assert_same(jacobian, strict=False)


def assert_compiles_fused(device, function, backend, dtype=torch.float64, **options):
    edges, x = edge_index(device), randn(NUM_NODES, 6, device=device, dtype=dtype)
    w, layer = randn(edges.shape[1], 1, device=device, dtype=dtype), Custom(function)
    assert_agrees(compile_anew(layer, backend)[0], layer, x, edges, w, **options)
    return " | ".join(row["operator"] for row in ag.report().to_dict()["operators"])


@needs_custom_ops
def test_every_function_is_read_from_a_compiled_program():
    from adaptive_gnn.capture.fx_reader import _step

    def every(a, b):
        return [f(a) for f in UNARY.values()] + [f(a, b) for f in BINARY.values()] + [abs(a), -a]

    def check(module, _):
        nodes = [node for node in module.graph.nodes if node.op.startswith("call")]
        steps.extend(map(_step, nodes))
        return module

    steps = []
    torch.compile(every, backend=check, fullgraph=True)(torch.randn(3, 4), torch.randn(3, 4))
    assert len(steps) == len(UNARY) + len(BINARY) + 2 and all(steps)


@needs_custom_ops
def test_a_compiled_chain(device):
    def function(xi, xj, w):
        gate = F.gelu(xj * w, approximate="tanh").clamp(-0.1, 1)
        return torch.maximum(gate, F.softplus(xi, beta=2) ** 1.7 - 1)

    assert "sum f(u, e, v) -> v" in assert_compiles_fused(device, function, "aot_eager")


@needs_custom_ops
def test_a_compiled_function_of_integers_is_a_per_edge_tensor():
    def function(xi, xj, w):
        return xj * ((w > 0).long() + 1).pow(-0.3)

    assert "sum (u*e) -> v" in assert_compiles_fused("cpu", function, "eager")


@needs_custom_ops
def test_a_compiled_kink_in_half_precision(device):
    def function(xi, xj, w):
        return (xj + w).clamp(max=0.1)

    operators = assert_compiles_fused(device, function, "eager", torch.bfloat16, tolerance=0.1)
    assert "sum clamp_max(bfloat16((u+e)), const) -> v" in operators
