"""``scatter``, ``segment``, ``softmax``, ``spmm``, loops and normalisation, against stock."""

import pytest
import torch
from torch_geometric import EdgeIndex, nn, utils
from torch_geometric.nn.conv import gcn_conv

import adaptive_gnn as ag
from tests.support.patched import NUM_NODES, assert_same, edge_index, randn, reasons

NAN, INF = float("nan"), float("inf")


@pytest.mark.parametrize("reduce", ["sum", "add", "mean", "max", "amin"])
@pytest.mark.parametrize(
    ("shape", "dim"), [((9,), 0), ((9, 2, 3), 0), ((2, 9, 3), -2), ((4, 9), 1)]
)
@pytest.mark.parametrize("size", [None, 8])
def test_scatter(device, reduce, shape, dim, size):
    index = torch.tensor([5, 0, 0, 3, 5, 5, 1, 0, 3], device=device)
    src = randn(*shape, device=device)
    assert_same(lambda: utils.scatter(src, index, dim, size, reduce), src)


@pytest.mark.parametrize("reduce", ["max", "min"])
def test_ties_zeros_and_special_values(backend, reduce):
    rows = [[2, 2, 1], [0], [0, 0, -1], [0, 0, 1], [-INF], [INF, 1], [NAN, 1], [-1, -1]]
    index = torch.tensor([i for i, row in enumerate(rows) for _ in row], device=backend)
    src = torch.tensor([v for row in rows for v in row], device=backend, requires_grad=True)
    assert_same(lambda: utils.scatter(src, index, 0, len(rows) + 1, reduce), src)


def test_max_after_relu(backend):
    edges, x = edge_index(backend), randn(NUM_NODES, 4, device=backend, dtype=torch.float32)
    layer = nn.SimpleConv("max")
    assert_same(lambda: layer(x.relu().round(), edges) + layer(x.relu(), edges), x)


@pytest.mark.parametrize("reduce", ["sum", "mean", "max"])
def test_segment(device, no_bypass, reduce):
    src, ptr = randn(9, 3, device=device), torch.tensor([0, 0, 4, 9, 9], device=device)
    served = reduce != "max"
    assert_same(lambda: utils.segment(src, ptr, reduce), src, strict=served, accelerated=served)


@pytest.mark.parametrize("given", ["index", "ptr", "index ptr"])
@pytest.mark.parametrize("scale", [1, 1e30])
def test_softmax(backend, given, scale):
    groups = {"index": torch.tensor([0, 0, 0, 2, 2, 3, 3]), "ptr": torch.tensor([0, 3, 3, 5, 7])}
    groups = {name: groups[name].to(backend) for name in given.split()}
    src = torch.randn(7, 2) * scale
    src[1], src[5:, 0] = -INF, -INF
    src = src.to(backend).requires_grad_()
    assert_same(lambda: utils.softmax(src, **groups), src)


def test_the_result_of_softmax_may_be_edited(device):
    src, index = randn(5, 2, device=device), torch.tensor([1, 0, 1, 1, 4], device=device)
    assert_same(lambda: utils.softmax(src, index).mul_(3), src)


def test_softmax_along_another_dimension(device):
    src, index = randn(3, 5, 2, device=device), torch.tensor([1, 0, 1, 1, 4], device=device)
    assert_same(lambda: utils.softmax(src, index, dim=1), src)


@pytest.mark.parametrize("pool", [nn.global_add_pool, nn.global_mean_pool, nn.global_max_pool])
def test_global_pooling(device, pool):
    x, batch = randn(7, 3, device=device), torch.tensor([0, 0, 0, 1, 3, 3, 3], device=device)
    assert_same(lambda: pool(x, batch), x)


def adjacency(device, layout):
    edges = edge_index(device)
    values = torch.rand(edges.shape[1], dtype=torch.float64, device=device)
    matrix = torch.sparse_coo_tensor(edges, values, (NUM_NODES, NUM_NODES)).coalesce()
    return matrix.to_sparse(layout=layout)


@pytest.mark.parametrize("layout", [torch.sparse_csr, torch.sparse_csc, torch.sparse_coo], ids=str)
@pytest.mark.parametrize("reduce", ["sum", "mean"])
def test_spmm(device, layout, reduce):
    matrix, x = adjacency(device, layout), randn(NUM_NODES, 5, device=device)
    assert_same(lambda: utils.spmm(matrix, x, reduce), x)


@pytest.mark.parametrize("reduce", ["sum", "max"])
def test_spmm_with_learned_values(reduce):
    matrix, x = adjacency("cpu", torch.sparse_csr), randn(NUM_NODES, 5)
    values = matrix.values().clone().requires_grad_()
    parts = (matrix.crow_indices(), matrix.col_indices(), values, matrix.shape)
    assert_same(lambda: utils.spmm(torch.sparse_csr_tensor(*parts), x, reduce), x, values)


LAYERS = [nn.GCNConv, nn.SAGEConv, nn.GATConv, nn.GraphConv]


@pytest.mark.parametrize("kind", LAYERS)
def test_layer_with_a_sparse_matrix(device, kind):
    layer, x = kind(5, 4).to(device).double(), randn(NUM_NODES, 5, device=device)
    matrix = adjacency(device, torch.sparse_csr)
    assert_same(lambda: layer(x, matrix), x, layer)


@pytest.mark.parametrize("kind", LAYERS)
@pytest.mark.parametrize("order", [None, "row", "col"])
def test_layer_with_an_edge_index_object(device, kind, order):
    layer, x = kind(5, 4).to(device), randn(NUM_NODES, 5, device=device, dtype=torch.float32)
    edges = EdgeIndex(edge_index(device), sparse_size=(NUM_NODES, NUM_NODES))
    edges = edges.sort_by(order)[0] if order else edges
    assert_same(lambda: layer(x, edges), x, layer)


@pytest.mark.parametrize("reduce", ["sum", "mean", "max"])
@pytest.mark.parametrize("transpose", [False, True])
def test_edge_index_matmul(device, reduce, transpose):
    edges = EdgeIndex(edge_index(device), sparse_size=(NUM_NODES, NUM_NODES))
    edges = edges.sort_by("col" if transpose else "row")[0]
    x, value = randn(NUM_NODES, 5, device=device), randn(edges.shape[1], device=device)
    assert_same(lambda: edges.matmul(x, value, reduce=reduce, transpose=transpose), x, value)


@pytest.mark.parametrize("fill", [None, 2.0, "mean"])
@pytest.mark.parametrize("name", ["add_self_loops", "add_remaining_self_loops"])
def test_adding_loops(device, name, fill):
    edges = edge_index(device).unique(dim=1)
    attr = randn(edges.shape[1], 2, device=device)
    assert_same(
        lambda: getattr(utils, name)(edges, attr, fill, 30), attr, accelerated=fill == "mean"
    )


@pytest.mark.parametrize("loops", [False, True])
@pytest.mark.parametrize("flow", ["source_to_target", "target_to_source"])
def test_normalisation(device, loops, flow):
    edges = edge_index(device)
    assert_same(lambda: gcn_conv.gcn_norm(edges, None, None, True, loops, flow, torch.float64))


@pytest.mark.parametrize("kind", [nn.GCNConv, nn.GATConv])
def test_structure_is_built_once(device, kind):
    layer, x = kind(5, 4).to(device).double(), randn(NUM_NODES, 5, device=device)
    edges = edge_index(device)
    with ag.patch(strict=True):
        for _ in range(15):
            layer(x, edges).sum().backward()
        with torch.profiler.profile(activities=[torch.profiler.ProfilerActivity.CPU]) as profile:
            layer(x, edges).sum().backward()
    calls = {event.key for event in profile.key_averages()}
    assert "aten::mm" in calls
    assert not calls & {"aten::cat", "aten::sort", "aten::index", "aten::pow_", "aten::item"}


def test_cached_results_belong_to_their_caller(device):
    edges = edge_index(device)
    expected = gcn_conv.gcn_norm(edges)
    with ag.patch(strict=True):
        first, second = gcn_conv.gcn_norm(edges), gcn_conv.gcn_norm(edges)
        for tensor in first:
            tensor.zero_()
        torch.testing.assert_close(second, expected)
        del first, second, tensor
        torch.testing.assert_close(gcn_conv.gcn_norm(edges), expected)


def test_attention_weights_come_with_their_edges(device):
    layer, x = nn.GATConv(5, 4, 2).to(device).double(), randn(NUM_NODES, 5, device=device)
    edges = edge_index(device)
    assert_same(lambda: layer(x, edges, return_attention_weights=True), x, layer)


@pytest.mark.parametrize("kind", LAYERS)
@pytest.mark.parametrize("flow", ["source_to_target", "target_to_source"])
def test_small_inputs_are_left_to_stock(device, kind, flow):
    kind = type("Subclass", (kind,), {})  # which is not served whole
    layer, x = kind(5, 4, flow=flow).to(device).double(), randn(NUM_NODES, 5, device=device)
    edges = edge_index(device)
    assert_same(lambda: layer(x, edges), x, layer, strict=False, accelerated=False)
    assert set(reasons().split(" | ")) == {"small input"}
