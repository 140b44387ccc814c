"""Graph code in plain PyTorch, inside a replayed step."""

import pytest
import torch

import adaptive_gnn as ag
from adaptive_gnn_torch import kernels as overrides
from tests.replay.twins import CALLS, assert_twins
from tests.support.plain_code import NODES, WIDTH, edges

pytestmark = pytest.mark.skipif(bool(overrides.obstacle()), reason="no seams in this PyTorch")


def subscripts(x, pair):
    return torch.zeros_like(x).index_add_(0, pair[1], x[pair[0]] * x[pair[1]])


def means(x, pair):
    index, rows = pair[1, :, None].expand(-1, WIDTH), x.index_select(0, pair[0])
    return x.scatter_reduce(0, index, rows, "mean", include_self=False)


def maxima(x, pair):
    index = pair[1, :, None].repeat(1, WIDTH)
    return torch.zeros_like(x).scatter_reduce(0, index, x.index_select(0, pair[0]), "amax")


@pytest.mark.parametrize("is_refilled", [False, True])
@pytest.mark.parametrize("layer", [subscripts, means, maxima])
def test_a_layer(kernels, layer, is_refilled):
    def scenario(wrap):
        x, pair = torch.randn(NODES, WIDTH).to(kernels).requires_grad_(), edges(kernels)
        step = wrap(lambda pair: torch.autograd.grad(layer(x, pair).sin().sum(), x))
        for _ in range(CALLS):
            x.detach().copy_(torch.randn(x.shape))
            yield step(torch.randint(NODES, pair.shape).to(kernels) if is_refilled else pair)

    assert_twins(scenario, patched=True, tolerance=1e-3)
    assert ag.report().accelerated > 0


def test_negative_ids_in_a_refilled_index(kernels):
    def scenario(wrap):
        x, step = torch.randn(NODES, WIDTH).to(kernels), wrap(lambda x, pair: 2 * x[pair[0]])
        for call in range(CALLS):
            yield step(x, edges(kernels) - call)

    assert_twins(scenario, patched=True)


@pytest.mark.parametrize("product", [torch.sparse.mm, torch.mm])
def test_a_sparse_product(kernels, product):
    def scenario(wrap):
        x, pair = torch.randn(NODES, WIDTH).to(kernels).requires_grad_(), edges(kernels)
        values = torch.randn(pair.shape[1]).to(kernels)
        matrix = torch.sparse_coo_tensor(pair, values, (NODES, NODES)).coalesce()
        step = wrap(lambda: torch.autograd.grad(product(matrix, x).sin().sum(), x))
        for _ in range(CALLS):
            matrix._values().mul_(0.9)
            yield step()

    assert_twins(scenario, captures=None, patched=True, tolerance=1e-3)
