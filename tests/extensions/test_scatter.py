"""``torch_scatter``'s functions, on our kernels and as plain PyTorch."""

import math

import pytest
import torch
from torch_geometric import Index, nn, utils

import adaptive_gnn as ag
from tests.support import oracle
from tests.support.plain_code import NODES, edges, is_lazy, operators, randn

NAN, INF = math.nan, math.inf
REDUCERS = {
    "sum": lambda rows: rows.sum(0),
    "mean": lambda rows: rows.mean(0),
    "mul": lambda rows: rows.prod(0),
    "max": lambda rows: rows.max(0).values,  # whose gradient goes to the first of a tie
    "min": lambda rows: rows.min(0).values,
}


def by_rows(src, index, size, reduce, empty=0.0):
    src, index = src.cpu(), index.cpu()
    groups = [src[index == row] for row in range(size)]
    return torch.stack(
        [reduce(g) if len(g) else src.new_full(src.shape[1:], empty) for g in groups]
    )


def assert_same(actual, expected, *leaves):
    weights = torch.randn(expected.shape, dtype=expected.dtype)
    oracle.assert_close(actual.cpu(), expected)
    grads = [torch.autograd.grad(t.cpu(), leaves, weights) for t in (actual, expected)]
    for ours, theirs in zip(*grads, strict=True):
        oracle.assert_close(ours, theirs)


@pytest.fixture(params=["kernels", "plain"])
def route(request, ts):
    if request.param == "plain":
        ag.patch()
    yield ts
    assert (ag.report().accelerated > 0) == (request.param == "kernels")


def tied(*shape, device):
    return torch.randint(-2, 3, shape).double().to(device).requires_grad_()


@pytest.mark.parametrize("reduce", ["sum", "mean", "max", "min"])
@pytest.mark.parametrize("form", ["scatter", "coo", "csr"])
def test_rows_are_reduced_and_the_first_of_a_tie_gets_the_gradient(route, backend, form, reduce):
    index = edges(backend)[1]
    index = index if form == "scatter" else index.sort().values
    src = tied(len(index), 3, device=backend)
    if form == "scatter":
        out = route.scatter(src, index, 0, dim_size=NODES, reduce=reduce)
    elif form == "coo":
        out = route.segment_coo(src, index, dim_size=NODES, reduce=reduce)
    else:
        offsets = torch.searchsorted(index, torch.arange(NODES + 1, device=backend))
        out = route.segment_csr(src, offsets, reduce=reduce)
    assert_same(out, by_rows(src, index, NODES, REDUCERS[reduce]), src)


@pytest.mark.parametrize("sign", [1, -1])
def test_positions_and_what_never_wins(route, backend, sign):
    lowest = torch.finfo(torch.float32).min
    src = sign * torch.tensor([NAN, 2, 2, -INF, lowest, INF, 1, NAN], device=backend)
    index = torch.tensor([0, 0, 0, 1, 1, 3, 3, 4], device=backend)
    name = "max" if sign > 0 else "min"
    best, positions = getattr(route, f"scatter_{name}")(src.requires_grad_(), index)
    assert ((sign * best).tolist(), positions.tolist()) == ([2, 0, 0, INF, 0], [1, 8, 8, 5, 8])
    assert torch.autograd.grad(best.sum(), src)[0].tolist() == [0, 1, 0, 0, 0, 1, 0, 0]
    offsets = torch.tensor([0, 3, 5, 5, 7, 8], device=backend)
    best, again = getattr(route, f"segment_{name}_csr")(src, offsets)
    assert (sign * best).tolist() == [2, lowest, 0, INF, lowest] and again.equal(positions)
    out = sign * torch.tensor([2, -INF, 7, 0, 1], device=backend)
    best, positions = getattr(route, f"scatter_{name}")(src.detach(), index, out=out)
    assert best is out
    assert ((sign * out).tolist(), positions.tolist()) == ([2, lowest, 7, INF, 1], [8, 4, 8, 5, 8])


def test_src_and_the_results_may_be_edited_before_backward(route, backend):
    leaf, index = randn(6, 2, device=backend), torch.tensor([0, 0, 1, 1, 1, 0], device=backend)
    src = leaf * 1
    best, positions = route.scatter_max(src, index, 0)
    expected = by_rows(leaf, index, 2, REDUCERS["max"]) * 2
    src.zero_()
    assert positions.dtype == torch.int64
    assert_same(best.mul_(2), expected, leaf)


@pytest.mark.parametrize("shape", [(7,), (1, 7), (1, 7, 1), (2, 7, 3)])
def test_an_index_broadcasts(route, shape):
    src, index = randn(2, 7, 3), torch.tensor([3, 0, 0, 1, 3, 3, 0])
    given = index.view(1, 7, 1).expand(shape) if shape == (2, 7, 3) else index.view(shape)
    expected = by_rows(src.transpose(0, 1), index, 4, REDUCERS["mean"]).transpose(0, 1)
    assert_same(route.scatter_mean(src, given, -2), expected, src)


def test_an_index_for_each_element(ts):
    src, index = torch.tensor([[1.0, 2, 3], [4, 5, 6]]), torch.tensor([[0, 0, 1], [1, 0, 1]])
    assert ts.scatter_mean(src, index).tolist() == [[1.5, 3], [5, 5]]
    assert [t.tolist() for t in ts.scatter_min(src, index)] == [[[1, 3], [5, 4]], [[0, 2], [1, 0]]]
    assert ts.segment_csr(src, torch.tensor([[0, 1, 3], [1, 2, 2]])).tolist() == [[1, 5], [5, 0]]
    assert ts.gather_coo(src, torch.tensor([[0, 0], [1, 2]])).tolist() == [[1, 1], [5, 6]]
    assert ts.gather_csr(src[0], torch.tensor([0, 2, 2, 3])).tolist() == [1, 1, 3]


def test_a_gather_by_offsets_fills_only_their_ranges(ts, device):
    src = torch.tensor([1.0, NAN, 3], device=device, requires_grad=True)
    offsets = torch.tensor([1, 3, 3, 4], device=device)
    assert (found := ts.gather_csr(src, offsets)).tolist() == [0, 1, 1, 3]
    assert torch.autograd.grad(found.sum(), src)[0].tolist() == [2, 0, 1]
    out = torch.full((5,), 7.0, device=device)
    assert ts.gather_csr(src, offsets, out) is out and out.tolist() == [7, 1, 1, 3, 7]


def test_a_maximum_may_be_mapped_over_its_source(ts):
    src, index = torch.tensor([[1.0, 2, 2], [5, 4, 3]]), torch.tensor([0, 0, 2])
    best, positions = torch.vmap(lambda row: ts.scatter_max(row, index, dim_size=3))(src)
    assert (best.tolist(), positions.tolist()) == ([[2, 0, 2], [5, 0, 3]], [[1, 3, 2], [0, 3, 2]])


def test_integers_stay_exact(ts):
    src, index = torch.tensor([2**60, 1, -3, -4]), torch.tensor([0, 0, 2, 2])
    assert ts.scatter_add(src, index).tolist() == [2**60 + 1, 0, -7]
    assert ts.scatter_mean(src, index).tolist() == [2**59, 0, -4]
    assert ts.segment_coo(src, index, reduce="mean").tolist() == [2**59, 0, -3]
    assert ts.scatter_mul(src, index).tolist() == [2**60, 1, 12]
    assert ts.scatter(src, index, reduce="max").tolist() == [2**60, 0, -3]


def test_out_is_added_to_by_a_scatter_and_replaced_by_a_range(route):
    src, index = torch.tensor([1.0, 2, 3]), torch.tensor([0, 0, 2])
    assert route.scatter_sum(src, index, out=torch.ones(3)).tolist() == [4, 1, 4]
    assert route.scatter_mean(src, index, out=torch.ones(3)).tolist() == [2, 1, 4]
    assert route.scatter_mul(src, index, out=torch.full((3,), 2.0)).tolist() == [4, 2, 6]
    assert route.segment_csr(src, torch.tensor([0, 2, 2, 3]), torch.ones(3)).tolist() == [3, 0, 3]


def test_a_few_elements_go_straight_into_a_large_out(ts):
    ag.patch()
    src, out = torch.ones(2**12, 64), torch.zeros(2**14, 64)
    with torch.profiler.profile(profile_memory=True) as profile:
        assert ts.scatter_add(src, torch.arange(len(src)) // 2, 0, out) is out
    assert max(event.cpu_memory_usage for event in profile.events()) < src.nbytes
    assert out[:, 0].tolist() == [2] * 2**11 + [0] * (2**14 - 2**11)


def test_an_index_of_pygs_reaches_the_kernels(ts):
    src = torch.tensor([1.0, 2, 4])
    assert ts.scatter_add(src, Index([0, 0, 1])).tolist() == [3, 4]
    assert ts.segment_csr(src, Index([0, 2, 3])).tolist() == [3, 4]
    assert ag.report().accelerated == 2


def test_a_sum_in_half_precision_does_not_stall(ts):
    src, index = torch.ones(3000, 2, dtype=torch.float16), torch.zeros(3000, 2, dtype=torch.long)
    assert ts.scatter_add(src, index, 0).tolist() == [[3000, 3000]]
    assert ts.scatter_mean(src, index[:, 0], 0).tolist() == [[1, 1]]


def test_composite_functions(route, backend):
    index = edges(backend)[1]
    src = randn(len(index), 2, device=backend)
    sums = by_rows(src, index, NODES, lambda rows: rows.logsumexp(0))
    assert_same(route.scatter_logsumexp(src, index, 0, dim_size=NODES, eps=0), sums, src)
    for function, outer in ((route.scatter_softmax, torch.exp), (route.scatter_log_softmax, abs)):
        sums = by_rows(src, index, NODES, lambda rows: rows.logsumexp(0))
        out, expected = function(src, index, 0), src.cpu() - sums[index.cpu()]
        assert_same(out if outer is torch.exp else -out, outer(expected), src)
    deviations = by_rows(src, index, NODES, lambda rows: rows.std(0, unbiased=False))
    out = route.scatter_std(src, index, 0, dim_size=NODES, unbiased=False)
    torch.testing.assert_close(out.cpu(), deviations, atol=1e-5, rtol=1e-5)


@pytest.mark.parametrize("reduce", ["sum", "max"])
def test_gathered_rows_are_fused_with_their_reduction(ts, backend, reduce):
    (src, dst), x = edges(backend), randn(NODES, 5, device=backend)
    weight = randn(len(src), 1, device=backend)
    messages = torch.tanh(x[src] * weight)
    out = ts.scatter(messages, dst, 0, dim_size=NODES, reduce=reduce)
    assert is_lazy(messages) and "-> e" not in operators()
    expected = torch.tanh(x.cpu()[src.cpu().clone()] * weight.cpu())
    assert_same(out, by_rows(expected, dst, NODES, REDUCERS[reduce]), x, weight)


def test_a_late_hook_on_messages_gets_their_gradient(ts):
    (src, dst), x, seen = edges(), randn(NODES, 5), []
    messages = x[src] * 2
    best, positions = ts.scatter_max(messages, dst, 0, dim_size=NODES)
    messages.register_hook(seen.append)
    best.sum().backward()
    assert seen[0].equal(torch.zeros(len(src) + 1, 5).scatter(0, positions, 1)[:-1].double())


def test_attention_through_scatter_softmax_reaches_the_fused_kernel(ts, cuda_backend):
    (src, dst), x = edges(cuda_backend), randn(NODES, 2, 4, device=cuda_backend)

    def layer():
        weights = ts.scatter_softmax((x[src] * x[dst]).sum(-1, keepdim=True), dst, 0, NODES)
        return ts.scatter_add(weights * x[src], dst, 0, dim_size=NODES)

    out = [layer(), layer()][1]
    assert "attention" in operators()
    ag.unpatch()
    assert_same(out, layer().cpu(), x)


@pytest.mark.parametrize("strict", [True, False])
@pytest.mark.parametrize("bad", [-1, 3])
def test_bad_ids_are_refused_and_the_device_stays_usable(ts, device, strict, bad):
    ag.patch(strict=strict)
    src, index = torch.ones(3, 2, device=device), torch.tensor([0, bad, 2], device=device)
    for call in (
        lambda: ts.scatter_max(src, index, 0, dim_size=3),
        lambda: ts.scatter_mul(src, index, 0, dim_size=3),
        lambda: ts.scatter_add(src.long(), index, 0, dim_size=3),
        lambda: ts.scatter_add(src, index[:, None].repeat(1, 2), 0, dim_size=3),
        lambda: ts.segment_coo(src, index, dim_size=3),
        lambda: ts.gather_coo(src, index),
        lambda: ts.segment_csr(src, torch.tensor([0, bad + (bad > 0)], device=device)),
    ):
        with pytest.raises((IndexError, RuntimeError), match="out of bounds"):
            call()
    with pytest.raises(ValueError, match="must not decrease"):
        ts.segment_csr(src, torch.tensor([0, 2, 1, 3], device=device))
    assert src.sum() == 6


def test_bad_arguments_are_named(ts):
    src, index = torch.ones(3, 2), torch.tensor([0, 1, 2])
    with pytest.raises(ValueError, match="got 'median'"):
        ts.scatter(src, index, 0, reduce="median")
    with pytest.raises(ValueError, match=r"out must have the shape \[3, 2\]"):
        ts.scatter_add(src, index, 0, out=torch.zeros(3, 1))
    for dtype in (torch.float32, torch.int16):
        with pytest.raises(TypeError, match="integers"):
            ts.scatter_add(src, index.to(dtype), 0)
    with pytest.raises(ValueError, match="dim_size must not be negative"):
        ts.scatter_add(src, index, 0, dim_size=-1)


def test_no_elements(ts):
    src, index = torch.ones(0, 2, requires_grad=True), torch.ones(0, dtype=torch.long)
    best, positions = ts.scatter_max(src, index, 0, dim_size=2)
    assert best.tolist() == positions.tolist() == [[0, 0], [0, 0]]
    assert ts.scatter_softmax(src, index, 0).shape == ts.scatter_mean(src, index, 0).shape == (0, 2)


@pytest.mark.parametrize("tool", ["script", "compile"])
def test_scripts_and_compiled_programs_may_call_it(ts, tool):
    def pooled(src: torch.Tensor, index: torch.Tensor):
        return scatter(src, index, 0, dim_size=3, reduce="max") + scatter(src, index, 0, None, 3)

    scatter, src, index = ts.scatter, torch.randn(5, 2), torch.tensor([0, 0, 2, 2, 2])
    expected = pooled(src, index)
    if tool == "script":
        actual = torch.jit.script(pooled)(src, index)
    else:
        actual = torch.compile(pooled, backend="aot_eager", fullgraph=True)(src, index)
    torch.testing.assert_close(actual, expected)


def test_pyg_reduces_ranges_along_a_later_dimension(ts):
    x, offsets = torch.arange(8.0).view(2, 4, 1), torch.tensor([0, 1, 4])
    assert utils.segment(x, offsets[None], "max").squeeze(2).tolist() == [[0, 3], [4, 7]]
    assert nn.MeanAggregation()(x, ptr=offsets).squeeze(2).tolist() == [[0, 2], [4, 6]]
    assert ag.report().accelerated == 2


@pytest.mark.gpu
def test_a_small_call_on_a_gpu_gets_its_size_from_the_range_check(ts):
    ag.patch()
    src, index = torch.ones(3, 2, device="cuda"), torch.tensor([0, 2, 2], device="cuda")
    for reduce in (lambda: ts.scatter_add(src, index, 0), lambda: ts.segment_coo(src, index)):
        assert reduce().tolist() == [[1, 1], [0, 0], [2, 2]]
    index.data[2] = 3
    assert ts.scatter_max(src, index, 0)[1][:, 0].tolist() == [0, 3, 1, 2]
    assert "small input" in str(ag.report())


def test_pygs_softmax_takes_offsets_along_a_later_dimension(ts):
    ag.patch()
    x = torch.randn(2, 5, 3)
    expected = torch.cat([part.softmax(1) for part in x.split([2, 3], 1)], 1)
    torch.testing.assert_close(utils.softmax(x, ptr=torch.tensor([0, 2, 5]), dim=1), expected)
