"""A batch goes to a GPU with one wait, and its edges are not surveyed there."""

import io
import pickle
from contextlib import nullcontext

import pytest
import torch
from torch_geometric import nn
from torch_geometric.data import Batch

import adaptive_gnn as ag
from adaptive_gnn.device import launcher
from adaptive_gnn.graph import records
from adaptive_gnn.planning import policy
from adaptive_gnn_pyg.batching import transfer
from tests.support.batches import assert_identical, molecule, ran, typed

CHECKS = {"bound_ids", "survey_ids"}
"""The kernels that the host waits for before it can start on an index."""


@pytest.fixture
def gpu(cuda_backend, monkeypatch):
    """With the emulator, a batch is sent from the host to the host."""
    if cuda_backend == "cpu":
        monkeypatch.setattr(transfer, "_gpu", torch.device)
    torch.zeros(1, device=cuda_backend)
    return cuda_backend


@pytest.fixture
def checks(monkeypatch):
    names, load = [], launcher.load

    def spy(source, device, *key):
        names.extend(CHECKS.intersection(key))
        return load(source, device, *key)

    spy.cache_clear = load.cache_clear
    monkeypatch.setattr(launcher, "load", spy)
    return names


def batch_of(make=molecule, **options):
    return Batch.from_data_list([make(i) for i in range(8)], **options)


def varied(i):
    graph = molecule(i)
    graph.mask, graph.half = torch.rand(3) > 0.5, torch.randn(i, 1).half()
    graph.name, graph.nothing, graph.parts = str(i), torch.empty(0, 2), {"a": torch.ones(1)}
    return graph


@pytest.mark.parametrize("non_blocking", [False, True])
@pytest.mark.parametrize("make", [varied, typed])
def test_a_batch_arrives_as_in_stock(gpu, make, non_blocking):
    batch = batch_of(make, follow_batch=["edge_attr"])
    batch.turned, batch.count = torch.randn(3, 4).t(), torch.tensor(3)
    batch.learned, batch.again = torch.ones(2, requires_grad=True), batch.y
    expected = batch.clone().to(gpu)
    with ag.patch(strict=True):
        assert batch.to(gpu, non_blocking=non_blocking) is batch
        assert ran("move a batch") == {"checked on the host"}
        assert_identical(batch, expected)
    assert batch.again.data_ptr() != batch.y.data_ptr()


def test_only_the_named_attributes_move(gpu):
    batch = batch_of()
    x, y = batch.x, batch.y
    with ag.patch():
        batch.to(gpu, "x", "edge_index")
    assert batch.y is y and batch.x is not x and torch.equal(batch.x.cpu(), x)


def test_each_tensor_is_its_own(gpu):
    batch = batch_of()
    host, saved = batch.clone(), io.BytesIO()
    with ag.patch():
        sources = list(batch.to_dict().values())
        batch.to(gpu, non_blocking=True)
        for source in sources:
            source.fill_(-1)
        assert all(value._base is None for value in batch.to_dict().values())
        torch.save(batch.y, saved)
        version = batch.y._version
        batch.x.zero_()
        batch.batch.resize_(1000).zero_()
        assert batch.y._version == version and len(saved.getvalue()) < 2000
        assert torch.equal(pickle.loads(pickle.dumps(batch)).edge_index.cpu(), host.edge_index)
        assert torch.equal(batch.edge_attr.cpu(), host.edge_attr)


class Model(torch.nn.Module):
    def __init__(self, kind):
        super().__init__()
        make = {
            "GIN": lambda: nn.GINConv(torch.nn.Linear(3, 3)),
            "GINE": lambda: nn.GINEConv(torch.nn.Linear(3, 3), edge_dim=2),
            "GCN": lambda: nn.GCNConv(3, 3),
            "GAT": lambda: nn.GATConv(3, 3),
        }[kind]
        self.layers, self.kind = torch.nn.ModuleList([make(), make()]), kind

    def embed(self, batch):
        x, more = batch.x, [batch.edge_attr] * (self.kind == "GINE")
        for layer in self.layers:
            x = layer(x, batch.edge_index, *more).tanh()
        return x

    def forward(self, batch):
        x = self.embed(batch)
        return nn.global_mean_pool(x, batch.batch) + nn.global_max_pool(x, batch.batch)


def step(model, batch):
    out = model(batch)
    return out, *torch.autograd.grad(out.square().sum(), list(model.parameters()))


@pytest.mark.parametrize("strict", [False, True])
@pytest.mark.parametrize("kind", ["GIN", "GINE", "GCN", "GAT"])
def test_layers_survey_nothing(gpu, checks, kind, strict):
    model, batch = Model(kind).to(gpu), batch_of()
    as_in_stock = batch.clone().to(gpu)
    expected = step(model, as_in_stock)
    with ag.patch(strict=strict):
        model.embed(batch.to(gpu))
        assert checks == []
        torch.testing.assert_close(step(model, batch), expected, atol=1e-4, rtol=1e-4)
        records.lookup_pair(as_in_stock.edge_index)
        assert "survey_ids" in checks


EDITS = {
    "in place": lambda ids, new: ids.copy_(new),
    "through data": lambda ids, new: ids.data.copy_(new),
    "through DLPack": lambda ids, new: torch.from_dlpack(ids).copy_(new),
    "replaced": lambda ids, new: setattr(ids, "data", new.clone()),
}


@pytest.mark.parametrize("is_used", [False, True])
@pytest.mark.parametrize("edit", EDITS)
def test_later_edits_are_seen(gpu, edit, is_used):
    model, batch = Model("GCN").to(gpu), batch_of()
    edited = batch.clone().to(gpu)
    edited.edge_index, edited.batch = edited.edge_index.flip(1) // 2, edited.batch.flip(0) // 2
    expected = model(edited)
    with ag.patch(), policy.every_size():
        batch.to(gpu)
        if is_used:
            model(batch)
        for name in ("edge_index", "batch"):
            EDITS[edit](batch[name], edited[name])
        torch.testing.assert_close(model(batch), expected, atol=1e-4, rtol=1e-4)
        assert records.extent(batch.batch) == len(expected)


def test_an_edit_in_inference_mode_is_seen(gpu):
    with ag.patch(), torch.inference_mode():
        batch = batch_of().to(gpu)
        assert records.extent(batch.batch) == 8
        batch.batch.clamp_(max=2)
        assert records.extent(batch.batch) == 3


def test_other_views_are_not_taken_for_the_index(gpu):
    views = [lambda e: e[1], lambda e: e[0, 3:], lambda e: e.view(-1), lambda e: e[:, 2]]
    views += [lambda e, n=n: e.view(-1)[n : n + e.shape[1]] for n in (0, 1)]
    with ag.patch():
        for view in views:
            batch = batch_of().to(gpu)
            ids = view(batch.edge_index)
            found = records.lookup(ids).ids
            assert found.values.tolist() == ids.tolist() and found.highest == max(ids.tolist())
        assert records.extent(batch.batch[:3]) is None
        assert records.lookup(batch.batch).ids.ascending


@pytest.mark.parametrize("kind", ["GIN", "GINE", "GAT"])
@pytest.mark.parametrize(
    ("bad", "is_edit"), [(-90, False), (90, False), (2**40, False), (90, True)]
)
def test_a_bad_id_is_named(gpu, kind, bad, is_edit):
    model, batch = Model(kind).to(gpu), batch_of()
    with ag.patch(strict=gpu == "cpu"):
        if is_edit:
            batch.to(gpu)
        batch.edge_index[0, 1] = bad
        with pytest.raises((IndexError, ValueError), match=str(bad)):
            model(batch if is_edit else batch.to(gpu))
    assert torch.ones(1, device=gpu).item() == 1


def test_a_batch_that_is_fetched_ahead_on_another_stream(gpu, checks):
    """That stream could reuse memory of ours while the layers' stream still reads it."""
    model, batch = Model("GCN").to(gpu), batch_of()
    expected, bounds = model.embed(batch.clone().to(gpu)), (batch.edge_index.amax(1) + 1).tolist()
    with ag.patch(strict=True):
        with nullcontext() if gpu == "cpu" else torch.cuda.stream(torch.cuda.Stream()):
            batch.to(gpu)
        record = records.glanced(batch.edge_index)
        assert list(record.bounds) == bounds and record.written.copies.is_cpu
        torch.testing.assert_close(model.embed(batch), expected, atol=1e-4, rtol=1e-4)
    assert checks == []


def test_an_edit_on_the_host_comes_too_late(gpu):
    model, batch = Model("GCN").to(gpu), batch_of()
    expected, on_host = model(batch.clone().to(gpu)), batch.edge_index
    with ag.patch(strict=True):
        batch.to(gpu)
        on_host.fill_(2**30)
        torch.testing.assert_close(model(batch), expected, atol=1e-4, rtol=1e-4)
        assert records.record_of(batch.edge_index).written is not None


@pytest.mark.gpu
@pytest.mark.parametrize("non_blocking", [False, True])
def test_a_pinned_batch_that_is_still_being_filled(non_blocking):
    batch = batch_of().pin_memory()
    edges = batch.edge_index.cuda()
    batch.edge_index.zero_()
    with ag.patch():
        torch.cuda._sleep(2**28)
        batch.edge_index.copy_(edges, non_blocking=True)
        batch.cuda(non_blocking=non_blocking)
        assert torch.cuda.current_stream().query() != non_blocking
        record = records.glanced(batch.edge_index)
    assert torch.equal(batch.edge_index, edges)
    assert record is None if non_blocking else list(record.bounds) == (edges.amax(1) + 1).tolist()


@pytest.mark.gpu
@pytest.mark.parametrize("is_pinned", [False, True])
def test_small_layers_never_wait(is_pinned, one_stream, checks):
    model, batch = Model("GINE").cuda(), batch_of()
    expected = model.embed(batch.clone().cuda())
    with ag.patch():
        model.embed(batch.clone().cuda())
        batch = batch.pin_memory() if is_pinned else batch
        torch.cuda.synchronize()
        checks.clear()
        torch.cuda.set_sync_debug_mode("error")
        try:
            found = model.embed(batch.cuda(non_blocking=True))
        finally:
            torch.cuda.set_sync_debug_mode("default")
    assert checks == []
    torch.testing.assert_close(found, expected, atol=1e-4, rtol=1e-4)


def test_a_batch_that_stays_on_the_host_is_left_alone():
    batch = batch_of()
    x = batch.x
    with ag.patch():
        assert batch.to("cpu").x is x and batch.to(device="meta").x.is_meta
    assert ran("move a batch") == set()
