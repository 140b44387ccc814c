"""Patched layers under ``torch.compile``, against stock eager code."""

import copy

import pytest
import torch
import torch_geometric
from torch.nn import Linear, ReLU, Sequential
from torch.utils.checkpoint import checkpoint
from torch_geometric import nn
from torch_geometric.utils import dropout_edge

import adaptive_gnn as ag
from adaptive_gnn.planning import policy
from tests.support import oracle
from tests.support.compiled import assert_agrees, compile_anew, needs_custom_ops, our_ops
from tests.support.patched import NUM_NODES, edge_index, randn

pytestmark = needs_custom_ops
F = 6


def on_gpu(*values):
    return pytest.param("cuda", *values, marks=pytest.mark.gpu)


def graph(device, nodes=NUM_NODES, count=90, dtype=torch.float64):
    edges = torch.stack(oracle.awkward_edges(nodes, nodes, count, hub=30)).to(device)
    return randn(nodes, F, device=device, dtype=dtype), edges


class Stack(torch.nn.Module):
    """The ReLU between the layers makes ties."""

    def __init__(self, *layers):
        super().__init__()
        self.layers = torch.nn.ModuleList(layers)

    def forward(self, x, edges):
        for layer in self.layers:
            x = layer(x.relu(), edges)
        return x


def flagships():
    return Stack(
        nn.GCNConv(F, 8),
        nn.SAGEConv(8, 4, "mean"),
        nn.SAGEConv(4, 4, "max"),
        nn.SAGEConv(4, 8, "sum"),
        nn.GINConv(Sequential(Linear(8, 4), ReLU()), train_eps=True),
        nn.GATConv(4, 3, heads=2),
    )


@pytest.mark.parametrize(("device", "compiler"), [("cpu", "eager"), on_gpu("inductor")])
def test_one_program_serves_every_graph(device, compiler):
    model = flagships().to(device).double()
    compiled, counter = compile_anew(model, compiler, dynamic=True)
    for step, sizes in enumerate([(23, 90), (23, 90), (41, 200)]):
        with torch._dynamo.config.patch(error_on_recompile=step > 0):
            assert_agrees(compiled, model, *graph(device, *sizes))
    # An attempt from which the compiler restarts leaves an emptied graph.
    assert our_ops(counter.graphs[-1]) == [*["convolve"] * 2, "apply", *["convolve"] * 2, "attend"]
    x, edges = graph(device)
    x.data[3, 0] = torch.nan
    with ag.patch(strict=True):
        out = compiled(x, edges)
    oracle.assert_close(out, model(x, edges))
    for bad in (-1, NUM_NODES):
        edges[1, 5] = bad
        with ag.patch(strict=True), pytest.raises(IndexError, match=f"the id {bad},"):
            compiled(x, edges)


# A layer, and the names of its inputs.
VARIANTS = {
    "gcn weights": (lambda: nn.GCNConv(F, 4, improved=True), "x edges weight"),
    "gat edges": (lambda: nn.GATConv(F, 4, 2, edge_dim=3, residual=True), "pair edges attr"),
    "sage narrow": (lambda: nn.SAGEConv(F, 1), "x edges"),
    "gatv2 edges": (lambda: nn.GATv2Conv(F, 4, 2, edge_dim=3, fill_value=0.5), "x edges attr"),
    "transformer": (lambda: nn.TransformerConv(F, 4, 2, beta=True, edge_dim=3), "x edges attr"),
    "gcn reversed": (lambda: nn.GCNConv(F, 9, flow="target_to_source"), "x edges"),
    "gcn reversed weights": (lambda: nn.GCNConv(F, 4, flow="target_to_source"), "x edges weight"),
    "gcn no loops": (lambda: nn.GCNConv(F, 4, add_self_loops=False), "x edges weight"),
    "gcn raw": (lambda: nn.GCNConv(F, 4, normalize=False, bias=False), "x edges weight"),
    "gcn cached": (lambda: nn.GCNConv(F, 4, cached=True), "x edges"),
    "gcn no edges": (lambda: nn.GCNConv(F, 4), "x none"),
    "sage no edges": (lambda: nn.SAGEConv(F, 4, "max"), "x none"),
    "sage pair": (lambda: nn.SAGEConv(F, 4, "min", normalize=True, project=True), "pair edges"),
    "sage sources": (lambda: nn.SAGEConv(F, 4), "sources edges size"),
    "gin pair": (lambda: nn.GINConv(Linear(F, 4), 0.3), "pair edges"),
    "gin wide": (lambda: nn.GINConv(Linear(F, 9), 0.3, aggr="mean"), "x edges"),
    "gat no edges": (lambda: nn.GATConv(F, 4, add_self_loops=False), "x none"),
    "gat sources": (lambda: nn.GATConv((F, F), 4, 2, concat=False), "sources edges nothing size"),
    "gatv2 shared": (lambda: nn.GATv2Conv(F, 4, 2, share_weights=True), "pair edges"),
    "transformer pair": (lambda: nn.TransformerConv(F, 4, 2, concat=False), "pair edges"),
}


def variant(name, device, dtype=torch.float64):
    make, names = VARIANTS[name]
    (x, edges), options = graph(device, dtype=dtype), {"device": device, "dtype": dtype}
    # Stock code picks any one weight among a node's repeated loops.
    edges = torch.cat([edges[:, edges[0] != edges[1]], edges.new_tensor([[2, 5], [2, 5]])], 1)
    edges = edges[:, torch.randperm(edges.shape[1])]
    values = {
        "x": x,
        "pair": (x, randn(NUM_NODES + 4, F, **options)),
        "sources": (x, None),
        "size": (NUM_NODES, NUM_NODES + 4),
        "edges": edges,
        "none": edges.new_empty(2, 0),
        "nothing": None,
        "weight": (torch.rand(edges.shape[1], **options) + 0.1).requires_grad_(),
        "attr": randn(edges.shape[1], 3, **options),
    }
    return make().to(device, dtype), [values[key] for key in names.split()]


@pytest.mark.parametrize("name", VARIANTS)
def test_variants(device, name):
    layer, inputs = variant(name, device)
    compiled, counter = compile_anew(layer, "eager" if device == "cpu" else "aot_eager")
    assert_agrees(compiled, layer, *inputs, tolerance=1e-9)
    assert {"convolve", "attend"} & set(our_ops(counter.graphs[0])) or layer.aggr in ("max", "min")


@pytest.mark.parametrize("name", ["gcn weights", "gat edges", "gatv2 edges"])
def test_every_number_may_be_symbolic(device, name):
    layer, inputs = variant(name, device)
    assert_agrees(compile_anew(layer, "eager", dynamic=True)[0], layer, *inputs, tolerance=1e-9)


@pytest.mark.gpu
@pytest.mark.parametrize(
    "name",
    [
        "gcn weights",
        "gcn reversed",
        "sage pair",
        "gin wide",
        "gat edges",
        "gatv2 shared",
        "transformer",
    ],
)
def test_autocast_gives_the_types_of_stock(name, device="cuda"):
    layer, inputs = variant(name, device, torch.float32)
    with torch.autocast(device, torch.bfloat16):
        expected = layer(*inputs)
        with ag.patch(strict=True):
            out = compile_anew(layer)[0](*inputs)
    out.sum().backward()
    assert out.dtype == expected.dtype
    oracle.assert_close(out, expected, 5e-2)
    assert ag.report().accelerated > 0


@pytest.mark.parametrize(("device", "compiler"), [("cpu", "eager"), on_gpu("inductor")])
def test_attention_dropout_is_random_and_unbiased(device, compiler):
    layer = nn.GATConv(1, 1, heads=2, dropout=0.25, bias=False).to(device)
    torch.nn.init.ones_(layer.lin.weight)
    x, edges = torch.ones(4000, 1, device=device), torch.randint(4000, (2, 9000), device=device)
    compiled, _ = compile_anew(layer, compiler)
    with ag.patch():
        first, second = compiled(x, edges), compiled(x, edges)
    assert not torch.equal(first, second)
    assert abs(first.mean().item() - 1) < 0.03
    first.sum().backward()  # the result is linear in the values, whose scores are all alike
    torch.testing.assert_close(layer.lin.weight.grad[:, 0], first.sum(0), rtol=1e-3, atol=0)


class Custom(nn.MessagePassing):
    def __init__(self, compute, aggr="sum"):
        super().__init__(aggr)
        self.compute = compute

    def forward(self, x, edges, weight):
        return self.propagate(edges, x=x, weight=weight)

    def message(self, x_i, x_j, weight):
        return self.compute(x_i, x_j, weight)


def edited(x_i, x_j, weight):
    x_j.mul_(2)
    return x_j


def edited_through_a_view(x_i, x_j, weight):
    x_j[:, :2].zero_()
    return x_j * weight


def operand_edited_later(x_i, x_j, weight):
    weight = weight * 1
    out = x_j + weight
    weight.zero_()
    return out


def without_gradient(x_i, x_j, weight):
    with torch.no_grad():
        scale = x_i * 2
    return x_j * scale


MESSAGES = {
    "chain": (lambda x_i, x_j, w: (1 - x_i).sigmoid() * torch.relu(w * x_j - 0.5) / 3, True),
    "edited": (edited, False),
    "edited through a view": (edited_through_a_view, False),
    "operand edited later": (operand_edited_later, True),
    "without gradient": (without_gradient, False),
    "shared": (lambda x_i, x_j, w: torch.nn.functional.leaky_relu(x_j - w[0], 0.1) * w[:1], True),
    "scaled sum": (lambda x_i, x_j, w: torch.add(x_i, x_j, alpha=2), False),
    "joined": (lambda x_i, x_j, w: torch.cat([x_i, x_j - x_i], -1), False),
}


@pytest.mark.parametrize("name", MESSAGES)
def test_your_own_messages(device, name):
    compute, fused = MESSAGES[name]
    layer, (x, edges) = Custom(compute, "mean"), graph(device)
    compiled, _ = compile_anew(layer, "eager" if device == "cpu" else "aot_eager")
    weight = randn(edges.shape[1], 1, device=device)
    assert_agrees(compiled, layer, x, edges, weight)
    operators = [row["operator"] for row in ag.report().to_dict()["operators"]]
    assert ("mean e -> v" not in operators) == fused


@pytest.mark.parametrize("name", ["chain", "shared"])
def test_eager_and_compiled_messages_are_one_operator(name):
    layer, (x, edges) = Custom(MESSAGES[name][0], "mean"), graph("cpu")
    weight, operators = randn(edges.shape[1], 1), []
    for run in (layer, compile_anew(layer, "eager")[0]):
        ag.reset_report()
        with ag.patch(strict=True), torch.no_grad():
            run(x, edges, weight)
        operators.append([row["operator"] for row in ag.report().to_dict()["operators"]])
    assert operators[0] == operators[1] != []


@pytest.mark.parametrize(
    ("backend", "mode"),
    [("emulator", None), on_gpu(None), on_gpu("reduce-overhead")],
    indirect=["backend"],
)
def test_inductor_never_serves_a_stale_graph(backend, mode, monkeypatch):
    from adaptive_gnn.ops import custom

    layer, (x, edges) = nn.GINConv(torch.nn.Identity()).to(backend), graph(backend)
    x, other = x.detach().float(), edges.flip(0)
    monkeypatch.setattr(ag.patching, "invalidate", lambda: None)  # unpatch() keeps the cache

    def run(x, edges, other):
        x = layer(x, edges)
        for _ in range(2):  # the second takes the buffer of the first
            x = layer(x, (edges + x.argmax() + 1) % NUM_NODES)
        x = layer(x, other)
        other.add_(1).remainder_(NUM_NODES)
        return x

    torch.compiler.reset()
    compiled = torch.compile(run, fullgraph=True, mode=mode)
    op, calls = custom.convolution._convolve, []
    directly = op.directly
    monkeypatch.setattr(op, "directly", lambda *given: calls.append(1) or directly(*given))
    for step in range(5):
        if step == 3:
            edges.copy_(edge_index(backend))
        expected = run(x, edges, moved := other.clone())
        with ag.patch(strict=True):
            oracle.assert_close(compiled(x, edges, other), expected)
            after = layer(x, other)
        oracle.assert_close(after, layer(x, moved))
    assert ag.report().accelerated >= 25  # more where a kernel had started on the old edges
    assert len(calls) == 20


@pytest.mark.gpu
@pytest.mark.parametrize("drops", [False, True])
def test_reduce_overhead_follows_the_graph(drops):
    model = Stack(nn.GCNConv(F, 8), nn.SAGEConv(8, 4, "max"), nn.GATConv(4, 3, 2)).cuda().double()
    stock, (x, edges) = copy.deepcopy(model), graph("cuda")

    def run(x, edges):
        if drops:
            edges = dropout_edge(edges, 0.3)[0]
        return model(x, edges), edges

    graphs = [edges] * 4 + [graph("cuda")[1], edges, edges]
    results = []
    torch.compiler.reset()
    with ag.patch(strict=True):
        compiled = torch.compile(run, fullgraph=True, mode="reduce-overhead")
        for step, edges in enumerate(graphs):
            if step == 6:
                edges.copy_(graph("cuda")[1])
            out, used = compiled(x, edges)
            grads = torch.autograd.grad(out.square().sum(), [x, *model.parameters()])
            results.append([t.detach().clone() for t in (used, out, *grads)])
    assert ag.report().accelerated >= 6 * len(graphs)
    for used, *actual in results:
        out = stock(x, used)
        grads = torch.autograd.grad(out.square().sum(), [x, *stock.parameters()])
        for a, b in zip(actual, (out, *grads), strict=True):
            oracle.assert_close(a, b)


def test_small_graphs_record_the_stock_program(monkeypatch):
    monkeypatch.setattr(policy, "COMPILED_CPU_EDGES", 200)
    model = Stack(nn.GCNConv(F, 4), nn.GINConv(Linear(4, 3))).double()
    compiled, counter = compile_anew(model, "eager", dynamic=True)
    for nodes, count in ((23, 90), (41, 300), (29, 100), (37, 400)):
        assert_agrees(compiled, model, *graph("cpu", nodes, count), strict=False)
    small, large = counter.graphs
    assert our_ops(small) == ["convolve"]  # stock code would wait for the self loops
    assert our_ops(large) == ["convolve"] * 2
    assert ag.report().accelerated == 4


def test_a_number_of_edges_that_depends_on_data():
    layer, (x, edges) = nn.GINConv(torch.nn.Identity()).double(), graph("cpu")

    def run(x, edges):
        return layer(x, edges[:, edges[0] % 3 > 0])

    with torch._dynamo.config.patch(capture_dynamic_output_shape_ops=True):
        assert_agrees(compile_anew(run, "eager")[0], run, x, edges)


def test_a_declared_range_of_sizes_is_not_narrowed():
    layer, (x, edges) = nn.GINConv(torch.nn.Identity()).double(), graph("cpu")
    torch._dynamo.mark_dynamic(edges, 1, min=2, max=2**24)
    assert_agrees(compile_anew(layer, "eager")[0], layer, x, edges, strict=False)


def test_an_index_edited_between_gather_and_scatter():
    def run(x, edges):
        edges = edges.clone()
        x_j = x.index_select(0, edges[0])
        edges.data.copy_(edges.flip(1))
        return torch_geometric.utils.scatter(x_j, edges[1], 0, NUM_NODES)

    x, edges = graph("cpu")
    assert_agrees(compile_anew(run, "eager")[0], run, x.detach(), edges, accelerated=False)


@pytest.mark.gpu
@pytest.mark.parametrize("large", [False, True])
def test_a_capture_by_hand_follows_the_graph(large, monkeypatch):
    if large:
        monkeypatch.setattr(policy, "COMPILED_EDGES", 0)
    model, stream = flagships().cuda().double(), torch.cuda.Stream()
    stock, (x, edges) = copy.deepcopy(model), graph("cuda")
    compiled, capture = compile_anew(model)[0], torch.cuda.CUDAGraph()

    def step(function, owner):
        leaf = x.detach().requires_grad_()
        out = function(leaf, edges)
        return out.detach(), *torch.autograd.grad(out.square().sum(), [leaf, *owner.parameters()])

    stream.wait_stream(torch.cuda.current_stream())
    with ag.patch():
        with torch.cuda.stream(stream):
            for _ in range(3):
                step(compiled, model)
        with torch.cuda.graph(capture, stream=stream):
            results = step(compiled, model)
    assert ag.report().fallbacks >= (12 if large else 4)
    for _ in range(2):
        edges.copy_(edges.flip(0).roll(1, 1).add(3) % NUM_NODES)
        capture.replay()
        for actual, expected in zip(results, step(stock, stock), strict=True):
            oracle.assert_close(actual, expected, 1e-9)


@pytest.mark.gpu
def test_a_result_of_a_cuda_graph_as_the_index():
    layer, (x, edges) = nn.SAGEConv(F, 4).cuda().double(), graph("cuda")
    torch.compiler.reset()
    shift = torch.compile(lambda e, k: (e + k) % NUM_NODES, mode="reduce-overhead")
    compiled = torch.compile(layer, fullgraph=True)
    with torch.no_grad():
        expected = [layer(x, (edges + k) % NUM_NODES) for k in range(6)]
        ag.patch(strict=True)
        for k in range(6):
            oracle.assert_close(compiled(x, shift(edges, edges.new_tensor([k]))), expected[k])


@pytest.mark.gpu
@pytest.mark.parametrize("kind", [nn.GCNConv, nn.GATConv, nn.GraphConv])
def test_a_known_graph_costs_no_wait(kind):
    layer, (x, edges) = kind(F, 4).cuda().double(), graph("cuda")
    torch.compiler.reset()
    compiled = torch.compile(layer, fullgraph=True)
    with ag.patch(strict=True):
        for _ in range(20):
            compiled(x, edges).sum().backward()
        torch.cuda.set_sync_debug_mode("error")
        try:
            compiled(x, edges).sum().backward()
        finally:
            torch.cuda.set_sync_debug_mode("default")
    assert ag.report().accelerated >= 42


@pytest.mark.gpu
def test_checkpoints_and_graph_breaks(device="cuda"):
    class Model(Stack):
        def forward(self, x, edges):
            first, second = self.layers
            x = checkpoint(first, x, edges, use_reentrant=False)
            return nn.global_add_pool(second(x, edges), torch.arange(len(x), device=device) // 4)

    model = Model(nn.GraphConv(F, F), nn.GCNConv(F, 4, cached=True)).to(device).double()
    compiled, counter = compile_anew(model, fullgraph=False)
    inputs = graph(device)
    with ag.patch(strict=True):
        first = compiled(*inputs)  # fills the layer's cache
    assert_agrees(compiled, model, *inputs)
    model.layers[1]._cached_edge_index = None
    oracle.assert_close(first, model(*inputs))
    assert any("convolve" in our_ops(piece) for piece in counter.graphs)


def test_patching_and_editing_after_compiling():
    layer, inputs = nn.SAGEConv(F, 4).double(), graph("cpu")
    compiled, _ = compile_anew(layer, "eager")
    expected = compiled(*inputs)
    assert_agrees(compiled, layer, *inputs)
    ag.reset_report()
    oracle.assert_close(compiled(*inputs), expected)
    assert ag.report().accelerated == 0
    layer.aggr_module = nn.aggr.MaxAggregation()
    assert_agrees(compiled, layer, *inputs)


@pytest.mark.parametrize("strict", [True, False])
def test_export_records_the_stock_program(strict):
    layer, inputs = nn.SAGEConv(F, 4).double(), graph("cpu")
    with ag.patch(strict=True):
        program = torch.export.export(layer, inputs, strict=strict)
    assert our_ops(program) == []
    other = graph("cpu")
    oracle.assert_close(program.module()(*other), layer(*other))


def test_torch_func_inside_compiled_code():
    layer, (x, edges) = nn.SAGEConv(F, 4).double().requires_grad_(False), graph("cpu")
    gradient = torch.func.grad(lambda x: layer(x, edges).square().sum())
    assert_agrees(compile_anew(gradient, "eager")[0], gradient, x.detach(), accelerated=False)
