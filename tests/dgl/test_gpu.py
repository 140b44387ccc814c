"""Graphs on a GPU: mirrored for a DGL without CUDA, and DGL's own for one with it."""

import copy
import gc
import pickle
import weakref

import pytest
import torch
from torch.overrides import _get_current_function_mode

import adaptive_gnn as ag
from adaptive_gnn.device import availability
from adaptive_gnn.planning import policy
from tests.support.patched_dgl import assert_same, batch, dgl, graph, hetero, moved

from adaptive_gnn_dgl import boundary, bypass, relations, segment  # isort: skip
from adaptive_gnn_dgl.build import HAS_CUDA  # isort: skip

without_cuda = pytest.mark.skipif(HAS_CUDA, reason="only a DGL without CUDA is mirrored")


def ids(g, *values):
    return torch.tensor(values, dtype=g.idtype, device=g.device)


def sampled(g):
    return dgl.dataloading.NeighborSampler([-1]).sample(g, ids(g, 5, 3))[2][0]


TRANSFORMS = {
    "graph": lambda g: dgl.graph(g.edges()),
    "graph with a device": lambda g: dgl.graph(([0, 1], [1, 2]), device=g.device),
    "graph from csr": lambda g: dgl.graph(("csr", g.adj_tensors("csr"))),
    "heterograph": lambda g: dgl.heterograph(
        {("a", "x", "b"): g.edges(), ("b", "y", "b"): g.edges()}
    ),
    "create_block": lambda g: dgl.create_block(g.edges()),
    "batch": lambda g: dgl.batch([g, g.reverse(copy_edata=True)]),
    "unbatch": lambda g: dgl.unbatch(dgl.batch([g, g]))[1],
    "slice_batch": lambda g: dgl.slice_batch(dgl.batch([g, g]), 1),
    "add_self_loop": dgl.add_self_loop,
    "remove_self_loop": dgl.remove_self_loop,
    "add_reverse_edges": dgl.add_reverse_edges,
    "remove_edges": lambda g: dgl.remove_edges(g, ids(g, 4, 9), store_ids=True),
    "remove_nodes": lambda g: dgl.remove_nodes(dgl.batch([g, g]), ids(g, 3, 30)),
    "subgraph": lambda g: g.subgraph(g.ndata["x"] > 0),
    "edge_subgraph": lambda g: g.edge_subgraph(ids(g, 7, 2, 50)),
    "in_subgraph": lambda g: g.in_subgraph(ids(g, 3, 1)),
    "khop_in_subgraph": lambda g: g.khop_in_subgraph(1, 1)[0],
    "to_block": lambda g: dgl.to_block(g.in_subgraph(ids(g, 3, 1)), ids(g, 3, 1)),
    "compact_graphs": lambda g: dgl.compact_graphs(g.in_subgraph(ids(g, 1))),
    "sample_neighbors": lambda g: g.sample_neighbors(
        ids(g, 3), -1, exclude_edges=g.edges("eid")[::2]
    ),
    "NeighborSampler": sampled,
    "int": lambda g: g.int(),
    "formats": lambda g: g.formats(["coo", "csc"]),
    "clone": lambda g: g.clone(),
    "deepcopy": copy.deepcopy,
    "pickle": lambda g: pickle.loads(pickle.dumps(g)),
    "to_homogeneous": lambda g: dgl.to_homogeneous(hetero().to(g.device)),
    "edge type": lambda g: hetero().to(g.device)["cb"],
    "edge_type_subgraph": lambda g: hetero().to(g.device).edge_type_subgraph(["ab", "cb"]),
    "knn_graph": lambda g: dgl.knn_graph(g.ndata["x"][:, None], 2, algorithm="kd-tree"),
}
UNORDERED = {"sample_neighbors", "NeighborSampler"}
"""On a GPU, DGL numbers their nodes or edges in another order."""
if HAS_CUDA:
    UNORDERED |= {"to_block", "compact_graphs", "knn_graph", "subgraph", "khop_in_subgraph"}


def contents(g):
    """Every tensor that a graph hands out."""
    tensors = [frame[key] for frame in (*g._node_frames, *g._edge_frames) for key in sorted(frame)]
    for etype in g.canonical_etypes:
        part = g[etype]
        tensors += [*part.edges("all"), part.in_degrees(), part.out_degrees(), part.srcnodes()]
        tensors += [dgl.ops.copy_u_sum(part, part.srcnodes().double()), g.batch_num_edges(etype)]
    return tensors


def featured():
    g = graph()
    g.ndata["x"], g.edata["w"] = torch.randn(g.num_nodes()), torch.randn(g.num_edges())
    return g


@pytest.mark.parametrize("name", TRANSFORMS)
def test_a_transform_gives_the_same_graph_on_the_same_device(gpu, name):
    def run(g):
        result = TRANSFORMS[name](g)
        assert result.device == g.device
        tensors = contents(result)
        if name not in UNORDERED:
            return tensors
        features = [result.edata[key].sort().values for key in sorted(result.edata)]
        return [t.new_tensor(t.shape) for t in tensors], features

    assert_same(run, featured(), device=gpu)


def test_queries_answer_on_the_device(gpu):
    def run(g):
        u, v = g.find_edges(ids(g, 0, 9))
        lists = [g.successors(2), g.predecessors(3), *g.in_edges(v, "all"), *g.out_edges(u)]
        exists = [g.has_edges_between(u, v.flip(0)), g.has_nodes(ids(g, 1, 99))]
        return u, v, [t.sort().values for t in lists], exists, g.edges(order="srcdst")

    assert_same(run, graph(), device=gpu, accelerated=False)


def test_batch_sizes_and_features_come_back_to_the_cpu(gpu):
    g = batch()
    g.ndata["x"] = torch.randn(g.num_nodes())
    with ag.patch():
        back = g.to(gpu).cpu()
        assert back.device == g.device == torch.device("cpu")
        assert all(map(torch.equal, contents(back), contents(g)))


def test_a_graph_on_the_gpu_does_not_follow_the_tensors_it_was_made_from(gpu):
    src, dst = torch.tensor([0, 1]), torch.tensor([1, 2])
    with ag.patch():
        g = dgl.graph((src, dst)).to(gpu)
        dst.zero_()
        assert g.in_degrees().tolist() == g.cpu().in_degrees().tolist() == [0, 1, 1]


def test_mixing_devices_raises(gpu):
    with ag.patch():
        host, g = graph(), graph().to(gpu)
        x = torch.ones(g.num_nodes())
        calls = [
            lambda: dgl.ops.copy_u_sum(g, x),
            lambda: dgl.ops.copy_u_sum(host, x.to(gpu)),
            lambda: g.ndata.update(x=x),
            lambda: g.subgraph(host.nodes()),
            lambda: dgl.graph((g.nodes(), host.nodes())),
        ]
        if not HAS_CUDA:
            calls += [lambda: dgl.batch([g, host]), lambda: g.to("cuda:99")]
        for call in calls:
            with pytest.raises(dgl.DGLError):
                call()


def test_a_second_gpu(gpu, request):
    if not _get_current_function_mode() and torch.cuda.device_count() < 2:
        pytest.skip("needs two GPUs")
    request.addfinalizer(lambda: torch.cuda.set_device(0))  # DGL selects the device it copies to
    with ag.patch():
        first = graph().to("cuda:0")
        second = dgl.add_self_loop(first.to("cuda:1"))
        assert {str(t.device) for t in contents(second)} == {"cuda:1"}
        with pytest.raises(dgl.DGLError):
            dgl.ops.copy_u_sum(second, first.nodes().float())


@pytest.mark.parametrize("graph_on_gpu", [False, True])
def test_the_data_loader_delivers_blocks_to_the_gpu(gpu, graph_on_gpu):
    g, options = featured(), {}
    if _get_current_function_mode():  # it has no streams, and holds in one thread only
        options = dict.fromkeys(
            ("use_prefetch_thread", "use_alternate_streams", "pin_prefetcher"), False
        )
    expected = dgl.ops.copy_u_sum(g, g.ndata["x"])
    with ag.patch(strict=True):
        g = g.to(gpu) if graph_on_gpu else g
        sampler = dgl.dataloading.NeighborSampler([-1], prefetch_node_feats=["x"])
        loader = dgl.dataloading.DataLoader(g, g.nodes(), sampler, gpu, batch_size=10, **options)
        sums = [dgl.ops.copy_u_sum(block, block.srcdata["x"]) for _, _, (block,) in loader]
    assert all(part.is_cuda for part in sums)
    torch.testing.assert_close(torch.cat(sums).cpu(), expected)


def test_a_training_step_neither_waits_for_the_device_nor_copies_to_it(gpu):
    nn, g = dgl.nn, graph(loops=True)
    layers = [nn.GraphConv(9, 9), nn.GATConv(9, 9, 1), nn.SAGEConv(9, 9, "mean")]
    layers += [nn.SAGEConv(9, 9, "pool"), nn.RelGraphConv(9, 9, 3)]
    inputs = (g, layers, torch.randn(g.num_nodes(), 9), torch.randint(3, (g.num_edges(),)))

    def step(g, layers, x, types):
        for layer in layers[:-1]:
            x = layer(g, x).flatten(1)
        nn.AvgPooling()(g, layers[-1](g, x, types)).sum().backward()

    with ag.patch():
        inputs = moved(inputs, gpu)
        for _ in range(15):
            step(*inputs)
        if simulation := _get_current_function_mode():
            simulation.waits, simulation.uploads = [], 0
            step(*inputs)
            assert (simulation.waits, simulation.uploads) == ([], 0)
        else:
            torch.cuda.set_sync_debug_mode("error")
            try:
                step(*inputs)
            finally:
                torch.cuda.set_sync_debug_mode("default")
    assert ag.report().accelerated > 0


def small_calls(g, x):
    nn, outs = dgl.nn, []
    torch.manual_seed(0)
    layers = [nn.GraphConv(4, 4), nn.GATConv(4, 2, 2), nn.GINConv(None, "max")]
    for layer in [*layers, nn.SAGEConv(4, 4, "mean")]:
        outs.append(layer.to(x)(g, x))
    return outs, nn.AvgPooling()(g, x), nn.MaxPooling()(g, x)


@pytest.mark.gpu
@pytest.mark.skipif(not HAS_CUDA, reason="only DGL's CUDA build has kernels to leave a call to")
def test_a_new_small_graph_is_left_to_a_cuda_build_until_it_keeps_coming_back():
    g = dgl.batch([graph(loops=True), graph(loops=True)])
    x = torch.randn(g.num_nodes(), 4, dtype=torch.float64, requires_grad=True)
    fresh = lambda g, x: small_calls(g.cpu().to(x.device), x)  # noqa: E731
    assert_same(fresh, g, x, device="cuda", strict=False, accelerated=False)
    again = lambda g, x: [small_calls(g, x) for _ in range(4)]  # noqa: E731
    assert_same(again, g, x, device="cuda", strict=False)
    assert "mean e -> v" in str(ag.report(details=True))  # the pooling too


@without_cuda
@pytest.mark.filterwarnings("ignore:DGL has no CUDA")
@pytest.mark.parametrize("gpu", ["simulated"], indirect=True)
def test_new_segments_are_not_read_back_while_a_cuda_graph_is_captured(gpu, monkeypatch):
    monkeypatch.setattr(bypass, "HAS_CUDA", True)
    with ag.patch():
        graph().to(gpu)  # from which on DGL's kernels accept tensors on the device
        lengths, x = torch.tensor([2, 1], device=gpu), torch.ones(3, 1, device=gpu)
        monkeypatch.setattr(torch.cuda, "is_current_stream_capturing", lambda: True)
        monkeypatch.setattr(segment, "check_lengths", None)
        for _ in range(policy.USES_THAT_SHOW_REUSE + 2):
            out = dgl.ops.segment_reduce(lengths, x)
    assert out.tolist() == [[2], [1]]


@without_cuda
def test_a_model_keeps_working_after_unpatch_and_warns_that_it_is_slow(gpu, monkeypatch):
    monkeypatch.setattr(boundary, "_labelled_graphs", weakref.WeakValueDictionary())
    g = graph()
    expected = dgl.ops.copy_u_max(g, g.nodes().float())
    with ag.patch():
        g = g.to(gpu)
    with pytest.warns(RuntimeWarning, match="ran on the CPU"):
        out = dgl.ops.copy_u_max(g, g.nodes().float())
    assert g.device.type == out.device.type == "cuda"
    assert torch.equal(out.cpu(), expected)
    del g
    gc.collect()
    ag.unpatch()
    assert not boundary._CALL.active
    with pytest.raises(dgl.DGLError, match="cuda is not enabled"):
        graph().to(gpu)


@without_cuda
def test_without_our_kernels_the_result_is_right_and_the_report_says_why(gpu, monkeypatch):
    monkeypatch.setattr(
        availability, "obstacle", lambda kind: "no CuPy" if "cuda" in str(kind) else None
    )
    monkeypatch.setattr(availability, "warn_once_of_missing_kernels", lambda: None)
    g, layer = graph(loops=True), dgl.nn.GATConv(2, 2, 2).double()
    inputs = (layer, g, torch.randn(g.num_nodes(), 2).double())
    with pytest.warns(RuntimeWarning, match="ran on the CPU"), torch.no_grad():
        assert_same(lambda f, *args: f(*args), *inputs, device=gpu, accelerated=False, strict=False)
    assert {row["reason"] for row in ag.report().to_dict()["fallback_reasons"]} == {"no CuPy"}


@without_cuda
@pytest.mark.filterwarnings("ignore:DGL has no CUDA")
@pytest.mark.parametrize("width", [4, 16])
def test_typed_layers_keep_working_after_unpatch(gpu, width):
    g, layer = graph(), dgl.nn.RelGraphConv(width, width, 2)
    x, etypes = torch.randn(g.num_nodes(), width), torch.arange(g.num_edges()) % 2
    with torch.no_grad():
        expected = layer(g, x, etypes)
        with ag.patch():
            g = g.to(gpu)
        out = layer.to(gpu)(g, x.to(gpu), etypes.to(gpu))
    torch.testing.assert_close(out.cpu(), expected, rtol=1e-3, atol=1e-3)


@pytest.mark.skipif(torch.cuda.is_available(), reason="needs a machine without a GPU")
def test_there_is_no_mirror_without_a_gpu():
    with ag.patch(), pytest.raises(dgl.DGLError):
        graph().to("cuda:0")


@pytest.mark.gpu
@pytest.mark.skipif(not HAS_CUDA, reason="needs DGL's CUDA build")
def test_the_int32_ids_of_a_cuda_build_are_not_copied():
    with ag.patch():
        g = graph(torch.int32).to("cuda")
        ours = relations.relation_of(g._graph).graph
        assert [ours.ids(side).values.data_ptr() for side in "uv"] == [
            t.data_ptr() for t in g.edges()
        ]
