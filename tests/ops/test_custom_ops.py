"""The operators as custom ops, and the public functions inside compiled code."""

import gc

import pytest
import torch
from torch.nn import functional

import adaptive_gnn as ag
from adaptive_gnn.graph import handles
from adaptive_gnn.ir.attention import GATV2_WITH_EDGES
from adaptive_gnn.ir.expression import load
from adaptive_gnn.ir.reducers import BY_NAME, SUM
from tests.conftest import GPU
from tests.support import oracle
from tests.support.compiled import assert_agrees, compile_anew, needs_custom_ops, our_ops
from tests.support.patched import randn

pytestmark = needs_custom_ops
N, F64 = 23, torch.float64
EXAMPLES = ("mean", "first", "share", "softmax", "convolve", "attend")


class Calls(torch.utils._python_dispatch.TorchDispatchMode):
    """Collects the calls of our ops, forward and backward."""

    def __init__(self):
        super().__init__()
        self.seen = []

    def __torch_dispatch__(self, func, types, args=(), kwargs=None):
        if func.namespace == "adaptive_gnn":
            self.seen.append((func, args))
        return func(*args, **(kwargs or {}))


def examples(device):
    from adaptive_gnn.ops import custom

    index = torch.stack(oracle.awkward_edges(N, N)).to(device)
    count = index.shape[1]
    plain = custom.Recorded(index, [N, N, count], "plain")
    looped = custom.Recorded(index, [N, N, count + N], "looped")

    def rows(*shape):
        return randn(*shape, device=device)

    def reduced(edges, reduce, ties="none"):
        tensors = (rows(2, N).t().detach().requires_grad_(), rows(edges.rows("e"), 1))
        product = repr(("mul", load(0), load(1)))
        return custom.apply(
            edges, product, tensors, "ue", (2,), "v", BY_NAME[reduce], F64, ties=ties
        )

    return {
        "mean": lambda: reduced(looped, "mean"),
        "first": lambda: reduced(plain, "max", "first"),
        "share": lambda: reduced(plain, "min", "share"),
        "softmax": lambda: custom.softmax(plain, rows(count, 2)),
        "convolve": lambda: looped.convolve(
            SUM, rows(N, 2), rows(count + N), rows(1), rows(N, 2), rows(2)
        ),
        "attend": lambda: custom.attention.attend(
            looped,
            GATV2_WITH_EDGES,
            (rows(N, 2, 3), rows(N, 2, 3), rows(1, 2, 3), rows(count + N, 2, 3)),
            F64,
            scale=1.0,
            dropout=0.5,
            constants=[0.2],
        ),
    }


@pytest.mark.parametrize(
    ("device", "name"),
    [
        *(("cpu", name) for name in EXAMPLES[2:]),
        *(pytest.param("cuda", name, marks=GPU.marks) for name in EXAMPLES),
    ],
)
def test_opcheck(device, name):
    with Calls() as calls:
        examples(device)[name]().sum().backward()
    (op, args), *backward = calls.seen
    assert backward
    assert set(torch.library.opcheck(op, args).values()) == {"SUCCESS"}
    for op, args in backward:
        args = torch.utils._pytree.tree_map_only(torch.Tensor, torch.detach, args)
        torch.library.opcheck(op, args, test_utils=("test_schema", "test_faketensor"))


@pytest.mark.parametrize("name", [name for name in EXAMPLES if name != "first"])
def test_under_capture_the_ops_are_plain_pytorch(device, name, monkeypatch):
    assert_plain_agrees(examples(device)[name], monkeypatch)


@pytest.mark.parametrize("kind", ["mean", "max", "normalised", "normalised with loops"])
def test_convolutions_under_capture(kind, monkeypatch):
    from adaptive_gnn.ops import custom

    index = torch.stack(oracle.awkward_edges(N, N)).int()
    edges = custom.Recorded(index, [N, N, index.shape[1]], "-plain")
    assert_plain_agrees(lambda: edges.convolve(BY_NAME[kind], randn(N, 2).relu()), monkeypatch)


@pytest.mark.gpu
def test_attention_whose_forward_alone_is_captured(monkeypatch, device="cuda"):
    assert_plain_agrees(examples(device)["attend"], monkeypatch, backward_too=False)


def assert_plain_agrees(run, monkeypatch, backward_too=True):
    from adaptive_gnn.ops.custom import edges

    # The rows of a mask go to other edges once the loops are gone, so all rows are alike.
    monkeypatch.setattr(functional, "dropout", lambda x, _: x * torch.arange(2, device=x.device))
    results = []
    for captured in (False, True):
        ag.reset_report()
        torch.manual_seed(0)
        monkeypatch.setattr(edges, "is_captured", lambda _, answer=captured: answer)
        with Calls() as calls:
            out = run()
        if not backward_too:
            monkeypatch.setattr(edges, "is_captured", lambda _: False)
        operands = calls.seen[0][1][5]
        results.append([out, *torch.autograd.grad(out.sin().sum(), operands)])
    assert ag.report().fallbacks > 0
    assert (ag.report().accelerated == 0) == backward_too
    for expected, actual in zip(*results, strict=True):
        assert actual.dtype == expected.dtype
        oracle.assert_close(actual, expected, 1e-9)


def public_operators(g, x, w):
    weights = ag.edge_softmax(g, ag.gsddmm(g, "dot", x, x))
    return ag.gspmm(g, "mul", "mean", x, weights), ag.gspmm(g, "add", "max", x.relu(), w.round())


@pytest.mark.parametrize(
    ("device", "compiler"),
    [("cpu", "aot_eager"), pytest.param("cuda", "inductor", marks=GPU.marks)],
)
def test_public_operators_compile_once_for_all_graphs(device, compiler):
    compiled, counter = compile_anew(public_operators, compiler, dynamic=True)
    for nodes, count in ((23, 150), (23, 150), (31, 170)):
        src, dst = (ids.to(device) for ids in oracle.awkward_edges(nodes, nodes, count))
        g = ag.Graph.from_edges(src, dst, nodes)
        x, w = randn(nodes, 2, 3, device=device), randn(g.num_edges, 1, 3, device=device)
        assert_agrees(compiled, public_operators, g, x, w)
    assert counter.frame_count == 1
    assert our_ops(counter.graphs[0]) == ["apply", "softmax", "apply", "apply"]


def test_a_graph_lives_until_backward_and_no_longer(device):
    src, dst = (ids.to(device) for ids in oracle.awkward_edges(N, N))
    schedule = ag.schedules()[1]

    def run(x):
        return ag.gspmm(ag.Graph.from_edges(src, dst, N), "copy", "sum", x, schedule=schedule)

    def compiled(g, x):
        return ag.gspmm(g, "copy", "sum", x, schedule=schedule)

    compiled, _ = compile_anew(compiled)
    x = randn(N, 2, device=device)
    compiled(ag.Graph.from_edges(src, dst, N), x)
    gc.collect()
    before = len(handles._graphs)
    out = compiled(ag.Graph.from_edges(src, dst, N), x)
    assert len(handles._graphs) == before + 1
    assert torch.equal(*(torch.autograd.grad(y.sum(), x)[0] for y in (out, run(x))))
    assert len(handles._graphs) == before


def test_bad_arguments_raise_as_in_eager_code():
    g = ag.Graph.from_edges(*oracle.awkward_edges(N, N), N)
    compiled, _ = compile_anew(lambda x, y: ag.gsddmm(g, "add", x, y), "eager", fullgraph=False)
    with pytest.raises(ValueError, match="must have 23 rows"):
        compiled(torch.ones(N + 1, 2), torch.ones(N, 2))
    with pytest.raises(ValueError, match="must broadcast"):
        compiled(torch.ones(N, 3), torch.ones(N, 2))
