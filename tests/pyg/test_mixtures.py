"""``NNConv``, ``GMMConv``, ``FeaStConv`` and ``DNAConv`` served whole, against stock PyG."""

import copy

import pytest
import torch
from torch.nn import BatchNorm1d, Dropout, Embedding, LazyLinear, Linear, ReLU, Sequential, Tanh
from torch.nn.utils.parametrizations import weight_norm
from torch.utils.checkpoint import checkpoint
from torch_geometric import nn

import adaptive_gnn as ag
from adaptive_gnn.layers import dna, mixtures
from adaptive_gnn.planning import policy
from tests.support import oracle
from tests.support.compiled import assert_agrees, compile_anew, needs_custom_ops, our_ops
from tests.support.patched import NUM_NODES, assert_same, edge_index, outputs_and_gradients, randn

pytestmark = pytest.mark.usefixtures("no_bypass")


@pytest.fixture
def served(monkeypatch):
    """Has an entry for each call that built no messages."""
    calls = []

    def spy_on(function):
        return lambda *args: calls.append(function.__name__) or function(*args)

    for module, name in ((mixtures, "mix"), (mixtures, "_through_matrices"), (dna, "dna")):
        monkeypatch.setattr(module, name, spy_on(getattr(module, name)))
    return calls


def network(outputs, *middle, bias=True):
    return Sequential(Linear(3, 4), *middle, Tanh(), Linear(4, outputs, bias))


LAYERS = {
    "nn": lambda **options: nn.NNConv(6, 8, network(48), **options),
    "narrowing nn": lambda **options: nn.NNConv(6, 4, network(24), **options),
    "gmm": lambda **options: nn.GMMConv(6, 4, 3, 5, **options),
    "feast": lambda **options: nn.FeaStConv(6, 8, 3, **options),
    "narrowing feast": lambda **options: nn.FeaStConv(6, 4, 2, add_self_loops=False, **options),
    "dna": lambda **options: nn.DNAConv(6, 3, **options),
}
every_layer = pytest.mark.parametrize("name", LAYERS)


def setting(layer, device="cpu", dtype=torch.float64):
    """The layer, and its arguments."""
    layer, edges = LAYERS[layer]() if isinstance(layer, str) else layer, edge_index(device)
    if isinstance(layer.bias, torch.Tensor):
        torch.nn.init.normal_(layer.bias)
    options, states = {"device": device, "dtype": dtype}, [2] * isinstance(layer, nn.DNAConv)
    attr = [randn(edges.shape[1], 3, **options)] * isinstance(layer, (nn.NNConv, nn.GMMConv))
    return layer.to(device, dtype), randn(NUM_NODES, *states, 6, **options), edges, *attr


def compare(layer, *inputs, **options):
    leaves = [t for t in torch.utils._pytree.tree_leaves(inputs) if isinstance(t, torch.Tensor)]
    assert_same(lambda: layer(*inputs), layer, *leaves, **{"tolerance": 1e-9} | options)


@every_layer
@pytest.mark.parametrize("aggr", ["sum", "mean"])
def test_layer(backend, served, name, aggr):
    compare(*setting(LAYERS[name](aggr=aggr), backend))
    assert served


@pytest.mark.parametrize(
    "make",
    [
        lambda: nn.NNConv(6, 8, Linear(3, 48, False), root_weight=False, bias=False),
        lambda: nn.NNConv(6, 8, nn.Linear(3, 48), flow="target_to_source"),
        lambda: nn.NNConv(6, 1, Linear(3, 6)),
        lambda: nn.NNConv(6, 8, network(48, Dropout(), BatchNorm1d(4))),
        lambda: nn.GMMConv(6, 1, 3, 1),
        lambda: nn.FeaStConv(6, 6, flow="target_to_source"),
        lambda: nn.DNAConv(6, 2, 2, dropout=0.5, cached=True),
        lambda: nn.DNAConv(6, add_self_loops=False, bias=False, flow="target_to_source"),
    ],
)
def test_options(device, served, make):
    compare(*setting(make(), device))
    assert served


@pytest.mark.parametrize("name", ["nn", "narrowing nn", "gmm", "narrowing feast"])
def test_two_kinds_of_node(device, served, name):
    layer, x, edges, *attr = setting(name, device)
    compare(layer, (x, randn(NUM_NODES + 9, 6, device=device)), edges, *attr)
    if attr:
        compare(layer, (x, None), edges, *attr, (NUM_NODES, NUM_NODES + 2))
    assert len(served) >= 2 + 2 * len(attr)


def test_a_network_of_edge_types(device, served):
    net = Sequential(Embedding(5, 4), ReLU(), Linear(4, 48))
    layer, x, edges, _ = setting(nn.NNConv(6, 8, net), device)
    compare(layer, x, edges, torch.randint(5, edges.shape[1:], device=device))
    assert served


def with_a_hook(module, on):
    on(module).register_forward_hook(lambda _, __, out: 2 * out)
    return module


class Doubled(nn.NNConv):
    def message(self, x_j, edge_attr):
        return 2 * super().message(x_j, edge_attr)


@pytest.mark.parametrize(
    "make",
    [
        lambda: LAYERS["nn"](aggr="max"),
        lambda: Doubled(6, 8, network(48)),
        lambda: nn.NNConv(6, 8, Sequential(Linear(3, 48), Tanh())),
        lambda: nn.NNConv(6, 8, weight_norm(Linear(3, 48))),
        lambda: nn.NNConv(6, 8, Sequential(Linear(3, 99), Dropout(), Linear(99, 48))),
        lambda: with_a_hook(LAYERS["nn"](), lambda layer: layer.nn),
        lambda: with_a_hook(LAYERS["nn"](), lambda layer: layer.nn[-1]),
        lambda: nn.GMMConv(6, 4, 3, 2, separate_gaussians=True),
        lambda: with_a_hook(LAYERS["feast"](), lambda layer: layer.u),
        lambda: with_a_hook(LAYERS["dna"](), lambda layer: layer.multi_head.lin_k),
    ],
)
def test_other_layers_build_their_messages(served, make):
    compare(*setting(make()), strict=False)
    assert not served


@pytest.mark.parametrize("name", ["nn", "narrowing nn", "narrowing feast", "dna"])
def test_nan_on_a_node_without_edges_reaches_no_matrix(device, served, name):
    options = {"nn": {"root_weight": False}, "dna": {"add_self_loops": False}}
    layer = LAYERS[name](bias=False, **options.get(name.removeprefix("narrowing "), {}))
    layer, x, *others = setting(layer, device)
    x = torch.cat([x.detach(), torch.full_like(x[:1], torch.nan)]).requires_grad_()

    def gradients():
        out = layer(x, *others)
        grad = torch.ones_like(out)
        grad[-1] = torch.nan
        return out, *torch.autograd.grad(out, [x, *layer.parameters()], grad)

    expected = gradients()
    with ag.patch():
        torch.testing.assert_close(gradients(), expected)
    assert served


@every_layer
def test_inputs_may_be_edited_before_backward(served, name):
    layer, x, edges, *attr = setting(name)
    if isinstance(layer, nn.NNConv):
        layer.root_weight, attr = False, [attr[0].detach()]
        layer.nn = Linear(3, layer.nn[-1].out_features).double().requires_grad_(False)
    elif name == "gmm":
        layer.g.requires_grad_(False), layer.root.requires_grad_(False)

    def run():
        given = [t.clone() for t in (x, *attr)]
        out = layer(given[0], edges, *given[1:])
        for tensor in given:
            tensor.mul_(2)
        return out.add_(1)

    assert_same(run, layer, x, *attr, tolerance=1e-9)
    assert served


@every_layer
def test_second_derivatives(device, served, name):
    layer, x, edges, *attr = setting(name, device)

    def forces():
        energy = layer(x, edges, *attr).tanh().sum()
        return torch.autograd.grad(energy, [x, *attr], create_graph=True)

    assert_same(forces, layer, x, *attr, tolerance=1e-8)
    assert served


def test_a_lazy_network_under_a_checkpoint(served):
    layer, *inputs = setting(nn.NNConv(6, 8, Sequential(Linear(3, 4), Dropout(), LazyLinear(48))))
    leaves = inputs[::2]
    with ag.patch():
        ours = outputs_and_gradients(
            lambda: checkpoint(layer, *inputs, use_reentrant=False), leaves
        )
    assert len(served) == 2
    assert all(tensor.isfinite().all() for tensor in ours)


@pytest.mark.parametrize("name", ["nn", "narrowing nn", "gmm"])
def test_autocast(device, served, name):
    layer, *inputs = setting(name, device, torch.float32)
    layer.bias = None
    exact = layer(*inputs)
    with torch.autocast(device, torch.bfloat16):
        stock = layer(*inputs)
        with ag.patch():
            ours = layer(*inputs)
    assert served
    assert ours.dtype is stock.dtype
    assert (ours - exact).norm() <= 2 * (stock - exact).norm()
    torch.testing.assert_close(
        *(torch.autograd.grad(out.sum(), inputs[0]) for out in (ours, exact)), rtol=0.05, atol=0.2
    )


@pytest.mark.parametrize("name", ["gmm", "feast"])
def test_close_points_far_from_the_origin(device, served, name):
    layer, x, edges, *attr = setting(name, device, torch.float32)
    with torch.no_grad():
        for tensor in (attr[0], layer.mu) if attr else (x,):
            tensor += 1e4
        exact = copy.deepcopy(layer).double()(x.double(), edges, *(t.double() for t in attr))
        stock = layer(x, edges, *attr)
        with ag.patch():
            ours = layer(x, edges, *attr)
    assert served
    assert (ours - exact).norm() <= 4 * (stock - exact).norm()


@pytest.mark.parametrize("wrong", ["rows", "width", "type", "matrix", "id"])
@pytest.mark.parametrize("name", ["nn", "gmm"])
def test_wrong_inputs_raise(name, wrong):
    layer, x, edges, attr = setting(name)
    layer.out_channels += wrong == "matrix"
    edges[0, 0] += NUM_NODES * (wrong == "id")
    attr = attr[1:] if wrong == "rows" else attr
    x = {"width": x[:, 1:], "type": x.float()}.get(wrong, x)
    with pytest.raises((RuntimeError, IndexError)) as expected:
        layer(x, edges, attr)
    with ag.patch(), pytest.raises(expected.type):
        layer(x, edges, attr)


def test_an_edited_graph_is_noticed(device, served):
    layer, x, edges, attr = setting("nn", device)
    with ag.patch():
        layer(x, edges, attr)
        edges.data[1].copy_(edges[1].flip(0))
        ours = layer(x, edges, attr)
    oracle.assert_close(ours, layer(x, edges, attr))


@needs_custom_ops
@every_layer
def test_compiled(device, name):
    layer, *inputs = setting(name, device)
    compiled, counter = compile_anew(layer, fullgraph=name != "dna", dynamic=name == "nn" or None)
    assert_agrees(compiled, layer, *inputs, tolerance=1e-9)
    assert sum(our_ops(graph).count("apply") for graph in counter.graphs) >= 2


def test_the_policy_weighs_the_hidden_units_against_the_degree():
    assert policy.repays_mixing((10**5, 10**5, 2 * 10**5), 17, 64, 64)
    assert not policy.repays_mixing((10**5, 10**5, 2 * 10**5), 129, 64, 64)
    assert policy.repays_mixing((10**4, 10**4, 10**6), 129, 64, 64)


@pytest.mark.parametrize("outputs", [4, 9])
def test_the_last_weight_has_a_contiguous_gradient(outputs):
    net = torch.nn.Linear(2, 6 * outputs)
    layer, edges = nn.NNConv(6, outputs, net), torch.randint(23, (2, 90))
    with ag.patch(strict=True):
        out = layer(torch.randn(23, 6), edges, torch.randn(90, 2))
        assert torch.autograd.grad(out.sum(), net.weight)[0].is_contiguous()
