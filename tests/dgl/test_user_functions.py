"""User-defined message functions give stock's results, fused where they are element-wise."""

import math
from functools import partial

import pytest
import torch
import torch.nn.functional as F
from torch.utils.checkpoint import checkpoint

import adaptive_gnn as ag
from adaptive_gnn.capture.lazy.tensor import is_stored
from benchmarks import allocations
from tests.support import oracle
from tests.support.escapes import ESCAPES, Scene
from tests.support.patched import reasons
from tests.support.patched_dgl import assert_same, block, dgl, fn, graph, hetero, moved, rows

REDUCERS = ["sum", "mean", "max", "min"]
ESCAPES_OF_EACH_KIND = [
    "dlpack",
    "data_of_another",
    "extension",
    "watched",
    "hooked_afterwards",
    "kept",
]


def operators():
    return " | ".join(row["operator"] for row in ag.report().to_dict()["operators"])


def assert_fused(reduce, operands):
    """One kernel has read the operands and reduced them."""
    assert f"{reduce} f({operands}) -> v" in operators() and ag.report().fallbacks == 0


def with_features(g, u, v, e):
    g = g.local_var()
    g.srcdata["u"], g.dstdata["v"], g.edata["e"] = u * 1, v * 1, e * 1
    return g


def inputs_for(g, dtype=torch.float64):
    sides = (("u", 6), ("v", 6), ("e", 1))
    return g, *(rows(g, side, width, dtype=dtype) for side, width in sides)


def passing(function, reduce):
    """``update_all``, or ``apply_edges`` without a reducer. It checks the number of calls."""

    def run(g, u, v, e):
        g, calls = with_features(g, u, v, e), []

        def message(edges):
            calls.append(edges.batch_size())
            return {"m": function(edges.src["u"], edges.dst["v"], edges.data["e"])}

        if reduce:
            g.update_all(message, getattr(fn, reduce)("m", "out"))
        else:
            g.apply_edges(message)
        assert calls == [g.num_edges()]
        out = g.dstdata["out"] if reduce else g.edata["m"]
        assert type(out) is torch.Tensor or (out.is_cuda and is_stored(out))
        return out

    return run


FUSED = {
    "source": lambda u, v, e: u,
    "destination": lambda u, v, e: v.tanh(),
    "gate": lambda u, v, e: torch.sigmoid(v - u) * F.gelu(u + e) / 3,
    "ties": lambda u, v, e: u.clamp(-0.2, 0.2) + 0 * e,
    "heads": lambda u, v, e: (u.view(-1, 2, 3) * e.repeat(1, 2).unsqueeze(-1)).view(-1, 6),
}


@pytest.mark.parametrize("reduce", [*REDUCERS, None])
@pytest.mark.parametrize("name", FUSED)
def test_fused_function(device, name, reduce):
    assert_same(passing(FUSED[name], reduce), *inputs_for(block()), device=device)
    assert ag.report().fallbacks == 0
    assert f"{reduce} e -> v" not in operators()


@pytest.mark.parametrize("reduce", ["mean", "max"])
def test_on_the_cuda_sources(cuda_backend, reduce):
    inputs = inputs_for(graph(torch.int32), torch.float32)
    assert_same(
        passing(lambda u, v, e: F.silu(u + e) * F.elu(v, 0.5).clamp(max=1), reduce),
        *inputs,
        device=cuda_backend,
    )
    assert_fused(reduce, "u, e, v")


@pytest.mark.parametrize("reduce", ["sum", "max", None])
def test_on_a_graph_that_is_on_a_gpu(gpu, reduce):
    assert_same(passing(FUSED["gate"], reduce), *inputs_for(graph()), device=gpu)
    assert ag.report().fallbacks == 0 and f"{reduce} e -> v" not in operators()


def edit_the_gathered_rows(u, v, e):
    u += v
    return u.relu_() * e


def edit_an_operand_after_use(u, v, e):
    message = u + e
    e.zero_()
    return torch.cat([message, v], 1).flip(1)


BUILT = {
    "cat": lambda u, v, e: torch.cat([u, v * e], 1).flip(1),
    "product": lambda u, v, e: u @ v[:6],
    "an operator of DGL": lambda u, v, e: dgl.ops.gather_mm(
        u, v[:12].view(2, 6, 6), idx_b=(e[:, 0] > 0).long()
    ),
    "edited": edit_the_gathered_rows,
    "operand edited": edit_an_operand_after_use,
}


@pytest.mark.parametrize("reduce", ["sum", "max", None])
@pytest.mark.parametrize("name", BUILT)
def test_function_that_builds_its_messages(device, name, reduce):
    assert_same(passing(BUILT[name], reduce), *inputs_for(graph()), device=device)
    assert "messages are built for" in reasons()


@pytest.mark.parametrize("reduce", ["max", "min"])
@pytest.mark.parametrize("form", ["coo", "csc"])
def test_the_first_tie_in_csc_order_wins(device, form, reduce):
    g = graph()
    if form == "csc":  # with each row's edges in another order than that of their ids
        offsets, sources, ids = g.adj_tensors("csc")
        g = dgl.graph(("csc", (offsets, sources, torch.randperm(len(ids)))))
    g, u, v, e = inputs_for(g)
    u, e = (t.detach().round().requires_grad_() for t in (u, e))
    assert_same(passing(lambda u, v, e: (u + e).abs() * 2, reduce), g, u, v, e, device=device)
    assert_fused(reduce, "u, e")


@pytest.mark.parametrize("reduce", ["max", "min"])
def test_nan_is_passed_over_and_infinities_become_zeros(device, reduce):
    g, u, v, e = inputs_for(graph())
    with torch.no_grad():
        u[:5], u[5, 0], u[:, 1] = 0, math.inf, -1
    assert_same(passing(lambda u, v, e: u.log() + e, reduce), g, u, v, e, device=device)
    assert "log" in operators() and ag.report().fallbacks == 0


def test_every_way_to_pass_messages(device):
    def run(g, u, v, e):
        g, calls = with_features(g, u, v, e), []

        def message(edges):
            calls.append(edges.canonical_etype)
            return {"m": (edges.src["u"] * edges.data["e"]).tanh(), "unused": edges.dst["v"]}

        def finish(nodes):
            return {"b": nodes.data["b"] * nodes.data["v"]}

        some = torch.arange(1, 200, 2, device=g.device)[: g.num_edges() // 2]
        g.pull(some[:8], message, fn.mean("m", "a"))
        g.update_all(message, fn.sum("m", "b"), finish)
        g.send_and_recv(some, message, fn.min("m", "c"))
        g.update_all(message, lambda nodes: {"d": nodes.mailbox["m"].prod(1)})
        g.apply_edges(message, some)
        assert len(calls) == 5
        return [g.ndata[name] for name in "abcd"], g.edata["m"], g.edata["unused"]

    assert_same(run, *inputs_for(graph()), device=device)
    assert "mean tanh" in operators() and "sum tanh" in operators() and "min " in operators()


def test_several_edge_types(device):
    def run(g, *features):
        g = g.local_var()
        g.ndata["h"] = dict(zip(g.ntypes, features, strict=True))

        def message(edges):
            return {"m": F.softplus(edges.src["h"] - edges.dst["h"])}

        g.multi_update_all(dict.fromkeys(g.etypes, (message, fn.sum("m", "out"))), "max")
        g.apply_edges(message, etype="cb")
        return g.ndata["out"], g.edata["m"]

    g = hetero()
    features = [torch.randn(g.num_nodes(t), 5).double().requires_grad_() for t in g.ntypes]
    assert_same(run, g, *features, device=device)
    assert "sum softplus" in operators() and ag.report().fallbacks == 0


def test_the_batch_is_as_in_dgl(device):
    def run(g, u, v, e):
        g, seen = with_features(g, u, v, e), []
        g.srcdata["label"], g.srcdata["norm"] = g.srcnodes() % 3, u[:, :1]

        def message(edges):
            assert list(edges.src) == ["_ID", "u", "label", "norm"][-len(edges.src) :]
            assert edges.src["u"] is edges.src["u"] and "u" not in edges.dst
            seen.extend([*edges.edges(), edges.src["label"], edges.src["u"] * edges.src["norm"]])
            edges.dst["v"] = edges.data["e"]
            return {"m": edges.src["u"] * edges.dst["v"]}

        g.update_all(message, fn.sum("m", "out"))
        g.apply_edges(lambda edges: edges.dst)
        assert type(g.edata["v"]) is torch.Tensor
        g.srcdata["u"].zero_()
        return seen, g.dstdata["out"], g.edata["v"]

    assert_same(run, *inputs_for(block(torch.int32)), device=device)
    assert "sum (u*e) -> v" in operators()


def test_a_result_is_the_tensor_that_the_function_made(device):
    def run(g, u, v, e):
        g, kept = with_features(g, u, v, e), []

        def message(edges):
            kept.append(edges.src["u"] * edges.dst["v"])
            return {"flat": kept[0], "heads": kept[0].view(-1, 2, 3)}

        g.apply_edges(message)
        g.edata["flat"].mul_(2)
        slope = torch.autograd.grad(g.edata["heads"].sin().sum(), kept)
        return g.edata["heads"], kept[0] + 1, slope

    assert_same(run, *inputs_for(graph()), device=device)
    assert "(u*v) -> e" in operators()


def test_a_result_that_nothing_else_holds_is_no_view(device):
    def run(g, u, v, e):
        g = with_features(g, u, v, e)
        g.apply_edges(lambda edges: {"m": edges.src["u"] * 2})
        assert type(g.edata["m"]) is torch.Tensor and g.edata["m"]._base is None
        g.edata["m"].register_hook(lambda grad: 3 * grad)
        return g.edata["m"].relu_()

    assert_same(run, *inputs_for(graph()), device=device)


def test_the_gradient_of_a_result_that_another_was_fused_from(device):
    def run(g, u, v, e):
        def message(edges):
            step = edges.src["u"] - edges.dst["v"]
            return {"step": step, "square": (step * step).sum(-1)}

        g = with_features(g, u, v, e)
        g.apply_edges(message)
        g.update_all(fn.copy_e("step", "m"), fn.sum("m", "out"))
        energy = g.edata["square"].sum() + g.dstdata["out"].sum()
        return energy, torch.autograd.grad(energy, g.edata["step"], create_graph=True)

    assert_same(run, *inputs_for(graph()), device=device)


@pytest.mark.parametrize("reduce", ["mean", "max", None])
@pytest.mark.parametrize("name", ESCAPES_OF_EACH_KIND)
def test_escape(name, reduce):
    """It comes inside the function, or with no reducer, on what ``apply_edges`` has stored."""
    g, *leaves = inputs_for(graph())

    def run():
        scene = Scene()
        escape = partial(ESCAPES[name], scene=scene)
        if reduce:
            out = passing(lambda u, v, e: escape(u - v) * e + u, reduce)(g, *leaves)
        else:
            out = escape(passing(lambda u, v, e: (u - v).tanh() * e, None)(g, *leaves))
        return scene.results(out, leaves)

    expected = run()
    with ag.patch(strict=True):
        torch.testing.assert_close(run(), expected)
    assert "u-v" in operators()


def test_edge_features_that_are_reused_before_backward(device):
    def run(layer, g, u, e):
        out = layer(g, u, own := e.detach().clone())
        own.zero_()
        return out

    g = graph()
    assert_same(run, dgl.nn.GINEConv(), g, rows(g, "u", 6), rows(g, "e", 6), device=device)
    assert ag.report().fallbacks == 0


def test_a_message_from_another_graph(device):
    def run(g, other, u, v, e):
        g, other, kept = with_features(g, u, v, e), with_features(other, u, v, e), []
        other.apply_edges(lambda edges: kept.append(edges.src["u"]) or {})
        g.update_all(lambda edges: {"m": edges.src["u"] * kept[0]}, fn.max("m", "out"))
        return g.dstdata["out"]

    g, *features = inputs_for(graph())
    assert_same(run, g, graph(), *features, device=device)


@pytest.mark.parametrize(
    ("function", "error"),
    [
        (lambda edges: {"other": edges.src["u"]}, KeyError),
        (lambda edges: {"m": edges.src["absent"]}, KeyError),
        (lambda edges: {"m": edges.src["u"][:5]}, dgl.DGLError),
        (lambda edges: {"m": edges.src["u"] + torch.ones(5)}, RuntimeError),
    ],
)
def test_a_bad_function_raises_after_one_call(function, error):
    g, calls = with_features(*inputs_for(graph())), []
    with ag.patch(strict=True), pytest.raises(error):
        g.update_all(lambda edges: calls.append(1) or function(edges), fn.sum("m", "out"))
    assert calls == [1]


@pytest.mark.parametrize("reduce", ["mean", "max"])
def test_second_derivatives(device, reduce):
    g, *features = inputs_for(dgl.rand_graph(4, 9))
    with ag.patch(strict=True):
        g, *features = moved((g, *features), device)
        run = passing(lambda u, v, e: F.gelu(u * e) - v, reduce)
        assert torch.autograd.gradgradcheck(
            lambda *args: run(g, *args), features, fast_mode=True, nondet_tol=1e-12
        )
    assert "gelu" in operators() or "max f(u, e, v)" in operators()


def test_inside_a_checkpoint(device):
    run = passing(FUSED["gate"], "sum")
    inputs = inputs_for(graph())
    assert_same(lambda *args: checkpoint(run, *args, use_reentrant=False), *inputs, device=device)


@pytest.mark.parametrize("reduce", ["sum", "max"])
def test_half_precision(device, reduce):
    g, *features = inputs_for(graph(), torch.bfloat16)
    run = passing(lambda u, v, e: (u + e).tanh(), reduce)
    expected = run(g, *(t.double() for t in features))
    with ag.patch(strict=True):
        actual = run(*moved((g, *features), device))
    assert actual.dtype == torch.bfloat16 and "tanh" in operators()
    oracle.assert_close(actual, expected)


@pytest.mark.gpu
@pytest.mark.parametrize("reduce", ["sum", "max", None])
def test_autocast_gives_the_types_of_stock(reduce):
    inputs, run = inputs_for(graph(), torch.float32), passing(FUSED["gate"], reduce)
    with ag.patch(strict=True), torch.autocast("cuda"):
        actual = run(*moved(inputs, "cuda"))
    assert actual.dtype == (torch.float16 if reduce else torch.float32)
    oracle.assert_close(actual, run(*inputs))


def test_small_inputs_stay_with_dgl_however_familiar():
    run, inputs = passing(FUSED["gate"], "sum"), inputs_for(graph())
    with ag.patch():
        for _ in range(20):
            run(*inputs)
    assert set(operators().split(" | ")) == {"sum e -> v"}
    assert reasons().count("small input") == 2


def test_a_compiled_function(device):
    def run(g, u, v, e):
        g = with_features(g, u, v, e)
        g.update_all(message, fn.sum("m", "out"))
        return g.dstdata["out"]

    message = torch.compile(lambda e: {"m": e.src["u"].sin() * e.dst["v"]}, backend="eager")
    assert_same(run, *inputs_for(graph()), device=device)


def test_gine(device):
    g, layer = graph(), dgl.nn.GINEConv(torch.nn.Linear(6, 3), learn_eps=True).double()
    inputs = (layer, g, rows(g, "u", 6), rows(g, "e", 6))
    assert_same(lambda layer, *args: layer(*args), *inputs, device=device)
    assert "sum e -> u" in operators() and ag.report().fallbacks == 0


@pytest.mark.parametrize("name", ["GINEConv", *REDUCERS])
def test_no_tensor_of_edges_by_width(device, name):
    """Without strict mode, at a size that is served at once."""
    nodes, edges, width = 1009, 2**19, 32 if device == "cuda" else 8
    with ag.patch():
        g = dgl.graph(tuple(torch.randint(nodes, (2, edges))), num_nodes=nodes).to(device)
        x = torch.randn(nodes, width, device=device, requires_grad=True)
        attr = torch.randn(edges, width if name == "GINEConv" else 1, device=device)
        layer = dgl.nn.GINEConv().to(device)

        def step():
            if name == "GINEConv":
                return layer(g, x, attr).sum().backward()
            return passing(FUSED["gate"], name)(g, x, x, attr).sum().backward()

        step()
        sizes = sorted(allocations.sizes(step, x.device))
        if name == "GINEConv":  # the edge features are copied for backward
            sizes.pop()
        assert sizes[-1] <= 8 * edges
    assert ag.report().fallbacks == 0


def test_a_mode_while_subclasses_are_not_asked(device):
    def doubled(u, v, e):
        with torch.device(u.device), torch._C.DisableTorchFunctionSubclass():
            return u * 2

    assert_same(passing(doubled, "sum"), *inputs_for(graph()), device=device)
