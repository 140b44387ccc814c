"""R-GCN without its loop over relations, against stock PyG."""

import weakref
from unittest import mock

import pytest
import torch
from torch.profiler import ProfilerActivity, profile
from torch_geometric.nn import FastRGCNConv, RGCNConv

import adaptive_gnn as ag
from adaptive_gnn.graph import records
from adaptive_gnn.graph.pairs import pairs_of
from adaptive_gnn_pyg.layers import relational
from tests.support.patched import NUM_NODES, assert_same, edge_index, randn

TYPES = 5
VARIANTS = [(RGCNConv, aggr) for aggr in ("mean", "sum", "max")]
VARIANTS += [(FastRGCNConv, aggr) for aggr in ("mean", "add")]
each_variant = pytest.mark.parametrize(("kind", "aggr"), VARIANTS)


def setting(kind, device, inputs=8, types=TYPES, dtype=torch.float64, **options):
    """The last type has no edges."""
    layer, edges = kind(inputs, 4, types, **options).to(device, dtype), edge_index(device)
    if layer.bias is not None:
        torch.nn.init.normal_(layer.bias)
    x = randn(NUM_NODES, 8, device=device, dtype=dtype)
    return layer, x, edges, torch.randint(types - 1, edges.shape[1:]).to(device)


@pytest.fixture
def assert_typed():
    def check(run, *inputs, typed=True, **options):
        with mock.patch.object(relational, "pairs_of", wraps=pairs_of) as spy:
            assert_same(run, *inputs, **options)
        assert spy.called == typed

    return check


@each_variant
@pytest.mark.parametrize(
    "options",
    [
        {},
        {"num_bases": 2},
        {"num_blocks": 2},
        {"root_weight": False, "bias": False, "flow": "target_to_source"},
    ],
    ids=str,
)
def test_features(assert_typed, device, kind, aggr, options):
    layer, x, edges, types = setting(kind, device, aggr=aggr, **options)
    assert_typed(lambda: layer(x.relu(), edges, types), layer, x)


@each_variant
@pytest.mark.parametrize("given", [False, True])
def test_ids_for_features(assert_typed, device, kind, aggr, given):
    layer, _, edges, types = setting(kind, device, NUM_NODES, aggr=aggr, num_bases=2)
    x = torch.randint(6, (NUM_NODES,)).to(device) if given else None
    assert_typed(lambda: layer(x, edges, types), layer)


@pytest.mark.parametrize("kind", [RGCNConv, FastRGCNConv])
def test_bipartite(assert_typed, device, kind):
    layer, x, edges, types = setting(kind, device, (8, 3))
    roots = randn(NUM_NODES + 2, 3, device=device)
    assert_typed(lambda: layer((x, roots), edges, types), layer, x, roots)


@each_variant
def test_second_derivatives(assert_typed, device, kind, aggr):
    layer, x, edges, types = setting(kind, device, aggr=aggr)

    def gradients():
        loss = layer(x, edges, types).tanh().sum()
        return torch.autograd.grad(loss, [x, layer.weight], create_graph=True)

    assert_typed(gradients, layer, x)


@pytest.mark.parametrize("kind", [RGCNConv, FastRGCNConv])
def test_autocast(assert_typed, device, kind):
    layer, x, edges, types = setting(kind, device, dtype=torch.float32)

    def run():
        with torch.autocast(device, torch.bfloat16):
            return layer(x, edges, types)

    assert_typed(run, x, tolerance=0.06)


def test_on_the_cuda_sources(assert_typed, cuda_backend):
    layer, x, edges, types = setting(RGCNConv, cuda_backend, dtype=torch.float32)
    assert_typed(lambda: layer(x, edges, types), layer, x)


def test_edited_types_are_seen(assert_typed, device):
    layer, x, edges, types = setting(RGCNConv, device)
    first = types.clone()

    def run():
        before = layer(x, edges, types.copy_(first))
        return before, layer(x, edges, types.add_(1))

    assert_typed(run, layer, x)


def test_a_type_out_of_range_is_left_to_stock_code(assert_typed, no_bypass):
    layer, x, edges, types = setting(RGCNConv, "cpu", num_blocks=2)
    types[3] = TYPES  # which passes over its edge
    assert_typed(lambda: layer(x, edges, types), layer, x, strict=False, typed=False)


def test_a_layer_can_be_scripted_after_its_first_call():
    layer, x, edges, types = setting(RGCNConv, "cpu", dtype=torch.float32)
    with ag.patch(strict=True):
        out = layer(x, edges, types)
        torch.testing.assert_close(torch.jit.script(layer)(x, edges, types), out)
    assert ag.report().accelerated == 2


def test_calls_do_not_grow_with_the_relations():
    def calls(count):
        layer, x, edges, types = setting(RGCNConv, "cpu", types=count)
        with ag.patch(strict=True), profile(activities=[ProfilerActivity.CPU]) as profiler:
            layer(x, edges, types)
        return sum(event.cpu_parent is None for event in profiler.events())

    assert calls(300) == calls(3) > 0


def test_memory_follows_the_pairs():
    nodes, count, relations = 50_000, 20_000, 500
    graph = ag.Graph.from_edges(*torch.randint(nodes, (2, count)), nodes)
    types = (torch.rand(count) ** 4 * relations).long()
    pairs = pairs_of(graph, records.lookup(types).ids, relations)
    assert pairs.inward.num_dst < 3 * count
    assert len(pairs.tile_types) < 2 * relations


@pytest.mark.parametrize("dropped", ["graph", "types"])
def test_pairs_are_freed_with_the_graph_or_the_types(dropped):
    _, _, edges, types = setting(RGCNConv, "cpu")
    held = {"graph": ag.Graph.from_edges(*edges, NUM_NODES), "types": types.clone()}
    alive = weakref.ref(pairs_of(held["graph"], records.lookup(held["types"]).ids, TYPES).inward)
    assert alive() is not None
    del held[dropped]
    assert alive() is None


@pytest.mark.gpu
@each_variant
def test_hundreds_of_relations(assert_typed, kind, aggr):
    layer, x = kind(8, 4, 300, aggr=aggr).cuda().double(), randn(5000, 8, device="cuda")
    edges = (torch.rand(2, 300_000, device="cuda") ** 3 * len(x)).long()
    types = (torch.rand(edges.shape[1], device="cuda") ** 4 * 300).long()
    assert_typed(lambda: layer(x, edges, types), layer, x, tolerance=1e-9)
