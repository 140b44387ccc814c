"""Runs the same PyG code as stock and patched, and compares outputs and gradients."""

import torch
from torch.utils._pytree import tree_leaves
from torch_geometric import nn

import adaptive_gnn as ag
from tests.support import oracle

NUM_NODES = 23

# PyG generates a class's ``propagate`` from its first instance, and for an aggregation such as
# "mul" leaves out sparse matrices. No test's outcome may depend on which instance that was.
nn.SAGEConv(1, 1), nn.GraphConv(1, 1), nn.SimpleConv()


def edge_index(device="cpu"):
    src, dst = oracle.awkward_edges(NUM_NODES, NUM_NODES, count=90, hub=30)
    return torch.stack([src, dst]).to(device)


def randn(*shape, device="cpu", dtype=torch.float64):
    return torch.randn(*shape, dtype=dtype).to(device).requires_grad_()


def outputs_and_gradients(run, leaves):
    torch.manual_seed(1)
    outputs = [t for t in tree_leaves(run()) if isinstance(t, torch.Tensor)]
    weights = torch.Generator().manual_seed(2)
    loss = sum(
        (t * torch.randn(t.shape, generator=weights).to(t)).sum()
        for t in outputs
        if t.requires_grad
    )
    if not isinstance(loss, torch.Tensor):
        return outputs
    grads = torch.autograd.grad(loss, leaves, allow_unused=True, materialize_grads=True)
    return [*outputs, *(g.to_dense() for g in grads)]


def assert_same(run, *inputs, strict=True, tolerance=None, accelerated=True):
    """``inputs`` are tensors and modules. The patched code runs twice, to use what it cached."""
    leaves = [
        leaf
        for item in inputs
        for leaf in (item.parameters() if isinstance(item, torch.nn.Module) else [item])
        if leaf.requires_grad
    ]
    expected = outputs_and_gradients(run, leaves)
    ag.reset_report()
    with ag.patch(strict=strict):
        for _ in range(2):
            for a, b in zip(outputs_and_gradients(run, leaves), expected, strict=True):
                assert (a.dtype, a.shape, a.device) == (b.dtype, b.shape, b.device)
                if a.is_floating_point():
                    oracle.assert_close(a, b, tolerance)
                else:
                    assert torch.equal(a, b)
    assert (ag.report().accelerated > 0) == accelerated


def reasons():
    return " | ".join(row["reason"] for row in ag.report().to_dict()["fallback_reasons"])
