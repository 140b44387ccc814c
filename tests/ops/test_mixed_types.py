"""Float64 operands of a float32 result, and masks."""

import pytest
import torch

from adaptive_gnn.backends.cpu import compile_budget
from adaptive_gnn.ir.lowering import lowered
from adaptive_gnn.ops import autograd
from cupy_kernels.schedule import Schedule, vector_length
from tests.support.operators import Case

FORMS = [Schedule("row", 2, 2, chunk=16), Schedule("edge", 2)]


def single(x):
    return x + (x.float().double() - x).detach()


@pytest.mark.parametrize("schedule", FORMS, ids=str)
@pytest.mark.parametrize(("reduce", "ties"), [("sum", "none"), ("max", "share"), ("min", "first")])
def test_tables_far_from_the_origin(backend, reduce, ties, schedule):
    def function(a, b):
        return single(single(a + b).tanh())

    case = Case(backend, "tanh(float32(a + b))", function, "uv", reduce, ties)
    a, b = case.random((4,), (4,))
    case.check([a + 1e9, b - 1e9], torch.float32, schedule, tolerance=1e-6)


@pytest.mark.parametrize("schedule", FORMS, ids=str)
@pytest.mark.parametrize("text", ["a", "a * 1"])
def test_values_that_round_alike_are_ties(backend, text, schedule):
    case = Case(backend, text, single, "e", "max", "share")
    (noise,) = case.random((2,))
    case.check([1 + noise * 1e-10], torch.float32, schedule, tolerance=1e-6)


def test_rounding_is_seen_in_a_float64_result(backend):
    case = Case(backend, "float32(a) - a", lambda a: single(a) - a, "u", "none")
    case.check(case.random((3,)), orders=0)


@pytest.mark.parametrize("schedule", FORMS, ids=str)
def test_gradients_are_summed_in_float64(backend, schedule):
    edges = torch.zeros(3, dtype=torch.int64), torch.arange(3)
    case = Case(backend, "float32(a + b)", None, "uv", edges=edges)
    tensors = [t.to(backend).requires_grad_() for t in case.random((), ())]
    out = autograd.apply(case.operator(tensors, torch.float32), case.graph, tensors, (), schedule)
    out[:3].backward(torch.tensor([2.0**30, 1, 2], device=backend))
    assert tensors[0].grad[0].item() == 2**30 + 3


@pytest.mark.parametrize(
    ("dtype", "shape", "mask", "reduce"),
    [
        (torch.float32, (8,), (8,), "sum"),
        (torch.bfloat16, (2, 8), (1, 8), "none"),
        (torch.float64, (3, 5), (3, 1), "mean"),
        (torch.float64, (67,), (67,), "sum"),
    ],
    ids=str,
)
def test_masks(backend, dtype, shape, mask, reduce):
    def function(a, b, c):
        return torch.where(c > 0, a * a * b, a)

    case = Case(backend, "a * a * b if c > 0 else a", function, "uev", reduce)
    a, b, c = case.random(shape, mask, (1,) * len(shape), dtype=dtype)
    case.check([a, b > 0, c > 0], orders=1 + (dtype is torch.float64))


def test_a_mask_has_no_gradient_and_no_say_in_the_loads():
    case = Case("cpu", "a * b", None, "ue")
    a, b = case.random((64,), (64,), dtype=torch.float32)
    op = case.operator([a, b > 0], a.dtype)
    assert op.gradients(torch.int32)[1] is None
    assert vector_length(lowered(op).computation, 64, 16) == 4


def test_without_a_kernel_of_its_own(monkeypatch):
    monkeypatch.setattr(compile_budget.Slot, "compile_on_trust", lambda _: None)
    monkeypatch.setattr(compile_budget.Slot, "if_earned", lambda _: None)
    case = Case("cpu", "float32(a + b) * c", lambda a, b, c: single(a + b) * c, "uve")
    a, b, c = case.random((5,), (5,), (5,))
    case.check([a, b, c > 0])
