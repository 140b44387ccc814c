"""Every convolution of PyG, patched against stock, in outputs and gradients."""

import copy
import inspect
from types import SimpleNamespace

import pytest
import torch
from torch.nn import Linear
from torch_geometric.nn import conv

import adaptive_gnn as ag
from adaptive_gnn.capture.lazy import disguise
from tests.support.patched import NUM_NODES, assert_same, edge_index, randn

F, TYPES = 8, 3
METADATA = (["a", "b"], [("a", "to", "b"), ("b", "to", "a"), ("a", "self", "a")])

# name: constructor arguments, keyword arguments, and the names of the inputs
FUSED = {
    "AGNNConv": ((), {}, "x edges"),
    "APPNP": ((3, 0.2), {}, "x edges weight"),
    "ARMAConv": ((F, F), {"num_stacks": 2, "num_layers": 2}, "x edges"),
    "AntiSymmetricConv": ((F,), {"num_iters": 2}, "x edges"),
    "CGConv": ((F, F), {}, "x edges attr"),
    "ChebConv": ((F, F, 3), {}, "x edges weight"),
    "ClusterGCNConv": ((F, F), {"diag_lambda": 0.5}, "x edges"),
    "DNAConv": ((F,), {"heads": 2}, "history edges"),
    "DirGNNConv": ((conv.SAGEConv(F, F),), {}, "x edges"),
    "EGConv": ((F, F), {"aggregators": ["symnorm", "max", "std"], "num_heads": 2}, "x edges"),
    "EdgeConv": ((Linear(2 * F, F),), {}, "x edges"),
    "FAConv": ((F,), {}, "x x edges"),
    "FastRGCNConv": ((F, F, TYPES), {}, "x edges edge_type"),
    "FeaStConv": ((F, F), {"heads": 2}, "x edges"),
    "FiLMConv": ((F, F), {"num_relations": TYPES}, "x edges edge_type"),
    "GATConv": ((F, 4), {"heads": 3, "edge_dim": F, "dropout": 0.3}, "x edges attr"),
    "GATv2Conv": ((F, 4), {"heads": 3}, "x edges"),
    "GCN2Conv": ((F, 0.1), {}, "x x edges"),
    "GCNConv": ((F, F), {"improved": True}, "x edges weight"),
    "GENConv": ((F, F), {"aggr": "mean"}, "x edges attr"),
    "GINConv": ((Linear(F, F),), {"train_eps": True}, "x edges"),
    "GINEConv": ((Linear(F, F),), {}, "x edges attr"),
    "GMMConv": ((F, F, F, 2), {}, "x edges attr"),
    "GPSConv": ((F, conv.GCNConv(F, F)), {}, "x edges"),
    "GatedGraphConv": ((F, 2), {}, "x edges weight"),
    "GeneralConv": ((F, F), {"attention": True, "heads": 2}, "x edges"),
    "GraphConv": ((F, F), {"aggr": "max"}, "x edges weight"),
    "HANConv": ((F, F, METADATA), {"heads": 2}, "x_dict edge_dict"),
    "HEATConv": ((F, F, TYPES, TYPES, 4, F, 4), {}, "x edges node_type edge_type attr"),
    "HGTConv": ((F, F, METADATA), {"heads": 2}, "x_dict edge_dict"),
    "HeteroConv": (({t: conv.SAGEConv(F, F) for t in METADATA[1]},), {}, "x_dict edge_dict"),
    "HypergraphConv": ((F, F), {}, "x edges"),
    "LEConv": ((F, F), {}, "x edges weight"),
    "LGConv": ((), {}, "x edges"),
    "MFConv": ((F, F), {}, "x edges"),
    "MixHopConv": ((F, F), {}, "x edges"),
    "NNConv": ((F, F, Linear(F, F * F)), {}, "x edges attr"),
    "PDNConv": ((F, F, F, 4), {}, "x edges attr"),
    "PNAConv": (
        (F, F, ["mean", "max", "std"], ["identity", "amplification"], torch.tensor([1, 3, 2])),
        {},
        "x edges",
    ),
    "PointGNNConv": ((Linear(F, 3), Linear(F + 3, F), Linear(F, F)), {}, "x pos edges"),
    "PointNetConv": ((Linear(F + 3, F),), {}, "x pos edges"),
    "PointTransformerConv": ((F, F), {}, "x pos edges"),
    "RGCNConv": ((F, F, TYPES), {}, "x edges edge_type"),
    "ResGatedGraphConv": ((F, F), {}, "x edges"),
    "SAGEConv": ((F, F), {"aggr": ["mean", "min", "var"]}, "x edges"),
    "SGConv": ((F, F, 2), {}, "x edges"),
    "SSGConv": ((F, F, 0.1, 2), {}, "x edges"),
    "SignedConv": ((F, F, True), {}, "x edges edges"),
    "SimpleConv": ((), {"combine_root": "self_loop"}, "x edges weight"),
    "SuperGATConv": ((F, 4), {"heads": 2}, "x edges edges"),
    "TAGConv": ((F, F), {}, "x edges"),
    "TransformerConv": ((F, 4), {"heads": 2, "beta": True}, "x edges"),
    "WLConvContinuous": ((), {}, "x edges weight"),
}
BUILT = {
    "MeshCNNConv": ((F, F), {}, "x mesh"),
    "PPFConv": ((Linear(F + 4, F),), {}, "x pos pos edges"),
    "RGATConv": ((F, F, TYPES), {"heads": 2}, "x edges edge_type"),
}
NEED_OTHER_PACKAGES = {
    "CuGraphGATConv",
    "CuGraphRGCNConv",
    "CuGraphSAGEConv",
    "DynamicEdgeConv",
    "FusedGATConv",
    "GravNetConv",
    "PANConv",
    "SplineConv",
    "XConv",
}
PASS_NO_FLOATS = {"MessagePassing", "WLConv"}


def inputs_on(device, dtype):
    edges = edge_index(device)
    count, options = edges.shape[1], {"device": device, "dtype": dtype}
    x, y = randn(NUM_NODES, F, **options), randn(NUM_NODES + 4, F, **options)
    nodes = torch.arange(NUM_NODES, device=device).repeat_interleave(4)
    return SimpleNamespace(
        x=x,
        y=y,
        edges=edges,
        weight=(randn(count, **options).detach().abs() + 0.1).requires_grad_(),
        attr=randn(count, F, **options),
        pos=randn(NUM_NODES, 3, **options),
        history=randn(NUM_NODES, 2, F, **options),
        edge_type=torch.randint(TYPES, (count,)).to(device),
        node_type=torch.randint(TYPES, (NUM_NODES,)).to(device),
        mesh=torch.stack([edges[0, : len(nodes)], nodes]),
        x_dict={"a": x, "b": y},
        edge_dict={kind: edge_index(device) for kind in METADATA[1]},
    )


def compare(name, device, dtype=torch.float64, **options):
    args, kwargs, names = copy.deepcopy((FUSED | BUILT)[name])  # ``to`` converts modules in place
    layer = getattr(conv, name)(*args, **kwargs).to(device, dtype)
    given = inputs_on(device, dtype)
    leaves = [t for t in vars(given).values() if isinstance(t, torch.Tensor)]
    inputs = [getattr(given, name) for name in names.split()]
    assert_same(lambda: layer(*inputs), layer, *leaves, **options)


def test_the_tables_cover_every_layer():
    layers = {name for name in conv.__all__ if inspect.isclass(getattr(conv, name))}
    aliases = {name for name in layers if getattr(conv, name).__name__ != name}
    assert layers - aliases == {*FUSED, *BUILT} | NEED_OTHER_PACKAGES | PASS_NO_FLOATS


@pytest.mark.parametrize("name", FUSED)
def test_fused_layer(device, name):
    compare(name, device, tolerance=1e-9)


@pytest.mark.parametrize("name", BUILT)
def test_layer_that_builds_its_messages(device, no_bypass, name):
    if (name, device) == ("MeshCNNConv", "cuda"):
        pytest.skip("the stock layer builds its messages on the CPU")
    compare(name, device, strict=False, tolerance=1e-9)
    assert ag.report().fallbacks > 0


@pytest.mark.parametrize("name", ["GCNConv", "GATv2Conv", "GraphConv", "ResGatedGraphConv"])
def test_layer_on_the_cuda_sources(cuda_backend, name):
    compare(name, cuda_backend, torch.float32, tolerance=2e-4)


def spy(callers):
    original = disguise.hand_over
    return lambda frame: callers.append(frame.f_code.co_name) or original(frame)


@pytest.mark.parametrize("name", ["MX", "SD", "hyperedges"])
def test_what_a_layer_gathers_beside_propagate(device, monkeypatch, name):
    given, served = inputs_on(device, torch.float64), []
    monkeypatch.setattr(disguise, "hand_over", spy(served))
    if name == "hyperedges":
        layer = conv.HypergraphConv(F, F, use_attention=True, heads=2)
    else:
        layer = conv.SuperGATConv(F, 4, heads=2, attention_type=name)

    def run():
        if name == "hyperedges":
            size = int(given.edges[1].max()) + 1
            return layer(given.x, given.edges, hyperedge_attr=given.x[:size].sin())
        return layer(given.x, given.edges, given.edges.flip(0)), layer.att_x

    assert_same(run, layer.to(device, torch.float64), given.x, tolerance=1e-9)
    assert served.count("forward") >= 4
