"""Runs the same plain PyTorch code as stock and patched, and compares outputs and gradients."""

import torch
from torch.utils._pytree import tree_leaves

import adaptive_gnn as ag
from adaptive_gnn.capture.lazy.tensor import Lazy
from tests.support import oracle

NODES, WIDTH = 23, 5


def edges(device="cpu"):
    return torch.stack(oracle.awkward_edges(NODES, NODES, count=90, hub=30)).to(device)


def randn(*shape, device="cpu", dtype=torch.float64):
    return torch.randn(*shape, dtype=dtype).to(device).requires_grad_()


def is_lazy(tensor):
    return type(tensor) is Lazy


def _weighted(tensors, seed):
    weights = torch.Generator().manual_seed(seed)
    dense = [t.to_dense() for t in tensors if t is not None and t.requires_grad]
    factors = [torch.randn(t.shape, generator=weights, device="cpu").to(t) for t in dense]
    return sum((t * t * factor).sum() for t, factor in zip(dense, factors, strict=True))


def derivatives(run, leaves, order):
    results = latest = tree_leaves(run())
    for level in range(1, order + 1):
        if isinstance(loss := _weighted(latest, level), torch.Tensor):
            latest = torch.autograd.grad(
                loss, leaves, create_graph=level < order, allow_unused=True
            )
            results = [*results, *latest]
    return results


def assert_same(run, *leaves, order=1, accelerated=True, tolerance=None):
    """The patched code runs twice, to use what it has learnt."""
    expected = derivatives(run, leaves, order)
    ag.reset_report()
    with ag.patch(strict=True):
        for _ in range(2):
            for a, b in zip(derivatives(run, leaves, order), expected, strict=True):
                assert (a is None) == (b is None)
                if a is not None:
                    assert (a.dtype, a.shape, a.layout) == (b.dtype, b.shape, b.layout)
                    oracle.assert_close(a.to_dense(), b.to_dense(), tolerance)
    assert (ag.report().accelerated > 0) == accelerated


def operators():
    return " | ".join(row["operator"] for row in ag.report().to_dict()["operators"])


def reasons():
    return " | ".join(row["reason"] for row in ag.report().to_dict()["fallback_reasons"])
