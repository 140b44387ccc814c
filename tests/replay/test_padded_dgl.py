"""DGL's blocks and batched graphs replay from a few captures, and train as they do eagerly."""

import pytest
import torch
import torch.nn.functional as F
from torch import nn

import adaptive_gnn as ag
from tests.replay.batches import CLASSES, STEPS, WIDTH, training
from tests.replay.twins import counts, reasons
from tests.support.patched_dgl import dgl, fn

SEEDS = 8


def random(*shape):
    return torch.randn(*shape, WIDTH, dtype=torch.float64)


def between(low, high):
    return int(torch.randint(low, high, ()))


def molecule(nodes=None):
    nodes = nodes or between(4, 14)
    g = dgl.graph(tuple(torch.randint(nodes, (2, between(nodes, 3 * nodes)))), num_nodes=nodes)
    g = g.add_self_loop()
    g.ndata["x"], g.edata["e"] = random(nodes), random(g.num_edges())
    return g


def molecules(device, steps=STEPS):
    for _ in range(steps):
        g = dgl.batch([molecule() for _ in range(6)])
        yield g.to(device), torch.randint(CLASSES, (6,)).to(device)


def assert_as_stock(device, make, forward, batches, captures=1, reason=None):
    """Stock DGL runs on the host. ``batches`` draws the same for both."""
    torch.manual_seed(0)
    expected = list(training("cpu", make, forward, batches)(lambda step: step))
    ag.patch()
    ag.reset_report()
    torch.manual_seed(0)
    actual = list(training(device, make, forward, batches)(ag.replay))
    torch.testing.assert_close(actual, expected, rtol=1e-8, atol=1e-9, check_device=False)
    assert captures is None or counts()["captured"] == captures, reasons()
    assert not captures or counts()["replayed"] >= 4, reasons()
    assert reason is None or reason in reasons()
    assert ag.report().accelerated


class Gated(nn.Module):
    """With functions of its own, and without a local scope."""

    def __init__(self):
        super().__init__()
        self.gate = nn.Linear(3 * WIDTH, WIDTH)

    def message(self, edges):
        gate = self.gate(torch.cat([edges.src["h"], edges.dst["h"], edges.data["e"]], 1))
        return {"m": gate.sigmoid() * edges.src["h"]}

    def forward(self, g, x):
        g.srcdata["h"], g.dstdata["h"] = x, x[: g.num_dst_nodes()].clone()
        g.update_all(self.message, fn.sum("m", "n"), lambda nodes: {"n": nodes.data["n"].tanh()})
        return g.dstdata["n"]


class BuiltIn(nn.Module):
    def __init__(self):
        super().__init__()
        self.scale = nn.Parameter(torch.randn(WIDTH))

    def forward(self, g, x):
        g = g.local_var()
        g.srcdata["h"], g.dstdata["k"] = x * self.scale, x[: g.number_of_dst_nodes()]
        g.apply_edges(fn.u_dot_v("h", "k", "s"))
        g.edata["a"] = dgl.ops.edge_softmax(g, g.edata["s"])
        g.update_all(fn.u_mul_e("h", "a", "m"), fn.sum("m", "n"))
        src, _ = g.edges()
        extremes = dgl.ops.copy_e_min(g, x[src] * g.edata["e"]).clamp(max=9)
        return g.dstdata["n"] / (g.in_degrees() + 1).unsqueeze(1) + extremes


LAYERS = {
    "sage": lambda: dgl.nn.SAGEConv(WIDTH, WIDTH, "mean"),
    "sage-gcn": lambda: dgl.nn.SAGEConv(WIDTH, WIDTH, "gcn"),
    "sage-pool": lambda: dgl.nn.SAGEConv(WIDTH, WIDTH, "pool"),
    "gcn": lambda: dgl.nn.GraphConv(WIDTH, WIDTH),
    "gcn-right": lambda: dgl.nn.GraphConv(WIDTH, WIDTH, "right"),
    "gat": lambda: dgl.nn.GATConv(WIDTH, WIDTH // 2, 2, residual=True),
    "gatv2": lambda: dgl.nn.GATv2Conv(WIDTH, WIDTH // 2, 2),
    "gin": lambda: dgl.nn.GINConv(nn.Linear(WIDTH, WIDTH), learn_eps=True),
    "own": Gated,
    "built-in": BuiltIn,
}


class Net(nn.Module):
    def __init__(self, layer):
        super().__init__()
        self.layers = nn.ModuleList(LAYERS[layer]() for _ in range(2))
        self.norm, self.head = nn.BatchNorm1d(WIDTH), nn.Linear(WIDTH, CLASSES)

    def forward(self, graphs, x):
        for layer, g in zip(self.layers, graphs, strict=True):
            x = self.norm(layer(g, x).flatten(1).tanh())
        return self.head(x)


def classify_graphs(model, batch, readout="mean"):
    g, labels = batch[0].to(str(batch[1].device)), batch[1]
    g.ndata["out"] = model([g, g], g.ndata["x"])
    return F.cross_entropy(dgl.readout_nodes(g, "out", op=readout), labels)


@pytest.mark.parametrize("layer", LAYERS)
def test_batched_graphs(kernels, layer):
    assert_as_stock(kernels, lambda: Net(layer), classify_graphs, molecules)


@pytest.mark.parametrize("readout", ["sum", "max"])
def test_readouts(kernels, readout):
    def forward(model, batch):
        return classify_graphs(model, batch, readout)

    assert_as_stock(kernels, lambda: Net("gin"), forward, molecules)


def sampled(device):
    """By our loader, whose blocks gather their features when they are read."""
    g = molecule(3000)
    g.ndata["y"] = torch.randint(CLASSES, (3000,))
    sampler, seeds = dgl.dataloading.NeighborSampler([-1, -1]), torch.arange(SEEDS * STEPS)
    g = g.to(device)
    assert g.edata["e"].device.type == device  # which a local scope would fetch unseen
    loader = dgl.dataloading.DataLoader(g, seeds.to(device), sampler, batch_size=SEEDS)
    return (blocks for _, _, blocks in loader)


def classify_nodes(model, blocks):
    out = model(blocks, blocks[0].srcdata["x"])
    return F.cross_entropy(out, blocks[-1].dstdata["y"]), out, blocks[-1].num_edges()


@pytest.mark.parametrize("layer", LAYERS)
def test_sampled_blocks(kernels, layer):
    assert_as_stock(kernels, lambda: Net(layer), classify_nodes, sampled)


def test_the_graph_gets_what_the_step_assigns(kernels):
    ag.patch()
    conv = LAYERS["sage"]().double().to(kernels).requires_grad_(False)
    step = ag.replay(lambda g: g.ndata.update(x=conv(g, g.ndata["x"]), old=g.ndata["x"]))
    for g, _ in molecules(kernels):
        x = g.ndata["x"]
        step(g)
        assert g.ndata["old"] is x
        torch.testing.assert_close(g.ndata["x"], conv(g, x))
    assert counts()["replayed"] >= 4


@pytest.mark.parametrize("layer", ["gcn", "gat"])
def test_a_node_without_edges_is_refused_as_it_is_eagerly(kernels, layer):
    ag.patch()
    conv = LAYERS[layer]().double().to(kernels)
    step = ag.replay(torch.no_grad()(lambda g: conv(g, g.ndata["x"])))
    for g, _ in molecules(kernels):
        step(g)
    assert counts()["replayed"]
    members = [molecule(9) for _ in range(6)]
    members[0].add_nodes(1)
    with pytest.raises(dgl.DGLError, match="0-in-degree"):
        step(dgl.batch(members).to(kernels))
    assert "refuses the graph" in reasons()


def test_lengths_beyond_the_real_rows_are_refused(kernels):
    ag.patch()
    step = ag.replay(lambda g: dgl.sum_nodes(g, "x"))
    for g, _ in molecules(kernels):
        step(g)
    assert counts()["replayed"]
    g = next(molecules(kernels))[0]
    g.batch_num_nodes()[-1] += 1
    with pytest.raises(dgl.DGLError, match="adds up to"):
        step(g)


@pytest.mark.parametrize(
    "ask", [lambda g: g.remove_self_loop().num_edges(), lambda g: g.out_edges(0)[0].shape[0]]
)
def test_what_needs_dgls_library_runs_eagerly(kernels, ask):
    def forward(model, batch):
        return classify_graphs(model, batch) / ask(batch[0])

    assert_as_stock(kernels, lambda: Net("sage"), forward, molecules, captures=0)


def test_a_lasting_graph_that_is_passed_twice(kernels):
    def batches(device):
        return [[molecule(30).to(device)] * 2] * 12

    def forward(model, graphs):
        return model(graphs, graphs[0].ndata["x"]).sin().sum()

    assert_as_stock(kernels, lambda: Net("sage"), forward, batches)


TYPES = [("a", "aa", "a"), ("a", "ab", "b"), ("b", "ba", "a"), ("b", "bb", "b")]


def typed_blocks(device):
    for _ in range(STEPS + 6):
        sources, destinations = {"a": between(30, 50), "b": between(20, 40)}, {"a": SEEDS}
        destinations["b"], edges = between(5, 15), {}
        for src, name, dst in TYPES:
            count = between(10, 60)
            ends = torch.randint(sources[src], (count,)), torch.randint(destinations[dst], (count,))
            edges[src, name, dst] = ends
        block = dgl.create_block(edges, sources, destinations)
        block.srcdata["x"] = {name: random(count) for name, count in sources.items()}
        yield block.to(device)


@pytest.mark.parametrize(("layer", "is_grouped"), [("sage", True), ("gin", False)])
def test_typed_blocks(kernels, layer, is_grouped):
    def make():
        return dgl.nn.HeteroGraphConv({name: LAYERS[layer]() for _, name, _ in TYPES})

    def forward(model, block):
        out = model(block, block.srcdata["x"])
        return out["a"].sin().sum() + out["b"].sin().mean(), out

    assert_as_stock(kernels, make, forward, typed_blocks)
    assert ("typed sage" in str(ag.report().to_dict()["operators"])) == is_grouped
