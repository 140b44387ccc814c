import pytest
import torch

import adaptive_gnn as ag
from adaptive_gnn.sampling.adjacency import Adjacency
from adaptive_gnn.sampling.methods import WEIGHTED_ALGORITHMS, Method
from adaptive_gnn.sampling.randomness import Key
from adaptive_gnn.sampling.walks import walk
from adaptive_gnn.sampling.weights import Weights
from tests.support.distributions import assert_follows, fit, walk_probabilities
from tests.support.sampling import NODES, lumpy_edges, lumpy_graph, lumpy_weights, on_cpu_kernels

ALGORITHMS = ["floyd", *WEIGHTED_ALGORITHMS]

# Directed, with repeated edges and a loop. Node 4 has weights of 0 only, and node 5 no edges.
EDGES = [
    (0, 3, 1), (1, 2, 2e-30), (0, 1, 3), (2, 0, 3e38), (1, 0, 1e-30), (0, 2, 2), (1, 3, 3e-30),
    (2, 1, 2e38), (1, 4, 1e-30), (2, 2, 1e38), (3, 1, 1), (4, 0, 0), (3, 5, 1), (1, 0, 2e-30),
    (0, 5, 0), (3, 2, 1e-30), (2, 3, 1e38),
]  # fmt: skip


def small_walks(device, algorithm, **options):
    """Walks of three steps from node 0, and the edges with the weights that they follow."""
    src, dst, values = (torch.tensor(column, device=device) for column in zip(*EDGES, strict=True))
    relation, edges = Adjacency.of(ag.Graph.from_edges(src, dst), "out"), EDGES
    if algorithm == "floyd":
        edges = [(u, v, 1) for u, v, _ in EDGES]
    else:
        relation = Weights(relation, values)
    options |= {"method": Method(algorithm), "edge_ids": True}
    walks = walk(relation, src.new_zeros(10000), 3, Key(3), **options)
    return list(map(tuple, walks.nodes.tolist())), edges


@pytest.mark.parametrize(
    ("p", "q"), [(1, 1), (0.25, 4), (3, 0.5), (0.1, 0.5), (1e-6, 1e6), (1e6, 1)]
)
@pytest.mark.parametrize("algorithm", ALGORITHMS)
def test_paths_have_their_exact_probabilities(backend, algorithm, p, q):
    paths, edges = small_walks(backend, algorithm, p=p, q=q)
    assert_follows(paths, walk_probabilities(edges, 0, 3, p, q))


def test_the_edge_test_can_be_reversed(backend):
    paths, edges = small_walks(backend, "floyd", q=3, reverse_test=True)
    assert_follows(paths, walk_probabilities(edges, 0, 3, q=3, reverse=True))
    assert fit(paths, walk_probabilities(edges, 0, 3, q=3)) < 1e-4


@pytest.mark.parametrize(("stop", "restart"), [(0.2, 0), ([0, 0.5, 1], 0), (0, 0.3), (0.1, 0.4)])
def test_stops_and_restarts(backend, stop, restart):
    stops, given = (stop, torch.tensor(stop)) if isinstance(stop, list) else ([stop] * 3, stop)
    paths, edges = small_walks(backend, "alias", p=2, stop_prob=given, restart_prob=restart)
    assert_follows(paths, walk_probabilities(edges, 0, 3, 2, stop=stops, restart=restart))


@pytest.mark.parametrize("weighted", [False, True])
def test_the_public_walk_from_a_hub(backend, weighted):
    (src, dst), weights = lumpy_edges(backend), lumpy_weights(backend) if weighted else None
    options = {"weights": weights, "p": 0.5, "q": 2, "stop_prob": 0.1, "seed": 0}
    paths = ag.sampling.random_walk(lumpy_graph(backend), src.new_zeros(20000), 2, **options)
    values = weights.tolist() if weighted else [1] * len(src)
    edges = list(zip(src.tolist(), dst.tolist(), values, strict=True))
    expected = walk_probabilities(edges, 0, 2, 0.5, 2, [0.1, 0.1])
    assert_follows(list(map(tuple, paths.tolist())), expected)


@pytest.mark.parametrize("dead_end", ["pad", "stay"])
@pytest.mark.parametrize("algorithm", ALGORITHMS)
def test_steps_follow_edges_until_a_dead_end(backend, algorithm, dead_end):
    (src, dst), values = lumpy_edges(backend), lumpy_weights(backend)
    values[dst == 3] = 1
    relation = Adjacency.of(lumpy_graph(backend), "out")
    if algorithm == "floyd":
        values.fill_(1)
    else:
        relation = Weights(relation, values)
    starts = torch.arange(150, device=backend) % NODES
    options = {"dead_end": dead_end, "edge_ids": True, "method": Method(algorithm)}
    nodes, ids = walk(relation, starts, 37, Key(0), **options)
    before, after, moved = nodes[:, :-1], nodes[:, 1:], ids >= 0
    assert torch.equal(nodes[:, 0], starts)
    assert torch.equal(moved, torch.isin(before, src[values > 0]))
    assert torch.equal(src[ids[moved]], before[moved])
    assert torch.equal(dst[ids[moved]], after[moved])
    assert (values[ids[moved]] > 0).all()
    assert (~moved).any()
    assert (after[~moved] == (before[~moved] if dead_end == "stay" else -1)).all()


@pytest.mark.parametrize("options", [{}, {"p": 0.3, "q": 2, "stop_prob": 0.02}])
def test_a_seed_gives_the_same_walks_on_every_device(cuda_backend, options):
    def walks(device):
        starts = torch.arange(3000, device=device) % NODES
        return ag.sampling.random_walk(lumpy_graph(device), starts, 33, seed=9, **options).tolist()

    assert walks(cuda_backend) == on_cpu_kernels(walks)


def test_a_metapath_repeats_its_relations(backend):
    def ids(*values):
        return torch.tensor(values, device=backend)

    writes = ag.Graph.from_edges(ids(0, 0, 1), ids(2, 0, 2), 2, 3)
    there, back = Adjacency.of(writes, "out"), Adjacency.of(writes, "in")
    path = [there, Weights(back, ids(3.0, 0.0, 1.0))]
    nodes, edge_ids = walk(path, ids(0).repeat(4000), 3, Key(0), edge_ids=True)
    expected = {
        (0, 0, -1, -1, 1, -1, -1): 1 / 2,
        (0, 2, 0, 0, 0, 0, 1): 3 / 16,
        (0, 2, 0, 2, 0, 0, 0): 3 / 16,
        (0, 2, 1, 2, 0, 2, 2): 1 / 8,
    }
    assert_follows(list(map(tuple, torch.cat([nodes, edge_ids], 1).tolist())), expected)
    assert walk(path, ids(-1, 2), 1, Key(0)).nodes.tolist() == [[-1, -1], [2, -1]]
    assert walk(path, ids(1), 0, Key(0)).nodes.tolist() == [[1]]
    with pytest.raises(ValueError, match="step 0 ends among 3 nodes"):
        walk([there, there], ids(0), 2, Key(0))
    with pytest.raises(ValueError, match="single, square relation, got 2 relations"):
        walk(path, ids(0), 2, Key(0), p=2)
