import pytest
import torch
from torch_geometric import loader, nn

import adaptive_gnn as ag
from tests.support.loader_graphs import heterogeneous, homogeneous, star


@pytest.mark.parametrize(
    ("options", "error", "message"),
    [
        ({"num_neighbors": [-2]}, ValueError, "got -2"),
        ({"num_neighbors": [1.5]}, TypeError, "got 1.5"),
        ({"num_neighbors": {("a", "b"): [1]}}, ValueError, "must be a list"),
        ({"weight_attr": "wieght"}, KeyError, "wieght"),
        ({"weight_attr": "time"}, ValueError, "must hold 240 weights, got 60"),
        ({"time_attr": "tiem"}, KeyError, "tiem"),
        ({"time_attr": "time", "weight_attr": "edge_weight"}, RuntimeError, "cannot be combined"),
        ({"time_attr": "time", "temporal_strategy": "first"}, RuntimeError, "got 'first'"),
        ({"subgraph_type": "induced", "disjoint": True}, ValueError, "'disjoint' sampling"),
        ({"is_sorted": True}, ValueError, "not sorted by destination"),
    ],
)
def test_bad_options_fail_at_once(host, options, error, message):
    with pytest.raises(error, match=message):
        loader.NeighborLoader(homogeneous(), **{"num_neighbors": [2]} | options)


@pytest.mark.parametrize("weight", [-1.0, float("nan"), float("inf")])
def test_bad_weights(site, weight):
    data = star(2, weight=torch.tensor([1.0, weight])).to(site.home)
    with pytest.raises(ValueError, match="weight_attr must be finite and not negative"):
        loader.NeighborLoader(data, [1], weight_attr="weight")


@pytest.mark.parametrize("bad", [-1, 60])
def test_bad_seeds(site, bad):
    data, ids = homogeneous().to(site.home), torch.tensor([0, bad])
    for run in (
        lambda: list(loader.NeighborLoader(data, [1], ids)),
        lambda: list(loader.NeighborLoader(data, [1], ids, time_attr="time")),
        lambda: list(loader.NeighborLoader(heterogeneous().to(site.home), [1], ("b", ids))),
        lambda: list(loader.LinkNeighborLoader(data, [1], ids[:, None])),
        lambda: loader.ShaDowKHopSampler(data, 1, 1, ids),
        lambda: nn.Node2Vec(data.edge_index, 2, 2, 2, num_nodes=60).sample(ids),
    ):
        with pytest.raises(IndexError, match=f"the id {bad},.*index {bad} is out of bounds"):
            run()


@pytest.mark.parametrize(("side", "bad"), [(0, 60), (1, 10**9), (1, -1)])
def test_bad_edges(site, side, bad):
    data = homogeneous().to(site.home)
    data.edge_index[side, 5] = bad
    for run in (
        lambda: loader.NeighborLoader(data, [1]),
        lambda: loader.GraphSAINTNodeSampler(data, 1),
        lambda: loader.ShaDowKHopSampler(data, 1, 1),
        lambda: nn.Node2Vec(data.edge_index, 2, 2, 2, num_nodes=60),
    ):
        with pytest.raises(IndexError, match=f"edge_index holds the id {bad},"):
            run()


def test_times_of_the_wrong_length(host):
    data = heterogeneous()
    data["alone"].time, data["b", "to", "a"].edge_time = torch.arange(2), torch.arange(50)
    with pytest.raises(ValueError, match="has 2 times for 3 nodes of type 'alone'"):
        loader.NeighborLoader(data, [1], "a", time_attr="time")
    with pytest.raises(ValueError, match="'edge_time' must hold 45 times, got 50"):
        loader.NeighborLoader(data, [1], "a", time_attr="edge_time")


def test_bad_seed_times(host):
    with pytest.raises(RuntimeError, match="give input_time"):
        list(loader.NeighborLoader(homogeneous(), [1], time_attr="edge_time"))
    with pytest.raises(RuntimeError, match="is a float"):
        list(loader.NeighborLoader(homogeneous(), [1], input_time=torch.rand(60), time_attr="time"))


def test_bad_arguments_of_the_other_samplers(host):
    with pytest.raises(ValueError, match="q must lie in"):
        nn.Node2Vec(star(2).edge_index, 2, 2, 2, q=0.0)
    with pytest.raises(ValueError, match="the graph has none"):
        loader.GraphSAINTEdgeSampler(star(0), 2)
    with pytest.raises(ValueError, match="num_steps must be at least 1"):
        loader.GraphSAINTNodeSampler(star(2), 2, num_steps=0, sample_coverage=1)
    with pytest.raises(ValueError, match="depth must not be negative"):
        loader.ShaDowKHopSampler(star(2), -1, 2)


def test_bad_sample_on(monkeypatch):
    with pytest.raises(ValueError, match="got 'gpu'"):
        ag.patch(sample_on="gpu")
    with pytest.raises(TypeError, match="got True"):
        ag.patch(sample_on=True)
    monkeypatch.setattr(torch.cuda, "is_available", lambda: False)
    with ag.patch(sample_on="cuda"), pytest.raises(ag.Unsupported, match="no CUDA device"):
        loader.NeighborLoader(star(2), [1])
