import itertools
import operator

import pytest
import torch
import torch.nn.functional as F
from torch import gather, index_select
from torch.utils.dlpack import from_dlpack, to_dlpack

import adaptive_gnn as ag
from tests.support.plain_code import NODES, WIDTH, assert_same, edges, is_lazy, randn, reasons


def spread(index):
    return index[:, None].expand(-1, WIDTH)


SPELLINGS = {
    "subscript": lambda x, i: x[i],
    "with a slice": lambda x, i: x[i, :],
    "with an ellipsis": lambda x, i: x[i, ...],
    "method": lambda x, i: x.index_select(0, i),
    "of a result": lambda x, i: (2 * x).relu().index_select(-2, i),
    "function": lambda x, i: torch.index_select(x, dim=0, index=i),
    "imported": lambda x, i: index_select(x, 0, i),
    "starred": lambda x, i: torch.index_select(*(x, 0, i)),
    "gather": lambda x, i: x.gather(0, spread(i)),
    "imported gather": lambda x, i: gather(x, 0, spread(i)),
}


@pytest.mark.parametrize("spelling", SPELLINGS)
def test_each_spelling_is_lazy(spelling, backend):
    x, (src, dst), rows = randn(NODES, WIDTH, device=backend), edges(backend), SPELLINGS[spelling]
    assert_same(lambda: (rows(x, src) * rows(x, dst)).sum(-1), x, order=2)
    assert not reasons()
    for context in (torch.enable_grad, torch.no_grad, torch.inference_mode):
        with ag.patch(strict=True), context():
            assert all(is_lazy(rows(x, src)) for _ in range(20))  # Python specialises the call


@pytest.mark.parametrize("dtype", [torch.int32, torch.int64])
def test_columns_of_a_list_of_pairs(dtype, backend):
    x, pairs = randn(NODES, WIDTH, device=backend), edges(backend).T.contiguous().to(dtype)
    assert_same(lambda: x[pairs[:, 0]] - x[pairs[:, 1]], x)


@pytest.mark.parametrize("shape", [(), (1,), (3,)])
def test_narrow_rows_are_computed_at_once(shape, backend):
    x, (src, dst) = randn(NODES, *shape, device=backend), edges(backend)
    assert_same(lambda: x[src].mul_(2) - x[dst], x, order=2)
    with ag.patch(strict=True):
        ag.reset_report()
        rows = x[src]
        assert ag.report().accelerated == 1
        assert torch.equal(rows, x.cpu()[src.tolist()].to(backend)) and ag.report().fallbacks == 0


@pytest.mark.parametrize("axis", range(3))
def test_strides_are_stocks(axis, device):
    index, whole = edges(device)[0], randn(NODES, NODES, NODES, device=device)
    tables = [whole.permute(order) for order in itertools.permutations(range(3))]
    tables += [whole[:1].expand_as(whole), whole[:, :, :1].expand_as(whole)]
    tables += [whole.narrow((axis + 1) % 3, 2, 2), whole.narrow((axis + 2) % 3, 2, 1)]

    def run():
        return [
            r
            for t in tables
            for r in (t[(*[slice(None)] * axis, index)], t.index_select(axis, index))
        ]

    expected = run()
    with ag.patch(strict=True):
        found = run()
        assert sum(map(is_lazy, found)) > len(tables)
        for a, b in zip(found, expected, strict=True):
            assert a.is_contiguous() == b.is_contiguous()
            assert a.equal(b) and (a.stride() == b.stride() or 1 in a.shape)


def test_negative_ids_count_from_the_end(backend):
    x, pair = randn(NODES, WIDTH, device=backend), edges(backend) - 3
    assert_same(lambda: x[pair[0]], x, accelerated=False)
    assert reasons() == "negative ids"


@pytest.mark.parametrize("bad", [NODES, -NODES - 1])
@pytest.mark.parametrize("spelling", ["subscript", "method", "gather"])
def test_a_bad_id_raises(spelling, bad, backend):
    x, pair = randn(NODES, WIDTH, device=backend), edges(backend)
    pair[0, 7], pair[0, 8] = bad, -1 if spelling == "subscript" else 0
    with ag.patch(strict=True), pytest.raises(IndexError, match=f"index {bad} is out of bounds"):
        SPELLINGS[spelling](x, pair[0])
    assert x.sum().isfinite()


def test_edits_after_the_gather_change_nothing(backend):
    x, given = randn(NODES, WIDTH, device=backend), edges(backend)

    def run():
        table, pair = x.clone(), given.clone()
        with torch.no_grad():
            before = table[pair[0]]
            pair.data[0] = pair[1]
        rows = table[pair[0]]
        table.mul_(3)
        return before, rows * 2

    assert_same(run, x)


class Doubles(torch.autograd.Function):
    @staticmethod
    def forward(ctx, x):
        return 2 * x

    @staticmethod
    def backward(ctx, grad):
        return 2 * grad


def doubles(x):
    return 2 * x


@pytest.mark.parametrize(
    "reader",
    [lambda t: from_dlpack(to_dlpack(t.detach())), Doubles.apply, torch.jit.script(doubles)],
)
def test_readers_of_memory_get_values(reader, device):
    x, pair = randn(NODES, WIDTH, device=device), edges(device)
    assert_same(lambda: reader(x[pair[0]]), x)


def selects(x, index):
    return x.index_select(0, index) + x[index]


class Scripted:
    index_select = torch.jit.script(selects)


class Selects(torch.nn.Module):
    @torch.jit.export
    def index_select(self, x, index):
        return selects(x, index)


def test_native_callers_get_values(device):
    x, index, holder = randn(NODES, WIDTH, device=device), edges(device)[0], Scripted()
    index_select = Scripted.index_select
    parent = torch.nn.ModuleDict({"child": torch.jit.script(Selects())})

    def run():
        return (
            index_select(x, index),
            holder.index_select(x, index),
            parent.child.index_select(x, index),
            Scripted.index_select(x, index),
            torch.take_along_dim(x, index[:, None], 0),
            operator.getitem(x, index),
        )

    assert_same(run, x, accelerated=False)


def test_a_gather_as_long_as_the_edges_is_graph_code(backend):
    x, (src, dst) = randn(NODES, WIDTH, device=backend), edges(backend)
    relations = torch.nn.Embedding(4, WIDTH).to(x)
    kinds, reverse = src % 4, torch.randperm(len(src)).to(backend)
    e = randn(len(src), WIDTH, device=backend)

    def parts():
        return x[src], relations.weight[kinds], relations(kinds), e[reverse]

    def run():
        a, b, c, d = parts()
        return torch.zeros_like(x).index_add_(0, dst, a * b + c - d)

    assert_same(run, x, e, relations.weight)
    with ag.patch(strict=True):
        assert all(map(is_lazy, parts()))
        assert not is_lazy(F.embedding(kinds, relations.weight, padding_idx=0))
        assert not is_lazy(F.embedding(kinds, relations.weight, sparse=True))
        assert not is_lazy(F.embedding(kinds, relations.weight, scale_grad_by_freq=True))


def test_other_kinds_of_tensor_are_left_alone(device):
    x, (src, _) = randn(NODES, WIDTH, device=device).detach(), edges(device)

    def run():
        with torch.inference_mode():
            shape = x.to("meta")[edges("meta")[0]].shape
        others = x.long()[src], torch.complex(x, x)[src], x[src.view(2, -1)], x[:0, 0][src[:0]]
        return torch.tensor(shape), x.to_sparse().index_select(0, src).to_dense(), *others

    expected = run()
    with ag.patch(strict=True):
        torch.testing.assert_close(run(), expected)
    assert ag.report().accelerated == 0
