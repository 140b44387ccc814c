"""Results per edge that are summed over the heads, or over all features."""

import pytest
import torch
from torch.profiler import ProfilerActivity, profile

from adaptive_gnn.backends.cpu import compile_budget
from adaptive_gnn.ir.lowering import lowered
from adaptive_gnn.ops import autograd
from adaptive_gnn.planning.planner import execute
from cupy_kernels.schedule import Schedule
from tests.support import oracle
from tests.support.operators import Case

F32 = torch.float32


def painn(device, **options):
    return Case(device, "a * b + c * d", lambda a, b, c, d: a * b + c * d, "eeeu", **options)


def painn_operands(case, width, dtype):
    return case.random((1, width), (3, 1), (1, width), (3, width), dtype=dtype)


def summed(device, heads, depth, reduce, dtype=F32):
    """A case, its operator and tensors, and the exact result."""
    case = Case(device, "a * b", torch.mul, "ue", "none")
    tensors = case.random((heads, depth), (heads, 1), dtype=dtype)
    out_shape = (1, depth if reduce == "heads" else 1)
    op = case.operator(tensors, dtype).but(out_shape=out_shape)
    assert lowered(op).computation.reduce == reduce
    expected = case.expected([t.double() for t in tensors]).sum_to_size(case.rows["e"], *out_shape)
    return case, op, [t.to(device) for t in tensors], expected


@pytest.mark.parametrize("reduce", ["heads", "grid"])
@pytest.mark.parametrize(
    ("heads", "depth", "dtype", "schedule"),
    [
        (3, 200, F32, None),
        (3, 12, F32, Schedule("row", 2, 4, 2, unroll=2, group=2)),
        (70, 3, torch.float64, None),
        (2, 16, torch.bfloat16, None),
    ],
    ids=str,
)
def test_sums(backend, reduce, heads, depth, dtype, schedule):
    case, op, tensors, expected = summed(backend, heads, depth, reduce, dtype)
    out = execute(op, case.graph, tensors, (), schedule)[0]
    assert out.dtype == dtype
    oracle.assert_close(out, expected)


@pytest.mark.parametrize("reduce", ["heads", "grid"])
@pytest.mark.parametrize("depth", [3, 16, 67, 200])
def test_every_way_on_the_cpu_gives_the_same_bits(monkeypatch, reduce, depth):
    case, op, tensors, _ = summed("cpu", 3, depth, reduce)
    results = [execute(op, case.graph, tensors)[0]]
    monkeypatch.setattr(compile_budget.Slot, "compile_on_trust", lambda _: None)
    (plan,) = case.graph.plans.values()
    monkeypatch.setattr(plan._slot, "kernel", None)
    for earned in (lambda slot: slot.variant.tile and slot.compiled(), lambda _: None):
        monkeypatch.setattr(compile_budget.Slot, "if_earned", earned)
        results.append(execute(op, case.graph, tensors)[0])
    assert torch.equal(results[0], results[1]) and torch.equal(results[0], results[2])


def test_vector_features_to_the_second_order(backend):
    case = painn(backend)
    case.check(painn_operands(case, 4, torch.float64), orders=2)


def test_a_scalar_per_edge_to_the_second_order(backend):
    case = Case(backend, "sin(a * b) * c", lambda a, b, c: (a * b).sin() * c, "eeu")
    case.check(case.random((1, 1), (3, 1), (3, 4)), orders=2)


def test_no_tensor_has_a_vector_per_edge_and_feature(device):
    count, width = 5_000, 64
    case = painn(device, edges=(torch.randint(23, (count,)), torch.randint(19, (count,))))
    tensors = [t.to(device).requires_grad_() for t in painn_operands(case, width, F32)]
    with profile(activities=[ProfilerActivity.CPU], profile_memory=True) as recorded:
        autograd.apply(case.operator(tensors, F32), case.graph, tensors).sum().backward()
    largest = max(e.nbytes() for e in recorded.profiler.kineto_results.events())
    assert largest < 2 * count * width * F32.itemsize
