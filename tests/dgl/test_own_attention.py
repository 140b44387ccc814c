"""A user's ``apply_edges``, ``edge_softmax`` and sum reach the attention kernel."""

import copy
import pickle
import weakref

import pytest
import torch
import torch.nn.functional as F
from torch.utils.checkpoint import checkpoint
from torch.utils.dlpack import from_dlpack, to_dlpack

import adaptive_gnn as ag
from adaptive_gnn.capture.lazy.tensor import Lazy
from adaptive_gnn.graph import records
from tests.support import oracle
from tests.support.patched import outputs_and_gradients
from tests.support.patched_dgl import assert_same, block, dgl, fn, graph, moved, randn, rows

edge_softmax = dgl.ops.edge_softmax


@pytest.fixture(autouse=True)
def no_habits():
    for dependant in list(records.dependants):
        dependant.forget()


def fused_calls():
    operators = ag.report().to_dict()["operators"]
    names = [(row["operator"], row["calls"]) for row in operators]
    return sum(n for name, n in names if name.startswith("attention") and ") ->" in name)


def inputs_for(g, dtype=torch.float64):
    shapes = (("v", 2, 4), ("u", 2, 4), ("u", 2, 4), ("e", 2, 1))
    return g, *(rows(g, *shape, dtype=dtype) for shape in shapes)


def dot(g):
    g.apply_edges(fn.u_dot_v("k", "q", "s"))
    return g.edata["s"] / 2


def additive(g):
    g.srcdata["l"], g.dstdata["r"] = g.srcdata["k"][..., :1], g.dstdata["q"][..., :1]
    g.apply_edges(fn.u_add_v("l", "r", "s"))
    return F.leaky_relu(g.edata.pop("s") + g.edata["b"], 0.2)


def wide(g):
    g.apply_edges(fn.v_sub_u("q", "k", "s"))
    return g.edata["s"].tanh().sum(-1).unsqueeze(-1)


def broadcast(g):
    g.dstdata["r"] = g.dstdata["q"][:, :1]
    g.apply_edges(fn.v_dot_u("r", "k", "s"))
    return g.edata["s"].sum(-1, keepdim=True) + g.edata["b"]


def functions(g):
    g.apply_edges(lambda edges: {"s": edges.src["k"] * edges.dst["q"]})
    g.apply_edges(lambda edges: {"s": edges.data["s"].sum(-1, keepdim=True) / 2})
    return g.edata["s"]


def built_in(g):
    g.update_all(fn.u_mul_e("v", "a", "m"), fn.sum("m", "out"))


def with_a_node_function(g):
    g.update_all(fn.e_mul_u("a", "v", "m"), fn.sum("m", "h"), lambda n: {"out": n.data["h"] * 2})


def function(g):
    g.update_all(lambda e: {"m": e.data["a"] * (e.src["v"] + e.data["b"])}, fn.sum("m", "out"))


def attention(score=dot, total=built_in, between=lambda g: None, after=lambda g: None):
    def run(g, q, k, v, b):
        with g.local_scope():
            g.dstdata["q"], g.srcdata["k"], g.srcdata["v"] = q * 1, k * 1, v * 1
            g.edata["b"] = b * 1
            g.edata["a"] = edge_softmax(g, score(g))
            extra = between(g)
            total(g)
            return [t for t in (g.dstdata["out"], extra, after(g)) if t is not None]

    return run


def assert_same_once_learnt(run, inputs, device, teacher=None):
    """Returns the number of fused sums in the call that follows two of the teacher's."""

    def results(inputs):
        return outputs_and_gradients(lambda: run(*inputs), list(inputs[1:]))

    expected = results(inputs)
    with ag.patch(strict=True):
        inputs = moved(inputs, device)
        for _ in range(2):
            (teacher or run)(*inputs)
        ag.reset_report()
        for a, b in zip(results(inputs), expected, strict=True):
            assert (a.dtype, a.shape) == (b.dtype, b.shape)
            oracle.assert_close(a, b, 1e-9)
    return fused_calls()


@pytest.mark.parametrize(
    ("score", "total"),
    [
        *[(score, built_in) for score in (dot, additive, wide, broadcast, functions)],
        (dot, with_a_node_function),
        (dot, function),
        (functions, function),
    ],
)
def test_reaches_the_fused_kernel(cuda_backend, score, total):
    g = block(torch.int32) if score is dot else graph()
    assert assert_same_once_learnt(attention(score, total), inputs_for(g), cuda_backend) == 1


def test_one_head_whose_weights_have_no_features(cuda_backend):
    def score(g):
        for data, name in ((g.dstdata, "q"), (g.srcdata, "k"), (g.srcdata, "v")):
            data[name] = data[name].flatten(1)
        return dot(g).squeeze(-1)

    assert assert_same_once_learnt(attention(score), inputs_for(graph()), cuda_backend) == 1


def assert_first_call_repeats(run, device):
    """That one takes each step by itself."""
    with ag.patch(strict=True):
        inputs = moved(inputs_for(graph()), device)
        first = outputs_and_gradients(lambda: run(*inputs), inputs[1:])
        assert fused_calls() == 0
        torch.testing.assert_close(outputs_and_gradients(lambda: run(*inputs), inputs[1:]), first)
    assert fused_calls() > 0


def test_dropout_draws_the_same_mask(cuda_backend):
    run = attention(between=lambda g: g.edata.update(a=F.dropout(g.edata["a"], 0.4)))
    assert_first_call_repeats(run, cuda_backend)


def rows_updated(g):
    g.edges[torch.arange(3, device=g.device)].data["a"] = g.edata["b"][:3]


USES = {
    "subgraph": lambda g: g.edge_subgraph(torch.arange(5, device=g.device)).edata["a"],
    "batch": lambda g: dgl.batch([g, g]).edata["s"],
    "loops": lambda g: g.add_self_loop().edata["a"],
    "reverse": lambda g: dgl.ops.u_mul_e_sum(g.reverse(), g.srcdata["v"], g.edata["a"]),
    "softmax on the reverse": lambda g: edge_softmax(g.reverse(), g.edata["s"]),
    "softmax by source": lambda g: edge_softmax(g, g.edata["s"], norm_by="src"),
    "pickled": lambda g: pickle.loads(pickle.dumps(g._edge_frames[0]))["a"].detach(),
    "copied": lambda g: copy.copy(g).edata["a"] + 0,
    "moved": lambda g: g.to("cpu").edata["a"].to(g.device),
    "cast": lambda g: dgl.to_float(g).edata["a"].double().round(decimals=2).detach(),
    "rows updated": rows_updated,
    "edited": lambda g: g.edata["s"].mul_(2) + 0,
    "native": lambda g: from_dlpack(to_dlpack(g.edata["a"])).clone(),
    "readout": lambda g: dgl.sum_edges(g, "a"),
    "hooked": lambda g: g.edata["a"].register_hook(lambda grad: 2 * grad) and None,
}


@pytest.mark.parametrize("name", USES)
def test_a_lazy_column_that_is_used_otherwise(cuda_backend, name):
    kinds = []

    def use(g):
        kinds.append(type(g.edata["a"]))
        return USES[name](g)

    assert_same_once_learnt(attention(between=use), inputs_for(graph()), cuda_backend, attention())
    assert kinds == [torch.Tensor, Lazy]


@pytest.mark.parametrize("name", ["q", "a", "s"])
def test_gradients_of_gradients(cuda_backend, name):
    """Stock's are wrong on the CPU."""

    def slope(g):
        by = g.dstdata[name] if name == "q" else g.edata[name]
        return torch.autograd.grad(g.dstdata["out"].sin().sum(), by, create_graph=True)[0]

    assert_first_call_repeats(attention(after=slope), cuda_backend)


def test_a_table_that_is_edited_after_the_scores(cuda_backend):
    run = attention(between=lambda g: g.srcdata["k"].zero_())
    with torch.no_grad():
        assert_same(run, *inputs_for(graph()), device=cuda_backend)
    assert fused_calls() == 1


def test_deterministic_mode_repeats_its_route(cuda_backend):
    torch.use_deterministic_algorithms(True, warn_only=True)
    assert assert_same_once_learnt(attention(), inputs_for(graph()), cuda_backend) == 0


def test_several_edge_types_one_by_one(cuda_backend):
    def run(g, x):
        g = g.local_var()
        g.ndata["x"] = x
        for etype in g.etypes:
            part = g[etype]
            part.apply_edges(fn.v_dot_u("x", "x", "s"))
            part.edata["a"] = edge_softmax(part, part.edata.pop("s").sum(-1) / 2).unsqueeze(-1)
        pair = (fn.u_mul_e("x", "a", "m"), fn.sum("m", "out"))
        g.multi_update_all(dict.fromkeys(g.etypes, pair), "mean")
        return g.ndata["out"]

    g = dgl.heterograph({("n", name, "n"): graph().edges() for name in "abc"})
    assert assert_same_once_learnt(run, (g, randn(g.num_nodes(), 2, 4)), cuda_backend) == 3


@pytest.mark.parametrize("name", ["agnn", "egat", "gat with its weights"])
def test_layers_of_dgl_that_are_not_served_whole(cuda_backend, name):
    g = graph(loops=True)
    layer, *more = {
        "agnn": (dgl.nn.AGNNConv(),),
        "egat": (dgl.nn.EGATConv(8, 3, 4, 4, 2), rows(g, "e", 3)),
        "gat with its weights": (dgl.nn.GATConv(8, 4, 2), None, True),
    }[name]

    def thrice(layer, *inputs):
        return [layer(*inputs) for _ in range(3)]

    assert_same(thrice, layer.double(), g, rows(g, "u", 8), *more, device=cuda_backend)
    assert fused_calls() > 0


def test_a_checkpoint_repeats_its_route(cuda_backend):
    def run(*inputs):
        return checkpoint(attention(), *inputs, use_reentrant=False)

    assert assert_same_once_learnt(run, inputs_for(graph()), cuda_backend, attention()) == 0


@pytest.mark.parametrize("name", ["out", "a", "s"])
def test_a_missing_gradient_is_zeros(cuda_backend, name):
    class Stop(torch.autograd.Function):
        forward = staticmethod(lambda ctx, x: x.sum())
        backward = staticmethod(lambda ctx, grad: None)

    run = attention(after=lambda g: g.dstdata[name] if name == "out" else g.edata[name])
    with ag.patch(strict=True):
        g, q, *others = moved(inputs_for(graph()), cuda_backend)
        run(g, q, *others)
        Stop.apply(run(g, q, *others)[-1]).backward()
    assert fused_calls() == 1 and not q.grad.any()


def test_errors_stay(cuda_backend):
    with ag.patch(strict=True):
        g, q, k, v, b = moved(inputs_for(graph()), cuda_backend)
        for bad in ((q[..., :1], k, v), (q.float(), k, v), (q, k, v.float())):
            attention()(g, q, k, v, b)
            with pytest.raises(dgl.DGLError):
                attention()(g, *bad, b)


def test_a_decoder_beside_an_attention_keeps_no_tables(cuda_backend):
    with ag.patch(strict=True), torch.no_grad():
        g, *features = moved(inputs_for(graph()), cuda_backend)
        for _ in range(4):
            (g.ndata["h"],) = attention()(g, *features)
            g.apply_edges(fn.u_dot_v("h", "h", "link"))
            table = weakref.ref(g.ndata.pop("h"))
            assert type(g.edata["link"]) is torch.Tensor and table() is None
    assert fused_calls() == 3


def test_scores_that_are_read_stop_waiting(cuda_backend):
    kinds = []
    run = attention(after=lambda g: kinds.append(type(g.edata["s"])) or g.edata["s"].flip(0))
    with ag.patch(strict=True):
        inputs = moved(inputs_for(graph()), cuda_backend)
        for _ in range(4):
            run(*inputs)
    assert kinds == [torch.Tensor, Lazy, torch.Tensor, torch.Tensor]


@pytest.mark.parametrize(("score", "total"), [(dot, built_in), (functions, function)])
def test_autocast_gives_the_types_of_stock(cuda_backend, monkeypatch, score, total):
    inputs = inputs_for(graph(), torch.float32)
    run = attention(score, total, after=lambda g: g.edata["a"])
    if cuda_backend == "cpu":
        monkeypatch.setattr("adaptive_gnn_dgl.operands.autocast_dtype", lambda *_: torch.float16)
    with ag.patch(strict=True), torch.autocast("cuda", enabled=cuda_backend == "cuda"):
        on_gpu = moved(inputs, cuda_backend)
        for _ in range(3):
            out, weights = run(*on_gpu)
    assert out.dtype == weights.dtype == torch.float16 and fused_calls() > 0
    for a, b, x, y in zip((out, weights), run(*inputs), on_gpu[1:], inputs[1:], strict=False):
        slopes = [
            torch.autograd.grad(t.float().sin().sum(), by, retain_graph=True)[0]
            for t, by in ((a, x), (b, y))
        ]
        torch.testing.assert_close(a.float().cpu(), b, atol=0.03, rtol=0.03)
        torch.testing.assert_close(slopes[0].cpu(), slopes[1], atol=0.1, rtol=0.03)


@pytest.mark.parametrize("reduce", ["sum", "mean"])
def test_a_concatenation_is_summed_part_by_part(device, reduce):
    def run(g, x, e):
        def message(edges):
            return {"m": torch.cat([edges.src["x"], edges.dst["x"] * e, e], 1)}

        g = g.local_var()
        g.ndata["x"] = x
        g.update_all(message, getattr(fn, reduce)("m", "out"))
        return g.ndata["out"]

    g = graph()
    assert_same(run, g, rows(g, "u", 6), rows(g, "e", 6), device=device)
    assert ag.report().fallbacks == 0


def test_an_edge_mlp_is_followed_into_the_next_layer(cuda_backend):
    kinds = []

    def run(g, x, e, weight):
        def update(edges):
            joined = torch.cat([edges.src["x"], edges.dst["x"], edges.data["e"]], 1)
            hidden = F.linear(F.linear(joined, weight).relu(), weight[:, :6])
            return {"e": edges.data["e"] + hidden}

        g = g.local_var()
        g.ndata["x"], g.edata["e"] = x, e
        for _ in range(2):
            g.apply_edges(update)
            g.update_all(fn.copy_e("e", "m"), fn.mean("m", "x"))
            kinds.append(type(g.edata["e"]))
        return g.ndata["x"], g.edata["e"]

    g = graph()
    assert_same(run, g, rows(g, "u", 6), rows(g, "e", 6), randn(6, 18), device=cuda_backend)
    assert kinds[2:] == [Lazy] * 4
