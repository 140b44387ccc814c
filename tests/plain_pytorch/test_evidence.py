"""What counts as graph code, at the sizes that hold without strict mode."""

import inspect
import weakref

import pytest
import torch
from torch_geometric import nn, utils

import adaptive_gnn as ag
from adaptive_gnn.planning import policy
from tests.support.plain_code import NODES, WIDTH, edges, is_lazy, randn

ROWS, EDGES, WIDE = 1000, 8000, 64


def ids(count=EDGES, rows=ROWS):
    return torch.randint(rows, (count,))


def layer(x, src, dst):
    rows = x[src]
    return is_lazy(rows), torch.zeros_like(x).index_add_(0, dst, rows)


def test_a_gather_and_a_scatter_by_other_ids_mark_their_sites():
    x = randn(ROWS, WIDE)
    graphs = [(ids(count), ids(count)) for count in (EDGES, EDGES + 1)]
    with ag.patch():
        found = [layer(x, *graph) for graph in graphs]
    assert [was_lazy for was_lazy, _ in found] == [False, True]
    for (_, out), graph in zip(found, graphs, strict=True):
        torch.testing.assert_close(out, layer(x, *graph)[1])


def test_two_gathers_mark_their_indices():
    x, src, dst = randn(ROWS, WIDE), ids(), ids()
    with ag.patch():
        assert [is_lazy(x[src]), is_lazy(x[dst]), is_lazy(x[src])] == [False, True, True]


def test_huge_rows_need_no_other_sign(monkeypatch):
    monkeypatch.setattr(policy, "HUGE_BYTES", 2**20)
    with ag.patch():
        assert is_lazy(randn(ROWS, WIDE)[ids(9 * ROWS)])


def test_the_edges_of_a_layer_of_pyg_count_as_known():
    x, pair, kinds = randn(ROWS, WIDE), ids(2 * EDGES).view(2, -1), ids(rows=4)
    with ag.patch():
        assert not is_lazy(x[:4][kinds])
        nn.SimpleConv()(x, pair)
        assert is_lazy(x[:4][kinds])


def by_masks(x, chosen, weights, experts):
    out = torch.zeros_like(x)
    for number, expert in enumerate(experts):
        tokens, rank = torch.where(chosen == number)
        rows = x[tokens]
        assert not is_lazy(rows)
        out.index_add_(0, tokens, rows @ expert * weights[tokens, rank, None])
    return out


def by_sorting(x, chosen, weights, experts):
    order = chosen.flatten().argsort()
    tokens = order // 2
    rows, skip = x[tokens], x.index_select(0, tokens)
    assert not is_lazy(rows) and not is_lazy(skip)
    parts = rows.split(chosen.flatten().bincount(minlength=len(experts)).tolist())
    done = torch.cat([part @ expert for part, expert in zip(parts, experts, strict=True)])
    return x.index_add(0, order // 2, (done + skip) * weights.flatten()[order, None])


@pytest.mark.parametrize("strict", [False, True])
@pytest.mark.parametrize("mixture", [by_masks, by_sorting])
def test_a_language_model_stays_as_it_is(mixture, strict):
    words, table = ids(4096).view(2, -1), torch.nn.Embedding(ROWS, WIDE).double()
    router, experts, order = randn(WIDE, 4), randn(4, WIDE, WIDE), torch.randperm(4096)

    def step():
        x = table(words.flatten()) + table.weight[words.flatten().flip(0)]
        for _ in range(3):
            weights, chosen = (x @ router).softmax(-1).topk(2)
            x = mixture(x, chosen, weights, experts).tanh()
        x = x[order][x[:, 0] > 0]
        picked = x.log_softmax(-1).gather(1, x.argmax(1, keepdim=True))
        return picked, *torch.autograd.grad(picked.sum(), (table.weight, router, experts))

    expected = step()
    with ag.patch(strict=strict):
        for _ in range(2):
            assert all(map(torch.equal, step(), expected))
    assert (ag.report().accelerated, ag.report().fallbacks) == (0, 0)


def test_the_report_names_the_line():
    x, (src, _) = randn(NODES, WIDTH), edges()
    line = inspect.currentframe().f_lineno
    with ag.patch():
        x[src]
    with ag.patch(strict=True):
        x[src].cumsum(1)
    rows = ag.report().to_dict()["fallback_reasons"]
    assert [(row["where"].rpartition("/")[2], row["reason"]) for row in rows] == [
        (f"test_evidence.py:{line + 2}", "small input"),
        (f"test_evidence.py:{line + 4}", "messages are built for cumsum"),
    ]


def test_what_pyg_leaves_to_stock_is_counted_once():
    with ag.patch():
        utils.scatter(randn(edges().shape[1], WIDTH), edges()[1], dim_size=NODES)
    assert ag.report().fallbacks == 1


def test_pygs_scatter_ends_a_plain_gather(backend):
    x, (src, dst) = randn(NODES, WIDTH, device=backend), edges(backend)
    expected = utils.scatter(x[src] * x[dst], dst, dim_size=NODES)
    with ag.patch(strict=True):
        torch.testing.assert_close(utils.scatter(x[src] * x[dst], dst, dim_size=NODES), expected)
    assert (ag.report().accelerated, ag.report().fallbacks) == (1, 0)


def test_reading_a_call_keeps_none_of_its_variables():
    def run(table):
        other = torch.ones(3)
        watched = weakref.ref(other)
        table.index_select(0, ids(2))
        del other
        return watched()

    def with_its_locals(table):
        given = locals()
        table.index_select(0, ids(2))
        return given["table"]

    table = torch.ones(ROWS, 2)
    with ag.patch():
        assert run(table) is None
        assert with_its_locals(table) is table
