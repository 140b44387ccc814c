"""A step whose operator has a third index is replayed, whichever of its indices are refilled."""

import pytest
import torch

import adaptive_gnn as ag
from adaptive_gnn.graph import records
from adaptive_gnn.ir.operator import PRODUCT, describe, operands_of
from adaptive_gnn.ir.reducers import SUM
from adaptive_gnn.ops import autograd
from tests.replay.twins import assert_twins

NODES, EDGES, WIDTH = 7, 40, 4


def stock(x, table, src, dst, types):
    return torch.zeros_like(x).index_add(0, dst, x[src] * table[types])


def ours(x, table, *indices):
    src, dst, types = found = [records.lookup(index, may_refill=True) for index in indices]
    for known in found:
        known.ids.check(NODES, "index")
    graph = dst.graph(src, NODES, NODES).with_third(types.ids, NODES)
    op = describe(PRODUCT, operands_of((x, table), "uw"), (WIDTH,), "v", SUM, (WIDTH,), x.dtype)
    return autograd.apply(op, graph, (x, table))


@pytest.mark.parametrize("refilled", [(), (2,), (0, 1), (0, 1, 2)], ids=str)
def test_replayed(kernels, refilled):
    def new_ids():
        return torch.randint(NODES, (EDGES,)).to(kernels)

    def scenario(wrap):
        leaves = [torch.randn(NODES, WIDTH).to(kernels).requires_grad_() for _ in range(2)]
        fixed, layer = [new_ids() for _ in range(3)], ours if wrap is ag.replay else stock

        def step(*given):
            indices = dict(enumerate(fixed)) | dict(zip(refilled, given, strict=True))
            out = layer(*leaves, *indices.values())
            return out.detach(), *torch.autograd.grad(out.square().sum(), leaves)

        step = wrap(step)
        for _ in range(12):
            yield step(*[new_ids() for _ in refilled])

    assert_twins(scenario)
