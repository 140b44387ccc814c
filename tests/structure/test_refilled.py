"""An index that is refilled where PyTorch does not count the write still gives stock's result."""

from importlib import import_module

import pytest
import torch
import torch.distributed as dist
from torch.utils.checkpoint import checkpoint
from torch_geometric import EdgeIndex, nn, utils

import adaptive_gnn as ag
from adaptive_gnn.graph import records
from adaptive_gnn.graph.content import Reading
from adaptive_gnn_torch.stand_ins.scatter import scatter_max
from tests.support.patched import NUM_NODES, edge_index, randn

WIDTH = 4


def through_data(target, source):
    target.data.copy_(source)


def through_dlpack(target, source):
    torch.from_dlpack(target).copy_(source)


def by_cupy(target, source):
    import cupy

    cupy.copyto(cupy.asarray(target), cupy.asarray(source))


def by_triton(target, source):
    from tests.support.triton_copy import copy

    copy[(source.numel(),)](target, source)


def by_a_collective(target, source):
    dist.init_process_group("nccl", store=dist.HashStore(), rank=0, world_size=1)
    try:
        dist.all_gather_into_tensor(target, source)
    finally:
        dist.destroy_process_group()


def by_a_cuda_graph(target, source):
    graph, alias = torch.cuda.CUDAGraph(), target.data
    with torch.cuda.graph(graph):
        alias.copy_(source)
    graph.replay()


def as_csr(edges):
    offsets = torch.linspace(0, edges.shape[1], NUM_NODES + 1, device=edges.device).long()
    values = torch.ones(edges.shape[1], dtype=torch.float64, device=edges.device)
    return torch.sparse_csr_tensor(offsets, edges[0], values, (NUM_NODES, NUM_NODES))


def per_edge(x, edges):
    return torch.linspace(-1, 1, edges.shape[1] * WIDTH).view(-1, WIDTH).to(x)


def network():
    """With state and random draws, which a second attempt would advance."""
    stages = torch.nn.Linear(WIDTH, 2), torch.nn.BatchNorm1d(2), torch.nn.Dropout()
    return torch.nn.Sequential(*stages)


def plainly(layer, x, edges):
    return layer(x, edges[:2])


def with_attributes(layer, x, edges):
    return layer(x, edges[:2], per_edge(x, edges))


def by_the_extension(layer, x, edges):
    if not ag.reporting.strict:
        return scatter_max(x[edges[0]], edges[1], 0, dim_size=NUM_NODES)[0]
    return import_module("torch_scatter").scatter_max(x[edges[0]], edges[1], 0, None, NUM_NODES)[0]


LAYERS = {
    "gcn": (lambda: nn.GCNConv(WIDTH, WIDTH), plainly),
    "sage": (lambda: nn.SAGEConv(WIDTH, WIDTH), plainly),
    "max": (lambda: nn.SAGEConv(WIDTH, WIDTH, "max"), plainly),
    "gin": (lambda: nn.GINConv(network()), plainly),
    "gat": (lambda: nn.GATConv(WIDTH, 2, 2), plainly),
    "gat, dropout": (lambda: nn.GATConv(WIDTH, 2, 2, dropout=0.5), plainly),
    "gat, edges": (lambda: nn.GATConv(WIDTH, 2, 2, edge_dim=WIDTH), with_attributes),
    "transformer": (lambda: nn.TransformerConv(WIDTH, 2, 2), plainly),
    "gine": (lambda: nn.GINEConv(torch.nn.Identity()), with_attributes),
    "appnp": (lambda: nn.APPNP(2, 0.1), plainly),
    "rgcn": (lambda: nn.RGCNConv(WIDTH, WIDTH, NUM_NODES), lambda f, x, e: f(x, e[:2], e[2])),
    "csr": (lambda: nn.SimpleConv(), lambda f, x, e: utils.spmm(as_csr(e), x)),
    "scatter": (nn.SimpleConv, lambda f, x, e: utils.scatter(x[e[0]].sin(), e[1], 0, NUM_NODES)),
    "scatter_max": (nn.SimpleConv, by_the_extension),
    "EdgeIndex": (lambda: nn.SimpleConv(), lambda f, x, e: f(x, EdgeIndex(e[:2]))),
    "checkpoint": (
        lambda: nn.SAGEConv(WIDTH, WIDTH, "max"),
        lambda f, x, e: checkpoint(f, x, e[:2], use_reentrant=False),
    ),
}


def outcomes(name, device, write, wrap=lambda step: step, rows=slice(None)):
    """Of a training step before and after each of two refills. The third row holds edge types."""
    torch.manual_seed(0)
    make, call = LAYERS[name]
    layer, x = make().to(device).double(), randn(NUM_NODES, WIDTH, device=device)
    edges = torch.cat([edge_index(device), edge_index(device)[:1].flip(1)])
    fillings = [torch.randint(NUM_NODES, edges.shape).to(device) for _ in range(2)]

    def step():
        leaf = x.detach().requires_grad_()
        out = call(layer, leaf, edges)
        return out.detach(), *torch.autograd.grad(out.square().sum(), leaf)

    step, found = wrap(step), []
    for filling in (None, *fillings):
        if filling is not None:
            write(edges[rows], filling[rows])
        found += [step() for _ in range(2 if device == "cpu" else 14)]
    return found, layer.state_dict()


def assert_follows(name, device, write, wrap=lambda step: step, rows=slice(None)):
    expected = outcomes(name, device, write, rows=rows)
    with ag.patch(strict=True):
        torch.testing.assert_close(outcomes(name, device, write, wrap, rows), expected)
    assert not torch.allclose(expected[0][0][0], expected[0][-1][0])
    assert ag.report().accelerated


@pytest.mark.filterwarnings("ignore:Sparse")
@pytest.mark.parametrize("name", LAYERS)
def test_every_route(backend, name):
    assert_follows(name, backend, through_data)


def test_the_types_alone(backend):
    assert_follows("rgcn", backend, through_dlpack, rows=slice(2, 3))


@pytest.mark.gpu
@pytest.mark.parametrize("mode", ["eager", "compiled", "replayed"])
@pytest.mark.parametrize(
    "write", [through_data, through_dlpack, by_cupy, by_triton, by_a_collective, by_a_cuda_graph]
)
def test_every_writer(write, mode, monkeypatch):
    if mode == "compiled":
        make, _ = LAYERS["gcn"]
        forward = torch.compile(lambda layer, x, edges: layer(x, edges))

        def call(layer, x, edges):
            return (forward if ag.reporting.strict else type(layer).__call__)(layer, x, edges[:2])

        monkeypatch.setitem(LAYERS, "gcn", (make, call))
    assert_follows("gcn", "cuda", write, ag.replay if mode == "replayed" else lambda step: step)
    assert (mode == "replayed") == bool(ag.report().replayed)


@pytest.mark.parametrize("kind", [nn.GCNConv, nn.GATConv, nn.SAGEConv])
def test_a_refill_may_bring_a_bad_id_or_take_one_away(backend, kind):
    layer, x = kind(WIDTH, WIDTH).to(backend).double(), randn(NUM_NODES, WIDTH, device=backend)
    good = edge_index(backend)
    expected, bad = layer(x, good), good.clone()
    bad[0, 5] = NUM_NODES
    ag.patch(strict=True)
    for first, second in ((good, bad), (bad, good)):
        edges = first.clone()
        for ids in (first, second):
            through_data(edges, ids)
            if ids is bad:
                with pytest.raises(IndexError, match=f"{NUM_NODES}.*out of bounds"):
                    layer(x, edges)
            else:
                torch.testing.assert_close(layer(x, edges), expected)


@pytest.mark.parametrize("name", ["scatter", "segment"])
def test_a_reduction_follows_ids_that_change_its_size_or_become_valid(backend, name):
    def reduce(*given):
        return getattr(utils, name)(*given)

    x = randn(6, WIDTH, device=backend)
    fillings = [[0, 1, 1, 3, 5, 6], [0, 2, 2, 2, 3, 6], [0, 0, 4, 4, 4, 6]]
    if name == "scatter":
        fillings[1][-1] = 9
    fillings = [torch.tensor(ids, device=backend) for ids in fillings]
    expected = [reduce(x, ids) for ids in fillings]
    ag.patch(strict=True)
    for ids, right in zip(fillings, expected, strict=True):
        index = fillings[0].clone()
        reduce(x, index)
        through_data(index, ids)
        torch.testing.assert_close(reduce(x, index), right)
    index = fillings[0].clone()
    index[0] = -1
    with pytest.raises((IndexError, ag.Unsupported)):
        reduce(x, index)
    through_data(index, fillings[2])
    torch.testing.assert_close(reduce(x, index), expected[2])
    assert ag.report().accelerated >= 7


def test_a_layer_starts_before_the_check_is_in(cuda_backend, monkeypatch):
    """Unless the index was found refilled of late, which would waste that work."""
    layer, edges = nn.GCNConv(WIDTH, WIDTH).to(cuda_backend).double(), edge_index(cuda_backend)
    x, started, digests = randn(NUM_NODES, WIDTH, device=cuda_backend), [], Reading.digests
    monkeypatch.setattr(
        Reading, "digests", lambda self: started.append(ag.report().accelerated) or digests(self)
    )

    def starts_early():
        ag.reset_report()
        started.clear()
        layer(x, edges)
        return started[0] > 0

    ag.patch(strict=True)
    assert [starts_early(), starts_early()] == [False, True]
    through_data(edges, edges.flip(0))
    assert [starts_early(), starts_early()] == [True, False]
    assert any(starts_early() for _ in range(70))


@pytest.mark.parametrize("dtype", [torch.int64, torch.int32])
@pytest.mark.parametrize("count", [1, 257, 2047, 2049, 9000])
def test_any_one_change_alters_the_digest_of_its_row(cuda_backend, dtype, count):
    edges = torch.randint(50, (2, count), dtype=dtype).to(cuda_backend)
    before = Reading(edges).digests()
    assert Reading(edges.t().contiguous().t()).digests() == before
    assert [Reading(row).digests()[0] for row in edges] == before
    for position in {0, count // 2, count - 1}:
        edited = edges.clone()
        edited[1, position] += torch.iinfo(dtype).max // 2 + 1
        after = Reading(edited).digests()
        assert after[0] == before[0] and after[1] != before[1]
    if count > 1:
        assert Reading(edges.roll(1, 1)).digests()[0] != before[0]


@pytest.mark.gpu
def test_an_edit_anywhere_in_a_long_index_is_seen():
    index = torch.randint(1000, (2**23 + 77,), device="cuda")
    for position in (0, 2**19 + 1, 2**23 - 1, 2**23 + 76):
        known = records.lookup(index)
        assert records.lookup(index) is known
        index.data[position] += 1
        assert records.lookup(index).ids.values.long().equal(index)


@pytest.mark.parametrize("name", ["add_self_loops", "remove_self_loops"])
def test_derived_edges_belong_to_their_caller(backend, name):
    edges, derive = edge_index(backend), lambda: getattr(utils, name)(edges)[0]
    expected = derive()
    ag.patch(strict=True)
    for _ in range(3):
        derived = derive()
        assert derived.equal(expected) and derived._base is None
        derived.detach_().data.zero_()
        assert records.lookup_pair(derived)[0].ids.highest == 0
    assert records.lookup_pair(derive()) == records.lookup_pair(derive())
