"""An operator's gradients evaluate what they have in common once."""

import pytest
import torch
from torch.nn.functional import silu

from adaptive_gnn.ir.operator import COPY
from adaptive_gnn.ir.sharing import shared
from adaptive_gnn.ops import autograd
from tests.support import oracle
from tests.support.operators import Case, launches

F64, F32, BF16 = torch.float64, torch.float32, torch.bfloat16
MESSAGES = {
    "silu(a + b + c + d)": (lambda a, b, c, d: silu(a + b + c + d), "uveg"),
    "tanh(a - b - c)": (lambda a, b, c: (a - b - c).tanh(), "uve"),
    "sin(a * b + c + d)": (lambda a, b, c, d: (a * b + c + d).sin(), "uvee"),
    "a + b + c * c + d": (lambda a, b, c, d: a + b + c * c + d, "uuve"),
    "exp(a + b) * a * c": (lambda a, b, c: (a + b).exp() * a * c, "uee"),
}


def steps_of(text, sides, dtypes, dtype=F32, reduce="sum", ties="none", unwanted=()):
    case = Case("cpu", text, None, sides, reduce, ties)
    op = case.operator([torch.empty(0, 8, dtype=each) for each in dtypes], dtype)
    wanted = tuple(slot not in unwanted for slot in range(len(sides)))
    return {step.slot: step for step in shared(op, op.gradients(torch.int32), wanted, True)}


@pytest.mark.parametrize("text", MESSAGES)
@pytest.mark.parametrize(("reduce", "ties"), [("none", "none"), ("mean", "none"), ("max", "share")])
def test_two_orders(device, text, reduce, ties):
    case = Case(device, text, *MESSAGES[text], reduce, ties)
    case.check(case.random(*[(2, 3)] * len(case.sides)), orders=2)


@pytest.mark.parametrize("narrow", range(4))
def test_broadcast_operands(device, narrow):
    case = Case(device, text := "sin(a * b + c + d)", *MESSAGES[text])
    case.check(case.random(*[(2, 1 if i == narrow else 3) for i in range(4)]), orders=2)


def test_one_launch_evaluates_the_activation(backend):
    case = Case(backend, text := "silu(a + b + c + d)", *MESSAGES[text])
    case.check(case.random(*[(4,)] * 4, dtype=F32))
    counts = launches()
    assert (counts["sum e -> u"], counts["sum e -> v"], sum(counts.values())) == (1, 1, 4)


def test_nothing_is_stored_for_the_sake_of_sharing():
    steps = steps_of("silu(a + b + c)", "uve", [F32] * 3, unwanted=[2])
    assert [step.operator.target for step in steps.values()] == ["u", "v"]


def test_a_gather_is_cheaper_than_reading_edges():
    assert min(steps_of("a + b", "ue", [F32] * 2)[0].reads) >= 0


def test_no_gradient_reads_a_coarser_one():
    assert min(steps_of("silu(a + b)", "ue", [F32, BF16])[0].reads) >= 0


def test_wide_tables_all_sum_the_same_values():
    text, dtypes = "silu(float32(a - b) + c)", [F64, F64, F32]
    steps = steps_of(text, "uve", dtypes)
    assert [steps[slot].operator.expr for slot in (0, 1)] == [COPY, ("neg", COPY)]
    assert steps[0].operator.real is F64
    steps = steps_of(text, "uve", dtypes, reduce="max", ties="first")
    assert min(steps[0].reads + steps[1].reads) >= 0


def test_gradients_that_are_one_tensor_accumulate_apart(backend):
    def backward(inputs, out, seed):
        torch.autograd.backward((inputs[0].sum() + inputs[2].square().sum(), out), (None, seed))

    case = Case(backend, "a + b + c + d", lambda *rows: sum(rows), "uuee", "none")
    tensors = [t.to(backend).requires_grad_() for t in case.random(*[(3,)] * 4)]
    exact = [t.detach().cpu().requires_grad_() for t in tensors]
    op, grad = case.operator(tensors, F64), torch.randn(case.rows["e"], 3).double()
    seed = grad.to(backend, copy=True)
    for _ in range(2):
        backward(tensors, autograd.apply(op, case.graph, tensors), seed)
        backward(exact, case.expected(exact), grad.clone())
    assert sum(launches().values()) == 4
    assert torch.equal(seed.cpu(), grad)
    for ours, theirs in zip(tensors, exact, strict=True):
        oracle.assert_close(ours.grad, theirs.grad)


def test_batched_gradients(device):
    case = Case(device, text := "tanh(a - b - c)", *MESSAGES[text])
    exact = [t.requires_grad_() for t in case.random(*[(3,)] * 3)]
    tensors = [t.detach().to(device).requires_grad_() for t in exact]
    out = autograd.apply(case.operator(tensors, F64), case.graph, tensors)
    seeds = torch.randn(2, *out.shape).double()
    ours = torch.autograd.grad(out, tensors, seeds.to(device), is_grads_batched=True)
    theirs = torch.autograd.grad(case.expected(exact), exact, seeds, is_grads_batched=True)
    for a, b in zip(ours, theirs, strict=True):
        oracle.assert_close(a, b)
