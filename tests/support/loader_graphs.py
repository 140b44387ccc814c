"""Graphs for PyG's loaders, whose features give away their ids, and a sampler in plain Python."""

import sys

import pytest
import torch
from torch_geometric.data import Data, HeteroData

from adaptive_gnn import patching
from tests.support.sampling import NODES, lumpy_edges

NEIGHBORS = "sample neighbors"
PINNED_TOO = pytest.mark.parametrize("site", ["host", "resident", "pinned"], indirect=True)


def _describe_nodes(store, count):
    store.x = torch.arange(count).float()[:, None].repeat(1, 2)
    store.time = torch.randperm(count)


def _describe_edges(store, edge_index):
    count = edge_index.shape[1]
    store.edge_index, store.edge_attr = edge_index, torch.arange(count)
    store.edge_time, store.edge_weight = torch.randperm(count), torch.rand(count)


def homogeneous(edges=240):
    data = Data()
    _describe_nodes(data, NODES)
    _describe_edges(data, torch.stack(lumpy_edges())[:, :edges])
    return data


def heterogeneous():
    data, sizes = HeteroData(), {"a": 30, "b": 17, "alone": 3}
    for kind, count in sizes.items():
        _describe_nodes(data[kind], count)
    for source, target, count in [("a", "a", 50), ("b", "a", 45), ("a", "b", 40), ("b", "b", 0)]:
        ends = [torch.randint(sizes[kind], (count,)) for kind in (source, target)]
        _describe_edges(data[source, "to", target], torch.stack(ends))
    return data


def star(degree, **attributes):
    """Edge ``i`` runs from node ``i + 1`` to node 0."""
    edge_index = torch.stack([torch.arange(1, degree + 1), torch.zeros(degree, dtype=torch.long)])
    return Data(edge_index=edge_index, num_nodes=degree + 1, **attributes)


def stores(data):
    """Node stores by type, and edge stores by (source, name, target); None if there is one."""
    if isinstance(data, HeteroData):
        return dict(data.node_items()), dict(data.edge_items())
    return {None: data}, {(None, None, None): data}


def by_hand(data, seeds, fanouts, disjoint=False, time_attr=None, times=None):
    """All allowed edges, or the latest ``fanout``. A seed is (type, id).

    Returns the (root, id) of the nodes by type, and the (source, target, id) of the edges.
    """
    node_stores, edge_stores = stores(data)
    nodes, edges = {kind: [] for kind in node_stores}, {name: [] for name in edge_stores}
    for root, (kind, node) in enumerate(seeds):
        nodes[kind].append((root if disjoint else 0, node))
    done = dict.fromkeys(nodes, 0)
    for fanout in fanouts:
        known = {kind: len(found) for kind, found in nodes.items()}
        for name, store in edge_stores.items():
            (source, _, target), (src, dst) = name, store.edge_index.tolist()
            stamps = [0] * len(src)
            if time_attr == "time":
                stamps = node_stores[source].time[src].tolist()
            elif time_attr:
                stamps = store.edge_time.tolist()
            for place in range(done[target], known[target]):
                root, node = nodes[target][place]
                until = times[root] if time_attr else 0
                ids = [e for e, v in enumerate(dst) if v == node and stamps[e] <= until]
                for e in sorted(ids, key=stamps.__getitem__)[-fanout if fanout > 0 else 0 :]:
                    if (root, src[e]) not in nodes[source]:
                        nodes[source].append((root, src[e]))
                    edges[name].append((nodes[source].index((root, src[e])), place, e))
        done = known
    return nodes, edges


def assert_consistent(batch, data):
    """Every edge exists with its id, and all features belong to their nodes and edges."""
    (node_stores, edge_stores), (_, originals) = stores(batch), stores(data)
    for store in node_stores.values():
        assert store.x[:, 0].tolist() == store.n_id.tolist()
    for name, store in edge_stores.items():
        src, dst = store.edge_index.long()
        ends = [node_stores[name[0]].n_id[src].tolist(), node_stores[name[2]].n_id[dst].tolist()]
        assert originals[name].edge_index[:, store.e_id].tolist() == ends
        assert store.edge_attr.tolist() == store.e_id.tolist()


def assert_equals(batch, expected, links=None):
    """``expected`` is from ``by_hand``. PyG counts the roots of a link loader modulo its links."""
    (node_stores, edge_stores), (nodes, edges) = stores(batch), expected
    for kind, store in node_stores.items():
        assert store.n_id.tolist() == [node for _, node in nodes[kind]]
        if "batch" in store:
            assert store.batch.tolist() == [root % (links or 10**9) for root, _ in nodes[kind]]
        assert sum(store.num_sampled_nodes) == len(nodes[kind])
    for name, store in edge_stores.items():
        assert (
            list(zip(*store.edge_index.tolist(), store.e_id.tolist(), strict=True)) == edges[name]
        )
        assert sum(store.num_sampled_edges) == len(edges[name])


def assert_patched_without_kernels(worker):
    """For a spawned worker, before it samples."""
    assert patching.options()["strict"]
    assert "adaptive_gnn.sampling.host.picks" not in sys.modules
