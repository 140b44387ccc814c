"""A gradient of None stays None, so that an optimiser leaves alone what it does in stock code."""

import pytest
import torch
from torch_geometric import EdgeIndex, nn, utils

import adaptive_gnn as ag
from adaptive_gnn.ops import columns
from adaptive_gnn.ops.attention import project
from adaptive_gnn.planning import policy
from tests.support.message_layer import Layer
from tests.support.missing import Stop, gradients_after_stop
from tests.support.patched import NUM_NODES, edge_index, randn

LAYERS = {
    "gcn": lambda: nn.GCNConv(4, 4),
    "sage": lambda: nn.SAGEConv(4, 4),
    "narrowing sage": lambda: nn.SAGEConv(4, 1),
    "max": lambda: nn.SAGEConv(4, 4, aggr="max"),
    "gin": lambda: nn.GINConv(torch.nn.Linear(4, 4), train_eps=True),
    "softmax": lambda: nn.SimpleConv(aggr=nn.aggr.SoftmaxAggregation(learn=True)),
    "agnn": nn.AGNNConv,
    "gat": lambda: nn.GATConv(4, 2, heads=2),
    "gatv2": lambda: nn.GATv2Conv(4, 2, heads=2),
    "shared gatv2": lambda: nn.GATv2Conv(4, 2, heads=2, share_weights=True),
    "transformer": lambda: nn.TransformerConv(4, 2, heads=2),
    "own": lambda: Layer(lambda x_i, x_j: x_i * x_j, "min"),
}


@pytest.mark.parametrize("name", LAYERS)
def test_layers(backend, name):
    layer, edges = LAYERS[name]().to(backend, torch.float64), edge_index(backend)
    x = randn(NUM_NODES, 4, device=backend)
    leaves = [x, *layer.parameters()]
    assert gradients_after_stop(layer(x, edges), leaves) == [None] * len(leaves)
    with ag.patch(strict=True):
        assert gradients_after_stop(layer(x, edges), leaves) == [None] * len(leaves)
    assert ag.report().accelerated


def test_edge_features_in_a_score(backend):
    layer, edges = nn.GATConv(4, 2, edge_dim=3).to(backend), edge_index(backend)
    x, attr = torch.randn(NUM_NODES, 4).to(backend), torch.randn(edges.shape[1], 3).to(backend)
    with ag.patch(strict=True):
        grads = gradients_after_stop(layer(x, edges, attr), list(layer.parameters()))
    assert ag.report().accelerated and all(grad is None for grad in grads)


def test_utilities_and_public_operators(device):
    src, dst = edge_index(device)
    scores = randn(len(src), 2, device=device)
    graph = ag.Graph.from_edges(src, dst, NUM_NODES, NUM_NODES)
    with ag.patch(strict=True):
        for out in (
            utils.scatter(scores, dst, 0, NUM_NODES, "mean"),
            utils.softmax(scores, dst),
            ag.edge_softmax(graph, scores),
            ag.scatter_reduce(scores, dst, "max", NUM_NODES),
        ):
            assert gradients_after_stop(out, [scores]) == [None]
    assert ag.report().accelerated >= 4


@pytest.mark.parametrize("reduce", ["sum", "max"])
def test_a_product_with_an_edge_index(device, reduce):
    """PyG's own step for a sum takes None as zeros."""
    matrix = EdgeIndex(edge_index(device), sparse_size=(NUM_NODES,) * 2).sort_by("row")[0]
    x = randn(NUM_NODES, 4, device=device, dtype=torch.float32)
    expected = gradients_after_stop(matrix.matmul(x, reduce=reduce), [x])
    with ag.patch(strict=True):
        actual = gradients_after_stop(matrix.matmul(x, reduce=reduce), [x])
    torch.testing.assert_close(actual, expected)
    assert ag.report().accelerated


def test_a_bias(cuda_backend, monkeypatch):
    monkeypatch.setattr(policy, "TALL_SUM_WORK", 0)
    leaves = [randn(*shape, device=cuda_backend) for shape in ((9, 4), (4, 4), (4,))]
    out = columns.linear(*leaves)
    assert out.grad_fn.name() == "BiasedBackward"
    assert gradients_after_stop(out, leaves) == [None] * 3


def test_an_unused_projection(cuda_backend):
    x, *vectors = (randn(rows, 2, 4, device=cuda_backend) for rows in (9, 1, 1))
    _, first, second = project(x, *vectors)
    total = Stop.apply(first).sum() + second.sum()
    grads = torch.autograd.grad(total, [x, *vectors], allow_unused=True)
    assert grads[1] is None
    torch.testing.assert_close(grads[::2], (vectors[1].expand_as(x), x.sum(0, keepdim=True)))
