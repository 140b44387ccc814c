"""One pass for several reductions gives what an operator for each of them does."""

import pytest
import torch

import adaptive_gnn as ag
from adaptive_gnn.backends.cpu import compile_budget
from adaptive_gnn.ir.operator import PRODUCT, describe, operands_of
from adaptive_gnn.ir.reducers import MEMBERS, together
from adaptive_gnn.ops.together import apply
from adaptive_gnn.planning.planner import execute, execute_plain
from cupy_kernels.schedule import Schedule
from tests.support import oracle

SRC, DST = 23, 19


def case(device, ties, dtype=torch.float64, depth=6):
    """Small integers, so that there are ties and every type holds the messages."""
    src, dst = oracle.awkward_edges(SRC, DST)
    shapes = ((SRC, 2, depth), (len(src), 2, 1))
    inputs = [torch.randint(-3, 4, shape).to(device, dtype) for shape in shapes]
    operands, shape = operands_of(inputs, "ue"), (2, depth)
    op = describe(PRODUCT, operands, shape, "v", together(MEMBERS), shape, dtype, ties)
    return op, ag.Graph.from_edges(src.to(device), dst.to(device), SRC, DST), inputs, (src, dst)


def expected(edges, *inputs):
    messages = oracle.messages(*edges, "mul", inputs, "ue")
    kinds = ("max", "min", "sum", "mean")
    results = [oracle.reduce_rows(messages, edges[1], DST, kind) for kind in kinds]
    return torch.cat([*results, oracle.reduce_rows(messages.square(), edges[1], DST, "mean")])


def assert_like_plain(op, graph, inputs, edges, schedule=None):
    out, ties = execute(op, graph, inputs, (), schedule)
    plain, plain_ties = execute_plain(op, graph, inputs, ())
    for result in (out, plain):
        oracle.assert_close(result, expected(edges, *[t.cpu().double() for t in inputs]))
    has_edges = (torch.bincount(edges[1], minlength=DST) > 0).repeat(2)
    assert torch.equal(ties.cpu()[has_edges], plain_ties.cpu()[has_edges])


def test_the_first_tie_gets_the_gradient(backend):
    op, graph, inputs, edges = case(backend, "first")
    oracle.assert_matches(
        lambda *tensors: torch.cat(apply(op, graph, tensors)),
        lambda *tensors: expected(edges, *tensors),
        [tensor.cpu() for tensor in inputs],
        backend,
    )


@pytest.mark.parametrize(
    ("schedule", "ties", "dtype"),
    [
        (Schedule("row", 2, 4, chunk=16, window=64), "share", torch.float32),
        (Schedule("row", 1, 1, packs=2, group=2, chunk=32), "first", torch.bfloat16),
        (Schedule("edge", 4), "share", torch.float64),
    ],
)
def test_rows_that_are_shared_and_cut(schedule, ties, dtype, cuda_backend):
    assert_like_plain(*case(cuda_backend, ties, dtype, 8), schedule)


@pytest.mark.parametrize("spent", [["KERNELS"], ["KERNELS", "GENERAL"]])
def test_the_cpu_without_a_kernel_for_the_shape(spent, monkeypatch):
    for budget in spent:
        monkeypatch.setattr(compile_budget, f"{budget}_ON_TRUST", 0)
    assert_like_plain(*case("cpu", "share", depth=17 if len(spent) == 1 else 5))
