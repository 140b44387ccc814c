import pytest
import torch

from adaptive_gnn.tools.datasets import SYNTHETIC_GRAPHS, planted_communities, synthetic_graph


@pytest.mark.parametrize("name", SYNTHETIC_GRAPHS)
def test_graphs_are_simple_undirected_and_sorted(name, device):
    graph = synthetic_graph(name, device=device, scale=0.0005)
    src, dst = graph.edge_index
    keys = dst * graph.num_nodes + src
    assert graph.device.type == device
    assert src.min() >= 0 and src.max() < graph.num_nodes
    assert (keys.diff() > 0).all()
    assert (src != dst).all()
    assert torch.equal((src * graph.num_nodes + dst).sort().values, keys)


def test_the_seed_decides_the_graph_and_the_global_generator_is_untouched(device):
    state = torch.get_rng_state()
    first, again, other = (
        synthetic_graph("synthetic-arxiv", device=device, seed=seed, scale=0.01).edge_index
        for seed in (1, 1, 2)
    )
    assert torch.equal(first, again)
    assert not torch.equal(first, other)
    assert torch.equal(torch.get_rng_state(), state)


def test_shuffling_keeps_the_skewed_degrees_and_removes_the_locality():
    ordered = synthetic_graph("synthetic-arxiv", scale=0.25)
    shuffled = synthetic_graph("synthetic-arxiv-shuffled", scale=0.25)
    assert (ordered.num_nodes, ordered.num_edges) == (42_250, 575_000)
    degrees = ordered.indptr().diff()
    assert degrees.max() > 100 * degrees.median()
    assert torch.equal(degrees.sort().values, shuffled.indptr().diff().sort().values)

    def share_nearby(graph):
        return (graph.edge_index.diff(dim=0).abs() < 4096).float().mean()

    assert share_nearby(ordered) > 0.7
    assert share_nearby(shuffled) < 0.25


def test_planted_labels_follow_the_edges():
    graph = planted_communities(2000, 20)
    src, dst = graph.edge_index
    assert graph.num_edges == 40_000
    assert (graph.y[src] == graph.y[dst]).float().mean() > 0.4
    assert graph.y.bincount().tolist() == [250] * 8
    assert (graph.train_mask.int() + graph.val_mask + graph.test_mask == 1).all()


@pytest.mark.parametrize(
    ("make", "message"),
    [
        (lambda: synthetic_graph("arxiv"), "expected one of synthetic-arxiv"),
        (lambda: synthetic_graph("synthetic-arxiv", scale=0), "got 0"),
        (lambda: planted_communities(100, 50), "got 50 for 100 nodes"),
        (lambda: planted_communities(0, 1), "for 0 nodes"),
    ],
)
def test_bad_arguments(make, message):
    with pytest.raises(ValueError, match=message):
        make()
