import itertools
import math

import pytest
import torch

import adaptive_gnn as ag
from tests.support.patched_dgl import assert_same, batch, block, dgl, fn, graph, moved, randn, rows

from adaptive_gnn_dgl.build import HAS_CUDA  # isort: skip

REDUCERS = ("sum", "mean", "max", "min")
PAIRS = list(itertools.permutations("uve", 2))


def with_fields(g, fields):
    g = g.local_var()
    for side, value in fields.items():
        {"u": g.srcdata, "v": g.dstdata, "e": g.edata}[side][side] = value
    return g


def update_all(message, reduce):
    def run(g, fields):
        g = with_fields(g, fields)
        g.update_all(message, getattr(fn, reduce)("m", "out"))
        return g.dstdata["out"]

    return run


def apply_edges(message):
    def run(g, fields):
        g = with_fields(g, fields)
        g.apply_edges(message)
        return g.edata["m"]

    return run


@pytest.mark.parametrize("op", ["add", "sub", "mul", "div", "dot"])
@pytest.mark.parametrize(("left", "right"), PAIRS)
def test_every_binary_function(device, op, left, right):
    g, message = block(), getattr(fn, f"{left}_{op}_{right}")(left, right, "m")
    fields = {side: rows(g, side, 2) for side in (left, right)}
    assert_same(apply_edges(message), g, fields, device=device)
    for reduce in REDUCERS:
        assert_same(update_all(message, reduce), g, fields, device=device)


@pytest.mark.parametrize("idtype", [torch.int32, torch.int64])
@pytest.mark.parametrize("side", "ue")
def test_copies(place, side, idtype):
    g, message = block(idtype), getattr(fn, f"copy_{side}")(side, "m")
    for run in (update_all(message, reduce) for reduce in REDUCERS):
        assert_same(run, g, {side: rows(g, side, 2)}, device=place)
    assert_same(dgl.ops.copy_u, g, rows(g, "u", 2), device=place)
    assert_same(dgl.ops.copy_v, g, rows(g, "v", 2), device=place)


@pytest.mark.parametrize(
    ("name", "left", "right"),
    [
        ("u_mul_e_sum", (), ()),
        ("u_mul_e_sum", (3,), ()),
        ("u_mul_e_mean", (2, 4), (2, 1)),
        ("u_add_e_sum", (2, 1, 3), (2, 1)),
        ("u_sub_v", (), (1,)),
        ("e_mul_v", (1, 3), (2, 1)),
        ("u_dot_v", (), ()),
        ("u_dot_v", (2, 3), (3,)),
        ("e_dot_u", (2, 1, 3), (1, 2, 3)),
    ],
)
def test_broadcasting(device, name, left, right):
    g, (a, _, b, *_) = block(), name.split("_")
    assert_same(getattr(dgl.ops, name), g, rows(g, a, *left), rows(g, b, *right), device=device)


def test_an_integer_divisor(place):
    g = block()
    counts = torch.randint(1, 5, (g.num_edges(),))
    x = rows(g, "u", 2, dtype=torch.float32)
    assert_same(dgl.ops.u_div_e_sum, g, x, counts, device=place)


@pytest.mark.parametrize("reduce", ["max", "min"])
@pytest.mark.parametrize("sorted_edges", [False, True])
def test_extremes_skip_nan_and_favour_the_first_tie(backend, reduce, sorted_edges):
    sign = 1 if reduce == "max" else -1
    dst = torch.tensor([1, 0, 1, 1, 0, 3, 3, 4])
    values = sign * torch.tensor([math.nan, 2, 5, 5, 2, math.nan, -math.inf, math.inf])
    with ag.patch(strict=True):
        g = dgl.graph((torch.zeros_like(dst), dst), device=backend)
        if sorted_edges:
            g.create_formats_()
        values = values.to(backend).requires_grad_()
        out = getattr(dgl.ops, f"copy_e_{reduce}")(g, values)
        out.backward(torch.ones_like(out))
        updated = update_all(fn.copy_e("e", "m"), reduce)(g, {"e": values})
    assert (sign * out).tolist() == [2, 5, -math.inf, -math.inf, math.inf]
    assert values.grad.tolist() == [0, 1, 1, 0, 0, 0, 0, 1]
    assert (sign * updated).tolist() == [2, 5, 0, 0, 0]
    stock = getattr(dgl.ops, f"copy_e_{reduce}")(g.cpu(), values.detach().cpu())
    assert torch.equal(out.cpu(), stock)
    assert ag.report().accelerated == 3


@pytest.mark.parametrize(
    "row", [[1, 2], [math.inf, -math.inf], [-math.inf, 3], [math.nan, math.inf]]
)
def test_only_infinities_become_zeros(row):
    x = torch.tensor([[4.0, 5], row]).requires_grad_()
    run = lambda x: dgl.backend.replace_inf_with_zero(x)  # noqa: E731
    assert_same(run, x, device="cpu", accelerated=False)


@pytest.mark.parametrize("shape", [(), (2, 35)])
def test_the_gradient_of_a_max_on_a_dense_graph(place, shape):
    def run(g, x):
        out = dgl.ops.copy_u_max(g, x)
        return out.masked_fill(out.isinf(), 0)

    g = dgl.graph((torch.randint(1, 9, (300,)), torch.randint(8, (300,))), num_nodes=9).int()
    x = rows(g, "u", *shape).detach().round().index_fill(0, torch.tensor([2]), math.nan)
    assert_same(run, g, x.requires_grad_(), device=place)
    with ag.patch(strict=True):
        g, x = moved((g, x), place)
        dgl.ops.copy_u_max(g, x).backward(torch.ones_like(x))
        assert x.grad.sum(0).eq(8).all()  # none from the empty row


@pytest.mark.parametrize("dtype", [torch.float32, torch.float64, torch.bfloat16], ids=str)
@pytest.mark.parametrize("reduce", ["max", "min"])
def test_update_all_makes_infinities_zeros_without_a_gradient(backend, reduce, dtype):
    g = graph()
    x = rows(g, "u", 3, 37).detach().round()
    x[1], x[2, 0], x[3, 1], x[:, 2, 0] = math.nan, math.inf, -math.inf, math.nan
    run = update_all(fn.copy_u("u", "m"), reduce)
    expected = run(g, {"u": x.requires_grad_()})
    expected.sum().backward()
    with ag.patch(strict=True):
        g, ours = moved((g, x.to(dtype)), backend)
        out = run(g, {"u": ours})
        out.sum().backward()
        assert torch.equal(run(g, {"u": ours.detach()}), out)
    assert torch.equal(out.cpu().double(), expected)
    assert torch.equal(ours.grad.cpu().double(), x.grad)
    assert ag.report().accelerated >= 2


@pytest.mark.parametrize("strict", [False, True])
def test_one_edge_type_among_more_node_types(place, strict):
    def run(g, x):
        g.nodes["c"].data["x"] = x
        g.update_all(fn.copy_u("x", "m"), fn.sum("m", "x"))
        g.apply_edges(fn.u_add_v("x", "x", "y"))
        return g.nodes["b"].data["x"], g.edata["y"]

    edges, sizes = {("c", "cb", "b"): ([0, 2, 2], [1, 1, 0])}, {"a": 2, "b": 2, "c": 3}
    served = strict or (place != "cpu" and not HAS_CUDA)
    for g in (dgl.heterograph(edges, sizes), dgl.heterograph(edges)):
        assert_same(run, g, randn(3, 2), device=place, strict=strict, accelerated=served)


@pytest.mark.parametrize("form", ["csc", "csr"])
def test_ties_follow_dgls_csc_order_where_that_is_not_the_order_of_ids(place, form):
    arrays = ([0, 3, 5, 6], [2, 0, 1, 1, 0, 2], [4, 2, 5, 3, 0, 1])
    x, weight = torch.ones(3, 2).requires_grad_(), torch.ones(6, 1).requires_grad_()

    def run(x, weight):
        g = dgl.graph((form, arrays), device=x.device)
        return dgl.ops.u_mul_e_max(g, x, weight), dgl.ops.u_mul_e_sum(g, x, weight.cumsum(0))

    assert_same(run, x, weight, device=place)


@pytest.mark.parametrize("form", ["coo", "csc", "csr"])
def test_restricted_formats(place, form):
    g = graph()
    x, weight = rows(g, "u", 2), rows(g, "e", 1)
    expected = dgl.ops.u_mul_e_sum(g, x, weight)
    with ag.patch(strict=True):
        g = g.to(place).formats(form)
        out = dgl.ops.u_mul_e_sum(g, x.to(place), weight.to(place))
    torch.testing.assert_close(out.cpu(), expected)
    assert g.formats() == {"created": [form], "not created": []}


@pytest.mark.parametrize("form", ["csc", "csr"])
def test_a_compressed_form_without_edge_ids(place, form):
    def run(weight):
        g = dgl.graph((form, ([0, 2, 2, 3], [2, 1, 0], [])), device=weight.device)
        return dgl.ops.copy_e_sum(g, weight), g.edges()

    assert_same(run, randn(3, 2), device=place)


@pytest.mark.parametrize("reduce", REDUCERS)
def test_a_graph_without_edges(place, reduce):
    g = dgl.graph(([], []), num_nodes=3)
    run = getattr(dgl.ops, f"u_mul_e_{reduce}")
    assert_same(run, g, rows(g, "u", 2).detach(), rows(g, "e", 2).detach(), device=place)


def test_attention_on_every_back_end(backend):
    def run(g, query, key):
        scores = dgl.ops.edge_softmax(g, dgl.ops.u_dot_v(g, key, query))
        return dgl.ops.u_mul_e_sum(g, key, scores)

    g = block(torch.int32)
    query, key = (rows(g, side, 2, 4, dtype=torch.float32) for side in "vu")
    assert_same(run, g, query.detach(), key.detach(), device=backend)


@pytest.mark.parametrize("norm_by", ["dst", "src"])
@pytest.mark.parametrize("shape", [(), (2, 1)])
def test_edge_softmax(place, norm_by, shape):
    def run(g, logits, eids):
        whole = dgl.ops.edge_softmax(g, logits, norm_by=norm_by)
        parts = (logits[: len(eids)], logits)  # further rows give zeros
        return whole, *(dgl.ops.edge_softmax(g, part, eids, norm_by) for part in parts)

    g = block()
    assert_same(run, g, rows(g, "e", *shape), torch.randperm(g.num_edges())[:50], device=place)


@pytest.mark.parametrize("method", ["pull", "push", "send_and_recv"])
def test_partial_updates(place, method):
    def run(g, x, weight, ids):
        g = with_fields(g, {"u": x, "e": weight})
        getattr(g, method)(ids, fn.u_mul_e("u", "e", "m"), fn.sum("m", "u"))
        g.apply_edges(fn.u_dot_v("u", "u", "e"), ids)
        return g.ndata["u"], g.edata["e"]

    g = graph()
    assert_same(run, g, rows(g, "u", 2), rows(g, "e", 1), torch.tensor([3, 0, 7]), device=place)


def test_user_defined_functions(place):
    def run(g, x):
        g = with_fields(g, {"u": x})
        g.update_all(lambda edges: {"m": edges.src["u"] * edges.dst["u"]}, fn.max("m", "a"))
        g.update_all(
            fn.u_add_v("a", "u", "m"),
            lambda nodes: {"b": nodes.mailbox["m"].square().sum(1)},
            lambda nodes: {"b": nodes.data["b"] + 1},
        )
        g.update_all(fn.u_sub_v("b", "u", "m"), fn.sum("m", "c"), lambda n: {"c": -n.data["c"]})
        return g.ndata["c"]

    g = graph()
    assert_same(run, g, rows(g, "u", 2), device=place)


@pytest.mark.parametrize("reduce", REDUCERS)
def test_segments(place, reduce):
    values = randn(9, 2)
    values.data[1, 0] = math.nan if reduce in ("max", "min") else 0

    def run(lengths, values):
        shorter = dgl.ops.segment_reduce(lengths[:3], values.detach(), reduce)
        return dgl.ops.segment_reduce(lengths, values, reduce), shorter

    assert_same(run, torch.tensor([0, 4, 1, 0, 4, 0]), values, device=place)


def test_readouts_and_pooling(place):
    def run(g, x, weight, layers):
        g = with_fields(g, {"u": x, "e": weight})
        nodes = [f(g, "u") for f in (dgl.sum_nodes, dgl.max_nodes, dgl.softmax_nodes)]
        return nodes, dgl.mean_edges(g, "e"), [layer(g, x) for layer in layers]

    gate = torch.nn.Linear(2, 1, bias=False)
    layers = [dgl.nn.AvgPooling(), dgl.nn.GlobalAttentionPooling(gate), dgl.nn.Set2Set(2, 2, 1)]
    g, layers = batch(), [layer.double() for layer in layers]
    assert_same(run, g, rows(g, "u", 2), rows(g, "e", 2), layers, device=place)


def test_merging_parallel_edges_adds_their_features(device):
    def run(g, weight):
        g = with_fields(g, {"e": weight}).cpu()
        return dgl.to_simple(g, copy_edata=True, aggregator="sum").edata["e"].to(weight.device)

    g = graph()
    assert_same(run, g, rows(g, "e", 2), device=device)


@pytest.mark.parametrize("width", [3, 12])
def test_typed_products(place, width):
    def run(a, b, types):
        by_segment = dgl.ops.segment_mm(a, b, torch.tensor([7, 0, 3, 10]))
        ordered = dgl.ops.gather_mm(a, b, idx_b=types.sort().values)
        return by_segment, ordered, dgl.ops.gather_mm(a, b, idx_b=types)

    assert_same(run, randn(20, width), randn(4, width, 9), torch.randint(3, (20,)), device=place)
