"""What serves the calls that bypass our operators."""

import math
from functools import partial

import pytest
import torch
from torch_geometric import nn, utils

import adaptive_gnn as ag
from adaptive_gnn.backends import plain
from adaptive_gnn.capture.eligibility import glance
from adaptive_gnn.ir.reducers import PUBLIC
from tests.support.patched import assert_same, edge_index, outputs_and_gradients, randn, reasons


@pytest.mark.parametrize("dtype", [torch.int32, torch.int64], ids=str)
@pytest.mark.parametrize("transposed", [False, True])
@pytest.mark.parametrize("count", [1, 33, 9000])
def test_each_row_gets_its_own_bound(cuda_backend, dtype, transposed, count):
    edges = torch.zeros(2, count, dtype=dtype, device=cuda_backend)
    edges = edges.t().contiguous().t() if transposed else edges
    edges[0, -1], edges[1, count // 2] = 40, 6
    assert [glance(row).bound(row) for row in edges] == [41, 7]
    edges[1, 0] = -1
    assert [glance(row).bound(row) for row in edges] == [41, math.inf]


def test_a_slice_of_something_larger_has_no_bound(cuda_backend):
    index = torch.zeros(2, 10, dtype=torch.long, device=cuda_backend)[1, :4]
    assert glance(index).bound(index) == math.inf


@pytest.mark.parametrize("shape", [(), (3,), (2, 4)], ids=str)
def test_the_plain_scatter_gives_the_stock_result(device, shape):
    index = edge_index(device).t().contiguous()[:, 1]
    src = randn(len(index), *shape, device=device)
    pairs = [
        (
            partial(plain.scatter, src, index, 30, reducer),
            partial(utils.scatter, src, index, 0, 30, reducer.aliases[-1]),
        )
        for reducer in PUBLIC.values()
    ]
    for pair in pairs:
        torch.testing.assert_close(*(outputs_and_gradients(run, [src]) for run in pair))
        torch.testing.assert_close(*(run.func(src.detach(), *run.args[1:]) for run in pair))


@pytest.mark.gpu
@pytest.mark.parametrize("reduce", ["add", "mean", "max"])
def test_a_small_scatter_is_stocks(reduce):
    index = edge_index("cuda")[1]
    src = randn(len(index), 3, device="cuda")
    assert_same(
        lambda: utils.scatter(src, index, 0, 30, reduce), src, strict=False, accelerated=False
    )
    assert "small input" in reasons()


@pytest.mark.gpu
def test_pooling_finds_its_size_and_refuses_a_negative_id():
    x, batch = randn(4, 3, device="cuda"), torch.tensor([0, 0, 5, 2], device="cuda")
    assert_same(lambda: nn.global_mean_pool(x, batch), x, strict=False, accelerated=False)
    with ag.patch(), pytest.raises(IndexError, match="-1"):
        nn.global_mean_pool(x, batch - 1)
