"""Models on batches of changing sizes replay from a few captures, and train as they do eagerly."""

from functools import partial

import pytest
import torch
import torch.nn.functional as F
import torch_geometric.nn as gnn
from torch import nn
from torch_geometric.data import Data, HeteroData
from torch_geometric.loader import NeighborLoader
from torch_geometric.utils import add_self_loops, degree

import adaptive_gnn as ag
from adaptive_gnn.replaying import cuda_graphs
from tests.conftest import forget_kernels
from tests.replay.batches import (
    CLASSES,
    STEPS,
    WIDTH,
    assert_eager,
    assert_padded,
    graph,
    molecules,
    stream,
    training,
)
from tests.replay.twins import assert_twins, counts, reasons


def mlp(inputs=WIDTH):
    return nn.Sequential(nn.Linear(inputs, WIDTH), nn.BatchNorm1d(WIDTH), nn.Tanh())


class Own(gnn.MessagePassing):
    def __init__(self):
        super().__init__()
        self.gate = nn.Parameter(torch.randn(WIDTH))

    def forward(self, x, edge_index):
        return self.propagate(edge_index, x=x)

    def message(self, x_i, x_j, index, size_i):
        from torch_geometric.utils import softmax

        scores = (x_i * x_j * self.gate).sum(-1, keepdim=True)
        return x_j.view(x_j.size(0), -1) * softmax(scores, index, num_nodes=size_i)


class WithLoops(gnn.MessagePassing):
    def __init__(self):
        super().__init__()
        self.loop = nn.Parameter(torch.randn(1, WIDTH))

    def forward(self, x, edge_index, edge_attr):
        edge_index, _ = add_self_loops(edge_index, num_nodes=x.size(0))
        edge_attr = torch.cat([edge_attr, self.loop.expand(x.size(0), -1)])
        norm = degree(edge_index[1], x.size(0), x.dtype).rsqrt()[edge_index[0]]
        return self.propagate(edge_index, x=x, edge_attr=edge_attr, norm=norm)

    def message(self, x_j, edge_attr, norm):
        return norm.view(-1, 1) * (x_j + edge_attr)


class Weighted(nn.Module):
    def __init__(self):
        super().__init__()
        self.conv = gnn.GCNConv(WIDTH, WIDTH)

    def forward(self, x, edge_index, edge_attr):
        is_loop = edge_index[0] == edge_index[1]  # of which any one may count
        return self.conv(x, edge_index, edge_attr[:, 0].exp().masked_fill(is_loop, 2))


LAYERS = {
    "gin": lambda: gnn.GINConv(mlp(), train_eps=True),
    "gine": lambda: gnn.GINEConv(mlp()),
    "gcn": lambda: gnn.GCNConv(WIDTH, WIDTH),
    "sage": lambda: gnn.SAGEConv(WIDTH, WIDTH),
    "sage-max": lambda: gnn.SAGEConv(WIDTH, WIDTH, "max"),
    "gat": lambda: gnn.GATConv(WIDTH, WIDTH // 2, heads=2),
    "gatv2": lambda: gnn.GATv2Conv(WIDTH, WIDTH // 2, heads=2),
    "transformer": lambda: gnn.TransformerConv(WIDTH, WIDTH // 2, heads=2, edge_dim=WIDTH),
    "cgconv": lambda: gnn.CGConv(WIDTH, WIDTH, batch_norm=True),
    "edgeconv": lambda: gnn.EdgeConv(mlp(2 * WIDTH)),
    "gated": lambda: gnn.ResGatedGraphConv(WIDTH, WIDTH),
    "pna": lambda: gnn.PNAConv(WIDTH, WIDTH, ["mean", "max", "std"], ["identity"], torch.ones(3)),
    "gru": lambda: gnn.GatedGraphConv(WIDTH, 2),
    "own": Own,
    "own-loops": WithLoops,
    "gcn-weighted": Weighted,
    "gat-edges": lambda: gnn.GATv2Conv(WIDTH, WIDTH // 2, heads=2, edge_dim=WIDTH),
}
READ_EDGES = ("gine", "transformer", "cgconv", "own-loops", "gcn-weighted", "gat-edges")


class Net(nn.Module):
    def __init__(self, layer, pool=gnn.global_add_pool, is_sized=False):
        super().__init__()
        self.atoms, self.head = nn.Embedding(5, WIDTH), nn.Linear(WIDTH, CLASSES)
        self.convs = nn.ModuleList(LAYERS[layer]() for _ in range(2))
        self.pool, self.is_sized, self.reads_edges = pool, is_sized, layer in READ_EDGES

    def forward(self, data):
        x = data.x + self.atoms(data.kind)
        for conv in self.convs:
            edges = (data.edge_attr,) if self.reads_edges else ()
            x = conv(x, data.edge_index, *edges).tanh()
        return self.head(self.pool(x, data.batch, data.num_graphs if self.is_sized else None))


def classify(model, batch):
    return F.cross_entropy(model(batch), batch.y)


def ran_our_kernels():
    return ag.report().to_dict()["accelerated"] > 0


@pytest.mark.parametrize("layer", LAYERS)
def test_molecules_train_on_our_kernels(kernels, layer):
    assert_padded(training(kernels, lambda: Net(layer), classify), patched=True)
    assert ran_our_kernels()


@pytest.mark.parametrize("layer", ["gin", "sage-max", "transformer", "own"])
def test_molecules_train_without_the_patch(place, layer):
    assert_padded(training(place, lambda: Net(layer), classify))


@pytest.mark.parametrize("is_sized", [False, True])
@pytest.mark.parametrize("pool", [gnn.global_mean_pool, gnn.global_max_pool])
def test_pooling_counts_real_nodes(kernels, pool, is_sized):
    assert_padded(training(kernels, lambda: Net("gin", pool, is_sized), classify), patched=True)


def test_pooling_by_attention(kernels):
    def make():
        pool = gnn.AttentionalAggregation(nn.Linear(WIDTH, 1, bias=False))
        net = Net("gin", lambda x, batch, size: pool(x, batch, dim_size=size), is_sized=True)
        net.add_module("gate", pool)
        return net

    assert_padded(training(kernels, make, classify), patched=True)


@pytest.mark.parametrize("layer", ["cgconv", "gatv2", "sage-max"])
def test_batches_without_edges(kernels, layer):
    def batches(device):
        for i, batch in enumerate(stream(device, 30)):
            count = (0, 5, 2, 9, 7)[i % 5]
            batch.edge_index = batch.edge_index[:, :count].clone()
            batch.edge_attr = batch.edge_attr[:count]
            yield batch

    scenario = training(kernels, lambda: Net(layer), classify, batches)
    assert_twins(scenario, captures=None, patched=True, tolerance=1e-8)
    assert counts()["replayed"] or "sizes keep changing" in reasons()


def test_attention_on_a_graph_without_nodes(kernels):
    def scenario(wrap):
        conv, nothing = gnn.GATv2Conv(WIDTH, 2, 2).double().to(kernels), graph(0, 0).to(kernels)
        step = wrap(lambda x, edge_index: conv(x, edge_index).detach())
        return [step(nothing.x.clone(), nothing.edge_index.clone()) for _ in range(8)]

    assert_twins(scenario, captures=None, patched=True)


def test_batches_at_and_past_the_envelope(kernels):
    def batches(device):
        yield from stream(device, 16)
        edgeless, empty = molecules(device), molecules(device)
        edgeless.edge_index, edgeless.edge_attr = edgeless.edge_index[:, :0], edgeless.edge_attr[:0]
        empty.batch.clamp_(max=4)
        empty.batch[-1] = 5  # which leaves a graph of one node
        empty.batch[empty.batch == 2] = 1  # and one of none
        yield from (edgeless, empty, molecules(device, graphs=2))
        for most in range(6, 30):
            yield molecules(device, most=most)

    scenario = training(kernels, lambda: Net("gine", gnn.global_mean_pool), classify, batches)
    assert_padded(scenario, patched=True, captures=None)


def test_the_envelope_widens_for_larger_batches(place):
    def batches(device):
        return stream(device, 16) + [molecules(device, most=60) for _ in range(16)]

    assert_padded(training(place, lambda: Net("sage"), classify, batches), captures=2)
    assert counts()["eager"] <= 2


def test_a_last_short_batch_gets_its_own_capture(place):
    def batches(device):
        return [molecules(device, graphs) for _ in range(20) for graphs in (6, 6, 4)]

    assert_padded(training(place, lambda: Net("sage"), classify, batches), captures=2, least=20)


def test_a_batch_whose_last_graph_is_empty_runs_eagerly(place):
    def scenario(wrap):
        step = wrap(lambda data: gnn.global_add_pool(data.x, data.batch))
        batches = stream(place, STEPS + 1)
        batches[-1].batch.clamp_(max=4)
        return map(step, batches)

    assert_padded(scenario)
    assert "largest" in reasons()


@pytest.mark.parametrize("mode", [torch.no_grad, torch.inference_mode])
def test_inference(kernels, mode):
    def scenario(wrap):
        model = Net("gin").double().to(kernels).eval()
        step = wrap(mode()(lambda data: (model(data).argmax(1), data.y, model.atoms(data.kind))))
        return map(step, stream(kernels))

    assert_padded(scenario, patched=True)


def neighbourhoods(device):
    data = graph(3000, 9000).to(device)
    data.y = data.label
    with ag.patch():
        loader = NeighborLoader(data, [3, 2], torch.arange(8 * STEPS), batch_size=8)
        return [Data.from_dict(batch.to_dict()) for batch in loader]


@pytest.mark.parametrize("patched", [False, True])
@pytest.mark.parametrize("trims", [False, True])
def test_sampled_neighbourhoods(kernels, trims, patched):
    def forward(model, batch):
        hops = (batch.num_sampled_nodes, batch.num_sampled_edges) if trims else (None, None)
        out = model(batch.x, batch.edge_index, None, None, None, None, *hops)
        seeds = batch.y[: batch.batch_size]
        return F.cross_entropy(out[: batch.batch_size], seeds), seeds, out

    def make():
        return gnn.GraphSAGE(WIDTH, WIDTH, 2, CLASSES, act="tanh", norm="batch_norm")

    assert_padded(training(kernels, make, forward, neighbourhoods), patched)
    assert ran_our_kernels() or not patched


def test_loops_on_the_first_rows_of_a_neighbourhood(kernels):
    def forward(model, batch):
        seeds = batch.x[: batch.num_sampled_nodes[0] + batch.num_sampled_nodes[1]]
        return model["conv"]((model["lin"](batch.x), seeds), batch.edge_index).sin().mean()

    def make():
        return nn.ModuleDict({"conv": LAYERS["gat"](), "lin": nn.Linear(WIDTH, WIDTH)})

    assert_padded(training(kernels, make, forward, neighbourhoods), patched=True)


def test_loops_of_changing_sources_miss_fixed_destinations(kernels):
    def batches(device):
        for _ in range(STEPS):
            sources = graph(int(torch.randint(10, 30, ())), 0).x
            edge_index = torch.stack([torch.randint(10, (50,)), torch.randint(90, (50,))])
            yield [each.to(device) for each in (sources, graph(90, 0).x, edge_index)]

    def forward(model, batch):
        return model(tuple(batch[:2]), batch[2]).sin().sum()

    assert_padded(training(kernels, LAYERS["gat"], forward, batches), patched=True)


TYPES = ["a", "b"], [("a", "to", "a"), ("a", "to", "b"), ("b", "to", "a"), ("b", "to", "b")]


def typed(device, least=0):
    data = HeteroData()
    for name in TYPES[0]:
        data[name].x = torch.randn(int(torch.randint(20, 40, ())), WIDTH, dtype=torch.float64)
    for src, name, dst in TYPES[1]:
        count = int(torch.randint(*((least, least + 4) if src == "b" else (30, 90)), ()))
        ends = [torch.randint(data[end].num_nodes, (count,)) for end in (src, dst)]
        data[src, name, dst].edge_index = torch.stack(ends)
    data["a"].y, data["a"].batch_size = torch.randint(CLASSES, (data["a"].num_nodes,)), 8
    return data.to(device)


@pytest.mark.parametrize("are_reused", [False, True])
def test_typed_batches_with_a_type_that_is_often_empty(kernels, are_reused):
    def batches(device):
        made = [typed(device) for _ in range(12 if are_reused else 36)]
        return made * (36 // len(made))

    def make():
        return gnn.to_hetero(gnn.GraphSAGE(WIDTH, WIDTH, 2, CLASSES, act="tanh"), TYPES)

    def forward(model, batch):
        size = batch["a"].batch_size
        out = model(batch.x_dict, batch.edge_index_dict)["a"]
        return F.cross_entropy(out[:size], batch["a"].y[:size])

    assert_padded(training(kernels, make, forward, batches), patched=True, least=18)
    assert "typed sage" in str(ag.report().to_dict()["operators"])


@pytest.mark.parametrize("bad", ["the first id past the real rows", "negative"])
def test_a_bad_id_of_one_type_raises_as_it_does_eagerly(kernels, bad):
    ag.patch()
    model = gnn.HeteroConv({each: LAYERS["sage"]() for each in TYPES[1]}).double().to(kernels)
    step = ag.replay(torch.no_grad()(lambda data: model(data.x_dict, data.edge_index_dict)))
    for _ in range(STEPS):
        step(last := typed(kernels))
    assert counts()["replayed"]
    last[TYPES[1][1]].edge_index[1, -1] = -1 if bad == "negative" else last["b"].num_nodes
    with pytest.raises(IndexError, match=r"indices in 'edge_index'|out of bounds"):
        step(last)


def test_attention_on_typed_batches(kernels):
    def forward(model, batch):
        return sum(x.sin().mean() for x in model(batch.x_dict, batch.edge_index_dict).values())

    def batches(device):
        return [typed(device, least=5) for _ in range(STEPS)]

    def make():
        conv = partial(gnn.GATConv, WIDTH, WIDTH // 2, heads=2, add_self_loops=False)
        return gnn.HeteroConv({each: conv() for each in TYPES[1]})

    assert_padded(training(kernels, make, forward, batches), patched=True)


@pytest.mark.parametrize("bad", ["the first id past the real rows", "negative"])
def test_a_bad_id_raises_as_it_does_eagerly(kernels, bad):
    ag.patch()
    conv = gnn.SAGEConv(WIDTH, WIDTH).double().to(kernels)
    step = ag.replay(torch.no_grad()(lambda data: conv(data.x, data.edge_index)))
    *batches, last = stream(kernels)
    for batch in batches:
        step(batch)
    assert counts()["replayed"]
    last.edge_index[0, -1] = -1 if bad == "negative" else last.num_nodes
    with pytest.raises(IndexError, match=r"indices in 'edge_index'|out of bounds"):
        step(last)
    with torch.no_grad():
        torch.testing.assert_close(step(batches[0]), conv(batches[0].x, batches[0].edge_index))


def test_a_search_does_not_see_padded_points(kernels):
    def scenario(wrap):
        step = wrap(lambda data: gnn.knn_graph(data.x, 2).sum())
        with ag.patch():
            return [step(batch) for batch in stream(kernels)]

    assert_eager(scenario, None)


def test_kernels_load_during_the_capture(kernels, monkeypatch):
    record = cuda_graphs.backend.record

    def forgetful(run, device):
        forget_kernels()
        return record(run, device)

    monkeypatch.setattr(cuda_graphs.backend, "record", forgetful)
    assert_padded(training(kernels, lambda: Net("gin"), classify), patched=True)
