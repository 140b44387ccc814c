"""Patched PyG and DGL models: our kernels on cached structure, and never on stale structure."""

import gc
from contextlib import nullcontext

import pytest
import torch
import torch.nn.functional as F
import torch_geometric.nn as gnn
from torch.utils.checkpoint import checkpoint
from torch_geometric import EdgeIndex, utils
from torch_geometric.data import Data

import adaptive_gnn as ag
from adaptive_gnn.graph import records
from adaptive_gnn.graph.loops import without_loops
from tests.replay.twins import assert_twins, counts, repeat
from tests.support.patched import NUM_NODES, edge_index, reasons

CALLS = 10
LAYERS = {
    "gcn": lambda: gnn.GCNConv(4, 4),
    "gat": lambda: gnn.GATConv(4, 2, heads=2),
    "sage": lambda: gnn.SAGEConv(4, 4),
    "max": lambda: gnn.SAGEConv(4, 4, aggr="max"),
    "gin": lambda: gnn.GINConv(torch.nn.Linear(4, 4)),
    "gatv2": lambda: gnn.GATv2Conv(4, 2, heads=2),
    "transformer": lambda: gnn.TransformerConv(4, 2, heads=2),
    "gat, dropout": lambda: gnn.GATConv(4, 2, heads=2, dropout=0.4),
    "transformer, dropout": lambda: gnn.TransformerConv(4, 2, heads=2, dropout=0.4),
    "cached": lambda: gnn.GCNConv(4, 4, cached=True),
    "appnp": lambda: gnn.APPNP(2, 0.1),
    "edge": lambda: gnn.EdgeConv(torch.nn.Linear(8, 4), aggr="mean"),
}


def only_on_gpu(place, name, *on_host):
    if place == "cpu" and name not in on_host:
        pytest.skip("left to the GPU, since each emulated kernel costs a compilation")


def new_edges(place):
    return torch.randint(NUM_NODES, edge_index().shape).to(place)


def new_data(place):
    x, y = torch.randn(NUM_NODES, 4), torch.randint(4, (NUM_NODES,))
    return Data(x, edge_index(), y=y).to(place)


def training(layers, forward):
    # At a higher rate, sums over the hub make GIN chaotic, and stock disagrees with itself.
    optimizer = torch.optim.SGD(layers.parameters(), lr=0.005, momentum=0.9)

    def step(*args):
        optimizer.zero_grad()
        loss = forward(*args)
        loss.backward()
        optimizer.step()
        return loss

    return step


def pyg_step(name, place):
    layers = torch.nn.ModuleList([torch.nn.Linear(4, 4), LAYERS[name](), LAYERS[name]()]).to(place)

    def forward(data):
        hidden = layers[1](layers[0](data.x), data.edge_index).tanh()
        return F.cross_entropy(layers[2](hidden, data.edge_index), data.y)

    return training(layers, forward)


@pytest.mark.parametrize("name", LAYERS)
def test_pyg_training_runs_on_our_kernels(kernels, name):
    only_on_gpu(kernels, name, "gcn", "gat", "appnp")

    def scenario(wrap):
        step, data = wrap(pyg_step(name, kernels)), new_data(kernels)
        yield repeat(step, data, times=CALLS)
        before = ag.report()
        yield step(data)
        calls.append(ag.report().accelerated - before.accelerated)
        assert name == "edge" or ag.report().fallbacks == before.fallbacks

    calls = []
    assert_twins(scenario, patched=True)
    assert calls[0] == 0 and calls[1] >= 4


@pytest.mark.parametrize("eager_calls", [0, 1])
def test_a_small_graph_is_sorted_for_a_replay(kernels, eager_calls):
    ag.patch(strict=True)
    layer, data = LAYERS["gcn"]().to(kernels), new_data(kernels)
    infer = torch.no_grad()(lambda: layer(data.x, data.edge_index))
    src, dst = records.lookup_pair(data.edge_index)
    graph = dst.graph(src, NUM_NODES, NUM_NODES)
    repeat(infer, times=eager_calls)
    assert not without_loops(graph).dst.is_sorted
    last = repeat(ag.replay(infer), times=CALLS)[-1]
    assert without_loops(graph).dst.is_sorted
    assert ag.report().replayed
    ag.unpatch()
    torch.testing.assert_close(last, infer())


def test_the_report_counts_replayed_operators_as_eager_ones(kernels):
    ag.patch(strict=True)
    step, data = pyg_step("gcn", kernels), new_data(kernels)
    replayed = ag.replay(step)
    step(data)  # which counts the degrees
    for _ in range(CALLS):
        ag.reset_report()
        replayed(data)
        found = ag.report().accelerated
        ag.reset_report()
        step(data)
        assert found == ag.report().accelerated > 0
    replayed(data)
    assert counts()["replayed"] == 1


EDITS = {
    "x": lambda data: setattr(data, "x", data.x + 1),
    "rebound": lambda data: setattr(data, "edge_index", new_edges(data.x.device)),
    "in place": lambda data: data.edge_index.copy_(new_edges(data.x.device)),
    "through a view": lambda data: data.edge_index[0, :40].fill_(3),
    "untracked": lambda data: data.edge_index.data[0, :40].fill_(3),
}


@pytest.mark.parametrize("edit", EDITS)
@pytest.mark.parametrize("is_argument", [False, True])
def test_a_changed_graph(kernels, edit, is_argument):
    only_on_gpu(kernels, (edit, is_argument), ("rebound", False), ("untracked", True))

    def scenario(wrap):
        train, data = pyg_step("gcn", kernels), new_data(kernels)
        step, args = (wrap(train), [data]) if is_argument else (wrap(lambda: train(data)), [])
        yield repeat(step, *args, times=CALLS)
        EDITS[edit](data)
        yield repeat(step, *args, times=CALLS)

    assert_twins(scenario, captures=2, patched=True)


@pytest.mark.parametrize("name", ["sage", "gcn"])
@pytest.mark.parametrize("source", ["argument", "computed", "edited"])
def test_edges_that_differ_on_every_call(kernels, name, source):
    def scenario(wrap):
        train, data = pyg_step(name, kernels), new_data(kernels)

        def step(edges):
            if source == "computed":
                edges = torch.randint_like(edges, NUM_NODES)
            elif source == "edited":
                edges.add_(torch.randint_like(edges, 2)).remainder_(NUM_NODES)
            return train(Data(data.x, edges, y=data.y))

        step = wrap(step)
        for _ in range(CALLS):
            yield step(new_edges(kernels) if source == "argument" else data.edge_index)

    assert_twins(scenario, patched=True)
    assert ag.report().accelerated and "changes between replays" not in reasons()


@pytest.mark.parametrize("bad", [-1, NUM_NODES])
def test_a_bad_id_in_new_edges_raises_on_every_call(kernels, bad):
    ag.patch()
    step = ag.replay(pyg_step("sage", kernels))
    for i in range(CALLS):
        data = new_data(kernels)
        data.edge_index[i % 2, 5] = bad
        with pytest.raises((IndexError, ValueError), match=str(bad)):
            step(data)
        assert step(new_data(kernels)).isfinite()
    assert counts()["replayed"]


def test_new_edges_are_captured_in_strict_mode(kernels):
    def scenario(wrap):
        if wrap is ag.replay:
            ag.patch(strict=True)
        step = wrap(pyg_step("gcn", kernels))
        return [step(new_data(kernels)) for _ in range(CALLS)]

    assert_twins(scenario)


def test_edges_that_another_replayed_step_edits(kernels):
    def scenario(wrap):
        step, data = wrap(pyg_step("gcn", kernels)), new_data(kernels)
        shift = wrap(lambda: data.edge_index[0].add_(1).remainder_(NUM_NODES).sum())
        yield repeat(shift), repeat(step, data, times=CALLS), shift(), step(data)

    assert_twins(scenario, captures=2, patched=True)


def test_added_loops_that_a_later_caller_edits(kernels):
    def scenario(wrap):
        edges = edge_index(kernels)
        step = wrap(lambda: utils.add_self_loops(edges, num_nodes=NUM_NODES)[0] + 1)
        yield repeat(step, times=CALLS)
        with ag.patch(strict=True) if wrap is ag.replay else nullcontext():
            utils.add_self_loops(edges, num_nodes=NUM_NODES)[0].zero_()
        yield step()

    assert_twins(scenario, patched=True)


def test_structure_that_the_cache_drops_stays_alive(kernels):
    def scenario(wrap):
        step, data = wrap(pyg_step("gcn", kernels)), new_data(kernels)
        yield repeat(step, data, times=CALLS)
        for record in list(records._records.values()):
            for known in list(record.views.values()):
                known.ids._per_row.clear()
                known.derived.clear()
        records._records.clear()
        gc.collect()
        litter = [torch.full((128,), -1, device=kernels) for _ in range(200)]
        yield repeat(step, data), litter[0]

    assert_twins(scenario, patched=True)


def test_patching_and_unpatching(kernels):
    step, data = ag.replay(pyg_step("sage", kernels)), new_data(kernels)
    for switch, is_ours in ((ag.unpatch, False), (ag.patch, True), (ag.unpatch, False)):
        switch()
        repeat(step, data, times=CALLS)
        ag.reset_report()
        step(data)
        assert (counts()["replayed"], ag.report().accelerated > 0) == (1, is_ours)


def test_unpatched_self_loops_run_eagerly(place):
    def scenario(wrap):
        return repeat(wrap(pyg_step("gcn", place)), new_data(place))

    assert_twins(scenario, 0, "a host read")


@pytest.mark.parametrize("form", ["inference mode", "EdgeIndex", "csr", "pooled", "weighted"])
def test_inference(kernels, form):
    def scenario(wrap):
        layer, data = LAYERS["sage" if form == "csr" else "gcn"]().to(kernels), new_data(kernels)
        edges, extra = data.edge_index, ()
        batch = torch.arange(NUM_NODES, device=kernels) // 5
        if form == "EdgeIndex":
            edges = EdgeIndex(edges, sparse_size=(NUM_NODES, NUM_NODES))
        elif form == "csr":
            if kernels == "cpu":
                pytest.skip("the stand-in records dense tensors only")
            edges = (torch.rand(NUM_NODES, NUM_NODES) < 0.2).float().to(kernels).to_sparse_csr()
        elif form == "weighted":
            edges = edges[:, edges[0] != edges[1]]
            extra = (torch.rand(edges.shape[1]).to(kernels),)

        @wrap
        @(torch.inference_mode() if form == "inference mode" else torch.no_grad())
        def step(x):
            out = layer(x, edges, *extra)
            return gnn.global_add_pool(out, batch) if form == "pooled" else out

        for _ in range(CALLS):
            yield step(torch.randn(NUM_NODES, 4).to(kernels))
            for weight in extra:
                weight.data.add_(1)

    assert_twins(scenario, patched=True)
    assert ag.report().accelerated


@pytest.mark.parametrize("form", ["plain", "reentrant", "reentrant, given the edges"])
def test_checkpoints(kernels, form):
    def scenario(wrap):
        layer, edges = LAYERS["gcn"]().to(kernels), edge_index(kernels)
        x = torch.randn(NUM_NODES, 4).to(kernels).requires_grad_()
        block = (layer, x, edges) if "edges" in form else (lambda x: layer(x, edges), x)

        @wrap
        def step():
            x.grad = None
            layer.zero_grad()
            out = checkpoint(*block, use_reentrant=form != "plain", preserve_rng_state=False)
            out.square().sum().backward()

        return [(step(), x.grad, x.data.add_(1).clone()) for _ in range(CALLS)]

    assert_twins(scenario, patched=True)


def test_our_own_operators(kernels):
    def scenario(wrap):
        g = ag.Graph.from_edges(*edge_index(kernels), NUM_NODES)
        step = wrap(lambda x: ag.gspmm(g, "copy", "sum", x))
        for i in range(2 * CALLS):
            yield step(torch.randn(g.num_src, 4).to(kernels))
            if i == CALLS - 1:
                g.plans.clear()
                g.dst._per_row.clear()
                yield step(torch.randn(g.num_src, 4).to(kernels))
                g = ag.Graph.from_edges(*new_edges(kernels), g.num_src)

    assert_twins(scenario, captures=2)


@pytest.mark.parametrize("name", ["gcn", "gat", "sage", "pool", "gin"])
def test_dgl_training_runs_on_our_kernels(kernels, name):
    only_on_gpu(kernels, name, "gcn")
    dgl = pytest.importorskip("tests.support.patched_dgl").dgl
    make = {
        "gcn": lambda: dgl.nn.GraphConv(4, 4),
        "gat": lambda: dgl.nn.GATConv(4, 2, 2),
        "sage": lambda: dgl.nn.SAGEConv(4, 4, "mean"),
        "pool": lambda: dgl.nn.SAGEConv(4, 4, "pool"),
        "gin": lambda: dgl.nn.GINConv(torch.nn.Linear(4, 4)),
    }[name]

    def scenario(wrap):
        device = kernels if wrap is ag.replay else "cpu"
        layers = torch.nn.ModuleList([make(), make()]).to(device)

        def forward(g):
            hidden = layers[0](g, g.ndata["x"]).flatten(1).tanh()
            return layers[1](g, hidden).square().mean() / 100

        g = dgl.graph(tuple(edge_index()), num_nodes=NUM_NODES).add_self_loop().to(device)
        step = wrap(training(layers, forward))
        for change in (
            lambda: g.ndata.update(x=torch.randn(NUM_NODES, 4).to(device)),
            lambda: g.ndata.update(x=g.ndata["x"] + 1),
            lambda: g.add_edges(*torch.tensor([[1, 2], [3, 3]], device=device)),
        ):
            change()
            yield [loss.cpu() for loss in repeat(step, g, times=CALLS)]
        before = ag.report()
        step(g)
        assert ag.report().fallbacks == before.fallbacks
        assert (ag.report().accelerated > before.accelerated) == (wrap is ag.replay)

    assert_twins(scenario, captures=3, patched=True)


def test_unpatched_dgl_runs_eagerly(place):
    dgl = pytest.importorskip("tests.support.patched_dgl").dgl
    if place == "cuda" and not pytest.importorskip("adaptive_gnn_dgl.build").HAS_CUDA:
        pytest.skip("this DGL needs the patch to use a GPU")

    def scenario(wrap):
        g = dgl.graph(tuple(edge_index(place)), num_nodes=NUM_NODES)
        step = wrap(lambda x: dgl.ops.copy_u_sum(g, x))
        return [step(torch.randn(NUM_NODES, 4).to(place)) for _ in range(CALLS)]

    assert_twins(scenario, 0, "call patch() for DGL")
