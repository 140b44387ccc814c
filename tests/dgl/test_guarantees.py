"""What DGL's users have reported, and the faults of DGL's that the patch does not share."""

import pytest
import torch
from torch.autograd import gradcheck, gradgradcheck
from torch.utils._python_dispatch import TorchDispatchMode

import adaptive_gnn as ag
from tests.support import oracle
from tests.support.patched_dgl import dgl, fn, graph, hetero, moved, randn, rows


class LargestTensor(TorchDispatchMode):
    numel = 0

    def __torch_dispatch__(self, func, types, args=(), kwargs=None):
        out = func(*args, **(kwargs or {}))
        self.numel = max(self.numel, out.numel() if isinstance(out, torch.Tensor) else 0)
        return out


@pytest.mark.parametrize("reduce", [fn.sum, fn.max])
def test_built_in_pairs_store_no_message(device, reduce):
    with ag.patch(strict=True):
        g = graph().to(device)
        g.ndata["x"] = torch.randn(g.num_nodes(), 64, device=device, requires_grad=True)
        with LargestTensor() as largest:
            g.update_all(fn.u_mul_v("x", "x", "m"), reduce("m", "out"))
            g.ndata["out"].sum().backward()
    assert g.num_nodes() * 64 <= largest.numel < g.num_edges() * 64 / 2


def test_deterministic_mode_gives_identical_bits(device):
    torch.use_deterministic_algorithms(True)
    g = graph(loops=True)
    inputs = (g, rows(g, "u", 2, 4, dtype=torch.float32), rows(g, "e", 2, 1, dtype=torch.float32))
    with ag.patch():
        g, x, scores = moved(inputs, device)
        runs = []
        for _ in range(15):
            out = dgl.ops.u_mul_e_sum(g, x, dgl.ops.edge_softmax(g, scores))
            runs.append((out, *torch.autograd.grad(out.square().sum(), (x, scores))))
    assert all(torch.equal(a, b) for run in runs for a, b in zip(run, runs[0], strict=True))
    assert ag.report().fallbacks == 0


@pytest.mark.parametrize("dtype", [torch.float16, torch.bfloat16])
def test_half_precision_sums_do_not_stall_and_means_do_not_overflow(place, dtype):
    count = 2**17
    with ag.patch():
        g = dgl.graph((torch.arange(count), torch.zeros(count, dtype=torch.int64))).to(place)
        x = torch.full((count, 2), 0.25, dtype=dtype, device=place)
        lengths = torch.tensor([count], device=place)
        assert dgl.ops.copy_u_sum(g, x)[0].tolist() == [count / 4] * 2
        assert dgl.ops.copy_u_mean(g, x * 4)[0].tolist() == [1, 1]
        assert dgl.ops.segment_reduce(lengths, x * 4, "mean").tolist() == [[1, 1]]


def test_attention_under_autocast_stays_in_half_precision(gpu, request):
    """So that it moves half the bytes. ``torch.autocast`` would refuse the simulated GPU."""
    dtype = torch.get_autocast_dtype("cuda")
    request.addfinalizer(lambda: torch.set_autocast_enabled("cuda", False))
    g = graph(loops=True)
    x, scores = rows(g, "u", 2, 4, dtype=torch.float32), rows(g, "e", 2, 1, dtype=torch.float32)
    expected = dgl.ops.u_mul_e_sum(g, x, dgl.ops.edge_softmax(g, scores))
    with ag.patch(strict=True):
        g, x, scores = moved((g, x, scores), gpu)
        torch.set_autocast_enabled("cuda", True)
        weights = dgl.ops.edge_softmax(g, scores)
        out = dgl.ops.u_mul_e_sum(g, x, weights)
        torch.set_autocast_enabled("cuda", False)
    out.sum().backward()
    assert (weights.dtype, out.dtype, x.grad.dtype) == (dtype, dtype, torch.float32)
    oracle.assert_close(out, expected, 1e-2)


@pytest.mark.gpu
def test_offsets_past_2_to_the_31():
    nodes, width = 2**23 + 64, 256
    if torch.cuda.mem_get_info()[0] < 30 * 2**30:
        pytest.skip("needs 30 GiB of free GPU memory")
    with ag.patch(strict=True):
        src = torch.arange(nodes, device="cuda", dtype=torch.int32)
        g = dgl.graph((src, src.flip(0)))
        x = torch.randn(nodes, width, dtype=torch.bfloat16, device="cuda")
        for run in (dgl.ops.copy_u_sum, dgl.ops.copy_u_max):
            assert torch.equal(run(g, x), x.flip(0))
        assert torch.equal(dgl.ops.copy_u(g, x), x)


@pytest.mark.parametrize("strict", [False, True])
@pytest.mark.parametrize("name", ["softmax", "max", "mean", "segment", "hetero", "gather_mm"])
def test_second_derivatives(device, name, strict):
    with ag.patch(strict=strict):
        src, dst = torch.tensor([[0, 1, 2, 2, 0], [1, 1, 0, 1, 2]], device=device)
        g = dgl.graph((src, dst))
        two = dgl.heterograph({("n", "a", "n"): (src, dst), ("n", "b", "n"): (dst, src)})
        functions = {
            "softmax": lambda x, w: dgl.ops.edge_softmax(dgl.graph((src, dst)), w),
            "max": lambda x, w: dgl.ops.u_mul_e_max(dgl.graph((src, dst)), x, w),
            "mean": lambda x, w: dgl.ops.u_mul_e_mean(g, x, dgl.ops.u_dot_v(g, x, x)),
            "segment": lambda x, w: dgl.ops.segment_reduce(dst[2:], x, "max") ** 2,
            "hetero": lambda x, w: tuple(dgl.ops.edge_softmax(two, {"a": w, "b": w * 2}).values()),
            "gather_mm": lambda x, w: dgl.ops.gather_mm(w, x[:, :, None], idx_b=src),
        }
        inputs = moved((randn(3, 2), randn(5, 2)), device)
        assert gradcheck(functions[name], inputs, nondet_tol=1e-12, fast_mode=True)
        assert gradgradcheck(functions[name], inputs, nondet_tol=1e-12, fast_mode=True)
    assert ag.report().accelerated > 0 or (not strict and ag.report().fallbacks > 0)


@pytest.mark.parametrize("strict", [False, True])
def test_an_empty_row_of_a_maximum_sends_no_gradient_to_node_0(place, strict):
    with ag.patch(strict=strict):
        g, x = moved((dgl.graph(([1], [2])), randn(3, 2)), place)
        dgl.ops.copy_u_max(g, x).backward(torch.ones_like(x))
        assert x.grad.tolist() == [[0, 0], [1, 1], [0, 0]]


def test_a_weighted_walk_ends_where_every_weight_is_zero(place):
    with ag.patch():
        g = dgl.graph(([1, 0, 1, 2, 2], [2, 1, 0, 0, 1]), device=place)
        g.edata["p"] = torch.tensor([0.0, 1, 0, 1, 0], device=place)
        walks = [
            dgl.sampling.random_walk(g, [2, 1], length=3, prob="p", return_eids=True),
            dgl.sampling.node2vec_random_walk(g, g.nodes()[1:].flip(0), 2, 0.5, 3, "p", True),
        ]
    for traces, eids, *_ in walks:
        assert traces.device == eids.device == g.device
        assert traces.tolist() == [[2, 0, 1, -1], [1, -1, -1, -1]]
        assert eids.tolist() == [[3, 1, -1], [-1, -1, -1]]


def test_a_misspelt_weight_is_an_error_but_some_edge_types_may_lack_it(place):
    with ag.patch():
        g = hetero().to(place)
        g.edges["ab"].data["p"] = torch.zeros(g.num_edges("ab"), device=place)
        seeds = {"b": g.nodes("b")}
        sampled = dgl.sampling.sample_neighbors(g, seeds, 99, prob="p")
        assert (sampled.num_edges("ab"), sampled.num_edges("cb")) == (0, g.num_edges("cb"))
        for sample in (
            lambda: g.sample_neighbors(seeds, 2, prob="q"),
            lambda: dgl.sampling.sample_labors(g, seeds, 2, prob="q"),
            lambda: dgl.sampling.random_walk(g, [0], metapath=["ab"], prob="q"),
        ):
            with pytest.raises(dgl.DGLError, match=r"'q', but the graph has only \['p'\]"):
                sample()


def test_a_dead_end_does_not_change_the_steps_before_it():
    """Node 2 cannot be left, but its edge back to 0 still counts in node2vec's bias."""
    g = dgl.graph(([0, 1, 1, 2, 3], [1, 2, 3, 0, 1]))
    g.edata["p"] = weights = torch.tensor([1.0, 1, 1, 0, 1])
    dgl.seed(0)
    with ag.patch():
        walks = dgl.sampling.node2vec_random_walk(g, torch.zeros(20_000).long(), 1, 4, 3, "p")
    assert (walks[:, 2] == 2).float().mean() == pytest.approx(0.8, abs=0.03)
    assert torch.equal(walks[:, 2] == 2, walks[:, 3] == -1)
    assert g.edata["p"] is weights and weights[3] == 0


def test_dead_ends_on_a_metapath_and_in_a_graph_with_only_csr():
    g = dgl.heterograph({("a", "ab", "b"): ([0, 0, 1], [1, 0, 1]), ("b", "ba", "a"): ([0], [1])})
    g.edges["ab"].data["p"] = torch.tensor([0.0, 2, 0])
    with ag.patch():
        for variant in (g, g.formats("csr")):
            traces, _ = dgl.sampling.random_walk(variant, [0], metapath=["ab", "ba"] * 2, prob="p")
            assert traces.tolist() == [[0, 0, 1, -1, -1]]


@pytest.mark.parametrize(("edges", "expected"), [(3, [1, 0, 0]), (0, [0, 0, 0])])
def test_the_gradient_of_a_maximum_is_the_same_on_every_call(edges, expected, request):
    dgl.use_libxsmm(True)  # as users have it
    request.addfinalizer(lambda: dgl.use_libxsmm(False))
    g = dgl.graph((torch.arange(edges), torch.zeros(edges).long()), num_nodes=3)
    g.ndata["x"] = x = torch.ones(3, 2, requires_grad=True)
    with ag.patch():
        for _ in range(14):
            g.update_all(dgl.function.copy_u("x", "m"), dgl.function.max("m", "out"))
            assert torch.autograd.grad(g.ndata["out"].sum(), x)[0][:, 0].tolist() == expected
    assert ag.report().accelerated > 0


@pytest.mark.parametrize("shape", [(), (2, 3)], ids=str)
@pytest.mark.parametrize("reducer", ["max", "min", "sum", "mean"])
def test_small_segments_are_those_of_our_kernels(reducer, shape):
    lengths = torch.tensor([3, 0, 1, 4, 0], dtype=torch.int32)
    x = torch.randint(3, (8, *shape)).double()
    if reducer in ("max", "min"):
        x[3], x[4] = torch.nan, torch.nan
    x.requires_grad_()
    results = []
    for strict in (False, True):
        ag.reset_report()
        with ag.patch(strict=strict):
            out = dgl.ops.segment_reduce(lengths, x, reducer)
            (grad,) = torch.autograd.grad((out**3).sum(), x, create_graph=True)
            results.append((out, grad, *torch.autograd.grad(grad.sum(), x)))
        assert (ag.report().accelerated > 0) == strict
    torch.testing.assert_close(*results)


@pytest.mark.parametrize("inference", [False, True])
@pytest.mark.parametrize(
    ("reducer", "expected"), [("mean", [0.5, 0.5, 1.0]), ("max", [0.0, 1.0, 1.0])]
)
def test_the_gradient_of_small_segments_needs_neither_argument(reducer, expected, inference):
    x = torch.tensor([1.0, 2.0, 3.0], requires_grad=True)
    with torch.inference_mode(inference):
        lengths = torch.tensor([2, 1])
    with ag.patch():
        out = dgl.ops.segment_reduce(lengths, value := x.clone(), reducer)
        value.neg_()
        with torch.inference_mode(inference):
            lengths += 1
        out.sum().backward()
    assert x.grad.tolist() == expected


def test_a_layer_is_not_edited_while_it_runs_and_keeps_what_it_caches():
    g, layer, seen = dgl.graph(([0, 1], [1, 0])), dgl.nn.SGConv(2, 2, cached=True), []
    layer.fc.register_forward_hook(lambda *_: seen.append(layer._allow_zero_in_degree))
    with ag.patch(strict=True):
        layer(g, torch.ones(2, 2))
    assert seen == [False] == [layer._allow_zero_in_degree]
    assert layer._cached_h.tolist() == [[1, 1], [1, 1]]


def test_loose_arguments_of_typed_products_work_as_in_stock():
    a, b, lengths = torch.randn(4, 16), torch.randn(2, 16, 16), torch.tensor([3, 1, 0])
    calls = [
        lambda: dgl.ops.segment_mm(a, b, lengths),
        lambda: dgl.ops.segment_mm(a[:, None], b, lengths[:2]),
        lambda: dgl.ops.gather_mm(a, b, idx_b=torch.tensor([1.0, 0, 1, 1])),
    ]
    expected = [call() for call in calls]
    with ag.patch():
        torch.testing.assert_close([call() for call in calls], expected)
    assert ag.report().accelerated > 0
