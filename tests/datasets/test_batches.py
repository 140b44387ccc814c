import torch
from torch_geometric.data import Batch, Data

from adaptive_gnn.tools.datasets import GraphData, planted_communities
from adaptive_gnn.tools.datasets.batches import collate, sample


def test_sampling_follows_neighbor_loaders_rules():
    graph = planted_communities(3000, 6)
    indptr, seeds = graph.indptr(), torch.tensor([7, 2999, 0, 42])
    generator = torch.Generator().manual_seed(0)
    nodes, edge_index = sample(indptr, graph.edge_index[0], seeds, (5, 5), generator)

    drawn = list(map(tuple, nodes[edge_index].T.tolist()))
    assert len(set(drawn)) == len(drawn)
    assert set(drawn) <= set(map(tuple, graph.edge_index.T.tolist()))
    assert nodes.tolist() == list(dict.fromkeys([*seeds.tolist(), *(src for src, _ in drawn)]))
    assert (edge_index[1].diff() >= 0).all()

    expanded = int(edge_index[0, edge_index[1] < len(seeds)].max()) + 1
    expected = indptr.diff()[nodes].clamp(max=5)
    expected[expanded:] = 0
    assert torch.equal(edge_index[1].bincount(minlength=len(nodes)), expected)


def test_every_neighbour_is_drawn_equally_often():
    seeds = torch.arange(2000)
    indptr = (torch.arange(2005) * 4).clamp(max=8000)
    sources = torch.arange(2000, 2004).repeat(2000)
    nodes, edge_index = sample(indptr, sources, seeds, (2,), torch.Generator().manual_seed(0))
    assert ((nodes[edge_index[0]].bincount()[2000:] - 1000).abs() < 100).all()


def test_collating_matches_pyg():
    parts = [
        Data(edge_index=torch.tensor([[1, 0], [0, 1]]), num_nodes=2),
        Data(edge_index=torch.empty(2, 0, dtype=torch.int64), num_nodes=1),
        Data(edge_index=torch.tensor([[2, 2, 0], [0, 1, 2]]), num_nodes=4),
    ]
    whole = Batch.from_data_list(parts)
    indptr = GraphData("parts", 7, whole.edge_index).indptr()
    edge_index, batch = collate(whole.edge_index, indptr, whole.ptr, torch.tensor([2, 1, 0]))
    expected = Batch.from_data_list(parts[::-1])
    assert torch.equal(edge_index, expected.edge_index)
    assert torch.equal(batch, expected.batch)
