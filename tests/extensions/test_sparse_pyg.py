"""What PyG does with a ``SparseTensor``, and what stays as it is without the extension."""

import importlib
from multiprocessing.reduction import ForkingPickler

import pytest
import torch
from torch.testing import assert_close
from torch_geometric import EdgeIndex, loader, nn, typing
from torch_geometric.data import Batch, Data, InMemoryDataset
from torch_geometric.nn.models.dimenet import triplets
from torch_geometric.transforms import ToSparseTensor
from torch_geometric.typing import SparseTensor
from torch_geometric.utils import to_dense_adj, to_undirected

import adaptive_gnn as ag
from tests.support.patched import outputs_and_gradients

NODES = 20


def graph():
    edges = (torch.rand(NODES, NODES) < 0.2).nonzero().t()
    return Data(torch.randn(NODES, 4), edges[:, torch.randperm(edges.shape[1])])


def transposed(edge_index, value=None):
    return SparseTensor.from_edge_index(edge_index, value, (NODES, NODES)).t()


def ran(operator):
    return any(operator in row["operator"] for row in ag.report().to_dict()["operators"])


@pytest.mark.parametrize(
    "make",
    [
        lambda: nn.GCNConv(4, 4),
        lambda: nn.SAGEConv(4, 4, "max"),
        lambda: nn.GATConv(4, 2, 2),
        lambda: nn.ClusterGCNConv(4, 4),
    ],
)
def test_a_layer_gives_what_it_gives_for_the_edges(device, make):
    data, layer = graph().to(device), make().to(device)
    leaves = [data.x.requires_grad_(), *layer.parameters()]
    expected = outputs_and_gradients(lambda: layer(data.x, data.edge_index), leaves)
    ag.patch(strict=True)
    adj_t = transposed(data.edge_index)
    assert_close(outputs_and_gradients(lambda: layer(data.x, adj_t), leaves), expected)
    assert ag.report().accelerated


@pytest.mark.filterwarnings("ignore:.*torch.jit.script")
def test_what_works_without_the_extension_stays():
    data, owners = graph(), (SparseTensor, typing.torch_sparse, ToSparseTensor, torch.Tensor)
    layer, expected = nn.GCNConv(4, 4), ToSparseTensor()(data).adj_t
    before = [dict(vars(owner)) for owner in owners], {*torch.serialization.get_safe_globals()}
    with ag.patch():
        ours = importlib.import_module("torch_sparse").SparseTensor
        assert type(transposed(data.edge_index)) is ours and issubclass(ours, SparseTensor)
        assert not typing.WITH_TORCH_SPARSE
        assert_close(ToSparseTensor()(data).adj_t, expected)
        scripted = torch.jit.script(layer)(data.x, data.edge_index)
        assert_close(scripted, layer(data.x, transposed(data.edge_index)))
        assert not hasattr(data.x, "coo")
    after = [dict(vars(owner)) for owner in owners], {*torch.serialization.get_safe_globals()}
    assert after == before
    with pytest.raises(ImportError):
        transposed(data.edge_index)


@pytest.mark.parametrize("is_weighted", [False, True])
def test_the_transform_s_matrix_has_the_methods(is_weighted):
    data = graph()
    data.edge_weight = torch.rand(data.num_edges) if is_weighted else None
    ag.patch()
    adj_t, expected = ToSparseTensor()(data).adj_t, transposed(data.edge_index, data.edge_weight)
    assert adj_t.clone().to_symmetric().set_diag() == expected.to_symmetric().set_diag()
    assert_close((adj_t.coo(), adj_t.t().coo()), (expected.coo(), expected.t().coo()))
    assert_close(typing.torch_sparse.matmul(adj_t, data.x, "mean"), expected.matmul(data.x, "mean"))


def test_programs_that_probe_for_the_methods_see_none():
    class Measured:
        def sizes(self):
            return "own"

    class Both(torch.Tensor, Measured):
        pass

    ag.patch()
    adj_t = ToSparseTensor()(data := graph()).adj_t
    assert adj_t.nnz() == data.num_edges
    assert not hasattr(adj_t, "coo")
    assert getattr(adj_t, "nnz", None) is None
    assert Both().sizes() == Both.sizes(None) == "own"


@pytest.mark.parametrize("weight", [None, torch.ones(2)])
def test_weights_of_one_are_values(weight):
    ag.patch()
    data = Data(edge_index=torch.tensor([[0, 1], [1, 0]]), edge_weight=weight, num_nodes=2)
    data, expected = ToSparseTensor()(data), [[1, 1]] * 2 if weight is None else [[3, 2], [2, 3]]
    (batch,) = loader.NeighborLoader(data, [-1], batch_size=2)
    for adj_t in (data.adj_t, batch.adj_t):
        assert adj_t.to_symmetric().fill_diag(3).to_dense().tolist() == expected
    if weight is not None:
        with pytest.warns(UserWarning, match="count as no values"):
            assert not data.adj_t.clone().has_value()


def test_nothing_trips_the_compiler():
    """It gets every name that the class lists, and fails on a view of a sparse tensor."""
    ag.patch()
    adj_t = ToSparseTensor()(graph()).adj_t
    assert all(hasattr(torch.Tensor, name) for name in dir(torch.Tensor))
    value = SparseTensor.from_torch_sparse_csr_tensor(adj_t).storage.value()
    assert value._base is None and value.data_ptr() == adj_t.values().data_ptr()


def test_saving_after_the_patch(tmp_path):
    with ag.patch():
        graphs = [Data(d.x, adj_t=transposed(d.edge_index)) for d in (graph(), graph())]
    InMemoryDataset.save(graphs, path := str(tmp_path / "data.pt"))
    expected = [d.adj_t for d in graphs]
    assert torch.load(path, weights_only=False)[0]["adj_t"] == expected
    ag.patch()
    assert torch.load(path, weights_only=True)[0]["adj_t"] == expected


def test_batches_and_processed_datasets(device, tmp_path):
    ag.patch()
    graphs = [Data(d.x, adj_t=transposed(d.edge_index)) for d in (graph(), graph())]
    batch = Batch.from_data_list(graphs).to(device)
    assert batch.adj_t.device() == batch.x.device and batch[1].adj_t.cpu() == graphs[1].adj_t
    assert_close(
        batch.adj_t.to_dense().cpu(), torch.block_diag(*(d.adj_t.to_dense() for d in graphs))
    )
    InMemoryDataset.save(graphs, path := str(tmp_path / "data.pt"))
    (dataset := InMemoryDataset()).load(path)
    assert dataset[1].adj_t == graphs[1].adj_t
    assert torch.load(path, weights_only=True)[0]["adj_t"] == [d.adj_t for d in graphs]
    assert ForkingPickler.loads(ForkingPickler.dumps(graphs[0].adj_t)) == graphs[0].adj_t


def test_triplets_and_edge_index(device):
    ag.patch()
    pairs = (edges := graph().edge_index.to(device)).t().tolist()
    *_, i, j, k, kj, ji = triplets(edges, NODES)
    paths = [(a, b, d) for a, b in pairs for c, d in pairs if b == c and a != d]
    assert sorted(zip(k.tolist(), j.tolist(), i.tolist(), strict=True)) == sorted(paths)
    assert_close((edges[:, kj], edges[:, ji]), (torch.stack([k, j]), torch.stack([j, i])))
    assert EdgeIndex(edges, sparse_size=(NODES, NODES)).to_sparse_tensor() == transposed(edges).t()


def test_pan(device):
    ag.patch(strict=True)
    data, layer = graph().to(device), nn.PANConv(4, 4, 2).to(device)
    out, matrix = layer(data.x, data.edge_index)
    a = to_dense_adj(data.edge_index, max_num_nodes=NODES)[0].t()
    paths = torch.eye(NODES, device=device) / 2 + a / 4 + a @ a / 8
    scale = (paths != 0).sum(1) ** -0.5
    assert_close(out, layer.lin(scale[:, None] * paths * scale @ data.x))
    assert len(nn.PANPooling(4).to(device)(out, matrix)[0]) == NODES // 2 and ran("sum")


@pytest.mark.parametrize("form", ["SparseTensor", "CSR"])
def test_loaders_on_a_matrix(form):
    ag.patch()
    data = graph()
    data.edge_weight, data.n_id = torch.rand(data.num_edges), torch.arange(NODES)
    adj_t = transposed(data.edge_index, data.edge_weight)
    whole, data, roots = adj_t.to_dense(), ToSparseTensor()(data), torch.tensor([3, 8])
    data.adj_t = adj_t if form == "SparseTensor" else data.adj_t

    ((_, nodes, block),) = loader.NeighborSampler(data.adj_t, [-1], roots, batch_size=2)
    assert_close(block.adj_t.to_dense(), whole[roots][:, nodes])
    (batch,) = loader.NeighborLoader(data, [-1], input_nodes=roots, batch_size=2)
    assert_close(batch.adj_t.to_dense()[:2], whole[roots][:, batch.n_id])
    (batch,) = loader.ShaDowKHopSampler(data, 2, 2, roots, batch_size=2)
    is_together = batch.batch[:, None] == batch.batch
    assert_close(batch.adj_t.to_dense(), whole[batch.n_id][:, batch.n_id] * is_together)
    assert ran("torch_sparse sample") and ran("ShaDow")


def test_the_old_neighbor_sampler_in_a_worker():
    ag.patch()
    edges = graph().edge_index
    for count, nodes, hops in loader.NeighborSampler(edges, [2, 2], batch_size=10, num_workers=1):
        assert hops[1].size[1] == count == 10
        for hop in hops:
            assert_close(nodes[hop.edge_index], edges[:, hop.e_id])
            assert hop.edge_index[1].bincount().max() == 2
    assert ran("NeighborSampler")


def planted(size=50, clusters=8):
    """Nine edges in ten stay inside a cluster."""
    count = size * clusters
    src = torch.arange(count).repeat(6)
    near = src // size * size + torch.randint(size, src.shape)
    dst = near.where(torch.rand(len(src)) < 0.9, torch.randint(count, src.shape))
    names = torch.randperm(count)
    return names[torch.stack([src, dst])], names.argsort() // size


@pytest.mark.parametrize("recursive", [False, True])
@pytest.mark.parametrize("is_simple", [False, True])
def test_metis_finds_planted_clusters(recursive, is_simple):
    ag.patch(strict=True)
    edges, _ = planted()
    edges = to_undirected(edges[:, edges[0] != edges[1]]) if is_simple else edges
    parts = loader.ClusterData(Data(edge_index=edges, num_nodes=400), 8, recursive, log=False)
    assert sum(parts[i].num_edges for i in range(8)) > 0.8 * edges.shape[1]
    assert max(parts[i].num_nodes for i in range(8)) <= 55 and ran("METIS")


@pytest.mark.parametrize("num_parts", [1, 2, 9, 10, 25])
@pytest.mark.parametrize("edges", [[[], []], [[3, 4], [3, 4]], [[0, 0, 0, 5], [1, 1, 0, 1]]])
def test_metis_on_awkward_graphs(edges, num_parts):
    ag.patch()
    data = Data(torch.arange(10.0)[:, None], torch.tensor(edges, dtype=torch.int64))
    parts = loader.ClusterData(data, num_parts, log=False)
    (batch,) = loader.ClusterLoader(parts, batch_size=num_parts)
    assert len(parts) == num_parts and sorted(batch.x.flatten().tolist()) == [*range(10)]
    assert sorted(batch.x[batch.edge_index, 0].t().tolist()) == sorted(data.edge_index.t().tolist())
    assert sum(part.num_nodes for part in loader.ClusterLoader(parts)) == 10
    data.edge_index = torch.tensor([[0], [10]])
    with pytest.raises(IndexError, match="id 10"):
        loader.ClusterData(data, num_parts, log=False)


def test_partition_weighs_edges_and_nodes():
    ag.patch()
    ring, weight = torch.arange(40), torch.ones(40).index_fill(0, torch.tensor([7, 27]), 0.01)
    matrix = SparseTensor(row=ring, col=ring.roll(-1), value=weight)
    out, bounds, order = matrix.partition(2, True, weighted=True)
    assert [*range(8, 28)] in order.view(2, 20).tolist() and bounds.tolist() == [0, 20, 40]
    assert out == matrix.permute(order)
    _, bounds, order = matrix.partition(2, node_weight=(loads := torch.where(ring < 4, 9, 1)))
    assert abs(loads[order[: bounds[1]]].sum() - 36) <= 2


def test_cluster_gcn_learns(device):
    ag.patch()
    edges, labels = planted()
    data = Data(torch.eye(8)[labels] + torch.randn(400, 8) / 2, to_undirected(edges), y=labels)
    batches = loader.ClusterLoader(
        loader.ClusterData(data, 16, log=False), batch_size=8, shuffle=True
    )
    layer = nn.ClusterGCNConv(8, 8).to(device)
    optimiser = torch.optim.SGD(layer.parameters(), 2)
    for _ in range(15):
        for batch in batches:
            optimiser.zero_grad()
            out = layer((batch := batch.to(device)).x, batch.edge_index)
            torch.nn.functional.cross_entropy(out, batch.y).backward()
            optimiser.step()
    assert (out.argmax(1) == batch.y).float().mean() > 0.85 and ran("METIS")
