"""Compares a model on a graph of several types with stock's, gradients that are None included."""

import copy

import torch

import adaptive_gnn as ag
from adaptive_gnn.planning import policy
from tests.support import oracle


def grouped_calls():
    rows = ag.report().to_dict()["operators"]
    return sum(row["calls"] for row in rows if row["schedule"] == "grouped")


def loss_of(outs, used=None):
    weights = torch.Generator().manual_seed(2)
    terms = [outs[name] for name in used or outs]
    return sum((out * torch.randn(out.shape, generator=weights).to(out)).sum() for out in terms)


def gradients(loss, model, xs, **options):
    leaves = [t for t in (*model.parameters(), *xs.values()) if t.requires_grad]
    leaves = [t for t in leaves if not torch.nn.parameter.is_lazy(t)]
    return torch.autograd.grad(loss, leaves, allow_unused=True, **options)


def step(model, xs, *args, used=None, **kwargs):
    outs = model(xs, *args, **kwargs)
    return [list(outs), *outs.values(), *gradients(loss_of(outs, used), model, xs)]


def assert_equal(actual, expected, tolerance=None):
    for a, b in zip(actual, expected, strict=True):
        if isinstance(b, torch.Tensor):
            assert a is not None and (a.dtype, a.shape) == (b.dtype, b.shape)
            oracle.assert_close(a, b, tolerance)
        else:
            assert a is b or (not isinstance(a, torch.Tensor) and a == b)


def assert_as_stock(run, model, *, grouped, kernels=False, tolerance=None):
    """``run(model)`` gives a list, and makes so many ``grouped`` calls under the patch.

    With ``kernels``, even these small sums are for our kernels.
    """
    twin = copy.deepcopy(model)
    torch.manual_seed(1)
    expected = run(twin)
    ag.reset_report()
    torch.manual_seed(1)
    with ag.patch(), policy.every_size() if kernels else torch.enable_grad():
        actual = run(model)
    assert_equal(actual, expected, tolerance)
    assert grouped_calls() == grouped
    return actual
