"""``dropout_path`` and ``RootedRWSubgraph``."""

import pytest
import torch
from torch_geometric import typing, utils
from torch_geometric.data import Data
from torch_geometric.transforms import RootedRWSubgraph

import adaptive_gnn as ag
from adaptive_gnn_pyg.rebinding import lent
from adaptive_gnn_pyg.sampling import walks
from tests.support.distributions import assert_follows
from tests.support.patched import reasons

CHAIN = torch.tensor([[3, 0, 2, 1], [4, 1, 3, 2]])


def copies(edge_index, count):
    size = int(edge_index.max()) + 1
    return (edge_index[:, None] + size * torch.arange(count)[:, None]).flatten(1)


def test_walks_begin_by_edge_and_drop_their_paths(site):
    edges = copies(CHAIN, 3000).to(site.home)
    kept, mask = utils.dropout_path(edges, 0.5, walk_length=2)
    assert torch.equal(kept, edges[:, mask]) and mask.device.type == site.device
    expected = {}
    for bits in range(16):
        begins = [bool(bits >> node & 1) for node in range(4)]
        key = tuple(not any(begins[max(node - 1, 0) : node + 1]) for node in CHAIN[0].tolist())
        expected[key] = expected.get(key, 0) + 1 / 16
    assert_follows(list(map(tuple, mask.view(-1, 4).tolist())), expected)
    assert site.calls("dropout_path walks") == 1


@pytest.mark.parametrize("by_edge", [True, False])
def test_parallel_edges_go_as_in_the_release(host, monkeypatch, by_edge):
    monkeypatch.setattr(walks, "_uses_torch_cluster", lambda original: by_edge)
    monkeypatch.setattr(typing, "WITH_TORCH_CLUSTER", False, raising=False)
    _, mask = utils.dropout_path(copies(torch.tensor([[0, 0], [1, 1]]), 200).int(), 0.3)
    assert (mask[::2] != mask[1::2]).any() == by_edge and mask.any() and not mask.all()


def test_dropout_path_without_walks_and_with_bad_input(host):
    for options in ({"p": 0.0}, {"training": False}, {"p": 1.0, "walk_length": 0}):
        assert utils.dropout_path(CHAIN, **options)[1].all()
    assert utils.dropout_path(CHAIN[:, :0])[0].shape == (2, 0)
    with pytest.raises(ValueError, match="between 0 and 1"):
        utils.dropout_path(CHAIN, 2.0)
    with pytest.raises(IndexError, match="out of bounds"):
        utils.dropout_path(CHAIN, num_nodes=4)
    assert host.calls("dropout_path walks") == 2


def test_rooted_subgraphs_hold_what_the_walks_reach(site):
    data = Data(edge_index=torch.cat([CHAIN, torch.tensor([[0], [5]])], 1), num_nodes=7)
    out = site.check(RootedRWSubgraph(2, repeat=40)(data.clone().to(site.home)))
    reached = [out.n_id[out.n_sub_batch == root].tolist() for root in range(7)]
    assert reached == [[0, 1, 2, 5], [1, 2, 3], [2, 3, 4], [3, 4], [4], [5], [6]]
    assert torch.equal(out.n_id[out.sub_edge_index], data.edge_index[:, out.e_id])
    assert site.calls("RootedRWSubgraph walks") == 1


def test_an_extension_keeps_the_host_unless_strict(monkeypatch):
    def theirs(*arguments):
        raise LookupError("theirs")

    monkeypatch.setattr(typing, "WITH_PYG_LIB", True)
    monkeypatch.setattr(typing, "WITH_TORCH_CLUSTER", True, raising=False)
    with lent(torch.ops.pyg, random_walk=theirs), lent(torch.ops.torch_cluster, random_walk=theirs):
        with ag.patch(), pytest.raises(LookupError):
            utils.dropout_path(CHAIN)
        with ag.patch(strict=True):
            assert not utils.dropout_path(CHAIN, 1.0)[1].any()
    assert reasons().endswith("is installed, and samples on the host")
