"""Stock samplers read their arrays on every call, so ours must notice an edit by any route."""

from functools import partial

import numpy as np
import pytest
import torch
from torch_geometric.data import HeteroData
from torch_geometric.loader import LinkNeighborLoader, NeighborLoader, PrefetchLoader
from torch_geometric.nn import Node2Vec
from torch_geometric.sampler import NeighborSampler, NodeSamplerInput

import adaptive_gnn as ag
from adaptive_gnn.planning import sampling_policy
from adaptive_gnn.sampling import derived
from adaptive_gnn_pyg.sampling import prepared
from tests.support.loader_graphs import NEIGHBORS, PINNED_TOO, homogeneous, star

ROUTES = {
    "in place": lambda tensor: tensor,
    ".data": lambda tensor: tensor.data,
    "NumPy": lambda tensor: torch.from_numpy(tensor.numpy()),
    "DLPack": lambda tensor: torch.from_numpy(np.from_dlpack(tensor)),
}
ZEROS = torch.zeros(8, dtype=torch.int64)


@pytest.fixture(params=["small", "large"])
def size(request, monkeypatch):
    if request.param == "large":
        monkeypatch.setattr(sampling_policy, "_QUICKLY_READ", 0)
    return request.param


@pytest.mark.parametrize("route", ROUTES)
def test_shared_weights_are_current_in_each_mini_batch(host, size, route):
    data = star(8, weight=torch.eye(8)[0].clone())
    loader = NeighborLoader(data, [1], ZEROS, weight_attr="weight", is_sorted=True)
    for step, batch in enumerate(loader):
        assert (batch.e_id.tolist(), batch.input_id.tolist()) == ([step // 3], [step])
        ROUTES[route](data.weight).copy_(torch.eye(8)[(step + 1) // 3])
    assert host.calls(NEIGHBORS) == 8


@PINNED_TOO
@pytest.mark.parametrize("options", [{}, {"disjoint": True}, {"subgraph_type": "induced"}], ids=str)
def test_shared_edges_are_current_in_each_mini_batch(site, size, options):
    data = star(1)
    data.num_nodes = 9
    loader = NeighborLoader(data.to(site.home), [1], ZEROS, is_sorted=True, **options)
    row = loader.node_sampler.row  # the data's own memory, if that is on the host
    if site.home != "cpu" and size == "large":
        row = loader.node_sampler.row = row.clone()
    for step, batch in enumerate(loader):
        assert batch.n_id.tolist() == [0, 1 + step // 3]
        row.data.fill_(1 + (step + 1) // 3)
    assert site.calls(NEIGHBORS) == 8


@pytest.mark.parametrize("direction", ["forward", "backward"])
def test_shared_edges_of_several_types(host, size, direction):
    data, way = HeteroData(), 1 if direction == "forward" else -1
    data["a"].num_nodes = data["b"].num_nodes = 4
    edges = data[("a", "to", "b")[::way]].edge_index = torch.tensor([[1], [0]][::way])
    options = {"sample_direction": direction} if way < 0 else {}
    try:
        sampler = NeighborSampler(data, [1], is_sorted=True, **options)
    except TypeError:
        pytest.skip("this PyG samples only forward")
    for source in (1, 2, 3):
        edges.numpy()[int(way < 0)] = source
        out = sampler.sample_from_nodes(NodeSamplerInput(None, ZEROS[:1], input_type="b"))
        assert out.node["a"].tolist() == [source]
    assert host.calls(NEIGHBORS) == 3


def test_an_id_that_is_edited_out_of_range_raises(host, size):
    data = star(1)
    batches = iter(NeighborLoader(data, [1], ZEROS, is_sorted=True))
    next(batches)
    data.edge_index.numpy()[0] = 7
    with pytest.raises(IndexError, match="out of bounds"):
        next(batches)


@PINNED_TOO
def test_times_of_nodes_are_current_and_exact(site, size):
    data = star(2, time=2**60 + torch.tensor([0, 0, 1])).to(site.home)
    for step, batch in enumerate(NeighborLoader(data, [2], ZEROS, time_attr="time")):
        assert batch.n_id.tolist() == [0, 1, 2][: 2 + step % 2]
        data.time.data[0] = 2**60 + (step + 1) % 2
    assert site.calls(NEIGHBORS) == 8


def test_the_samplers_own_copies_are_read_when_an_epoch_begins(site, size, monkeypatch):
    def seeds_only(read, array):
        assert len(array) == 1
        return read(array)

    data = star(8, weight=torch.eye(8)[0].clone()).to(site.home)
    loader = NeighborLoader(data, [1], ZEROS, weight_attr="weight")
    for edge in (3, 5):
        loader.node_sampler.edge_weight.data.copy_(torch.eye(8)[edge])
        batches, built = iter(loader), []
        assert next(batches).e_id.tolist() == [edge]
        with monkeypatch.context() as patch:
            patch.setattr(prepared, "Topology", built.append)
            if size == "large":
                patch.setattr(derived, "_queued", partial(seeds_only, derived._queued))
            assert [batch.e_id.tolist() for batch in batches] == [[edge]] * 7
        assert not built


@pytest.mark.parametrize("are_few", [True, False])
def test_small_arrays_are_read_for_each_mini_batch_if_few_or_shared(host, monkeypatch, are_few):
    monkeypatch.setattr(sampling_policy, "are_quickly_read", lambda entries: are_few)
    for is_shared in (True, False):
        data = star(1)
        data.num_nodes = 3
        loader = NeighborLoader(data, [1], ZEROS, is_sorted=is_shared)
        next(batches := iter(loader))
        loader.node_sampler.row.numpy()[0] = 2
        assert next(batches).n_id.tolist() == [0, 2 if are_few or is_shared else 1]
        assert next(iter(loader)).n_id.tolist() == [0, 2]


def test_new_fan_outs_reach_the_next_mini_batch(site):
    loader = NeighborLoader(star(8).to(site.home), [1], ZEROS)
    for step, batch in enumerate(loader):
        assert (batch.num_edges, batch.input_id.tolist()) == (1 + step // 3, [step])
        loader.node_sampler.num_neighbors = [1 + (step + 1) // 3]
    assert site.calls(NEIGHBORS) == 8


def test_edited_seeds_and_labels_reach_the_next_mini_batch(host):
    links, labels = torch.zeros(2, 8, dtype=torch.int64), torch.zeros(8)
    loader = LinkNeighborLoader(star(8), [0], edge_label_index=links, edge_label=labels)
    for step, batch in enumerate(loader):
        assert (batch.n_id.tolist(), batch.edge_label.tolist()) == ([step // 3], [step // 2])
        for ends in (loader.input_data.row, loader.input_data.col):
            ends.numpy()[:] = (step + 1) // 3
        labels.numpy()[:] = (step + 1) // 2
    assert host.calls(NEIGHBORS) == 8


def test_node2vec_follows_edited_edges(host, size):
    model = Node2Vec(torch.tensor([[0], [1]]), 2, 2, 2, num_nodes=4)
    for target in (1, 2, 3):
        model.col.numpy()[0] = target
        assert next(iter(model.loader()))[0].tolist() == [[0, target]]


@pytest.mark.gpu
def test_pinned_features_may_be_edited_as_soon_as_a_mini_batch_has_arrived():
    data, batches = homogeneous(), []
    with ag.patch(strict=True, sample_on="cuda"):
        for batch in NeighborLoader(data, [2], batch_size=6):
            data.x.add_(1)
            batches.append(batch)
            torch.cuda._sleep(10**7)  # behind which the next gather would lag
    for step, batch in enumerate(batches):
        assert (batch.x[:, 0] - batch.n_id).unique().tolist() == [step]


@pytest.mark.gpu
def test_a_prefetcher_takes_mini_batches_that_are_on_the_gpu_already():
    with ag.patch(strict=True, sample_on="cuda"):
        batches = list(PrefetchLoader(NeighborLoader(homogeneous(), [2], batch_size=6)))
    assert len(batches) == 10
    assert all(torch.equal(batch.x[:, 0].long(), batch.n_id) for batch in batches)
