import torch
from torch_geometric.data import Batch, Data

from adaptive_gnn.tools.datasets import GraphData, planted_communities
from benchmarks.minibatches import minibatches


def test_sampled_batches_differ_from_each_other_and_repeat_in_every_run():
    graph = planted_communities(3000, 6)
    tasks = minibatches(graph)
    assert not torch.equal(tasks[0].edge_index, tasks[1].edge_index)
    for task, again in zip(tasks, minibatches(graph), strict=True):
        assert torch.equal(task.edge_index, again.edge_index)
        assert (len(task.y), len(task.x)) == (1024, task.edge_index.max() + 1)
        assert task.edge_index.is_contiguous()
        assert (task.edge_index[1].diff() >= 0).all()
        assert task.edge_index[1].bincount().max() == 10


def test_small_graphs_are_batched_as_pyg_does():
    parts = [
        Data(edge_index=torch.tensor([[1, 0], [0, 1]]), num_nodes=2),
        Data(edge_index=torch.empty(2, 0, dtype=torch.int64), num_nodes=1),
        Data(edge_index=torch.tensor([[2, 2, 0], [0, 1, 2]]), num_nodes=4),
    ]
    whole, by_size = Batch.from_data_list(parts), {part.num_nodes: part for part in parts}
    for task in minibatches(GraphData("parts", 7, whole.edge_index, graph_ptr=whole.ptr)):
        expected = Batch.from_data_list([by_size[size] for size in task.batch.bincount().tolist()])
        assert (len(task.x), len(task.y)) == (7, 3)
        assert torch.equal(task.edge_index, expected.edge_index)
        assert torch.equal(task.batch, expected.batch)
