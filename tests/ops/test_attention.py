"""Fused attention against float64 PyTorch. Each emulated case costs three compilations."""

import itertools

import pytest
import torch

import adaptive_gnn as ag
from adaptive_gnn.graph import ids
from adaptive_gnn.ops import attention
from adaptive_gnn.planning import attention_rule
from tests.support import oracle
from tests.support.attention import FORMS, SLOPE, Case, force, fused_calls, shaped

INF, NAN = torch.inf, torch.nan
DTYPES = [torch.float32, torch.float64, torch.float16, torch.bfloat16]
SHAPES = [(8, 8), (8, 32), (1, 16), (1, 7), (3, 12), (5, 1), (1, 1), (40, 2), (2, 47), (1, 300)]


@pytest.mark.parametrize(
    ("name", "heads", "depth", "dtype", "options"),
    [
        ("gat edges", 2, 8, torch.float32, {}),
        ("gatv2", 3, 12, torch.bfloat16, {"dropout": 0.5}),
        ("transformer edges", 2, 35, torch.float64, {"scale": 0.25}),
        ("odd", 3, 6, torch.float32, {"dropout": 0.25}),
    ],
)
def test_outputs_and_gradients(cuda_backend, name, heads, depth, dtype, options):
    Case(name, heads, depth, cuda_backend, **options).check(dtype)


def test_a_lone_edge_gives_its_score_no_gradient_in_16_bits(cuda_backend):
    """Its weight is 1 whatever the score. Dropout makes the result inexact in 16 bits."""
    edges = (torch.randint(23, (19,)), torch.randperm(19))
    case = Case("gatv2", 3, 12, cuda_backend, edges, dropout=0.3)
    inputs = [t.to(cuda_backend, torch.bfloat16).requires_grad_() for t in case.inputs]
    out = case.ours(*inputs)
    _, *of_scores = torch.autograd.grad(out, inputs, torch.randn_like(out))
    assert max(grad.abs().max() for grad in of_scores) < 1e-3
    assert fused_calls() == 3


@pytest.mark.gpu
@pytest.mark.parametrize("shape", range(len(SHAPES)))
@pytest.mark.parametrize("form", range(len(FORMS)))
def test_every_form_and_shape(form, shape):
    options = {"dropout": 0.5 * ((form + shape) % 3 == 0), "scale": SHAPES[shape][1] ** -0.5}
    case = Case(list(FORMS)[form], *SHAPES[shape], "cuda", **options)
    case.check(DTYPES[(form + shape) % 4])


@pytest.mark.parametrize(("chunk", "window", "group"), [(8, 0, 3), (16, 32, 1), (512, 0, 1)])
def test_hubs_shared_rows_and_tiles(cuda_backend, monkeypatch, chunk, window, group):
    force(monkeypatch, abreast=2, split=4, unroll=2, chunk=chunk, window=window, group=group)
    monkeypatch.setattr(ids, "NARROW_LIMIT", 0)
    monkeypatch.setattr("adaptive_gnn.graph.graph.NARROW_LIMIT", 0)
    case = Case("gatv2", 3, 8, cuda_backend)
    assert case.graph.index_dtype == torch.int64
    case.check(torch.float32)
    inputs = [t.float().to(cuda_backend).requires_grad_() for t in case.inputs]
    runs = [torch.autograd.grad(case.ours(*inputs).square().sum(), inputs) for _ in range(2)]
    assert all(map(torch.equal, *runs))


def test_a_reused_graph_without_hubs_needs_no_scratch(cuda_backend, monkeypatch):
    force(monkeypatch, abreast=2, split=4, unroll=2, chunk=8, window=32)
    case = Case("gatv2", 3, 8, cuda_backend, (torch.arange(57) % 23, torch.arange(57) % 19))
    case.check(torch.float32)
    assert [plan.geometry.scratch_bytes for plan in case.graph.plans.values()] == [0, 0, 0]


EXTREMES = [
    [1e4, -1e4, 9999.5],
    [-INF, 1, -INF],
    [-INF],
    [-1e30],
    [NAN, 1, 2],
    [INF, 1],
    [-3e38, 3e38],
]


def extreme_case(device, scores, row):
    case = Case("gat edges", 2, 8, device)
    case.inputs[1].zero_(), case.inputs[2].zero_()
    own = (case.dst == row).nonzero().view(-1)
    case.inputs[3][own, 0, 0] = torch.tensor(scores).double().repeat(len(own))[: len(own)]
    return case


@pytest.mark.parametrize("scores", EXTREMES, ids=str)
@pytest.mark.parametrize("row", [3, 5], ids=["hub", "short row"])
def test_extreme_scores(cuda_backend, scores, row):
    extreme_case(cuda_backend, scores, row).check(torch.float32)


def check_with_tangents(case, monkeypatch):
    """Without a gradient for the edges, forward finds that of the destinations' scores."""
    monkeypatch.setattr(attention_rule, "prefers_tangents", lambda *_: True)
    *inputs, of_edges = (t.float() for t in case.inputs)
    on_device = of_edges.to(case.device)
    oracle.assert_matches(
        lambda *t: case.ours(*t, on_device),
        lambda *t: case.exact(*t, of_edges.double()),
        inputs,
        case.device,
    )
    assert fused_calls() == 3
    assert ("destination", True) in [(key[1], key[3]) for key in case.graph.plans]


@pytest.mark.parametrize("name", ["gat edges", "gat weighted"])
def test_tangents_with_dropout_and_cut_rows(cuda_backend, monkeypatch, name):
    force(monkeypatch, abreast=2, split=2, unroll=2, chunk=8)
    check_with_tangents(Case(name, 3, 6, cuda_backend, dropout=0.4, scale=0.5), monkeypatch)


@pytest.mark.parametrize("scores", EXTREMES, ids=str)
@pytest.mark.parametrize("row", [3, 5], ids=["hub", "short row"])
def test_tangents_at_extreme_scores(cuda_backend, monkeypatch, scores, row):
    check_with_tangents(extreme_case(cuda_backend, scores, row), monkeypatch)


def test_masked_rows_can_be_zero(backend):
    case = Case("gat edges", 2, 8, backend, masked_rows_are_zero=True)
    case.inputs[3][case.dst == 3] = -INF
    inputs = [t.float().to(backend).requires_grad_() for t in case.inputs]
    out = case.ours(*inputs)
    assert not out[3].any()
    assert out[4].all()
    assert all(grad.isfinite().all() for grad in torch.autograd.grad(out.sum(), inputs))


def test_an_infinite_value_reaches_only_its_own_rows(cuda_backend):
    case = Case("gat edges", 2, 8, cuda_backend)
    case.inputs[0][5, 0, 0] = INF
    out = case.ours(*(t.float().to(cuda_backend) for t in case.inputs))
    oracle.assert_close(out, case.exact(*case.inputs))


@pytest.mark.parametrize(
    ("flat", "shape"),
    [(False, (16,)), (True, (16,)), (False, (19, 2, 8)), (True, (19, 16)), (True, (19, 1))],
)
def test_an_addend(backend, flat, shape):
    case = Case("gat edges", 2, 8, backend)

    def ours(addend, *tensors):
        op = shaped(case.form, tensors, addend.dtype)
        return attention.attend(
            op, case.graph, attention.separate(tensors), (SLOPE,), None, addend, flat
        ).mul_(2)

    def exact(addend, *tensors):
        out = case.exact(*tensors).flatten(1) + (addend.flatten(1) if shape[1:] else addend)
        return 2 * (out if flat else out.view(19, 2, 8))

    oracle.assert_matches(
        ours, exact, [torch.randn(shape), *(t.float() for t in case.inputs)], backend
    )


def test_some_gradients_only(cuda_backend):
    case = Case("gat edges", 2, 8, cuda_backend)
    x, *others = (t.float().to(cuda_backend) for t in case.inputs)
    oracle.assert_matches(
        lambda x: case.ours(x, *others),
        lambda x: case.exact(x, *case.inputs[1:]),
        [x.cpu()],
        cuda_backend,
    )
    assert fused_calls() == 3


def test_second_derivatives_and_batched_gradients(cuda_backend, monkeypatch):
    case = Case("gat edges", 2, 8, cuda_backend)
    vector = torch.randn(1, 2, 8)

    def derivatives(function, project, dtype, device):
        x, a, _, b, e = (
            t.to(device, dtype).requires_grad_() for t in (case.inputs[0], vector, *case.inputs[1:])
        )
        out = function(*project(x, a), b, e)
        if cuda_backend == "cpu":  # the general operators are emulated in their own tests
            monkeypatch.setattr("adaptive_gnn.device.devices.KERNEL_DEVICE", "cuda")
        seeds = torch.arange(2 * out.numel()).view(2, *out.shape).sin().to(out)
        leaves = (x, a, b, e)
        batched = torch.autograd.grad(out, leaves, seeds, retain_graph=True, is_grads_batched=True)
        first = torch.autograd.grad(out, leaves, seeds[0], create_graph=True)
        return *batched, *torch.autograd.grad(sum(g.square().sum() for g in first), leaves)

    ours = derivatives(case.ours, attention.project, torch.float32, cuda_backend)
    assert fused_calls() == 1
    exact = derivatives(case.exact, lambda x, a: [x, (x * a).sum(-1, True)], torch.float64, "cpu")
    for a, b in zip(ours, exact, strict=True):
        oracle.assert_close(a, b)


@pytest.mark.parametrize("name", FORMS)
def test_the_plain_functions_on_the_cpu(name):
    case = Case(name, 3, 4, "cpu", dropout=0.5, scale=0.5)
    inputs = [t.requires_grad_() for t in case.inputs]
    op = shaped(case.form, inputs, torch.float64, **case.options)
    call = (op, case.graph, inputs, (SLOPE,), case.keep)
    (out, statistics), expected = attention.forward(*call), case.exact(*inputs)
    grad = torch.randn_like(out)
    ours = (out, *attention.backward(*call, out, statistics, grad, [True] * len(inputs)))
    for a, b in zip(ours, (expected, *torch.autograd.grad(expected, inputs, grad)), strict=True):
        oracle.assert_close(a, b)


def test_no_edges(backend):
    case = Case("gatv2", 2, 4, backend, edges=tuple(torch.zeros(2, 0, dtype=torch.long)))
    oracle.assert_matches(
        case.ours, lambda *t: 0 * t[1] + 0 * t[0].sum() * t[2], case.inputs, backend
    )


def test_a_head_too_deep_for_the_kernels(device):
    case = Case("transformer", 1, attention_rule.MAX_DEPTH + 4, device, scale=0.03)
    oracle.assert_matches(case.ours, case.exact, case.inputs, device)
    assert fused_calls() == 0 < ag.report().accelerated


def test_projection(cuda_backend):
    shapes = [(3, 12)] if cuda_backend == "cpu" else SHAPES
    for shape, dtype in zip(shapes, DTYPES * 3, strict=False):
        oracle.assert_matches(
            lambda x, *vectors: torch.cat(attention.project(x, *vectors), -1).to(x.dtype),
            lambda x, *vectors: torch.cat([x, *((x * v).sum(-1, True) for v in vectors)], -1),
            [torch.randn(rows, *shape).to(dtype) for rows in (301, 1, 1)],
            cuda_backend,
        )


@pytest.mark.parametrize("dtype", DTYPES)
@pytest.mark.parametrize("probability", [0.6, 1.0])
@pytest.mark.parametrize("shape", [(7, 3), (1000, 8), (100_001, 2)])
def test_the_mask_is_that_of_dropout(device, dtype, probability, shape):
    torch.manual_seed(3)
    weights = torch.ones(*shape, 1, dtype=dtype, device=device)
    expected, after = torch.dropout(weights, probability, True), torch.rand(3, device=device)
    torch.manual_seed(3)
    keep = attention.draw_keep(*shape, probability, dtype, weights.device)
    assert torch.equal(keep, expected.squeeze(-1) != 0)
    assert torch.equal(torch.rand(3, device=device), after)


@pytest.mark.parametrize(("heads", "depth"), SHAPES)
def test_both_directions_sum_a_score_in_one_order(heads, depth):
    op = shaped(FORMS["transformer"][0], [torch.empty(1, heads, depth)] * 3, torch.float32)
    for nodes, others, edges in itertools.product((9, 2**17, 2**22), (5, 2**17), (10, 2**25)):
        there = attention_rule.choose(op, nodes, others, edges, True)
        back = attention_rule.choose(op, others, nodes, edges, False)
        assert (there.vector, there.packs, there.lanes) == (back.vector, back.packs, back.lanes)
        assert there.vector * there.packs * there.lanes >= depth
        assert there.lanes * there.abreast * max(there.split, back.split) <= 32


def test_passes_that_split_rows_differently_get_the_same_scores(cuda_backend, monkeypatch):
    """One edge of each row has all the weight, and a last bit of its score would change that."""
    monkeypatch.setattr(attention_rule, "_FEW_ROWS", 20)
    case = Case("transformer", 1, 8, cuda_backend, tuple(torch.randint(19, (2, 300))))
    values, keys, queries = (t.float().to(cuda_backend) for t in case.inputs)
    case.ours(values.requires_grad_(), keys * 1e5, queries * 1e5).sum().backward()
    assert len({row["schedule"] for row in ag.report().to_dict()["operators"]}) > 1
    torch.testing.assert_close(values.grad.sum(0).cpu(), torch.full((1, 8), 19.0))


def test_bad_descriptions():
    case = Case("gat", 2, 4, "cpu")
    x, a, b = case.inputs
    with pytest.raises(ValueError, match=r"\[2, 4\] or \[2, 1\], got \[1, 1\]"):
        case.ours(x, a[:, :1], b)
    with pytest.raises(ValueError, match="between 0 and 1"):
        shaped(case.form, case.inputs, x.dtype, dropout=1.5)
    with pytest.raises(ValueError, match="needs a mask"):
        attention.attend(
            shaped(case.form, case.inputs, x.dtype, dropout=0.5),
            case.graph,
            attention.separate(case.inputs),
        )


@pytest.mark.gpu
def test_capture_without_a_wait():
    case = Case("gatv2", 8, 8, "cuda")
    inputs = [t.float().cuda().requires_grad_() for t in case.inputs]

    def step():
        return torch.autograd.grad(case.ours(*inputs).square().sum(), inputs)

    stream, graph = torch.cuda.Stream(), torch.cuda.CUDAGraph()
    stream.wait_stream(torch.cuda.current_stream())
    with torch.cuda.stream(stream):
        step()
    with torch.cuda.graph(graph, stream=stream):
        captured = step()
    inputs[0].data.normal_()
    graph.replay()
    assert all(map(torch.equal, captured, step()))


@pytest.mark.gpu
def test_offsets_past_2_to_the_31():
    rows = 2**23 + 5
    src, dst = torch.tensor([[rows - 1, rows - 2], [rows - 1, rows - 1]], device="cuda")
    x = torch.zeros(rows, 8, 32, dtype=torch.bfloat16, device="cuda")
    x[-2:] = torch.tensor([1.0, 3.0], device="cuda").view(2, 1, 1)
    tensors = attention.project(x.requires_grad_(), *torch.zeros_like(x[:2, None]))
    op = shaped(FORMS["gat"][0], tensors, x.dtype)
    out = attention.attend(
        op, ag.Graph.from_edges(src, dst, rows), attention.separate(tensors), (SLOPE,)
    )
    (grad,) = torch.autograd.grad(out, x, out.detach())
    assert (out[-1] == 2).all()
    assert (grad[-2:] == 1).all()
    assert not grad[:-2].any()
