"""Scatters inside TorchScript functions."""

from typing import Optional

import pytest
import torch

import adaptive_gnn as ag
from tests.support.plain_code import NODES, WIDTH, assert_same, edges, operators, randn


@torch.jit.script
def added(rows, index, size: int, dim: int = 0):
    shape = list(rows.shape)
    shape[dim] = size
    return torch.zeros(shape, dtype=rows.dtype, device=rows.device).index_add(dim, index, rows)


@torch.jit.script
def added_in_place(rows, index, size: int, out: Optional[torch.Tensor] = None):  # noqa: UP045
    for _ in range(1, rows.dim()):
        index = index.unsqueeze(-1)
    if out is None:
        out = rows.new_zeros([size, rows.size(1)])
    return out.scatter_add_(0, index.expand_as(rows), rows)


@pytest.mark.parametrize("scatter", [added, added_in_place])
def test_messages_are_summed_without_being_built(scatter, backend):
    x, pair = randn(NODES, WIDTH, device=backend), edges(backend)
    weight = randn(pair.shape[1], WIDTH, device=backend)
    assert_same(lambda: scatter(x[pair[0]] * weight, pair[1], size=NODES), x, weight, order=2)
    assert "sum (u*e) -> v" in operators() and ag.report().fallbacks == 0


def test_a_destination_that_is_passed_in_is_written(device):
    x, pair = randn(NODES, WIDTH, device=device), edges(device)

    def run():
        out = x.clone()
        added_in_place(x[pair[0]], pair[1], NODES, out)
        return out

    assert_same(run, x)


def test_it_shows_the_other_end_of_each_new_batch(device):
    x = randn(600, WIDTH, device=device)

    def run():
        ids = torch.randint(600, (2, next(counts)), generator=torch.Generator().manual_seed(0))
        src, dst = (end.clone().to(device) for end in ids)
        return added(x[src], dst, 600)

    counts = iter([1500, 1600, 1700])
    expected = [run() for _ in range(3)]
    counts = iter([1500, 1600, 1700])
    with ag.patch(strict=True):
        torch.testing.assert_close([run() for _ in range(3)], expected)
    rows = ag.report().to_dict()["operators"]
    assert sum(row["calls"] for row in rows if row["operator"] == "sum u -> v") == 2


@torch.jit.script
def with_arithmetic(rows, index, size: int):
    return rows.new_zeros([size, rows.size(1)]).index_add(0, index, 2 * rows)


@torch.jit.script
def only_when_scripted(rows, index, size: int):
    if torch.jit.is_scripting():
        size += 1
    return rows.new_zeros([size, rows.size(1)]).index_add(0, index, rows)


def spare_rows() -> int:
    return 1


@torch.jit.script
def with_a_helper(rows, index, size: int):
    return rows.new_zeros([size + spare_rows(), rows.size(1)]).index_add(0, index, rows)


@pytest.mark.parametrize("scatter", [with_arithmetic, only_when_scripted, with_a_helper])
def test_other_functions_run_as_compiled(scatter, device, monkeypatch):
    monkeypatch.setitem(globals(), "spare_rows", lambda: 5)
    pair = edges(device)
    rows = randn(pair.shape[1], WIDTH, device=device)
    assert_same(lambda: scatter(rows, pair[1], NODES), rows, accelerated=False)


def test_a_list_is_still_copied():
    @torch.jit.script
    def scatter(rows, index, shape: list[int]):
        shape.append(rows.size(1))
        return rows.new_zeros(shape).index_add(0, index, rows)

    pair, shape = edges(), [NODES]
    rows = randn(pair.shape[1], WIDTH)
    assert_same(lambda: scatter(rows, pair[1], shape), rows, accelerated=False)
    assert shape == [NODES]


@pytest.mark.parametrize("size", [3, None])
def test_errors_keep_their_type(size):
    x, pair = randn(NODES, WIDTH), edges()
    with pytest.raises(Exception) as stock:
        added(x[pair[0]], pair[1], size)
    with ag.patch(strict=True), pytest.raises(stock.type):
        added(x[pair[0]], pair[1], size)


@pytest.mark.parametrize("name", ["script", "trace", "compile"])
def test_recorded_callers(name):
    def layer(x, pair):
        return added(x[pair[0]], pair[1], x.size(0))

    x, pair = randn(NODES, WIDTH), edges()
    record = {
        "script": lambda: torch.jit.script(layer),
        "trace": lambda: torch.jit.trace(layer, (2 * x, pair), check_trace=False),
        "compile": lambda: torch.compile(layer, fullgraph=True, backend="aot_eager"),
    }[name]
    expected = layer(x, pair)
    with ag.patch(strict=True):
        torch.testing.assert_close(record()(x, pair), expected)
    assert (ag.report().accelerated > 0) == (name == "compile")


def test_unpatch_restores_the_call():
    before = vars(torch.jit.ScriptFunction)["__call__"]
    with ag.patch():
        assert vars(torch.jit.ScriptFunction)["__call__"] is not before
    assert vars(torch.jit.ScriptFunction)["__call__"] is before
