import pytest
import torch

import adaptive_gnn as ag
from adaptive_gnn.sampling.adjacency import Adjacency
from adaptive_gnn.sampling.subgraphs import induced, induced_by_sets
from tests.support.sampling import lumpy_edges, lumpy_graph


def by_search(owners, among):
    """Both hold (set, node). Returns the places of each edge's ends, and its id."""
    edges = list(enumerate(zip(*(ids.tolist() for ids in lumpy_edges()), strict=True)))
    return [
        (among.index((group, src)), place, edge)
        for place, (group, node) in enumerate(owners)
        for edge, (src, dst) in edges
        if dst == node and (group, src) in among
    ]


def triples(subgraph):
    return list(zip(*(ids.tolist() for ids in subgraph), strict=True))


def ids(values, device):
    return torch.tensor(values, dtype=torch.int64, device=device)


@pytest.mark.parametrize("nodes", [[7, 0, 58, 3, 21, 40], [4, 0, 4], [9, 12], [57], []])
def test_one_set(backend, nodes):
    found = induced(Adjacency.of(lumpy_graph(backend), "in"), ids(nodes, backend))
    pairs = [(0, node) for node in nodes]
    assert triples(found) == by_search(pairs, pairs)


@pytest.mark.parametrize("among", [[30, 0, 2, 11], []])
def test_neighbours_from_another_set(backend, among):
    lists, nodes = Adjacency.of(lumpy_graph(backend), "in"), [5, 0, 8]
    found = induced(lists, ids(nodes, backend), ids(among, backend))
    assert triples(found) == by_search([(0, v) for v in nodes], [(0, u) for u in among])


def test_sets_that_share_nodes_stay_apart(backend):
    sets, nodes = [2, 0, 2, 0, 5, 2, 0, 5, 3], [0, 0, 7, 9, 7, 9, 30, 0, 59]
    lists = Adjacency.of(lumpy_graph(backend), "in")
    found = induced_by_sets(lists, ids(nodes, backend), ids(sets, backend))
    pairs = list(zip(sets, nodes, strict=True))
    assert triples(found) == by_search(pairs, pairs) != []


def test_bad_input():
    nodes = torch.arange(2)
    with pytest.raises(ValueError, match="square"):
        induced(Adjacency.of(ag.Graph.from_edges(nodes, nodes, 2, 3), "in"), nodes)
    with pytest.raises(ValueError, match="sets must have 2 entries"):
        induced_by_sets(Adjacency.of(lumpy_graph("cpu"), "in"), nodes, nodes[:1])
