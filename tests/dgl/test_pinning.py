"""Pinning and ``use_uva=True`` with a DGL that has no CUDA."""

import gc
import pickle
from contextlib import nullcontext
from types import SimpleNamespace
from uuid import uuid4

import pytest
import torch
from torch.overrides import _get_current_function_mode

import adaptive_gnn as ag
from tests.support.patched_dgl import dgl, graph, hetero
from tests.support.simulated_pinning import simulated_pinning

loading = dgl.dataloading


@pytest.fixture
def uva(gpu):
    from adaptive_gnn_dgl.build import HAS_CUDA

    if HAS_CUDA:
        pytest.skip("DGL's CUDA build pins by itself")
    simulation = _get_current_function_mode()
    with simulated_pinning(simulation) if simulation else nullcontext(), ag.patch(strict=True):
        yield gpu


def featured(g=None):
    """Each feature is its node's or edge's id."""
    g = g or graph()
    for ntype in g.ntypes:
        g.nodes[ntype].data["x"] = g.nodes(ntype).float()[:, None].repeat(1, 4)
        g.nodes[ntype].data["y"] = g.nodes(ntype).clone()
        g.nodes[ntype].data["odd"] = g.nodes(ntype) % 2 == 1
    for etype in g.etypes:
        g.edges[etype].data["w"] = torch.arange(g.num_edges(etype)).float()
    return g


def check(g, sample):
    """It is on the GPU, with edges of ``g`` and their features."""
    assert sample.device.type == "cuda"
    for u, etype, v in sample.canonical_etypes:
        sources, targets, edges = sample.srcnodes[u], sample.dstnodes[v], sample.edges[etype]
        ids = edges.data[dgl.EID].cpu()
        pairs = zip(
            (sources, targets), sample.edges(etype=etype), g.find_edges(ids, etype), strict=True
        )
        for nodes, ends, expected in pairs:
            own = nodes.data[dgl.NID]
            assert torch.equal(own[ends].cpu(), expected)
            assert torch.equal(nodes.data["x"][:, 0].long(), own.long())
            assert torch.equal(nodes.data["y"], own)
            assert torch.equal(nodes.data["odd"], own % 2 == 1)
        assert edges.data["w"].is_cuda and torch.equal(edges.data["w"].cpu(), ids.float())


def schedules(operator):
    rows = ag.report().to_dict()["operators"]
    return {row["schedule"] for row in rows if row["operator"] == operator}


def test_a_tensor_is_pinned_for_as_long_as_its_handle_says(uva):
    x = torch.arange(4096.0).view(-1, 4)
    handle = dgl.utils.pin_memory_inplace(x)
    assert x.is_pinned()
    rows = torch.tensor([7, 0, 7], dtype=torch.int32, device=uva)
    x[7] = -1
    gathered = dgl.utils.gather_pinned_tensor_rows(x, rows)
    assert gathered.is_cuda and torch.equal(gathered.cpu(), x[[7, 0, 7]])
    dgl.utils.scatter_pinned_tensor_rows(x, rows[:2], torch.full((2, 4), 5.0, device=uva))
    assert x[[0, 1, 7], 0].tolist() == [5, 4, 5] and gathered[0, 0] == -1
    handle.unpin_memory_()
    assert not x.is_pinned()
    handle.pin_memory_()
    assert x.is_pinned()
    del handle
    assert not x.is_pinned()


def test_bad_arguments_raise(uva):
    x, rows = torch.ones(1024, 2), torch.tensor([1, 2], device=uva)
    gather, scatter = dgl.utils.gather_pinned_tensor_rows, dgl.utils.scatter_pinned_tensor_rows
    with pytest.raises(dgl.DGLError, match="must be in pinned memory"):
        gather(x, rows)
    _handle = dgl.utils.pin_memory_inplace(x)
    for call, message in (
        (lambda: gather(x, rows * 1000), "the id 2000"),
        (lambda: gather(x, -rows), "the id -2"),
        (lambda: gather(x, rows.cpu()), "on a GPU"),
        (lambda: scatter(x, rows, torch.ones(3, 2, device=uva)), r"must be .* \[2, 2\]"),
        (lambda: dgl.utils.pin_memory_inplace(rows), "on the CPU"),
        (graph().to(uva).pin_memory_, "must be on CPU"),
    ):
        with pytest.raises(dgl.DGLError, match=message):
            call()


@pytest.mark.skipif(torch.cuda.is_available(), reason="there is a GPU")
def test_pinning_without_a_gpu_says_so():
    with ag.patch(), pytest.raises(dgl.DGLError, match="CUDA"):
        graph().pin_memory_()


def test_a_pinned_graph_answers_where_the_ids_are(uva):
    g, nodes = featured(), torch.tensor([3, 1, 4])
    queries = [
        lambda ids: (g.in_degrees(ids), g.out_degrees(ids)),
        lambda ids: (*g.find_edges(ids), *g.in_edges(ids)),
        lambda ids: (*g.subgraph(ids).edges(), g.subgraph(ids).ndata["x"]),
        lambda ids: [g.edge_subgraph(ids).edata["w"]],
        lambda ids: [g.sample_neighbors(ids, -1).edata["w"].sort().values],
        lambda ids: [g.sample_neighbors(ids, -1, exclude_edges=ids).edata[dgl.EID].sort().values],
        lambda ids: [dgl.sampling.random_walk(g, ids, length=2)[0][:, 0]],
        lambda ids: [dgl.sampling.PinSAGESampler(g, "_N", "_N", 1, 0.5, 2, 2)(ids).nodes()],
    ]
    expected = [query(nodes) for query in queries]
    assert g.pin_memory_() is g and g.is_pinned() and g.ndata["x"].is_pinned()
    assert g.device.type == "cpu"
    for ids in (nodes, nodes.to(uva)):
        for query, wanted in zip(queries, expected, strict=True):
            for a, b in zip(query(ids), wanted, strict=True):
                assert a.device == ids.device and torch.equal(a.cpu(), b)
    assert schedules("sample_neighbors") == schedules("random_walk") == {"cpu", "cuda"}
    assert not pickle.loads(pickle.dumps(g)).is_pinned() and not g.to(uva).is_pinned()
    g.unpin_memory_()
    gc.collect()
    assert not g.is_pinned() and not g.ndata["x"].is_pinned()
    with pytest.raises(dgl.DGLError):
        g.in_degrees(nodes.to(uva))


PREFETCH = {"prefetch_node_feats": ["x"], "prefetch_labels": ["y"], "prefetch_edge_feats": ["w"]}
SAMPLERS = {
    "prefetching": (lambda: loading.NeighborSampler([2, 3], **PREFETCH), "NeighborSampler"),
    "lazy features": (lambda: loading.MultiLayerFullNeighborSampler(2), "NeighborSampler"),
    "weighted": (lambda: loading.NeighborSampler([2], prob="w", **PREFETCH), "NeighborSampler"),
    "labor": (lambda: loading.LaborSampler([2, 2], **PREFETCH), "sample_labors"),
    "shadow": (lambda: loading.ShaDowKHopSampler([2]), "ShaDowKHopSampler"),
}


@pytest.mark.parametrize("name", SAMPLERS)
@pytest.mark.parametrize("seeds_on_gpu", [False, True])
def test_a_loader_samples_on_the_gpu(uva, name, seeds_on_gpu):
    g, (make, operator) = (
        featured(graph(torch.int32 if seeds_on_gpu else torch.int64)),
        SAMPLERS[name],
    )
    seeds = g.nodes().to(uva if seeds_on_gpu else "cpu")
    loader = loading.DataLoader(g, seeds, make(), use_uva=True, batch_size=12, shuffle=True)
    seen = []
    for _, outputs, samples in loader:
        seen += outputs.tolist()
        for sample in samples if isinstance(samples, list) else [samples]:
            check(g, sample)
    assert sorted(seen) == seeds.tolist()
    assert g.is_pinned() and g.ndata["x"].is_cpu
    assert all(where.startswith("cuda") for where in schedules(operator) or ["none"])
    assert name != "prefetching" or schedules(operator) == {"cuda, in groups"}


@pytest.mark.parametrize("sampler", ["prefetching", "weighted", "labor"])
def test_edges_that_would_not_fit_are_read_in_place(uva, sampler, monkeypatch):
    from adaptive_gnn_dgl import pinning, relations

    samples = []
    for fits in (True, False):
        monkeypatch.setattr(pinning.policy, "copies_pinned_edges", lambda *_, fits=fits: fits)
        torch.manual_seed(0)
        dgl.seed(0)
        g = featured()
        loader = loading.DataLoader(
            g, g.nodes(), SAMPLERS[sampler][0](), use_uva=True, batch_size=99
        )
        ((_, _, blocks),) = loader
        check(g, blocks[0])
        samples.append(blocks[0].edata[dgl.EID])
        twin = pinning.twin(g, loader.device)
        assert relations.relation_of(twin._graph).is_converted == fits
        assert g.adj_tensors("csc")[1].is_pinned() != fits
    assert torch.equal(*samples)


def test_a_loader_of_several_types(uva):
    g = featured(hetero())
    sampler = loading.NeighborSampler([2, 2], prefetch_node_feats={"a": ["x"], "b": ["x"]})
    batches = list(loading.DataLoader(g, {"b": g.nodes("b")}, sampler, use_uva=True, batch_size=5))
    for block in (block for *_, blocks in batches for block in blocks):
        check(g, block)
    assert len(batches) == 2 and schedules("NeighborSampler") == {"cuda"}


def test_link_prediction(uva):
    g = featured(dgl.add_reverse_edges(graph(), exclude_self=False))
    count = g.num_edges()
    sampler = loading.as_edge_prediction_sampler(
        loading.NeighborSampler([-1], prefetch_node_feats=["x"]),
        exclude="reverse_id",
        reverse_eids=torch.arange(count, device=uva).roll(count // 2),
        negative_sampler=loading.negative_sampler.Uniform(2),
    )
    edges = torch.arange(20, device=uva)
    for _, pairs, negatives, (block,) in loading.DataLoader(
        g, edges, sampler, device=uva, use_uva=True, batch_size=10
    ):
        check(g, block)
        check(g, pairs)
        assert negatives.device == pairs.device and negatives.num_edges() == 20
        own = pairs.edata[dgl.EID]
        assert not torch.isin(block.edata[dgl.EID] % (count // 2), own).any()
    assert schedules("NeighborSampler") == {"cuda"}


def test_features_are_read_as_they_are_now(uva):
    g = featured()
    sampler = loading.NeighborSampler([2], prefetch_node_feats=["x"])
    batches = iter(loading.DataLoader(g, g.nodes(), sampler, use_uva=True, batch_size=4))
    first = next(batches)[2][0]
    g.ndata["x"].fill_(-1)
    assert (next(batches)[2][0].srcdata["x"] == -1).all() and (first.srcdata["x"] >= 0).all()
    g.ndata["x"] = torch.full((g.num_nodes(), 2), -2.0)
    assert (next(batches)[2][0].srcdata["x"] == -2).all()


def test_a_feature_that_needs_a_gradient_gets_it(uva):
    g = featured()
    x = g.ndata["x"].requires_grad_()
    sampler = loading.NeighborSampler([2], prefetch_node_feats=["x"])
    with ag.patch():
        inputs, _, (block,) = next(iter(loading.DataLoader(g, [3, 4], sampler, use_uva=True)))
        rows = block.srcdata["x"]
    assert rows.is_cuda
    rows.cpu().sum().backward()
    assert x.grad.cpu()[:, 0].nonzero().view(-1).tolist() == sorted(inputs.tolist())
    assert "'x' is gathered on the host: it needs a gradient" in str(ag.report())


@pytest.mark.parametrize("use_uva", [None, True])
def test_sparse_adam_keeps_its_state_in_pinned_memory(uva, use_uva, monkeypatch):
    # DGL lets only the stream wait for a copy that the host then reads.
    event = SimpleNamespace(record=lambda: None, wait=lambda: torch.cuda.synchronize(uva))

    def trained(device, use_uva):
        table = dgl.nn.NodeEmbedding(1024, 4, uuid4().hex, init_func=lambda t: t.fill_(1))
        adam = dgl.optim.SparseAdam([table], lr=0.1, use_uva=use_uva)
        for ids in ([1, 2, 2], [2, 3]):
            adam.zero_grad()
            table(torch.tensor(ids), torch.device(device)).square().sum().backward()
            adam.step()
        assert table.optm_state[1].is_pinned() == (use_uva is not False)
        return table.weight.clone()

    expected = trained("cpu", False)
    assert (expected[1:4] < 1).all()
    monkeypatch.setattr(torch.cuda, "Event", lambda: event)
    torch.testing.assert_close(trained(uva, use_uva), expected)


def test_graphsage_trains(uva):
    g, layer = featured(), dgl.nn.SAGEConv(4, 1, "mean").to(uva)
    sampler = loading.NeighborSampler([-1], prefetch_node_feats=["x"])
    loader = loading.DataLoader(g, g.nodes().to(uva), sampler, uva, use_uva=True, batch_size=16)
    out = torch.cat([layer(block, block.srcdata["x"]) for *_, (block,) in loader])
    out.sum().backward()
    assert layer.fc_neigh.weight.grad.abs().sum() > 0
    torch.testing.assert_close(out, layer(g.to(uva), g.ndata["x"].to(uva)))
