"""Several reductions of one message take one pass, and give what stock PyG gives."""

import math

import pytest
import torch
from torch.utils.checkpoint import checkpoint
from torch_geometric import EdgeIndex, nn
from torch_geometric.nn import aggr
from torch_geometric.nn.aggr.fused import FusedAggregation

import adaptive_gnn as ag
from tests.support import oracle
from tests.support.message_layer import Layer
from tests.support.patched import NUM_NODES, assert_same, edge_index, randn

PNA = ["mean", "min", "max", "std"]
PASS = "max+min+mean+squares"


def calls():
    return {row["operator"]: row["calls"] for row in ag.report().to_dict()["operators"]}


def reductions():
    return {name.split()[0] for name in calls() if not name.endswith("-> e")}


def layer_of(function, aggregation, node_dim=0):
    layer = Layer(function, aggregation).double()
    layer.node_dim = node_dim
    return layer


def product(x_i, x_j):
    return x_i * x_j


def test_a_step_is_one_pass_forward_and_one_for_each_operand(backend):
    edges, x = edge_index(backend), randn(NUM_NODES, 4, device=backend)
    conv = nn.PNAConv(4, 4, PNA, ["identity", "attenuation"], torch.tensor([1, 3, 2]))
    conv.to(backend, torch.float64)
    assert_same(lambda: conv(x, edges), x, conv)
    passes = [(name.split()[0], name[-1], n) for name, n in calls().items() if "u" in name[4:]]
    assert sorted(passes) == [(PASS, "v", 2), ("sum", "u", 2), ("sum", "v", 2)]


def test_towers_and_edge_features(device):
    edges, x = edge_index(device), randn(NUM_NODES, 4, device=device)
    attributes = randn(edges.shape[1], 3, device=device)
    for options in ({"towers": 2}, {"pre_layers": 2}):
        conv = nn.PNAConv(4, 4, PNA, ["linear"], torch.tensor([1, 3]), edge_dim=3, **options)
        conv.to(device, torch.float64)
        assert_same(lambda conv=conv: conv(x, edges, attributes), x, attributes, conv)
        assert reductions() == {PASS, "sum"}


@pytest.mark.parametrize("features", [(4,), (2, 2)])
@pytest.mark.parametrize(
    ("make", "expected"),
    [
        (lambda: "std", {"mean+squares"}),
        (lambda: aggr.VarAggregation(semi_grad=True), {"mean+squares"}),
        (lambda: ["std", "sum", "var", "min", "mean", "max"], {"max+min+sum+mean+squares"}),
        (lambda: [aggr.StdAggregation(semi_grad=True), "var"], {"mean+squares"}),
        (lambda: ["std", aggr.VarAggregation(semi_grad=True)], {"mean+squares"}),
        (lambda: aggr.MultiAggregation(["sum", "max"], mode="logsumexp"), {"max+sum"}),
        (lambda: ["min", "powermean", "sum"], {"min+sum", "mean"}),
        (lambda: ["mean", "max", "mean"], {"max"}),
        (lambda: ["max"], {"max"}),
    ],
)
def test_every_set_of_aggregations(make, expected, features):
    edges, x = edge_index(), randn(NUM_NODES, *features)
    layer = layer_of(product, make())
    assert_same(lambda: layer(x, edges), x)
    assert expected <= reductions() <= expected | {"sum", "mean"}


def test_nodes_that_are_not_the_first_dimension():
    edges, x, layer = edge_index(), randn(3, NUM_NODES, 4), layer_of(product, PNA, -2)
    assert_same(lambda: layer(x, edges), x)
    assert reductions() == {PASS, "sum"}


def test_a_sorted_edge_index():
    edges = EdgeIndex(edge_index(), sparse_size=(NUM_NODES, NUM_NODES)).sort_by("col")[0]
    x, layer = randn(NUM_NODES, 2, 2), layer_of(product, PNA)
    assert_same(lambda: layer(x, edges), x)
    assert reductions() == {PASS, "sum"}


@pytest.mark.parametrize("special", [0.0, math.nan, math.inf])
def test_ties_empty_rows_and_values_that_are_not_finite(special, backend):
    edges, x = edge_index(backend), torch.randint(-1, 2, (NUM_NODES, 4)).double()
    x[:, 3], x[5, 0] = 2, special
    x, layer = x.to(backend).requires_grad_(), layer_of(lambda x_i, x_j: x_j, PNA)
    assert_same(lambda: layer(x, edges), x)
    assert PASS in reductions()


@pytest.mark.parametrize("dtype", [torch.float16, torch.bfloat16])
def test_half_precision(dtype, device):
    """Messages tie once they are rounded, and a single one has no variance."""
    sources, targets = torch.arange(NUM_NODES), torch.arange(NUM_NODES).clamp(max=NUM_NODES - 4)
    edges = torch.stack([sources.roll(1), targets]).to(device)
    x = randn(NUM_NODES, 4, device=device, dtype=dtype)
    layer = layer_of(lambda x_i, x_j: x_i + x_j, PNA)
    assert_same(lambda: layer(x, edges), x, tolerance=4 * oracle.TOLERANCE[dtype])
    stock = layer(x, edges)[: NUM_NODES - 4]
    with ag.patch(strict=True):
        assert torch.equal(layer(x, edges)[: NUM_NODES - 4], stock)
    assert reductions() == {PASS, "sum"}


def test_second_derivatives(device):
    edges, x = edge_index(device), randn(NUM_NODES, 4, device=device)
    layer = layer_of(lambda x_i, x_j: (x_i - 2 * x_j).tanh(), PNA)

    def forces():
        return torch.autograd.grad(layer(x, edges).square().sum(), x, create_graph=True)

    assert_same(forces, x)
    assert reductions() == {PASS, "sum"}


def test_batched_gradients(no_bypass):
    edges, x, layer = edge_index(), randn(NUM_NODES, 2), layer_of(product, PNA)

    def jacobian():
        return torch.autograd.functional.jacobian(lambda x: layer(x, edges), x, vectorize=True)

    assert_same(jacobian, strict=False)
    assert PASS in reductions()


def test_an_unused_result_adds_nothing_and_another_may_be_edited(device):
    """Zeros for the gradient of the maximum would become NaN beside a NaN."""
    index, fused = edge_index(device)[1], FusedAggregation(["max", "sum", "min"])
    x, clean = (randn(len(index), 4, device=device) for _ in range(2))
    x.data[0] = math.nan

    def run():
        _, total, least = fused(clean, index, dim_size=NUM_NODES)
        return fused(x, index, dim_size=NUM_NODES)[1], total.mul_(2), least

    assert_same(run, x, clean)
    assert "max+min+sum" in reductions()


def test_no_gradient_stays_none():
    class Stop(torch.autograd.Function):
        forward = staticmethod(lambda ctx, x: x.clone())
        backward = staticmethod(lambda ctx, grad: None)

    edges, x = edge_index(), randn(NUM_NODES, 4)
    with ag.patch(strict=True):
        Stop.apply(layer_of(product, PNA)(x, edges)).sum().backward()
    assert x.grad is None and reductions() == {PASS}


@pytest.mark.parametrize(("names", "expected"), [(PNA, PASS), (["sum", "mean"], "sum+mean")])
@pytest.mark.parametrize("join", [product, lambda x_i, x_j: torch.cat([x_i, x_j.sin()], -1)])
def test_the_gradient_of_a_message_that_is_seen_afterwards(join, names, expected, no_bypass):
    edges, x, kept = edge_index(), randn(NUM_NODES, 4), []
    layer = layer_of(lambda x_i, x_j: kept.append(join(x_i, x_j)) or kept[-1], names)

    def run():
        out = layer(x, edges)
        kept[-1].register_hook(lambda grad: grad.flip(0))
        return out

    assert_same(run, x, strict=False)
    assert expected in reductions()


def test_the_features_may_be_edited_before_backward():
    edges, x, conv = edge_index(), randn(NUM_NODES, 4), nn.SimpleConv(aggr=PNA)

    def run():
        own = x * 1
        out = conv(own, edges)
        own.zero_()
        return out

    assert_same(run, x)
    assert PASS in reductions()


def test_a_watched_part_is_still_called(no_bypass):
    index, module = edge_index()[1], aggr.MultiAggregation(PNA)
    x = randn(len(index), 2, 2)
    module.aggrs[3].var_aggr.register_forward_hook(lambda module, args, out: out + 1)
    assert_same(lambda: module(x, index, dim_size=NUM_NODES, dim=0), x)
    assert reductions() == {"mean", "min", "max", "mean+squares"}


def test_inference_and_checkpoints(device):
    edges, x, layer = edge_index(device), randn(NUM_NODES, 4, device=device), layer_of(product, PNA)
    assert_same(torch.inference_mode()(lambda: layer(x, edges)))
    assert reductions() == {PASS}
    assert_same(lambda: checkpoint(layer, x, edges, use_reentrant=False), x)
    assert reductions() == {PASS, "sum"}


@pytest.mark.filterwarnings("ignore:`torch.jit.script`")
@pytest.mark.parametrize("features", [(4,), (2, 2)])
def test_scripted_and_compiled_modules(features, no_bypass):
    index, module = edge_index()[1], aggr.MultiAggregation(PNA)
    x = randn(len(index), *features)
    expected = module(x, index, dim_size=NUM_NODES, dim=0)
    with ag.patch():
        compiled = torch.compile(module, backend="eager", fullgraph=True)
        for each in (torch.jit.script(module), compiled, module):
            oracle.assert_close(each(x, index, dim_size=NUM_NODES, dim=0), expected)
    assert calls()[f"{PASS} e -> v"] == 1


def test_a_destination_that_is_too_large(no_bypass):
    index, module = edge_index()[1], aggr.MultiAggregation(PNA)
    with ag.patch(), pytest.raises(ValueError, match="invalid 'dim_size'"):
        module(randn(len(index), 4), index, dim_size=3)


def test_a_graph_without_edges():
    edges, x, layer = edge_index()[:, :0], randn(NUM_NODES, 4), layer_of(product, PNA)
    assert_same(lambda: layer(x, edges), x)
    assert PASS in reductions()
