"""Some columns of a wider per-edge tensor are read where they lie."""

import pytest
import torch

from adaptive_gnn.backends.cpu import compile_budget
from adaptive_gnn.backends.slices import in_place
from adaptive_gnn.ops import autograd
from cupy_kernels.schedule import Schedule
from tests.support import oracle
from tests.support.operators import Case

F32 = torch.float32
LAYOUTS = {  # of 8 values per edge, and whether loads of four can read them
    "columns": (lambda wide: wide[:, 8:16], True),
    "every other row": (lambda wide: wide.view(-1, 12)[::2, :8], True),
    "one row for all": (lambda wide: wide[:1, :8].expand(len(wide), 8), True),
    "odd start": (lambda wide: wide[:, 1:9], False),
    "odd pitch": (lambda wide: wide.as_strided((len(wide), 8), (9, 1)), False),
    "every other column": (lambda wide: wide[:, :16:2], False),
    "transposed": (lambda wide: wide.view(24, -1)[:8].T, False),
    "negated": (lambda wide: torch._neg_view(wide[:, :8]), False),
}


def check(case, slices, shapes, schedule=None):
    """``slices`` takes a matrix with a row per edge to the first operands."""
    wide, others = torch.randn(case.rows["e"], 24), case.random(*shapes, dtype=F32)
    leaves = [wide, *others[len(slices(wide)) :]]

    def ours(wide, *others):
        tensors = [*slices(wide), *others]
        return autograd.apply(case.operator(tensors, F32), case.graph, tensors, (), schedule)

    def exact(wide, *others):
        return case.expected([*slices(wide), *others])

    oracle.assert_matches(ours, exact, leaves, case.device)


@pytest.mark.parametrize("layout", LAYOUTS)
def test_layouts(backend, layout):
    take, is_read_in_place = LAYOUTS[layout]
    case = Case(backend, "a * b", torch.mul, "eu")
    check(case, lambda wide: [take(wide)], [(8,), (8,)])
    tensors = [take(torch.randn(9, 24)), torch.randn(3, 8)]
    sliced = in_place(case.operator(tensors, F32), tensors, 4, 16)
    assert (sliced is not None and sliced.inputs[0] is tensors[0]) == is_read_in_place


def vector_features(device, reduce, ties="none"):
    def function(a, b, c, d):
        return a * c + b * d

    case = Case(device, "a * c + b * d", function, "eeeu", reduce, ties)
    return case, lambda wide: wide.unsqueeze(1).split(8, -1)[1:], [(1, 8), (1, 8), (3, 1), (3, 8)]


@pytest.mark.parametrize(
    "schedule", [Schedule("row", 2, 2, chunk=16), Schedule("edge", 2)], ids=str
)
@pytest.mark.parametrize(("reduce", "ties"), [("sum", "none"), ("none", "none"), ("max", "share")])
def test_split_filters(backend, reduce, ties, schedule):
    check(*vector_features(backend, reduce, ties), schedule)


@pytest.mark.parametrize("has_general_kernel", [False, True])
def test_without_a_kernel_of_its_own(monkeypatch, has_general_kernel):
    def if_earned(slot):
        return slot.compiled() if has_general_kernel and slot.variant.tile else None

    compile_budget.slot_of.cache_clear()
    monkeypatch.setattr(compile_budget.Slot, "compile_on_trust", lambda _: None)
    monkeypatch.setattr(compile_budget.Slot, "if_earned", if_earned)
    check(*vector_features("cpu", "sum"))
