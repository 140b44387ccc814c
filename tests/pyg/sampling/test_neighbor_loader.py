import pytest
import torch
from torch_geometric import __version__
from torch_geometric.loader import NeighborLoader, NodeLoader
from torch_geometric.sampler import NeighborSampler
from torch_geometric.testing import MyFeatureStore, MyGraphStore

from tests.support.distributions import assert_follows, subset_probabilities
from tests.support.loader_graphs import (
    NEIGHBORS,
    PINNED_TOO,
    assert_consistent,
    assert_equals,
    by_hand,
    heterogeneous,
    homogeneous,
    star,
    stores,
)

KINDS = pytest.mark.parametrize("kind", [None, "a"], ids=["homogeneous", "heterogeneous"])
SEEDS = torch.tensor([3, 0, 7, 7, 29, 11, 4, 2, 9, 21, 15, 1, 28])


def load(site, kind, fanouts, **options):
    data = heterogeneous() if kind else homogeneous()
    inputs = (kind, SEEDS) if kind else SEEDS
    loader = NeighborLoader(data.clone().to(site.home), fanouts, inputs, batch_size=2, **options)
    batches = [site.check(batch) for batch in loader]
    assert len(batches) == len(loader) == site.calls(NEIGHBORS) == 7
    return data, batches


def seeds_of(batch, kind):
    return [(kind, node) for node in SEEDS[stores(batch)[0][kind].input_id].tolist()]


@KINDS
@pytest.mark.parametrize("disjoint", [False, True])
@PINNED_TOO
def test_all_neighbours(site, kind, disjoint):
    data, batches = load(site, kind, [-1, -1], disjoint=disjoint)
    for batch in batches:
        assert_consistent(batch, data)
        assert_equals(batch, by_hand(data, seeds_of(batch, kind), [-1, -1], disjoint))


@KINDS
@pytest.mark.parametrize(
    ("time_attr", "strategy", "fanouts", "given"),
    [
        ("time", "uniform", [-1, -1], False),
        ("time", "last", [2, 1], True),
        ("edge_time", "last", [3, 2], True),
    ],
)
def test_temporal(site, kind, time_attr, strategy, fanouts, given):
    until = torch.randint(60, SEEDS.shape) if given else None
    options = {"time_attr": time_attr, "temporal_strategy": strategy, "input_time": until}
    data, batches = load(site, kind, fanouts, **options)
    until = until if given else stores(data)[0][kind].time[SEEDS]
    for batch in batches:
        times = until[stores(batch)[0][kind].input_id].tolist()
        assert_equals(batch, by_hand(data, seeds_of(batch, kind), fanouts, True, time_attr, times))


@KINDS
@pytest.mark.parametrize("options", [{}, {"replace": True}, {"weight_attr": "edge_weight"}])
def test_each_hop_takes_its_fanout_from_the_new_nodes(site, kind, options):
    data, batches = load(site, kind, [3, 2], shuffle=True, **options)
    visited = torch.cat([stores(batch)[0][kind].input_id for batch in batches])
    assert sorted(visited.tolist()) == list(range(len(SEEDS)))
    for batch in batches:
        assert_consistent(batch, data)
        node_stores, edge_stores = stores(batch)
        for name, store in edge_stores.items():
            target, dst = node_stores[name[2]], stores(data)[1][name].edge_index[1]
            degrees = (dst == target.n_id[:, None]).sum(1)
            fanouts = torch.tensor([3, 2, 0]).repeat_interleave(
                torch.tensor(target.num_sampled_nodes)
            )
            counts = fanouts * (degrees > 0) if "replace" in options else fanouts.minimum(degrees)
            assert store.edge_index[1].bincount(minlength=len(counts)).tolist() == counts.tolist()
            hops = counts.split(target.num_sampled_nodes)[:2]
            assert store.num_sampled_edges == [int(hop.sum()) for hop in hops]


@KINDS
def test_induced(site, kind):
    data, batches = load(site, kind, [2], subgraph_type="induced")
    for batch in batches:
        assert_consistent(batch, data)
        node_stores, edge_stores = stores(batch)
        for name, store in edge_stores.items():
            src, dst = stores(data)[1][name].edge_index
            inside = torch.isin(src, node_stores[name[0]].n_id)
            inside &= torch.isin(dst, node_stores[name[2]].n_id)
            assert store.e_id.unique().tolist() == inside.nonzero()[:, 0].tolist()


def test_bidirectional(site):
    data, batches = load(site, None, [-1], subgraph_type="bidirectional")
    for batch in batches:
        (edges,) = by_hand(data, seeds_of(batch, None), [-1])[1].values()
        pairs = {pair for u, v, _ in edges for pair in [(u, v), (v, u)]}
        assert list(map(tuple, batch.edge_index.flip(0).t().tolist())) == sorted(pairs)


def picks(site, data, fanout, draws=3000, **options):
    seeds = torch.zeros(draws, dtype=torch.long)
    loader = NeighborLoader(data.to(site.home), [fanout], seeds, batch_size=500, **options)
    found = [tuple(sorted(row)) for b in loader for row in b.e_id.view(500, -1).tolist()]
    assert site.calls(NEIGHBORS) > 0
    return found


@pytest.mark.parametrize("replace", [False, True])
@pytest.mark.parametrize("disjoint", [False, True])
def test_weighted_subsets(site, replace, disjoint):
    weights = [0.5, 0.0, 3.0, 1e-30, 1.0]
    options = {"weight_attr": "weight", "replace": replace, "disjoint": disjoint}
    found = picks(site, star(5, weight=torch.tensor(weights)), 2, **options)
    assert_follows(found, subset_probabilities([(weight, 1) for weight in weights], 2, replace))


@pytest.mark.parametrize(
    ("fanout", "expected"), [(2, (1, 3)), (4, (0, 1, 2, 3)), (-1, (0, 1, 2, 3))]
)
def test_edges_of_weight_zero_only_fill_up_as_in_pyg_lib(host, fanout, expected):
    data = star(4, weight=torch.tensor([0, 1e-30, 0, 1e30]))
    assert set(picks(host, data, fanout, 500, weight_attr="weight")) == {expected}


@pytest.mark.parametrize(
    ("strategy", "replace", "allowed"),
    [("uniform", False, [1, 0, 1, 1, 1]), ("last", True, [1, 0, 0, 1, 0])],
)
def test_temporal_subsets(site, strategy, replace, allowed):
    data = star(5, edge_time=torch.tensor([7, 8, 1, 5, 2]))
    options = {"temporal_strategy": strategy, "input_time": torch.full((3000,), 7)}
    found = picks(site, data, 2, time_attr="edge_time", replace=replace, **options)
    assert_follows(found, subset_probabilities([(weight, 1) for weight in allowed], 2, replace))


def test_mini_batches_and_edge_types_draw_independently(site):
    data = heterogeneous()
    for name in [("a", "to", "a"), ("b", "to", "a")]:
        del data[name]
        data[name].edge_index = star(2).edge_index
    seeds = "a", torch.zeros(120, dtype=torch.long)
    loader = NeighborLoader(data.to(site.home), [1], seeds)
    found = [(int(batch["a", "a"].e_id), int(batch["b", "a"].e_id)) for batch in loader]
    assert_follows(found, {(i, j): 0.25 for i in range(2) for j in range(2)})
    assert site.calls(NEIGHBORS) == 120


@PINNED_TOO
def test_feature_and_graph_stores(site):
    data, features, graph = heterogeneous(), MyFeatureStore(), MyGraphStore()
    for kind, store in data.node_items():
        features.put_tensor(store.x, group_name=kind, attr_name="x", index=None)
    for name, store in data.edge_items():
        graph.put_edge_index(store.edge_index.to(site.home), name, "coo", size=store.size())
    loader = NeighborLoader((features, graph), [-1, -1], ("a", SEEDS), batch_size=4)
    for batch in map(site.check, loader):
        nodes, edges = by_hand(data, seeds_of(batch, "a"), [-1, -1])
        for kind, store in batch.node_items():
            assert sorted(store.x[:, 0].tolist()) == sorted(node for _, node in nodes[kind])
        for name, store in batch.edge_items():
            assert sorted(store.e_id.tolist()) == sorted(edge for *_, edge in edges[name])
    assert site.calls(NEIGHBORS) == 4


def test_edge_times_of_a_feature_store(site):
    name, features, graph = ("a", "to", "a"), MyFeatureStore(), MyGraphStore()
    features.put_tensor(torch.arange(6.0), group_name="a", attr_name="x", index=None)
    features.put_tensor(torch.tensor([4, 0, 9, 1, 2]), group_name=name, attr_name="t", index=None)
    graph.put_edge_index(star(5).edge_index.to(site.home), name, "coo", True, (6, 6))
    arguments = (features, graph), [-1], ("a", torch.tensor([0])), torch.tensor([1])
    (batch,) = NeighborLoader(*arguments, time_attr="t")
    assert batch[name].e_id.tolist() == [1, 3]
    with pytest.raises(ValueError, match="time_attr is not an attribute"):
        NeighborLoader(*arguments, time_attr="misspelt")


def test_int32_ids_stay_int32(site):
    data = homogeneous()
    data.edge_index = data.edge_index.int()
    batch = site.check(NeighborLoader(data.clone().to(site.home), [3, 3])([4, 0]))
    assert batch.edge_index.dtype == batch.n_id.dtype == torch.int32
    assert_consistent(batch, data)
    assert site.calls(NEIGHBORS) == 1


@pytest.mark.skipif(__version__.startswith("2.6."), reason="PyG 2.6 samples only forward")
def test_backward_sampling_has_the_weights_and_ids_of_its_own_edge_type(site):
    data = heterogeneous()
    data["b", "to", "a"].edge_index[0] = torch.arange(45) % 2
    data["b", "to", "a"].edge_weight = (torch.arange(45) == 30).float()
    data["a"].edge_weight = torch.ones(30)
    there = data.clone().to(site.home)
    sampler = NeighborSampler(there, [1, 1], weight_attr="edge_weight", sample_direction="backward")
    (batch,) = map(site.check, NodeLoader(there, sampler, ("b", [0] * 9), batch_size=9))
    assert_consistent(batch, data)
    assert batch["b", "to", "a"].e_id.tolist() == [30] * 9
    assert site.calls(NEIGHBORS) == 1
