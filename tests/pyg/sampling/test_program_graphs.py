"""PyG's graphs into sampler programs, and their blocks out."""

import pickle

import pytest
import torch
from torch_geometric import EdgeIndex
from torch_geometric.data import Data, TemporalData

import adaptive_gnn as ag
from adaptive_gnn.sampling import ProgramSampler
from adaptive_gnn.sampling.programs.plan import PASSES
from tests.support.loader_graphs import assert_consistent, heterogeneous, homogeneous
from tests.support.programs import assert_same_blocks
from tests.support.sampling import NODES, on_cpu_kernels

SEEDS = torch.tensor([0, 5, 5, 9, 3])
FANOUTS = {("a", "to", "a"): 1, ("b", "to", "a"): 2, ("a", "to", "b"): -1, ("b", "to", "b"): 3}


def latest(A, frontier, k, time, until):
    return A[:, frontier].select_until(A.edges(time), until).select_top(k, A.edges(time))


def test_every_form_of_a_graph_gives_one_sample(device):
    def sample(g, **options):
        seeds = torch.tensor([0, 59, 7], device=device)
        return list(ProgramSampler(g, seeds, "graphsage", [2, 2], seed=0, **options))

    data = homogeneous().to(device)
    edges = data.edge_index
    expected = sample(ag.Graph.from_edges(*edges, NODES))
    assert_same_blocks(sample(data), expected)
    assert_same_blocks(sample(edges.int(), num_nodes=NODES), expected)
    assert_same_blocks(sample(EdgeIndex(edges, sparse_size=(NODES, NODES))), expected)


def test_a_block_becomes_data_with_the_graphs_attributes(device):
    data, seeds = homogeneous().to(device), SEEDS.to(device)
    given = {"constants": {"time": data.edge_time}, "per_seed": {"until": seeds * 20 + 50}}
    (blocks,) = ProgramSampler(data, seeds, latest, [2, 2], weights=data.edge_weight, **given)
    for block in blocks:
        batch = block.to_pyg()
        assert batch.validate() and batch.num_edges
        assert_consistent(batch, data)
        assert (batch.num_dst, batch.batch_size) == (block.num_dst, 5)
        assert torch.equal(batch.edge_values, batch.edge_weight)
        assert torch.equal(batch.seed_until, seeds[batch.batch] * 20 + 50)
        assert (batch.edge_time <= batch.seed_until[batch.edge_index[1]]).all()
    bare = pickle.loads(pickle.dumps(block)).to_pyg()
    assert bare.x is None and torch.equal(bare.edge_index, batch.edge_index)
    assert "n_id" not in data


def test_events_are_edges():
    data = homogeneous()
    events = TemporalData(*data.edge_index, t=data.edge_time, msg=data.edge_attr[:, None])
    given = {"constants": {"time": events.t}, "per_seed": {"until": SEEDS + 100}}
    ((block,),) = ProgramSampler(events, SEEDS, latest, [2], **given)
    batch = block.to_pyg()
    assert torch.equal(batch.n_id[batch.edge_index], data.edge_index[:, batch.e_id])
    assert torch.equal(batch.t, events.t[batch.e_id])
    assert batch.msg[:, 0].tolist() == batch.e_id.tolist() != []


def test_gradients_reach_the_parameters_through_data():
    w = torch.ones(240, requires_grad=True)
    sampler = ProgramSampler(
        homogeneous(), SEEDS, lambda A, f, _, w: A[:, f].edges(w), [0], parameters={"w": w}
    )
    batch = sampler.sample(torch.tensor([0]))[0].to_pyg()
    batch.edge_values.sum().backward()
    assert w.grad.nonzero()[:, 0].tolist() == batch.e_id.tolist() != []


@pytest.mark.parametrize("name", ["graphsage", "graphsage-weighted"])
def test_a_fan_out_for_each_type_of_edge(device, name):
    data, seeds = heterogeneous().to(device), SEEDS.to(device)
    weights = {key: 1 + values for key, values in data.edge_weight_dict.items()}
    (blocks,) = ProgramSampler(
        data, {"b": seeds[:2], "a": seeds}, name, [FANOUTS] * 2, weights=weights
    )
    for block in blocks:
        batch = block.to_pyg()
        assert_consistent(batch, data)
        assert batch["a"].n_id[: batch["a"].batch_size].tolist() == SEEDS.tolist()
        assert batch["a"].input_id.tolist() == [2, 3, 4, 5, 6]
        assert sum(store.num_dst for store in batch.node_stores) == block.num_dst
        for key, fanout in FANOUTS.items():
            target = batch[key[2]]
            degrees = data[key].edge_index[1].bincount(minlength=30)[target.n_id[: target.num_dst]]
            counts = batch[key].edge_index[1].bincount(minlength=target.num_dst)
            assert torch.equal(counts, degrees if fanout < 0 else degrees.clamp(max=fanout))
            assert torch.equal(batch[key].edge_values, 1 + batch[key].edge_weight)


def test_times_by_type():
    data = heterogeneous()
    given = {"constants": {"time": data.edge_time_dict}, "per_seed": {"until": SEEDS * 4}}
    (blocks,) = ProgramSampler(data, ("a", SEEDS), latest, [3, 3], **given)
    batch = blocks[0].to_pyg()
    assert_consistent(batch, data)
    assert batch.num_edges > 5
    for (source, _, target), store in batch.edge_items():
        src, dst = store.edge_index
        assert torch.equal(batch[source].batch[src], batch[target].batch[dst])
        assert (store.edge_time <= SEEDS[batch[target].batch[dst]] * 4).all()


@pytest.mark.parametrize(
    ("name", "sizes"), [("hgt", [3, {"a": 1, "b": 2, "alone": 0}, 0]), ("graphsage", [FANOUTS] * 2)]
)
def test_passes_groups_and_kernels_keep_a_typed_sample(backend, name, sizes):
    def sample(device, passes, group_size):
        kind = type("Sampler", (ProgramSampler,), {"_passes": passes})
        arguments = data.clone().to(device), ("a", SEEDS.to(device)), name, sizes, 2
        return list(kind(*arguments, seed=4, group_size=group_size))

    data = heterogeneous()
    expected = on_cpu_kernels(lambda cpu: sample(cpu, (), 1))
    assert_same_blocks(sample(backend, PASSES, 3), expected)


def beyond_its_type():
    data = heterogeneous()
    data["a", "to", "b"].edge_index[1, 0] = 17
    return data


@pytest.mark.parametrize(
    ("options", "error", "message"),
    [
        ({"g": [1]}, TypeError, "an edge_index, a Data"),
        ({"g": torch.zeros(3, 4).long()}, ValueError, r"\[2, edges\]"),
        ({"g": torch.zeros(2, 4)}, TypeError, "int32 or int64"),
        ({"g": Data(num_nodes=3)}, ValueError, "no edge_index"),
        ({"g": homogeneous(), "num_nodes": 70}, ValueError, "has 60 nodes"),
        ({"g": beyond_its_type()}, IndexError, "17"),
        ({"seeds": SEEDS}, TypeError, r"\(type, ids\)"),
        ({"seeds": ("c", SEEDS)}, ValueError, "node types are"),
        ({"seeds": ("alone", SEEDS)}, IndexError, "seeds holds"),
        ({"sizes": [{"a": 1}]}, ValueError, "lacks the node types"),
        ({"program": "graphsage", "sizes": [{"to": 1}]}, ValueError, "edge types are"),
        ({"weights": dict.fromkeys(FANOUTS, torch.ones(50))}, ValueError, "45 rows"),
        (
            {"constants": {"t": heterogeneous().time_dict | {"alone": torch.ones(3)}}},
            ValueError,
            "one dtype",
        ),
    ],
)
def test_bad_input(options, error, message):
    good = {"g": heterogeneous(), "seeds": ("a", SEEDS), "program": "hgt", "sizes": [2]}
    with pytest.raises(error, match=message):
        ProgramSampler(**good | options)
