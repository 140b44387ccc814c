import pytest
from torch_geometric import nn, utils

import adaptive_gnn as ag
from adaptive_gnn_pyg import derived
from tests.support.patched import NUM_NODES, assert_same, edge_index, randn


@pytest.fixture(autouse=True)
def uncounted_holders(monkeypatch):
    """As in a PyTorch 2.4 that is built without CUDA."""
    monkeypatch.setattr(derived, "_use_count", None)


def test_a_layer_gets_its_loops_where_holders_cannot_be_counted():
    layer, x, edges = nn.GATConv(8, 4).double(), randn(NUM_NODES, 8), edge_index("cpu")
    assert_same(lambda: layer(x, edges), layer, x)


def test_callers_then_share_no_memory():
    edges = edge_index("cpu")
    expected = utils.add_self_loops(edges)[0]
    with ag.patch(strict=True):
        first, second = utils.add_self_loops(edges)[0], utils.add_self_loops(edges)[0]
        first.zero_()
        assert second.equal(expected) and utils.add_self_loops(edges)[0].equal(expected)
        assert derived.Edges(second).dst is derived.Edges(utils.add_self_loops(edges)[0]).dst
