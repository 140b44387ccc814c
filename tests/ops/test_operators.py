"""Every operator against float64 PyTorch, in outputs and gradients."""

import random
from itertools import combinations, permutations

import pytest
import torch

import adaptive_gnn as ag
from tests.support import oracle

MESSAGES = [("copy", "u"), ("copy", "e")] + [
    (op, a + b) for op in ("add", "sub", "mul", "div", "dot") for a, b in permutations("uve", 2)
]
REDUCTIONS = [None, "sum", "mean", "max", "min"]
NUM_SRC, NUM_DST = 23, 19


def check(device, op, sides, reduce, shapes, dtype=torch.float32, schedule=None, edges=None):
    src, dst = edges or oracle.awkward_edges(NUM_SRC, NUM_DST)
    g = ag.Graph.from_edges(src.to(device), dst.to(device), NUM_SRC, NUM_DST)
    rows = {"u": NUM_SRC, "v": NUM_DST, "e": len(src)}
    inputs = [torch.randn(rows[side], *shape) for side, shape in zip(sides, shapes, strict=False)]
    if op == "div":
        inputs[1] += inputs[1].sign()
    options = {"lhs_on": sides[0], "rhs_on": sides[-1], "schedule": schedule}

    def ours(*operands):
        if reduce is None:
            return ag.gsddmm(g, op, *operands, **options)
        return ag.gspmm(g, op, reduce, *operands, **options)

    def expected(*operands):
        values = oracle.messages(src, dst, op, operands, sides)
        if reduce in ("max", "min"):  # ties are among the rounded messages
            values = values + (values.to(dtype).double() - values).detach()
        return values if reduce is None else oracle.reduce_rows(values, dst, NUM_DST, reduce)

    oracle.assert_matches(ours, expected, [t.to(dtype) for t in inputs], device)


def test_there_are_160():
    assert len(MESSAGES) * len(REDUCTIONS) == 160


def operators():
    """All of them, but for the emulator: it takes every pair of function, sides and reduction."""
    for number, (op, sides) in enumerate(MESSAGES):
        for turn, reduce in enumerate(REDUCTIONS):
            yield "cpu", op, sides, reduce
            yield pytest.param("cuda", op, sides, reduce, marks=pytest.mark.gpu)
            if op == "copy" or sum(divmod(number - 2, 6)) % len(REDUCTIONS) == turn:
                yield "emulator", op, sides, reduce


def test_the_emulator_misses_no_pair():
    def pairs(backend):
        cases = [case[1:] for case in operators() if case[0] == backend]
        return {pair for case in cases for pair in combinations(case, 2)}

    assert pairs("emulator") == pairs("cpu")


@pytest.mark.parametrize(
    ("backend", "op", "sides", "reduce"), list(operators()), indirect=["backend"]
)
def test_operator(backend, op, sides, reduce):
    check(backend, op, sides, reduce, [(2, 4), (2, 4)])


@pytest.mark.parametrize("dtype", [torch.float64, torch.float16, torch.bfloat16], ids=str)
@pytest.mark.parametrize("reduce", REDUCTIONS)
def test_dtype(backend, dtype, reduce):
    check(backend, "mul", "ue", reduce, [(3, 8), (3, 1)], dtype)


@pytest.mark.parametrize("width", [1, 2, 7, 64, 130, 1433])
@pytest.mark.parametrize("reduce", ["sum", "max"])
def test_width(backend, width, reduce):
    check(backend, "mul", "ue", reduce, [(width,), ()])


@pytest.mark.parametrize(
    "shapes",
    [
        [(), ()],
        [(5,), (3, 5)],
        [(3, 1), (1, 4)],
        [(2, 3, 4), (2, 1, 4)],
        [(2, 1, 3), (1, 4, 1)],
        [(1, 1), (1,)],
        [(3, 70), (3, 1)],
        [(40, 3), (40, 1)],
    ],
    ids=str,
)
@pytest.mark.parametrize(("op", "reduce"), [("sub", "min"), ("dot", "sum"), ("mul", None)])
def test_broadcasting(backend, shapes, op, reduce):
    check(backend, op, "ue", reduce, shapes)


@pytest.mark.parametrize("seed", range(24))
def test_random_case(backend, seed):
    rng = random.Random(seed)
    torch.manual_seed(seed)
    op, sides = rng.choice(MESSAGES)
    full = [rng.choice([1, 2, 3, 4, 8, 20]) for _ in range(rng.randint(0, 2))]
    shapes = [[n if rng.random() < 0.7 else 1 for n in full][rng.randint(0, 1) :] for _ in sides]
    src, dst = oracle.awkward_edges(
        NUM_SRC, NUM_DST, rng.choice([1, 40, 300]), rng.choice([0, 200])
    )
    if rng.random() < 0.3:
        dst = dst.sort().values
    ids = rng.choice([torch.int32, torch.int64])
    dtype = rng.choice([torch.float32, torch.float64])
    edges, schedule = (src.to(ids), dst.to(ids)), rng.choice(ag.schedules())
    check(backend, op, sides, rng.choice(REDUCTIONS), shapes, dtype, schedule, edges)


def some_schedules():
    """All of them on a GPU. The emulator takes every value of every field at least once."""
    rng, seen = random.Random(0), set()
    for schedule in rng.sample(ag.schedules(), len(ag.schedules())):
        traits = {(schedule.form, *item) for item in schedule._asdict().items()}
        if traits - seen:
            seen |= traits
            yield pytest.param("emulator", schedule, id=f"emulator-{schedule}")
        yield pytest.param("cuda", schedule, id=f"cuda-{schedule}", marks=pytest.mark.gpu)


@pytest.mark.parametrize(("backend", "schedule"), list(some_schedules()), indirect=["backend"])
def test_schedule(backend, schedule):
    edges = oracle.awkward_edges(NUM_SRC, NUM_DST, hub=max(3 * schedule.chunk, 100))
    for reduce in ("mean", "min"):
        check(backend, "mul", "ue", reduce, [(3, 12), (3, 1)], schedule=schedule, edges=edges)
    assert {row["schedule"] for row in ag.report().to_dict()["operators"]} == {str(schedule)}


@pytest.mark.parametrize("form", ["row", "edge"])
@pytest.mark.parametrize("dtype", [torch.float32, torch.float64], ids=str)
def test_64_bit_ids(backend, monkeypatch, form, dtype):
    monkeypatch.setattr("adaptive_gnn.graph.graph.NARROW_LIMIT", 10)
    schedule = ag.schedules()[0]._replace(form=form, lanes=2, split=2, chunk=16)
    check(backend, "mul", "ue", "max", [(6,), ()], dtype, schedule)


@pytest.mark.parametrize("shape", [(), (8,), (2, 3)], ids=str)
@pytest.mark.parametrize("dtype", [torch.float32, torch.float64, torch.bfloat16], ids=str)
def test_edge_softmax(backend, shape, dtype):
    src, dst = oracle.awkward_edges()
    g = ag.Graph.from_edges(src.to(backend), dst.to(backend))
    scores = (3 * torch.randn(len(src), *shape)).to(dtype)
    oracle.assert_matches(
        lambda s: ag.edge_softmax(g, s), lambda s: oracle.softmax_rows(s, dst), [scores], backend
    )


@pytest.mark.parametrize("reduce", REDUCTIONS[1:])
def test_scatter_and_segment(backend, reduce):
    index = oracle.awkward_edges()[1]
    values = torch.randn(len(index), 5)
    oracle.assert_matches(
        lambda v: ag.scatter_reduce(v, index.to(backend), reduce, 25),
        lambda v: oracle.reduce_rows(v, index, 25, reduce),
        [values],
        backend,
    )
    offsets = torch.cat([index.new_zeros(1), index.bincount(minlength=25).cumsum(0)])
    oracle.assert_matches(
        lambda v: ag.segment_reduce(v, offsets.to(backend), reduce),
        lambda v: oracle.reduce_rows(v, index.sort().values, 25, reduce),
        [values],
        backend,
    )
