"""A layer neither surveys nor sorts a mini-batch that a GPU has sampled, and yet sees its edits."""

import pytest
import torch
from torch_geometric import nn
from torch_geometric.loader import NeighborLoader
from torch_geometric.utils import scatter, trim_to_layer

import adaptive_gnn as ag
from adaptive_gnn.device import launcher
from adaptive_gnn.graph import records
from adaptive_gnn.graph.ids import Ids
from tests.support.loader_graphs import heterogeneous, homogeneous

SURVEYS = {"bound_ids", "survey_ids"}


@pytest.fixture
def kernels(monkeypatch):
    """The names of those that are asked for."""
    names, load = [], launcher.load

    def noting(write, device, *settings):
        names.extend(settings[:1])
        return load(write, device, *settings)

    noting.cache_clear = load.cache_clear
    monkeypatch.setattr(launcher, "load", noting)
    return names


def sampled(device, graph=homogeneous, seeds=None, strict=True, **options):
    """The patch stays on, since its end forgets all that is known."""
    ag.patch(strict=True)
    batches = iter(NeighborLoader(graph().to(device), [3, 2, 2], seeds, batch_size=5, **options))
    drawn = [next(batches) for _ in range(3)]
    ag.patch(strict=strict)
    ag.reset_report()
    return drawn


def trimmed(conv, batch):
    x, edge_index = batch.x.double() / 50, batch.edge_index
    counts = batch.num_sampled_nodes, batch.num_sampled_edges
    for layer in range(3):
        x, edge_index, _ = trim_to_layer(layer, *counts, x, edge_index)
        x = conv(x, edge_index)
    return x


@pytest.mark.parametrize("strict", [False, True])
@pytest.mark.parametrize("disjoint", [False, True])
def test_trimmed_layers_survey_nothing(cuda_backend, kernels, disjoint, strict):
    conv = nn.SAGEConv(2, 2).to(cuda_backend, torch.float64)
    batches = sampled(cuda_backend, strict=strict, disjoint=disjoint)
    kernels.clear()
    outs = [trimmed(conv, batch) for batch in batches]
    assert not SURVEYS.intersection(kernels)
    unprepared = ag.reporting.operator_calls["sum -> v", "unprepared"].calls
    assert ag.report().accelerated >= 9 if strict else len(kernels) == unprepared == 9
    ag.unpatch()
    torch.testing.assert_close(outs, [trimmed(conv, batch) for batch in batches])


@pytest.mark.parametrize(("graph", "seeds"), [(homogeneous, None), (heterogeneous, "a")])
def test_what_is_handed_over_is_exact(cuda_backend, kernels, monkeypatch, graph, seeds):
    batches = sampled(cuda_backend, graph, seeds)
    monkeypatch.setattr(Ids, "_sort", None)
    kernels.clear()
    for store in (store for batch in batches for store in batch.edge_stores):
        for end in filter(None, torch.tensor(store.num_sampled_edges).cumsum(0).tolist()):
            part = store.edge_index[:, :end]
            for row, known in zip(part, records.lookup_pair(part), strict=True):
                assert known.ids.values.tolist() == row.tolist()
                assert known.ids.highest + 1 == records.glanced(row).bound(row) == row.max() + 1
            assert known.ids.order() is None
            assert row.tolist() == sorted(row.tolist())
    assert not SURVEYS.intersection(kernels)


@pytest.mark.parametrize("is_used_first", [False, True])
@pytest.mark.parametrize("route", [lambda ids: ids, lambda ids: ids.data], ids=["seen", ".data"])
def test_edits_are_seen(cuda_backend, route, is_used_first):
    conv, batch = nn.SAGEConv(2, 2).to(cuda_backend, torch.float64), sampled(cuda_backend)[1]
    if is_used_first:
        trimmed(conv, batch)
    route(batch.edge_index)[:, :2] = batch.edge_index.new_tensor([[0, 1], [4, 3]])
    out = trimmed(conv, batch)
    route(batch.edge_index)[0, 0] = batch.num_nodes
    with pytest.raises(IndexError, match="out of bounds"):
        trimmed(conv, batch)
    ag.unpatch()
    batch.edge_index[0, 0] = 0
    torch.testing.assert_close(out, trimmed(conv, batch))


def test_other_views_are_surveyed(cuda_backend):
    edge_index = sampled(cuda_backend)[1].edge_index
    views = edge_index[0], edge_index[1], edge_index[0, 2:], edge_index[:, 1], edge_index[1, :4]
    for ids in (*views, edge_index.view(-1), edge_index[1, ::2]):
        out = scatter(torch.ones(len(ids), 2, device=cuda_backend), ids)
        assert out[:, 0].tolist() == ids.bincount().tolist()
