import pytest
import torch

import adaptive_gnn as ag
from tests.support.plain_code import NODES, WIDTH, assert_same, edges, operators, randn, reasons


def spread(index, like):
    return index[:, None].expand_as(like)


SUMS = {
    "index_add": lambda out, i, m: out.index_add(0, i, m),
    "index_add_": lambda out, i, m: (out.index_add_(0, i, m, alpha=-2), out),
    "torch.index_add": lambda out, i, m: torch.index_add(out, dim=-2, index=i, source=m, alpha=0.5),
    "scatter_add": lambda out, i, m: out.scatter_add(0, spread(i, m), m),
    "scatter_add_": lambda out, i, m: (out.scatter_add_(0, spread(i, m), src=m), out),
    "torch.scatter_add": lambda out, i, m: torch.scatter_add(out, 0, spread(i, m), m),
    "repeated": lambda out, i, m: out.scatter_add_(0, i[:, None].repeat(1, WIDTH), m),
    "index_put": lambda out, i, m: out.index_put((i,), m, accumulate=True),
    "index_put_": lambda out, i, m: (out.index_put_((i,), m, True), out),
    "onto a view": lambda out, i, m: (out.view_as(out).index_add_(0, i, m), out),
}


@pytest.mark.parametrize("is_fused", [True, False])
@pytest.mark.parametrize("spelling", SUMS)
def test_sums(spelling, is_fused, backend):
    x, start = randn(NODES, WIDTH, device=backend), randn(NODES, WIDTH, device=backend)
    src, dst = edges(backend)

    def run():
        messages = x[src] if is_fused else x[src].cumsum(1)
        return SUMS[spelling](start.clone(), dst, messages)

    assert_same(run, x, start, order=2)
    assert ("sum u -> v" if is_fused else "sum e -> v") in operators()
    assert not (is_fused and reasons())


@pytest.mark.parametrize("start", ["zeros", "random", "infinite", "tied"])
@pytest.mark.parametrize("include_self", [True, False])
@pytest.mark.parametrize("reduce", ["sum", "mean", "amax", "amin", "prod"])
def test_reductions_with_ties_and_zeros(reduce, include_self, start, backend):
    src, dst = edges(backend)
    x = torch.randint(-2, 3, (NODES, WIDTH)).to(backend, torch.float64).div(2).requires_grad_()
    lowest = {"amax": -torch.inf, "amin": torch.inf}.get(reduce, 1)
    values = {"zeros": 0, "random": torch.randn_like(x), "infinite": lowest, "tied": x.detach()}
    out = (torch.zeros_like(x) + values[start]).requires_grad_(start in ("random", "tied"))

    def run():
        index, options = dst[:, None].expand(-1, WIDTH), {"include_self": include_self}
        fused = out.scatter_reduce(0, index, x[src], reduce, **options)
        plain = out.clone().scatter_reduce_(0, index, x[src].flip(1), reduce=reduce, **options)
        return fused.nan_to_num(7, 8, 9), plain.nan_to_num(7, 8, 9)

    assert_same(run, *[leaf for leaf in (x, out) if leaf.requires_grad])
    assert start != "zeros" or "ties" not in reasons()


@pytest.mark.parametrize("include_self", [True, False])
@pytest.mark.parametrize("is_traced", [True, False])
def test_nan_in_a_maximum(is_traced, include_self, backend):
    (src, dst), x = edges(backend), randn(NODES, WIDTH, device=backend)
    out, index = torch.randn_like(x), dst[:, None].expand(-1, WIDTH)
    x.data[src[0], 0] = out[dst[1], 1] = out[dst[0], 0] = torch.nan

    def run():
        with torch.set_grad_enabled(is_traced):
            best = out.scatter_reduce(0, index, x[src], "amax", include_self=include_self)
            return best, is_traced and torch.autograd.grad(best, x, torch.ones_like(x))

    expected = run()
    with ag.patch(strict=True):
        torch.testing.assert_close(run(), expected, equal_nan=True)


def test_nodes_in_the_middle_dimension(backend):
    x, (src, dst) = randn(2, NODES, WIDTH, device=backend), edges(backend)

    def run():
        messages = x[:, src] * x.index_select(1, dst)
        index = dst.view(1, -1, 1).expand_as(messages)
        mean = torch.zeros_like(x).scatter_reduce_(1, index, messages, "mean", include_self=False)
        return mean, x.index_add(1, dst, messages)

    assert_same(run, x, order=2)
    assert not reasons()


def test_an_index_that_differs_between_columns(backend):
    x, (src, dst) = randn(NODES, WIDTH, device=backend), edges(backend)
    index = dst[:, None].repeat(1, WIDTH)
    index[-1, -1] = (index[-1, -1] + 1) % NODES
    assert_same(lambda: [x.scatter_add(0, index, x[src]), x.gather(0, index)], x)


def test_a_repeated_index_is_prepared_once(backend, monkeypatch):
    x, (src, dst) = randn(NODES, WIDTH, device=backend), edges(backend)
    with ag.patch(strict=True):
        messages = x[src] * x[dst]
        monkeypatch.setattr("adaptive_gnn.graph.records.survey", None)
        x.scatter_add(0, dst[:, None].repeat(1, WIDTH), messages)
    assert operators() == "sum (u*v) -> v"


def test_what_stock_code_broadcasts_or_cuts(backend):
    x, (src, dst) = randn(NODES, WIDTH, device=backend), edges(backend)

    def run():
        return (
            x.index_put((dst,), x[0], accumulate=True),
            x.index_put((dst - 2,), x[src], accumulate=True),
            x.detach().scatter_add(0, dst[:, None], x.detach()[src]),
        )

    assert_same(run, x)


def test_errors_are_stocks(device):
    x, (src, dst) = randn(NODES, WIDTH, device=device), edges(device)
    with ag.patch(strict=True):
        with pytest.raises(RuntimeError, match="leaf Variable"):
            x.index_add_(0, dst, x[src])
        with pytest.raises(RuntimeError, match=r"type"):
            x.float().index_add(0, dst, x[src])
        with pytest.raises(IndexError, match="out of bounds"):
            x[:3].index_add(0, dst, x[src])
        saved = x.exp()
        saved.index_add_(0, dst, x[src])
        with pytest.raises(RuntimeError, match="modified by an inplace operation"):
            saved.sum().backward()


class Blocks(torch.autograd.Function):
    @staticmethod
    def forward(ctx, x):
        return x.clone()

    @staticmethod
    def backward(ctx, grad):
        return None


def test_a_missing_gradient_stays_missing(device):
    x, y, (src, dst) = randn(NODES, WIDTH, device=device), randn(1, device=device), edges(device)
    assert_same(lambda: y * Blocks.apply(torch.zeros_like(x).index_add_(0, dst, x[src])), x, y)


def test_a_factor_applies_before_the_sum():
    index = torch.tensor([[0] * 8, [1] * 8])[1]
    source, out = torch.full((8, 2), 2.0**15), torch.zeros(2, 2)
    with ag.patch(strict=True):
        small = out.half().index_add(0, index, source.half(), alpha=2**-10)
        infinite = out.index_add(0, index, source, alpha=torch.inf)
    assert small.tolist() == [[0, 0], [256, 256]]
    assert infinite.tolist() == [[0, 0], [torch.inf, torch.inf]]
