import pytest
import torch

import adaptive_gnn as ag
from adaptive_gnn.sampling.adjacency import Adjacency
from adaptive_gnn.sampling.groups import GroupSampler
from adaptive_gnn.sampling.methods import Method
from adaptive_gnn.sampling.one_hop import sample_hop
from adaptive_gnn.sampling.randomness import Key
from adaptive_gnn.sampling.weights import Weights
from tests.support.sampling import NODES, lumpy_graph

CALLS = [
    lambda g, ids, **options: ag.sampling.sample_neighbors(g, ids, 2, **options),
    lambda g, ids, **options: ag.sampling.random_walk(g, ids, 2, **options),
    lambda g, ids, **options: ag.sampling.NeighborSampler(g, ids, [2], **options),
]
IDS = torch.tensor([0, 1])


@pytest.mark.parametrize("bad", [-1, NODES, 2**40])
def test_ids_out_of_range(backend, bad):
    g, ids = lumpy_graph(backend), torch.tensor([1, bad], device=backend)
    message = rf"holds the id {bad}, but ids must lie in \[0, {NODES}\)"
    for call in CALLS:
        with pytest.raises(IndexError, match=message):
            call(g, ids)
    with pytest.raises(IndexError, match=message):
        GroupSampler(Adjacency.of(g, "in"), [4, 4]).sample(ids[None], Key(0))


@pytest.mark.parametrize("bad", [-0.5, float("nan"), float("inf"), -float("inf")])
@pytest.mark.parametrize("call", CALLS)
def test_impossible_weights(device, call, bad):
    weights = torch.ones(900, device=device)
    weights[417] = bad
    with pytest.raises(ValueError, match=f"weights must be finite and not negative, got {bad}"):
        call(lumpy_graph(device), IDS.to(device), weights=weights)


@pytest.mark.parametrize(
    ("ids", "options", "error", "message"),
    [
        ([0, 1], {}, TypeError, "must be a tensor"),
        (IDS.float(), {}, TypeError, "int32 or int64"),
        (IDS[None], {}, ValueError, "one dimension"),
        (IDS.to("meta"), {}, ag.Unsupported, "is on meta"),
        (IDS, {"weights": torch.ones(899)}, ValueError, "900 rows, one per edge"),
        (IDS, {"weights": torch.ones(900, 1)}, ValueError, "one dimension"),
        (IDS, {"weights": torch.ones(900).long()}, TypeError, "must be float32"),
        (IDS, {"weights": torch.ones(900, device="meta")}, ValueError, "weights is on meta"),
        (IDS, {"weights": "w"}, TypeError, "weights must be a tensor"),
        (IDS, {"seed": 1.5}, TypeError, "seed must be an integer"),
        (IDS, {"seed": 2**64}, ValueError, "64 bits"),
    ],
)
@pytest.mark.parametrize("call", CALLS)
def test_shared_arguments(call, ids, options, error, message):
    with pytest.raises(error, match=message):
        call(lumpy_graph("cpu"), ids, **options)


@pytest.mark.gpu
@pytest.mark.parametrize("call", CALLS)
def test_ids_on_another_device(call):
    with pytest.raises(ValueError, match="is on cpu, but the graph is on cuda"):
        call(lumpy_graph("cuda"), IDS)


@pytest.mark.parametrize(
    ("name", "arguments", "options", "error", "message"),
    [
        ("sample_neighbors", [-2], {}, ValueError, "fanout must be -1"),
        ("sample_neighbors", [2.0], {}, TypeError, "fanout must be an integer"),
        ("random_walk", [-1], {}, ValueError, "length must not be negative"),
        ("random_walk", [2], {"p": 0}, ValueError, "p must lie in"),
        ("random_walk", [2], {"q": float("nan")}, ValueError, "q must lie in"),
        ("random_walk", [2], {"stop_prob": 1.5}, ValueError, r"stop_prob must lie in \[0, 1\]"),
        ("NeighborSampler", [3], {}, TypeError, "an integer for each hop"),
        ("NeighborSampler", [{0: 5, 1: 3}], {}, TypeError, "each hop, got {0: 5, 1: 3}"),
        ("NeighborSampler", [{5, 3}], {}, TypeError, "an integer for each hop"),
        ("NeighborSampler", [[3, -2]], {}, ValueError, "each of fanouts"),
        ("NeighborSampler", [[3], 0], {}, ValueError, "batch_size must be at least 1"),
        ("NeighborSampler", [[3]], {"expand": "old"}, ValueError, "expand must be one of"),
    ],
)
def test_own_arguments(name, arguments, options, error, message):
    with pytest.raises(error, match=message):
        getattr(ag.sampling, name)(lumpy_graph("cpu"), IDS, *arguments, **options)


def test_graphs_of_the_wrong_kind():
    for call in CALLS:
        with pytest.raises(TypeError, match="Graph, got Tensor"):
            call(IDS, IDS)
    for call in CALLS[1:]:
        with pytest.raises(ValueError, match="needs a square graph"):
            call(ag.Graph.from_edges(IDS, IDS, 2, 3), IDS)


def test_parts_that_do_not_belong_together():
    g = lumpy_graph("cpu")
    lists = Adjacency.of(g, "in")
    weights = Weights(lists, torch.ones(900))
    with pytest.raises(ValueError, match="other neighbour lists"):
        sample_hop(Adjacency.of(g, "out"), IDS, 2, Key(0), weights=weights)
    with pytest.raises(ValueError, match="cannot serve"):
        sample_hop(lists, IDS, 2, Key(0), weights=weights, method=Method("floyd"))
    with pytest.raises(ValueError, match="cannot be combined"):
        sample_hop(lists, IDS, 2, Key(0), weights=weights, window=(IDS, IDS))
    with pytest.raises(ValueError, match="fanout must have 2 entries"):
        sample_hop(lists, IDS, IDS[:1], Key(0))
