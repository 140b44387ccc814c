"""DGL's operators take a gradient of None as zeros, while PyTorch's around them pass it on."""

import pytest
import torch

import adaptive_gnn as ag
from tests.support.missing import gradients_after_stop
from tests.support.patched_dgl import dgl, fn, graph, moved, rows


def updated(message, reduce):
    def run(g, x):
        g.ndata["x"] = x
        g.update_all(message, reduce("m", "out"))
        return g.ndata["out"]

    return run


def on_edges(g, x):
    g.ndata["x"] = x
    g.apply_edges(lambda edges: {"m": (edges.src["x"] * edges.dst["x"]).tanh()})
    return g.edata["m"]


class Typed(torch.nn.Module):
    def __init__(self):
        super().__init__()
        self.layer = dgl.nn.RelGraphConv(8, 4, 3)

    def forward(self, g, x):
        return self.layer(g, x, torch.arange(g.num_edges(), device=x.device) % 3)


def pooled(reducer):
    return lambda g, x: dgl.ops.segment_reduce(torch.tensor([20, 3], device=x.device), x, reducer)


CALLS = {
    "sum": lambda: updated(fn.copy_u("x", "m"), fn.sum),
    "max": lambda: updated(fn.copy_u("x", "m"), fn.max),
    "stored pair": lambda: updated(fn.u_add_v("x", "x", "m"), fn.mean),
    "dot": lambda: lambda g, x: dgl.ops.u_dot_v(g, x, x),
    "own function": lambda: updated(lambda edges: {"m": edges.src["x"].tanh()}, fn.sum),
    "own function on edges": lambda: on_edges,
    "softmax": lambda: lambda g, x: dgl.ops.edge_softmax(g, x[g.edges()[0]]),
    "segment sum": lambda: pooled("sum"),
    "segment max": lambda: pooled("max"),
    "narrowing gcn": lambda: dgl.nn.GraphConv(8, 4),
    "widening gcn": lambda: dgl.nn.GraphConv(8, 9),
    "rgcn": Typed,
    "sage": lambda: dgl.nn.SAGEConv(8, 4, "mean"),
    "gat": lambda: dgl.nn.GATConv(8, 2, 2),
    "gatv2": lambda: dgl.nn.GATv2Conv(8, 2, 2, residual=True),
    "dot gat": lambda: dgl.nn.DotGatConv(8, 2, 2),
}


def missing(call, g, x):
    leaves = [x, *call.parameters()] if isinstance(call, torch.nn.Module) else [x]
    grads = gradients_after_stop(call(g, x), leaves)
    assert not any(grad.any() for grad in grads if grad is not None)
    return [grad is None for grad in grads]


@pytest.mark.parametrize("name", CALLS)
def test_the_same_gradients_are_missing(backend, name):
    g = graph(loops=True)
    inputs = [CALLS[name](), g, rows(g, "u", 8, dtype=torch.float32)]
    expected = missing(*moved(inputs, "cpu"))
    with ag.patch(strict=True):
        assert missing(*moved(inputs, backend)) == expected
    assert ag.report().accelerated
