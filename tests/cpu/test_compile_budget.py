"""A stream of new shapes or expressions compiles little, keeps little, and changes no bit."""

import gc
import weakref
from collections import Counter, deque
from concurrent.futures import ThreadPoolExecutor
from functools import lru_cache
from itertools import product

import pytest
import torch

import adaptive_gnn as ag
from adaptive_gnn import reporting
from adaptive_gnn.backends.cpu import compile_budget, plan, stepwise
from adaptive_gnn.device.host import compiler
from adaptive_gnn.ir.operator import Operand, describe
from adaptive_gnn.ir.reducers import BY_NAME, NONE, SUM
from adaptive_gnn.planning.planner import execute
from cupy_kernels.definitions import TRANSCENDENTAL
from tests.support import oracle

X, W, C = ("load", 0), ("load", 1), ("const", 0)


@pytest.fixture(autouse=True)
def compiled(monkeypatch):
    """Starts with no kernels and a clock that stands still. Lists the variants that are made."""
    variants, build = [], compile_budget.operator_module
    monkeypatch.setattr(compile_budget, "operator_module", lambda v: variants.append(v) or build(v))
    monkeypatch.setattr(compile_budget, "KERNELS_ON_TRUST", 0)
    monkeypatch.setattr(compile_budget, "SHAPES_ON_TRUST", 2)
    monkeypatch.setattr(compile_budget, "GENERAL_ON_TRUST", 0)
    monkeypatch.setattr(compile_budget, "_trusted", Counter())
    monkeypatch.setattr(compile_budget, "_trusted_general", Counter())
    monkeypatch.setattr(compile_budget, "_compiled", deque())
    monkeypatch.setattr(plan, "slot_of", lru_cache(compile_budget.Slot))
    monkeypatch.setattr(plan, "time", Clock(0))
    monkeypatch.setattr(stepwise, "_VALUES_AT_ONCE", 1000)
    return variants


class Clock:
    def __init__(self, tick):
        self.now, self.tick = 0, tick

    def perf_counter(self):
        self.now += self.tick
        return self.now


@pytest.fixture
def g():
    return ag.Graph.from_edges(*oracle.awkward_edges(), 23)


def summed(g, x):
    return torch.zeros_like(x).index_add_(0, g.ids("v").values, x[g.ids("u").values])


def three_ways(op, g, compiled):
    tensors = []
    for side, shape, dtype in op.operands:
        rows = 1 if side == "g" else g.rows(side)
        values = torch.randn(rows, *shape) * 3
        if op.reduce.is_extreme:
            values = values.round()
            values.view(-1)[::37] = torch.nan
        tensors.append(values.abs().to(dtype) if dtype is torch.int32 else values.to(dtype))
    results = [execute(op, g, tensors, (0.3,), None)]
    (slot,) = [each._slot for key, each in g.plans.items() if key[0] is op]
    assert slot.kernel is None
    general = plan.slot_of(slot.variant.for_any_shape())
    for next_slot in (general, slot):
        next_slot.compiled()
        results.append(execute(op, g, tensors, (0.3,), None))
    general.kernel = None
    assert compiled[-1] == slot.variant
    for other in results[1:]:
        torch.testing.assert_close(other, results[0], rtol=0, atol=0, equal_nan=True)
        assert other[0].nan_to_num().signbit().equal(results[0][0].nan_to_num().signbit())
    return tensors, results[0][0]


@pytest.mark.parametrize(
    ("shape", "second", "target", "reduce", "ties", "dtype"),
    [
        ((71,), ("e", ()), "v", "sum", "none", torch.float32),
        ((3, 5), ("e", (3, 1)), "u", "mean", "none", torch.float64),
        ((3, 19), ("v", (19,)), "v", "max", "first", torch.float32),
        ((3,), ("g", (3,)), "v", "min", "share", torch.bfloat16),
        ((2, 17), ("v", (2, 1)), "e", "none", "none", torch.float16),
    ],
)
def test_reductions_give_the_same_bits(g, compiled, shape, second, target, reduce, ties, dtype):
    operands = (Operand("u", shape, dtype), Operand(*second, dtype))
    expr = ("tanh", ("div", ("add", ("mul", X, W), X), C))
    three_ways(
        describe(expr, operands, shape, target, BY_NAME[reduce], shape, dtype, ties), g, compiled
    )


@pytest.mark.parametrize("dtype", [torch.float32, torch.float64])
def test_functions_give_the_same_bits(g, compiled, dtype):
    expr = ("select", ("picked", 2), ("pow", ("abs", X), C), ("gelu", W))
    for name in sorted(TRANSCENDENTAL - {"pow"} | {"sqrt", "float16", "bfloat16"}):
        expr = ("add", (name, ("abs", ("mul", X, W))), expr)
    operands = (Operand("u", (5,), dtype), Operand("e", (), dtype), Operand("v", (5,), torch.int32))
    three_ways(describe(expr, operands, (5,), "e", NONE, (5,), dtype), g, compiled)


@pytest.mark.parametrize(
    "shape", [(8, 8), (6, 8), (4, 4), (3, 4), (4, 16), (2, 32), (3, 7), (1, 47), (2, 128), (2, 131)]
)
def test_dot_products_give_the_same_bits(g, compiled, shape):
    operands = (Operand("u", shape, torch.float32), Operand("v", shape, torch.float32))
    op = describe(("mul", X, W), operands, shape, "e", NONE, (shape[0], 1), torch.float32)
    (x, y), out = three_ways(op, g, compiled)
    expected = x.double()[g.ids("u").values] * y[g.ids("v").values]
    torch.testing.assert_close(out.double(), expected.sum(-1, True), rtol=1e-4, atol=1e-3)


def test_a_stream_of_widths_compiles_a_few_kernels(g, compiled, monkeypatch):
    monkeypatch.setattr(compile_budget, "KERNELS_ON_TRUST", 40)
    monkeypatch.setattr(plan, "time", Clock(0.01))
    for width in range(1, 200):
        x = torch.randn(23, width)
        oracle.assert_close(ag.gspmm(g, "copy", "sum", x), summed(g, x))
    assert [variant.depth for variant in compiled if not variant.tile] == [1, 2]
    assert len(compiled) <= 10


def test_a_stream_of_expressions_compiles_a_few_kernels(g, compiled, monkeypatch):
    monkeypatch.setattr(compile_budget, "KERNELS_ON_TRUST", 2)
    monkeypatch.setattr(reporting.counts, "MOST_ROWS", 16)
    x, operands = torch.randn(23, 4), (Operand("u", (4,), torch.float32),)
    for names in product(("sin", "tanh", "neg", "abs"), repeat=3):
        expr, messages = X, x
        for name in names:
            expr, messages = (name, expr), getattr(torch, name)(messages)
        op = describe(expr, operands, (4,), "v", SUM, (4,), torch.float32)
        oracle.assert_close(execute(op, g, [x], (), None)[0], summed(g, messages))
    assert len(compiled) == 3
    assert ag.report().accelerated == 64
    assert len(ag.report().to_dict()["operators"]) <= 17


def test_new_expressions_get_kernels_but_new_exponents_only_a_few(g, compiled, monkeypatch):
    monkeypatch.setattr(compile_budget, "GENERAL_ON_TRUST", 100)
    monkeypatch.setattr(compile_budget, "LITERALS_ON_TRUST", 2)
    x, operands = torch.rand(23, 4), (Operand("u", (4,), torch.float32),)
    cases = [(("pow", X, ("lit", n + 0.25)), x ** (n + 0.25)) for n in range(9)]
    for expr, messages in (*cases, (("neg", X), -x)):
        op = describe(expr, operands, (4,), "v", SUM, (4,), torch.float32)
        oracle.assert_close(execute(op, g, [x], (), None)[0], summed(g, messages))
    assert [variant.computation.expr[0] for variant in compiled] == ["pow", "pow", "load", "neg"]


def test_a_steady_shape_earns_its_own_kernel(g, compiled, monkeypatch):
    monkeypatch.setattr(plan, "time", Clock(0.01))
    x = torch.randn(23, 20)
    outs = [ag.gspmm(g, "copy", "sum", x) for _ in range(40)]
    assert [(variant.depth, variant.tile) for variant in compiled] == [(0, 16), (0, 16), (20, 0)]
    assert all(out.equal(outs[0]) for out in outs)


def test_large_inputs_never_build_their_messages(g, monkeypatch):
    monkeypatch.setattr(plan, "MOST_STEPWISE_WORK", 100)
    monkeypatch.setattr(plan, "stepwise", None)
    x = torch.randn(23, 20)
    oracle.assert_close(ag.gspmm(g, "copy", "sum", x), summed(g, x))


def test_strict_mode_never_builds_messages(g, monkeypatch):
    monkeypatch.setattr(plan, "stepwise", None)
    x = torch.randn(23, 20)
    with ag.patch(strict=True):
        oracle.assert_close(ag.gspmm(g, "copy", "sum", x), summed(g, x))


def test_kernels_are_freed_while_other_threads_run_theirs(g, compiled, monkeypatch):
    monkeypatch.setattr(compile_budget, "KERNELS_KEPT", 2)
    monkeypatch.setattr(plan, "time", Clock(1))
    engines, create = [], compiler.llvm.create_mcjit_compiler

    def watched(*arguments):
        engines.append(weakref.ref(engine := create(*arguments)))
        return engine

    def work(width):
        x = torch.randn(23, width)
        for _ in range(4):
            oracle.assert_close(ag.gspmm(g, "copy", "sum", x), summed(g, x))

    monkeypatch.setattr(compiler.llvm, "create_mcjit_compiler", watched)
    with ThreadPoolExecutor(4) as pool:
        list(pool.map(work, range(4, 12)))
    gc.collect()
    work(12)
    assert len(engines) == len(compiled) > 4
    assert sum(engine() is not None and not engine().closed for engine in engines) == 2
