import importlib
import pickle

import pytest
import torch

import adaptive_gnn as ag
from adaptive_gnn.storage import BlockLoader


@pytest.fixture
def pyg():
    return pytest.importorskip("torch_geometric")


def assert_true_to_the_graph(data, case):
    data = data.cpu()
    assert torch.equal(data.x, case.x[data.n_id]) and torch.equal(data.y, case.y[data.n_id])
    edges = torch.stack([case.src, case.dst])
    assert data.num_edges and torch.equal(data.n_id[data.edge_index], edges[:, data.e_id])


def test_data_is_that_of_neighbor_loader(case, pyg, device):
    mask = torch.zeros(6000, dtype=torch.bool).index_fill_(0, torch.arange(3000, 3020), True)
    whole = pyg.data.Data(case.x, torch.stack([case.src, case.dst]), y=case.y)
    with ag.patch():
        (expected,) = pyg.loader.NeighborLoader(whole, [-1, -1], mask, batch_size=20)
    (batch,) = BlockLoader(case.store, mask, [-1, -1], shuffle=False, device=device)
    data = batch.to_pyg()
    assert data.x.device.type == device
    assert_true_to_the_graph(data, case)
    for name, value in expected:
        assert torch.equal(torch.as_tensor(data[name]).cpu(), torch.as_tensor(value)), name


def test_each_framework_needs_its_own_expansion(case):
    for expand, method in (("all", "to_pyg"), ("new", "to_dgl")):
        (batch,) = BlockLoader(case.store, [1], [2, 2], expand=expand)
        with pytest.raises(ValueError, match="expand="):
            getattr(batch, method)()


def test_blocks_give_the_whole_graphs_result(case, device):
    dgl = importlib.import_module("tests.support.patched_dgl").dgl
    seeds, layer = torch.arange(3000, 3020), dgl.nn.SAGEConv(300, 300, "mean")
    graph = dgl.graph((case.src, case.dst), num_nodes=6000)
    expected = layer(graph, layer(graph, case.x))[seeds]
    options = {"shuffle": False, "expand": "all", "device": device}
    (batch,) = BlockLoader(case.store, seeds, [-1, -1], **options)
    with ag.patch():
        inputs, outputs, blocks = batch.to_dgl()
        assert torch.equal(inputs, blocks[0].srcdata[dgl.NID]) and torch.equal(outputs.cpu(), seeds)
        assert torch.equal(blocks[-1].dstdata["label"].cpu(), case.y[seeds])
        h = blocks[0].srcdata["feat"]
        for block in blocks:
            (src, dst), ids = block.edges(), block.edata[dgl.EID].cpu()
            assert torch.equal(block.srcdata[dgl.NID][src].cpu(), case.src[ids])
            assert torch.equal(block.dstdata[dgl.NID][dst].cpu(), case.dst[ids])
            h = layer.to(device)(block, h)
    torch.testing.assert_close(h.cpu(), expected, atol=1e-3, rtol=1e-3)


@pytest.mark.parametrize("workers", [0, 1])
def test_pygs_loaders_read_a_store(case, pyg, workers):
    stores, options = case.store.to_pyg(), {"batch_size": 16, "num_workers": workers}
    pairs = (None, torch.stack([case.src[:20], case.dst[:20]]))
    with ag.patch():
        nodes = list(pyg.loader.NeighborLoader(stores, [3, 2], case.seeds[:20], **options))
        links = list(pyg.loader.LinkNeighborLoader(stores, [2], pairs, **options))
    assert len(nodes) == len(links) == 2
    for data in nodes + links:
        assert_true_to_the_graph(data, case)


def test_the_feature_store(case, pyg):
    features, _ = pickle.loads(pickle.dumps(case.store.to_pyg()))
    assert isinstance(features, pyg.data.FeatureStore)
    for index in (5, slice(7, 90, 40), [9, 9, 2], case.y == 3, torch.tensor(4), []):
        assert torch.equal(features.get_tensor(None, "x", index), case.x[index])
    assert torch.equal(features.get_tensor(None, "y", None), case.y)
    assert features.get_tensor_size(None, "x") == (6000, 300)
    with pytest.raises(KeyError, match="time"):
        features.get_tensor(None, "time", None)
    with pytest.raises(IndexError, match="6000"):
        features.get_tensor(None, "x", torch.tensor([6000]))
    with pytest.raises(TypeError, match="read-only"):
        features.put_tensor(case.x, None, "x", None)


def test_the_graph_store(case, pyg):
    _, graph = case.store.to_pyg()
    src, dst = graph.get_edge_index(None, "coo")
    assert torch.equal(src, case.src) and torch.equal(dst, case.dst)
    rows, offsets = graph.get_edge_index(None, "csc")
    assert torch.equal(offsets.diff(), case.dst.bincount(minlength=6000))
    assert rows[: offsets[1]].sort().values.equal(case.src[case.dst == 0].sort().values)
    with pytest.raises(KeyError):
        graph.get_edge_index(("a", "to", "b"), "coo")
