"""Layers that are served whole, against stock PyG."""

import copy
import gc
import weakref
from functools import partial
from types import SimpleNamespace

import pytest
import torch
from torch.nn import Identity, LazyLinear, Linear, ReLU, Sequential
from torch.utils.checkpoint import checkpoint
from torch_geometric import nn
from torch_geometric.nn.conv import gcn_conv

import adaptive_gnn as ag
from adaptive_gnn.backends.cuda.operators import DirectPlan
from adaptive_gnn.device.scope import Scope
from adaptive_gnn.graph import records
from adaptive_gnn.ir.rewrites import may_reorder
from adaptive_gnn.layers import gin as gin_layer
from adaptive_gnn.layers import linear
from adaptive_gnn.layers import sage as sage_layer
from adaptive_gnn.ops.conventions import shares_ties
from adaptive_gnn.planning import policy
from tests.support.compiled import compile_anew, needs_custom_ops
from tests.support.patched import NUM_NODES, assert_same, edge_index, randn

REVERSED = {"flow": "target_to_source"}
LAYERS = {
    "gcn": lambda: nn.GCNConv(8, 4),
    "gcn widening": lambda: nn.GCNConv(8, 12),
    "gcn improved": lambda: nn.GCNConv(8, 4, improved=True, bias=False),
    "gcn without loops": lambda: nn.GCNConv(8, 4, add_self_loops=False),
    "gcn unnormalised": lambda: nn.GCNConv(8, 4, normalize=False),
    "gcn reversed": lambda: nn.GCNConv(8, 4, **REVERSED),
    "gcn cached": lambda: nn.GCNConv(8, 4, cached=True),
    "sage": lambda: nn.SAGEConv(8, 4),
    "sage narrowing": lambda: nn.SAGEConv(8, 2),
    "sage widening": lambda: nn.SAGEConv(8, 12, "sum", normalize=True),
    "sage max": lambda: nn.SAGEConv(8, 4, "max"),
    "sage min projected": lambda: nn.SAGEConv(8, 4, "min", project=True),
    "sage rootless": lambda: nn.SAGEConv(8, 4, root_weight=False, bias=False, **REVERSED),
    "gin": lambda: nn.GINConv(Linear(8, 12), eps=0.3, train_eps=True),
    "gin narrowing": lambda: nn.GINConv(Sequential(Linear(8, 4), ReLU(), Linear(4, 3)), eps=0.3),
    "gin mean": lambda: nn.GINConv(Identity(), train_eps=True, aggr="mean"),
    "graph": lambda: nn.GraphConv(8, 4),
    "graph mean": lambda: nn.GraphConv(8, 12, "mean"),
}
EMULATED = ["gcn", "gcn cached", "sage", "sage narrowing", "sage widening", "sage max", "gin"]
FAMILIES = ["gcn", "sage", "sage max", "gin", "graph"]
SAGE_ORDERS = ["sage narrowing", "sage widening"]


def setting(name, device="cpu", dtype=torch.float64):
    layer = LAYERS[name]().to(device, dtype)
    for parameter in layer.parameters():
        torch.nn.init.normal_(parameter, std=0.5)
    return layer, randn(NUM_NODES, 8, device=device, dtype=dtype), edge_index(device)


@pytest.fixture
def gathers(monkeypatch):
    """The layers that went through ``propagate`` under the patch."""
    seen, check = [], nn.MessagePassing._check_input

    def spy(layer, *args):
        if hasattr(nn.MessagePassing._index_select_safe, "__wrapped__"):
            seen.append(layer)
        return check(layer, *args)

    monkeypatch.setattr(nn.MessagePassing, "_check_input", spy)
    return seen


@pytest.fixture
def assert_whole(gathers):
    def check(run, *inputs, **options):
        assert_same(run, *inputs, **options)
        assert not gathers

    return check


def schedules():
    return [row["schedule"] for row in ag.report().to_dict()["operators"]]


@pytest.mark.parametrize("name", LAYERS)
@pytest.mark.parametrize("learnt", [True, False], ids=["learnt features", "fixed features"])
def test_layer(device, assert_whole, name, learnt):
    layer, x, edges = setting(name, device)
    x.requires_grad_(learnt)
    assert_whole(lambda: layer(x, edges), layer, x)


@pytest.mark.parametrize("name", EMULATED)
def test_a_layer_is_one_launch_each_way(cuda_backend, assert_whole, name):
    layer, x, edges = setting(name, cuda_backend, torch.float32)
    assert_whole(lambda: layer(x, edges), layer, x)
    assert ag.report().accelerated == 2 * 2


@pytest.mark.parametrize("name", [n for n in LAYERS if "gcn" not in n and "rootless" not in n])
def test_a_small_new_graph_is_not_prepared(cuda_backend, assert_whole, name):
    layer, x, edges = setting(name, cuda_backend)
    roots, weight = randn(NUM_NODES + 3, 8, device=x.device), randn(len(edges[0]), device=x.device)
    weights = (weight,) if "graph" in name else ()

    def run():
        return [layer(given, edges.clone(), *weights) for given in (x, (x, roots))]

    has_kernel = not weights and layer.aggr not in ("max", "min")
    assert_whole(run, layer, x, roots, weight, strict=False, accelerated=has_kernel)
    assert set(schedules()) <= {"unprepared"}
    with ag.patch(), pytest.raises(IndexError, match="-1"):
        layer(x, edges - 1)


@pytest.mark.gpu
def test_a_small_graph_is_prepared_once_it_is_familiar(gathers):
    layer, x, edges = setting("sage", "cuda")
    expected = layer(x, edges)
    with ag.patch():
        for _ in range(20):
            torch.testing.assert_close(layer(x, edges), expected)
    rows = ag.report().to_dict()["operators"]
    assert [row["calls"] for row in rows if row["schedule"] == "unprepared"] == [12]
    assert (ag.report().fallbacks, ag.report().accelerated, gathers) == (0, 20, [])


def test_the_end_of_a_list_that_dropped_loops_leave_unused(cuda_backend, assert_whole):
    layer, x, edges = setting("gcn", cuda_backend, torch.float32)
    edges = torch.cat([edges, torch.full_like(edges, 3), edges[:1].expand(2, -1)], 1)
    assert_whole(lambda: layer(x, edges), layer, x)


@pytest.mark.parametrize("prescaled", [False, True])
def test_a_graph_that_comes_back_is_sorted(cuda_backend, assert_whole, monkeypatch, prescaled):
    monkeypatch.setattr(policy, "SORTED_LAYER_EDGES", 0)
    monkeypatch.setattr(policy, "USES_THAT_SHOW_REUSE", 1)
    monkeypatch.setattr(policy, "REPEATS_THAT_SHOW_REUSE", 1)
    if prescaled:
        monkeypatch.setattr(policy, "SCALED_EDGES", 0)
        monkeypatch.setattr(policy, "DENSE_DEGREE", 0)
    layer, x, edges = setting("gcn", cuda_backend, torch.float32)
    assert_whole(lambda: layer(x, edges), layer, x)
    assert {schedule.endswith(" w0") for schedule in schedules()} == {True, False}


@pytest.mark.parametrize("deterministic", [False, True])
def test_a_graph_of_loops_alone(device, assert_whole, deterministic):
    layer, x, edges = setting("gcn", device)
    edges[0] = edges[1]
    torch.use_deterministic_algorithms(deterministic, warn_only=True)
    assert_whole(lambda: layer(x, edges), layer, x)


@pytest.mark.parametrize("name", ["gcn", "gcn improved", "gcn unnormalised", "graph", "graph mean"])
@pytest.mark.parametrize("learnt", [True, False], ids=["learnt weights", "fixed weights"])
def test_edge_weights(device, assert_whole, name, learnt):
    layer, x, edges = setting(name, device)
    edges = edges.unique(dim=1)  # stock code keeps any one of a node's repeated loops
    weight = torch.rand(edges.shape[1]).to(x).requires_grad_(learnt)
    assert_whole(lambda: layer(x, edges, edge_weight=weight), layer, x, weight)


def test_the_last_of_repeated_loops_gives_the_weight(assert_whole):
    """Among so many edges, threads would race if each wrote its own."""
    edges, weight = torch.arange(2**16).remainder(9).repeat(2, 1), randn(2**16).exp().detach()
    edges[1] = (edges[0] + 1) % 9
    edges[:, 2**15 - 1 : 2**15 + 1] = 4
    layer, x, threads = nn.GCNConv(8, 4).double(), randn(9, 8), torch.get_num_threads()
    torch.set_num_threads(2)
    try:
        assert_whole(lambda: layer(x, edges, weight), x, weight.requires_grad_())
    finally:
        torch.set_num_threads(threads)


def test_a_bias_that_is_wider_than_the_features(device, assert_whole, monkeypatch):
    monkeypatch.setattr(policy, "SCALED_EDGES", 0)
    layer, edges = nn.GCNConv(8, 8).to(device), torch.randint(9, (2, 400), device=device)
    layer.bias.data = torch.randn(8, device=device).double()
    x = randn(9, 8, device=device, dtype=torch.float32)
    assert_whole(lambda: layer(x, edges), x, layer, tolerance=1e-5)


def test_a_checkpoint_after_an_unseen_refill(cuda_backend):
    layer, x = nn.SAGEConv(32, 2).to(cuda_backend).double(), randn(9, 32, device=cuda_backend)
    edges, *fills = torch.randint(9, (3, 2, 400), device=cuda_backend)
    edges = edges.clone()

    def run():
        fills.reverse()
        edges.data.copy_(fills[0])
        out = checkpoint(layer, x, edges, use_reentrant=False)
        return torch.autograd.grad(out.square().sum(), [x, *layer.parameters()])

    expected = run(), run()
    with pytest.MonkeyPatch.context() as patch, ag.patch(strict=True):
        patch.setattr(policy, "HOST_WORK", 0)
        torch.testing.assert_close((run(), run()), expected)
    assert ag.report().accelerated


def test_cached_keeps_its_meaning(device, assert_whole):
    layer, x, edges = setting("gcn cached", device)
    stock, other = copy.deepcopy(layer), edge_index(device)
    expected = stock(x, edges)
    with ag.patch(strict=True):
        for given in (edges, other):
            torch.testing.assert_close(layer(x, given), expected)
    torch.testing.assert_close(layer._cached_edge_index, stock._cached_edge_index)
    layer._cached_edge_index[1].mul_(2)
    assert_whole(lambda: layer(x, other), layer, x)


@pytest.mark.parametrize("name", FAMILIES[1:])
@pytest.mark.parametrize("with_roots", [True, False])
def test_bipartite(device, assert_whole, name, with_roots):
    layer, x, edges = setting(name, device)
    roots = randn(NUM_NODES + 3, 8, device=device)
    pair, size = (x, roots if with_roots else None), (NUM_NODES, len(roots))
    assert_whole(lambda: layer(pair, edges, size=size), layer, x, roots)


def test_the_stages_of_a_gin_may_pass_anything(device, assert_whole):
    _, x, edges = setting("gin", device)
    shared, stages = Linear(8, 8), [torch.nn.Unflatten(1, (2, 4)), Linear(4, 3), torch.nn.GRU(3, 2)]
    layer = nn.GINConv(Sequential(shared, shared, *stages)).to(device, x.dtype)
    assert_whole(lambda: layer(x, edges), layer, x)


def test_tied_maxima_share_their_gradient(backend, assert_whole):
    layer, x, edges = setting("sage max", backend, torch.float32)
    assert_whole(lambda: layer(x + (x.round().clamp(max=0) - x).detach(), edges), layer, x)


@pytest.mark.parametrize("name", [*FAMILIES, *SAGE_ORDERS, "gcn widening", "gin mean"])
def test_second_derivatives(device, assert_whole, name):
    layer, x, edges = setting(name, device)

    def gradients():
        loss = layer(x, edges).tanh().sum()
        return torch.autograd.grad(loss, [x, *layer.parameters()], create_graph=True)

    assert_whole(gradients, layer, x)


@pytest.mark.parametrize("name", [*FAMILIES, *SAGE_ORDERS])
def test_batched_gradients(device, no_bypass, assert_whole, name):
    layer, x, edges = setting(name, device)
    jacobian = partial(torch.autograd.functional.jacobian, vectorize=True)
    assert_whole(lambda: jacobian(lambda x: layer(x, edges), x), strict=False)


@pytest.mark.parametrize("name", [*FAMILIES, *SAGE_ORDERS, "gin narrowing"])
@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16], ids=str)
def test_autocast(device, assert_whole, name, dtype):
    layer, x, edges = setting(name, device, torch.float32)
    edges = edges[:, :40]  # stock code sums in 16 bits

    def run():
        with torch.autocast(device, torch.bfloat16):
            return layer(x.to(dtype), edges)

    assert_whole(run, x, tolerance=0.06)


@pytest.mark.parametrize("name", ["gcn widening", "sage rootless", "gin narrowing", "gin mean"])
def test_features_may_be_edited_where_stock_allows_it(device, assert_whole, name):
    layer, x, edges = setting(name, device)
    layer.requires_grad_(name in ("sage rootless", "gin narrowing"))

    def run():
        h = x.clone()
        out = layer(h, edges)
        h.zero_()
        return out.mul_(2)

    assert_whole(run, layer, x)


def test_eps_may_change_before_backward(device, assert_whole):
    layer, x, edges = setting("gin narrowing", device)

    def run():
        layer.eps.fill_(0.5)
        out = layer(x, edges)
        layer.eps.fill_(3)
        return out

    assert_whole(run, layer, x)


@pytest.mark.parametrize(
    "make", [lambda: nn.SAGEConv(-1, 4), lambda: nn.GINConv(LazyLinear(4))], ids=["sage", "gin"]
)
def test_a_lazy_layer_in_a_checkpoint(device, gathers, make):
    _, x, edges = setting("sage", device)

    def run():
        layer = make().to(device, x.dtype)
        return checkpoint(layer, x, edges, use_reentrant=False)

    assert_same(run, x)
    assert not gathers


@pytest.mark.parametrize(
    ("make", "learnt", "in_features"),
    [
        (lambda: nn.SAGEConv(8, 2), "lin_l", True),
        (lambda: nn.SAGEConv(8, 2, root_weight=False), "lin_l", True),
        (lambda: nn.GraphConv(8, 2), "lin_rel", True),
        (lambda: nn.GCNConv(8, 12, add_self_loops=False), "lin", False),
        (lambda: nn.GCNConv(8, 12, normalize=False), "lin", False),
    ],
)
def test_the_nan_of_an_isolated_node_stays_out(device, gathers, make, learnt, in_features):
    layer, (_, x, edges) = make().to(device, torch.float64), setting("gcn", device)
    matrix = getattr(layer.requires_grad_(False), learnt).weight.requires_grad_()
    edges, x = edges[:, (edges != 5).all(0)], x.detach()
    grad = torch.ones_like(layer(x, edges))
    (x if in_features else grad)[5] = torch.nan
    expected = torch.autograd.grad(layer(x, edges), matrix, grad)
    with ag.patch(strict=True):
        torch.testing.assert_close(torch.autograd.grad(layer(x, edges), matrix, grad), expected)
    assert not gathers


def test_the_nan_of_a_node_that_sends_nothing_reaches_only_the_roots_matrix(device, monkeypatch):
    monkeypatch.setattr(policy, "projects_first", lambda *_, **__: True)
    layer, edges = nn.SAGEConv(8, 2).to(device), edge_index(device)
    x, grad = torch.randn(NUM_NODES, 8).to(device), torch.ones(NUM_NODES, 2, device=device)
    x[5], edges, parameters = torch.nan, edges[:, edges[0] != 5], list(layer.parameters())
    expected = torch.autograd.grad(layer(x, edges), parameters, grad)
    with ag.patch(strict=True):
        actual = torch.autograd.grad(layer(x, edges), parameters, grad)
    torch.testing.assert_close(actual, expected, rtol=1e-4, atol=1e-4, equal_nan=True)
    assert ag.report().accelerated and actual[0].isfinite().all()


@needs_custom_ops
def test_the_nan_of_an_isolated_node_stays_out_of_compiled_layers():
    sage, gcn = nn.SAGEConv(8, 2, root_weight=False), nn.GCNConv(2, 8, add_self_loops=False)
    x, grad, edges = torch.randn(NUM_NODES, 8), torch.ones(NUM_NODES, 8), edge_index()
    x[5], grad[5], edges = torch.nan, torch.nan, edges[:, (edges != 5).all(0)]

    def model():
        return gcn(sage(x, edges), edges)

    matrices = sage.lin_l.weight, gcn.lin.weight
    expected = torch.autograd.grad(model(), matrices, grad)
    with ag.patch(strict=True):
        out = compile_anew(model, "eager")[0]()
        torch.testing.assert_close(torch.autograd.grad(out, matrices, grad), expected)
    assert ag.report().accelerated


def test_a_difference_is_taken_before_tf32_rounds(gathers, monkeypatch):
    def rounded_linear(x, *parameters):
        return torch.nn.functional.linear(x.half().to(x.dtype), *parameters)

    for module in (gin_layer, sage_layer, linear):
        monkeypatch.setattr(module, "linear", rounded_linear)
    x, edges = 1000 + torch.rand(2, 8), torch.tensor([[0, 1, 0, 1], [1, 0, 0, 1]])
    gin, graph = nn.GINConv(Linear(8, 2), eps=-2.0, aggr="mean"), nn.GraphConv(8, 2)
    weight = torch.tensor([1.0, 1, -1, -1])
    expected = gin(x, edges), graph(x, edges, weight)
    with ag.patch(strict=True):
        actual = gin(x, edges), graph(x, edges, weight)
    torch.testing.assert_close(actual, expected, atol=2e-3, rtol=0)
    assert not gathers


def test_a_layer_is_whole_again_after_an_explanation(assert_whole):
    layer, x, edges = setting("sage")
    layer.explain = True
    layer.explain = False
    assert_whole(lambda: layer(x, edges), layer, x)


def doubled(function):
    return lambda *args, **kwargs: 2 * function(*args, **kwargs)


def doubling_hook(module, args, out):
    return 2 * out


OBSERVERS = {
    "message hook": lambda layer, _: layer.register_message_forward_hook(doubling_hook),
    "aggregate hook": lambda layer, _: layer.register_aggregate_forward_hook(doubling_hook),
    "propagate hook": lambda layer, _: layer.register_propagate_forward_hook(doubling_hook),
    "aggregation hook": lambda layer, _: layer.aggr_module.register_forward_hook(doubling_hook),
    "custom aggregation": lambda layer, _: setattr(layer, "aggr_module", nn.aggr.VarAggregation()),
    "linear hooks": lambda layer, _: [
        module.register_forward_hook(doubling_hook)
        for module in layer.modules()
        if isinstance(module, Linear | nn.Linear)
    ],
    "linear class": lambda _, patch: [
        patch.setattr(kind, "forward", doubled(kind.forward)) for kind in (Linear, nn.Linear)
    ],
    "aggregation class": lambda layer, patch: patch.setattr(
        type(layer.aggr_module), "forward", doubled(type(layer.aggr_module).forward)
    ),
    "gcn_norm": lambda _, patch: patch.setattr(gcn_conv, "gcn_norm", lambda e, *_: (e, None)),
    **{
        f"{name} of the {place}": lambda layer, patch, name=name, owner=owner: patch.setattr(
            owner(layer), name, doubled(getattr(owner(layer), name))
        )
        for name in ("message", "aggregate", "update", "propagate")
        for place, owner in (("instance", lambda layer: layer), ("class", type))
    },
}


@pytest.mark.parametrize("observer", OBSERVERS)
def test_what_changes_a_layer_is_honoured(no_bypass, monkeypatch, observer):
    for name in ("gcn", "sage", "gin narrowing") if "linear" in observer else ("gcn",):
        layer, x, edges = setting(name)
        with ag.patch():
            layer(x, edges)
        with monkeypatch.context() as patch:
            OBSERVERS[observer](layer, patch)
            assert_same(partial(layer, x, edges), layer, x, strict=False)


def test_a_subclass_and_decomposed_layers_propagate(gathers):
    class Subclass(nn.GCNConv):
        pass

    _, x, edges = setting("gcn")
    for layer in (Subclass(8, 4).double(), nn.GCNConv(8, 4, decomposed_layers=2).double()):
        assert_same(partial(layer, x, edges), layer, x)
        assert layer in gathers


@pytest.mark.parametrize("name", FAMILIES)
def test_bad_input_gets_its_usual_error(device, name):
    layer, x, edges = setting(name, device)
    with ag.patch(strict=True):
        with pytest.raises(TypeError, match="colour"):
            layer(x, edges, colour=1)
        with pytest.raises(RuntimeError, match="shapes"):
            layer(x[:, :5], edges)
        for row, bad in ((0, -1), (1, NUM_NODES)):
            wrong = edges.clone()
            wrong[row, 7] = bad
            with pytest.raises(IndexError, match=str(bad)):
                layer(x, wrong)
        if name != "gcn":
            with pytest.raises(ValueError, match="size"):
                layer(x, edges, size=(NUM_NODES, 5))


@pytest.mark.parametrize(
    ("inputs", "outputs", "learnt", "projects"),
    [(64, 16, True, True), (16, 64, True, False), (64, 16, False, True), (48, 32, False, False)],
)
def test_the_narrower_side_is_summed(inputs, outputs, learnt, projects):
    x, weight = randn(1, inputs).requires_grad_(learnt), randn(outputs, inputs)
    for in_stock in (False, True):
        assert policy.projects_first(x, weight, (90, NUM_NODES), in_stock) == projects
    assert may_reorder(x, weight) and not may_reorder(x.half(), weight.half())


def test_a_replayed_step_does_not_count_the_host():
    cora = (10_556, 2708)
    x = SimpleNamespace(is_cuda=True, dtype=torch.float64, requires_grad=False)
    assert not policy.projects_first(x, randn(64, 1433), cora, True)
    with Scope(is_capture=False).entered():
        assert policy.projects_first(x, randn(64, 1433), cora, True)


def test_structure_is_freed_with_the_edges(backend):
    layer, x, edges = setting("gcn", backend, torch.float32)
    gc.disable()
    try:
        with ag.patch(strict=True):
            layer(x, edges).sum().backward()
            src, dst = records.lookup_pair(edges)
            kept = dst.graph(src, NUM_NODES, NUM_NODES).plans.values()
            alive = [*map(weakref.ref, kept)]
            del src, dst, kept, edges
            assert [plan() for plan in alive] == [None, None]
    finally:
        gc.enable()


@pytest.mark.gpu
def test_layers_share_one_wait_for_a_new_graph(one_stream):
    layers = [setting(name, "cuda")[0] for name in FAMILIES]
    _, x, edges = setting("gcn", "cuda")
    assert shares_ties(x.device)  # which waits once in a process
    with ag.patch(strict=True), pytest.warns(UserWarning) as caught:
        torch.cuda.set_sync_debug_mode("warn")
        try:
            for layer in 3 * layers:
                layer(x, edges).sum().backward()
        finally:
            torch.cuda.set_sync_debug_mode("default")
    assert sum("called a synchronizing" in str(warning.message) for warning in caught) == 1
    assert (ag.report().accelerated, ag.report().fallbacks) == (6 * len(layers), 0)


@pytest.mark.gpu
@pytest.mark.parametrize("name", LAYERS)
@pytest.mark.parametrize("prepared", [False, True])
def test_a_large_graph_with_hubs(assert_whole, monkeypatch, name, prepared):
    layer, x = setting(name, "cuda")[0], randn(20_000, 8, device="cuda")
    edges = (torch.rand(2, 400_000, device="cuda") ** 3 * len(x)).long()
    if prepared:
        monkeypatch.setattr(policy, "USES_THAT_SHOW_REUSE", 1)
        monkeypatch.setattr(policy, "REPEATS_THAT_SHOW_REUSE", 1)
        monkeypatch.setattr(policy, "SCALED_EDGES", 0)
    assert_whole(lambda: layer(x, edges), layer, x, tolerance=1e-9)


def test_a_kernel_with_one_scaled_operand_gets_that_alone(cuda_backend, monkeypatch):
    """The gradient of a mean on a dense graph."""
    monkeypatch.setattr(policy, "SCALED_EDGES", 0)
    given, run = [], DirectPlan.run
    monkeypatch.setattr(DirectPlan, "run", lambda *call: given.append(call[1]) or run(*call))
    layer, x = nn.SAGEConv(8, 8).to(cuda_backend).double(), randn(9, 8, device=cuda_backend)
    edges = torch.randint(9, (2, 400), device=cuda_backend)
    torch.use_deterministic_algorithms(True, warn_only=True)  # which sorts the graph at once
    assert_same(lambda: layer(x, edges), x, layer)
    assert {(type(tensors) in (list, tuple), len(tensors)) for tensors in given} == {(True, 1)}
