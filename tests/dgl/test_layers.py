import subprocess
import sys

import pytest
import torch
from torch.nn import Linear

import adaptive_gnn as ag
from tests.support.patched_dgl import assert_same, block, dgl, graph, rows

nn = dgl.nn
AGGREGATORS, SCALERS = ["mean", "max", "sum"], ["identity", "amplification"]

# The layer, and its arguments after the graph: node features `x`, edge features `e`, edge weights
# `w`, positive ones in a column `p`, node types `n` and edge types `t`.
LAYERS = {
    "AGNNConv": (lambda: nn.AGNNConv(), "x"),
    "APPNPConv": (lambda: nn.APPNPConv(2, 0.1), "xw"),
    "AtomicConv": (lambda: nn.AtomicConv(*torch.rand(3, 2).add(1).double()), "1p"),
    "CFConv": (lambda: nn.CFConv(4, 4, 4, 3), "xe"),
    "ChebConv": (lambda: nn.ChebConv(4, 3, 3), "x2"),
    # In training, its batch norm leaves the bias a gradient that is all rounding error.
    "DGNConv": (lambda: nn.DGNConv(4, 4, ["dir1-av", "dir2-dx"], SCALERS, 2.5).eval(), "x-x"),
    "DotGatConv": (lambda: nn.DotGatConv(4, 4, 2), "x"),
    "EGATConv": (lambda: nn.EGATConv(4, 4, 4, 4, 2), "xe"),
    "EGNNConv": (lambda: nn.EGNNConv(4, 4, 4, 4), "xxe"),
    "EdgeConv": (lambda: nn.EdgeConv(4, 4), "x"),
    "EdgeGATConv": (lambda: nn.EdgeGATConv(4, 4, 4, 2), "xe"),
    "EdgeWeightNorm": (lambda: nn.EdgeWeightNorm(), "w"),
    "GATConv": (lambda: nn.GATConv(4, 4, 2, residual=True), "xw"),
    "GATv2Conv": (lambda: nn.GATv2Conv(4, 4, 2), "x"),
    "GCN2Conv": (lambda: nn.GCN2Conv(4, 1), "xx"),
    "GINConv": (lambda: nn.GINConv(Linear(4, 3), "max", learn_eps=True), "x"),
    "GINEConv": (lambda: nn.GINEConv(Linear(4, 3)), "xe"),
    "GMMConv": (lambda: nn.GMMConv(4, 4, 4, 2, "mean"), "xe"),
    "GatedGCNConv": (lambda: nn.GatedGCNConv(4, 4, 4, batch_norm=False), "xe"),
    "GatedGraphConv": (lambda: nn.GatedGraphConv(4, 4, 2, 3), "xt"),
    "GraphConv": (lambda: nn.GraphConv(4, 4), "x"),
    "GraphConv weighted": (lambda: nn.GraphConv(4, 4, "right"), "x-w"),
    "GroupRevRes": (lambda: nn.GroupRevRes(nn.GraphConv(2, 2)), "x"),
    "HGTConv": (lambda: nn.HGTConv(4, 2, 2, 2, 3, dropout=0), "xnt"),
    "NNConv": (lambda: nn.NNConv(4, 2, Linear(4, 8)), "xe"),
    "PNAConv": (lambda: nn.PNAConv(4, 4, AGGREGATORS, SCALERS, 2.5, edge_feat_size=4), "xe"),
    "RelGraphConv": (lambda: nn.RelGraphConv(4, 20, 3, "basis", 2), "xtp"),
    "RelGraphConv bdd": (lambda: nn.RelGraphConv(4, 4, 3, "bdd", 2), "xt"),
    **{
        f"SAGEConv {kind}": (lambda kind=kind: nn.SAGEConv(4, 4, kind), "xw")
        for kind in ("mean", "gcn", "pool", "lstm")
    },
    "SGConv": (lambda: nn.SGConv(4, 3, k=2), "x"),
    "TAGConv": (lambda: nn.TAGConv(4, 3), "xw"),
    "TWIRLSConv": (lambda: nn.TWIRLSConv(4, 3, 4, 2, attention=True), "x"),
    "TWIRLSUnfoldingAndAttention": (lambda: nn.TWIRLSUnfoldingAndAttention(4, 0.5, 1, 2), "x"),
}
ONLY_NARROW_USER_DEFINED_FUNCTIONS = {"AtomicConv"}
ONLY_FLOAT32 = {"DGNConv", "TWIRLSConv", "TWIRLSUnfoldingAndAttention"}


def arguments(g, letters, dtype):
    edges = g.num_edges()
    makers = {
        "x": lambda: rows(g, "u", 4, dtype=dtype),
        "1": lambda: rows(g, "u", 1, dtype=dtype),
        "e": lambda: rows(g, "e", 4, dtype=dtype),
        "w": lambda: torch.rand(edges, dtype=dtype).add(0.1).requires_grad_(),
        "p": lambda: torch.rand(edges, 1, dtype=dtype).requires_grad_(),
        "n": lambda: torch.randint(2, (g.num_nodes(),)),
        "t": lambda: torch.randint(3, (edges,)),
        "2": lambda: [2.0],
        "-": lambda: None,
    }
    return [makers[letter]() for letter in letters]


def call(layer, g, *inputs):
    if isinstance(layer, nn.GroupRevRes):  # it frees its input and calls backward itself
        with torch.no_grad():
            return layer(g, inputs[0].clone())
    return layer(g, *inputs)


def test_no_layer_that_takes_a_graph_is_missing():
    names = {name for name in nn.conv.__all__ if not name.startswith(("Dense", "CuGraph"))}
    assert names == {name.split()[0] for name in LAYERS}


@pytest.mark.parametrize("name", LAYERS)
def test_layer(place, name):
    make, letters = LAYERS[name]
    dtype = torch.float32 if name in ONLY_FLOAT32 else torch.float64
    g = graph(loops=True)
    inputs = (make().to(dtype), g, *arguments(g, letters, dtype))
    is_served = name not in ONLY_NARROW_USER_DEFINED_FUNCTIONS
    assert_same(call, *inputs, device=place, accelerated=is_served)


@pytest.mark.parametrize("name", ["GraphConv", "GATConv", "GINConv", "SAGEConv mean"])
def test_layer_on_a_block(place, name):
    make, letters = LAYERS[name]
    layer, g = make().double(), block(torch.int32)
    layer._allow_zero_in_degree = True
    assert_same(call, layer, g, *arguments(g, letters, torch.float64), device=place)


@pytest.mark.parametrize(("edges", "operator"), [(40, "sum (u*u) -> v"), (400, "sum u -> v")])
@pytest.mark.parametrize(
    "options", [{"out_feats": 2}, {"out_feats": 6, "activation": torch.tanh}, {"weight": False}]
)
def test_graph_conv_normalises_inside_the_sum_on_a_sparse_graph(place, edges, operator, options):
    layer = nn.GraphConv(**{"in_feats": 4, "out_feats": 4, **options}, allow_zero_in_degree=True)
    torch.nn.init.normal_(layer.bias)
    g = dgl.create_block((torch.randint(1, 13, (edges,)), torch.randint(8, (edges,))), 13, 9)
    for x in (rows(g, "u", 4), rows(g, "u", 4).detach()):
        assert_same(call, layer.double(), g, x, device=place)
    names = {row["operator"] for row in ag.report().to_dict()["operators"]}
    assert names & {operator, "layer normalised by side -> v"}  # as a GPU calls either


def edits_hidden_features(layer, g, x):
    hidden = x * 2
    out = layer(g, hidden)
    hidden.relu_()
    return out


def refills_a_buffer(layer, g, x):
    buffer = torch.empty_like(x)
    return [layer(g, buffer.copy_(x.detach() + step)) for step in range(2)]


def refills_an_array(layer, g, x):
    array = x.detach().cpu().numpy().copy()
    out = layer(g, torch.from_numpy(array).to(x.device))
    array[:] = 0
    return out


def takes_features_from_inference_mode(layer, g, x):
    with torch.inference_mode():
        features = x * 2
    return layer(g, features)


@pytest.mark.parametrize("edges", [40, 400])
@pytest.mark.parametrize(
    "use",
    [edits_hidden_features, refills_a_buffer, refills_an_array, takes_features_from_inference_mode],
)
def test_graph_conv_leaves_its_input_to_the_caller(device, edges, use):
    g = dgl.graph(tuple(torch.randint(9, (2, edges)))).add_self_loop()
    assert_same(use, nn.GraphConv(4, 2).double(), g, rows(g, "u", 4), device=device)


def test_graph_conv_reads_a_parametrised_weight_once():
    g, layer, reads = graph(loops=True), nn.GraphConv(4, 2), []
    torch.nn.utils.parametrize.register_parametrization(layer, "weight", torch.nn.Tanh())
    layer.parametrizations.weight.register_forward_hook(lambda *_: reads.append(1))
    layer(g, torch.ones(g.num_nodes(), 4))
    by_stock = len(reads)
    with ag.patch(strict=True):
        layer(g, torch.ones(g.num_nodes(), 4))
    assert len(reads) == 2 * by_stock
    assert ag.report().accelerated


def test_graph_conv_checks_what_an_unusual_weight_gives():
    g, layer = graph(loops=True), nn.GraphConv(4, 2)
    layer.weight = torch.nn.Parameter(torch.ones(3, 4, 2))
    with ag.patch(strict=True), pytest.raises(dgl.DGLError, match="number of nodes"):
        layer(g, torch.ones(g.num_nodes(), 4))


@pytest.mark.parametrize("on_class", [False, True])
@pytest.mark.parametrize("name", ["in_degrees", "out_degrees", "update_all"])
def test_graph_conv_calls_a_replaced_method_of_the_graph(name, on_class):
    def run(layer, g, x):
        method, mean = getattr(dgl.DGLGraph, name), dgl.function.mean("m", "h")

        def replaced(g, *args):
            return method(g, args[0], mean) if args else method(g) + 3

        with pytest.MonkeyPatch.context() as patch:
            if on_class:
                patch.setattr(dgl.DGLGraph, name, replaced)
            else:
                patch.setitem(vars(g), name, replaced.__get__(g))
            out = layer(g, x)
        return out, layer(g, x)

    g = graph(loops=True)
    assert_same(run, nn.GraphConv(4, 2).double(), g, rows(g, "u", 4), device="cpu")


def test_a_method_that_was_replaced_before_the_patch_is_left_alone():
    code = """
import functools, adaptive_gnn as ag
with ag.patch():
    import dgl.nn
    del sys.modules["adaptive_gnn_dgl.graph_conv"]
stock = dgl.nn.GraphConv.forward
dgl.nn.GraphConv.forward = functools.wraps(stock)(lambda *_: "theirs")
with ag.patch(strict=True):
    layer = dgl.nn.GraphConv(2, 2, allow_zero_in_degree=True)
    assert layer(dgl.rand_graph(3, 5), torch.ones(3, 2)) == "theirs"
"""
    subprocess.run([sys.executable, "-c", "import sys, torch" + code], check=True)


@pytest.mark.parametrize(
    "place", ["core.message_passing", "core.invoke_gspmm", "ops.copy_u_sum", "ops.spmm.gspmm"]
)
def test_a_replaced_internal_is_called(place):
    g, x = dgl.add_self_loop(dgl.rand_graph(9, 30)), torch.randn(9, 4)
    layer, (home, name) = dgl.nn.GraphConv(4, 4, bias=False), place.rsplit(".", 1)
    expected, owner = layer(g, x), sys.modules[f"dgl.{home}"]
    with ag.patch(strict=True), pytest.MonkeyPatch.context() as patch:
        torch.testing.assert_close(layer(g, x), expected)
        function = getattr(owner, name)

        def doubled(*args, **kwargs):
            out = function(*args, **kwargs)
            return {key: 2 * out[key] for key in out} if isinstance(out, dict) else 2 * out

        patch.setattr(owner, name, doubled)
        ag.reset_report()
        torch.testing.assert_close(layer(g, x), 2 * expected)
        assert ag.report().accelerated
