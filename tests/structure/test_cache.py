"""A cached graph is used only while its tensor is unchanged."""

import gc
import weakref

import pytest
import torch
from torch_geometric import EdgeIndex, nn, utils

import adaptive_gnn as ag
from adaptive_gnn.device import devices
from adaptive_gnn.graph import records
from tests.support.patched import NUM_NODES, edge_index, randn

EDITS = {
    "in place": lambda edges: edges.copy_(edges.flip(0)),
    "through a view": lambda edges: edges[1, :50].zero_(),
    "set_": lambda edges: edges.set_(edges.flip(0)),
}
HIDDEN_EDITS = {
    "numpy": lambda edges: edges.numpy()[1, :50].fill(0),
    "data": lambda edges: edges.data[0, :50].zero_(),
}


def check_edit(kind, edges, edit):
    device = edges.device
    layer, x = kind(3, 3).to(device).double(), randn(NUM_NODES, 3, device=device)
    with ag.patch(strict=True):
        before = layer(x, edges)
        edit(edges)
        after = layer(x, edges)
    assert ag.report().accelerated > 0
    assert not torch.allclose(before, after)
    torch.testing.assert_close(after, layer(x, edges))


@pytest.mark.parametrize("kind", [nn.GCNConv, nn.GATConv, nn.SAGEConv])
class TestEdits:
    @pytest.mark.parametrize("edit", EDITS)
    def test_tracked(self, backend, kind, edit):
        check_edit(kind, edge_index(backend), EDITS[edit])

    @pytest.mark.parametrize("edit", HIDDEN_EDITS)
    def test_hidden_on_the_cpu(self, kind, edit):
        check_edit(kind, edge_index(), HIDDEN_EDITS[edit])

    def test_in_inference_mode(self, backend, kind):
        with torch.inference_mode():
            check_edit(kind, edge_index(backend), EDITS["in place"])

    @pytest.mark.parametrize("through", ["wrapper", "row", "wrapped"])
    def test_of_an_edge_index_object(self, backend, kind, through):
        plain = edge_index(backend)
        edits = {
            "wrapper": EDITS["in place"],
            "row": EDITS["through a view"],
            "wrapped": lambda _: EDITS["in place"](plain),
        }
        check_edit(kind, EdgeIndex(plain), edits[through])


def test_an_edit_seen_through_an_alias_with_its_own_version(backend):
    index, values = torch.arange(3, device=backend), torch.ones(3, device=backend)
    assert ag.scatter_reduce(values, index.data, "sum").tolist() == [1, 1, 1]
    index.zero_()
    assert ag.scatter_reduce(values, index.data, "sum").tolist() == [3]


@pytest.mark.parametrize("layout", ["csr", "coo"])
def test_a_matrix_rebuilt_on_an_edited_buffer(backend, layout):
    ids = torch.tensor([[0, 1], [0, 1]], device=backend)
    offsets, x = torch.tensor([0, 1, 2], device=backend), torch.eye(2, device=backend)

    def product():
        if layout == "csr":
            return utils.spmm(torch.sparse_csr_tensor(offsets, ids[1], x.sum(0), (2, 2)), x)
        return utils.spmm(torch.sparse_coo_tensor(ids, x.sum(0), (2, 2), is_coalesced=True), x)

    with ag.patch(strict=True):
        assert product().tolist() == [[1, 0], [0, 1]]
        ids[1] = 0
        assert product().tolist() == [[1, 0], [1, 0]]
    # The edit leaves no trace in a COO matrix, so a GPU begins on the old ids and then starts over.
    assert ag.report().accelerated == 2 + (layout == "coo" and not devices.is_on_host(x))


def test_overlapping_windows_do_not_pile_up_but_disjoint_slices_stay():
    index, values = torch.arange(1000) % 7, torch.ones(1000)
    for end in range(900, 1000):
        ag.scatter_reduce(values[:end], index[:end], "sum")
    assert sum(len(storage.views) for storage in records._records.values()) == 2
    first = [records.lookup(part) for part in index.split(20)]
    assert [records.lookup(part) for part in index.split(20)] == first


def test_loops_that_left_for_another_process_are_not_given_again():
    edges = edge_index()
    with ag.patch(strict=True):
        utils.add_self_loops(edges)[0].share_memory_()
        assert not utils.add_self_loops(edges)[0].is_shared()


@pytest.mark.parametrize("transposed", [False, True])
def test_a_known_pair_of_rows_is_still_watched(cuda_backend, transposed):
    edges = edge_index(cuda_backend)
    edges = edges.t().contiguous().t() if transposed else edges
    first = records.lookup_pair(edges)
    assert records.lookup_pair(edges) == first
    assert [known.ids.count for known in records.lookup_pair(edges[:, :9])] == [9, 9]
    edges[1].fill_(3)
    for _ in range(2):
        assert [known.ids.values.tolist() for known in records.lookup_pair(edges)] == edges.tolist()
    edges.data[1, 0] = 4
    assert records.lookup_pair(edges)[1].ids.values[0] == 4


def test_a_stream_of_batches_that_reuse_one_address(device):
    layer, x = nn.GCNConv(3, 3).to(device).double(), randn(NUM_NODES, 3, device=device)
    batches = [edge_index() for _ in range(8)]
    expected = [layer(x, edges.to(device)) for edges in batches]
    with ag.patch(strict=True), torch.no_grad():
        for edges, out in zip(batches, expected, strict=True):
            torch.testing.assert_close(layer(x, edges.to(device, copy=True)), out)
    assert ag.report().accelerated > 0


@pytest.mark.parametrize("kind", [nn.GCNConv, nn.GATConv, nn.SAGEConv])
def test_structure_dies_with_its_tensor_without_the_collector(device, kind):
    layer, x = kind(3, 3).to(device).double(), randn(NUM_NODES, 3, device=device)
    edges = edge_index(device)
    with ag.patch(strict=True):
        gc.disable()
        try:
            layer(x, edges).sum().backward()
            held = [weakref.ref(v.ids) for s in records._records.values() for v in s.views.values()]
            del edges
            assert held
            assert [ids() for ids in held] == [None] * len(held)
        finally:
            gc.enable()


def test_weights_are_never_cached(device):
    layer, x = nn.GCNConv(3, 3).to(device).double(), randn(NUM_NODES, 3, device=device)
    edges = edge_index(device).unique(dim=1)
    weight = torch.rand(edges.shape[1], dtype=torch.float64, device=device)
    with ag.patch(strict=True):
        layer(x, edges, weight)
        weight.data.square_()
        out = layer(x, edges, weight)
    assert ag.report().accelerated > 0
    torch.testing.assert_close(out, layer(x, edges, weight))


def count_waits(run):
    torch.cuda.set_sync_debug_mode("warn")
    try:
        with pytest.warns() as caught:
            run()
            torch.ones(1, device="cuda").item()
    finally:
        torch.cuda.set_sync_debug_mode("default")
    return sum("called a synchronizing" in str(warning.message) for warning in caught) - 1


@pytest.mark.gpu
def test_only_a_new_graph_waits_for_all_queued_work(one_stream):
    x, edges = randn(NUM_NODES, 3, device="cuda"), edge_index("cuda")
    sage, gat = (kind(3, 3).cuda().double() for kind in (nn.SAGEConv, nn.GATConv))
    with ag.patch(strict=True):
        assert count_waits(lambda: sage(x, edges).sum().backward()) == 1
        for _ in range(20):
            gat(x, edges).sum().backward()
        assert count_waits(lambda: [gat(x, edges).sum().backward() for _ in range(70)]) == 0


@pytest.mark.gpu
@pytest.mark.parametrize("kind", [nn.GCNConv, nn.GATConv, nn.SAGEConv])
def test_a_middling_graph_is_taken_over_once_it_is_familiar(kind):
    kind = type("Subclass", (kind,), {})  # which is not served whole
    layer, x = kind(128, 128).cuda().double(), randn(5000, 128, device="cuda")
    edges = torch.randint(5000, (2, 600_000), device="cuda")
    expected = layer(x, edges)
    with ag.patch():
        for _ in range(20):
            layer(x, edges.clone())
        assert ag.report().accelerated == 0
        for _ in range(20):
            torch.testing.assert_close(layer(x, edges), expected)
    assert ag.report().accelerated > 0
