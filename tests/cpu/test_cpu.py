import multiprocessing
from concurrent.futures import ThreadPoolExecutor

import pytest
import torch

import adaptive_gnn as ag
from adaptive_gnn.device.host.pool import run_ranges
from adaptive_gnn.graph.digest import digest
from adaptive_gnn.ir.expression import load
from adaptive_gnn.ir.operator import Operand, describe
from adaptive_gnn.ir.reducers import NONE
from adaptive_gnn.ops.autograd import apply
from tests.support import oracle


def evaluate(name, values):
    ids = torch.zeros(len(values), dtype=torch.long)
    operands = (Operand("e", (), torch.float32),)
    op = describe((name, load(0)), operands, (), "e", NONE, (), torch.float32)
    return apply(op, ag.Graph.from_edges(ids, ids), (values,))


def every_kind_of_float():
    bits = torch.randint(-(2**31), 2**31, (200_000,), dtype=torch.int32)
    halfway = torch.cat([bits & -(2**12), bits & -(2**15)])
    special = torch.tensor([0, -0.0, torch.inf, -torch.inf, torch.nan, 65504, 65519.9, 65520])
    return torch.cat([torch.cat([bits, halfway]).view(torch.float32), special])


def test_exp_is_accurate_over_the_whole_range():
    x = torch.cat([torch.linspace(-110, 95, 200_000), every_kind_of_float()])
    expected = x.double().exp().float()
    torch.testing.assert_close(evaluate("exp", x), expected, rtol=3e-7, atol=3e-45, equal_nan=True)


@pytest.mark.parametrize("name", ["float16", "bfloat16"])
def test_rounding_is_that_of_pytorch(name):
    x = every_kind_of_float()
    expected = x.to(getattr(torch, name)).float()
    torch.testing.assert_close(evaluate(name, x), expected, rtol=0, atol=0, equal_nan=True)


@pytest.fixture
def threaded():
    threads = torch.get_num_threads()
    torch.set_num_threads(3)
    src, dst = torch.randint(2000, (2, 100_000))
    dst[:60_000] = 7
    x = torch.randn(2000, 128)
    yield ag.Graph.from_edges(src, dst), x, torch.zeros_like(x).index_add_(0, dst, x[src])
    torch.set_num_threads(threads)


def test_callers_on_several_threads(threaded):
    g, x, expected = threaded
    with ThreadPoolExecutor(4) as pool:
        for out in pool.map(lambda _: ag.gspmm(g, "copy", "sum", x), range(8)):
            oracle.assert_close(out, expected)


def test_a_forked_worker(threaded):
    g, x, _ = threaded
    expected = ag.gspmm(g, "copy", "sum", x).numpy()

    def work():
        assert (ag.gspmm(g, "copy", "sum", x).numpy() == expected).all()

    worker = multiprocessing.get_context("fork").Process(target=work, daemon=True)
    worker.start()
    worker.join(60)
    assert worker.exitcode == 0


@pytest.mark.parametrize("length", [5, 2**20 + 3])
def test_a_digest_sees_one_changed_id_anywhere(threaded, length):
    ids = torch.zeros(length, dtype=torch.long)
    digests = [digest(ids)]
    for position in (0, length // 2, -1):
        ids[position] = 1
        digests.append(digest(ids))
    assert len(set(digests)) == 4
    assert digest(ids.clone()) == digests[-1]


@pytest.mark.parametrize(
    "shape", [(8, 8), (3, 16), (5, 32), (2, 2), (6, 8), (16, 4), (4, 4)], ids=str
)
def test_dot_products_of_several_heads(shape):
    src, dst = oracle.awkward_edges()
    x = torch.randn(23, *shape)
    out = ag.gsddmm(ag.Graph.from_edges(src, dst, 23), "dot", x, x)
    oracle.assert_close(out, (x[src].double() * x[dst]).sum(-1, keepdim=True))


def test_an_error_in_the_work_reaches_the_caller():
    with pytest.raises(IndexError, match="out of range"):
        run_ranges(lambda begin, end: [][begin], [(0, 1), (1, 2)])
