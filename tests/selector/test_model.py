import lzma
import random
from pathlib import Path
from statistics import geometric_mean

import numpy as np
import pytest
import torch

from adaptive_gnn.ir.expression import load
from adaptive_gnn.ir.operator import Operand, describe
from adaptive_gnn.ir.reducers import MIN
from adaptive_gnn.planning.selector import features, locations, records, rule
from adaptive_gnn.planning.selector.break_even import BreakEven
from adaptive_gnn.planning.selector.menu import menu_for, menus
from adaptive_gnn.planning.selector.model import read_model, write_model
from adaptive_gnn.planning.selector.problem import KINDS
from adaptive_gnn.tools.tuning import timings, training
from cupy_kernels.schedule import Schedule
from tests.support import planted
from tests.support.planted import GPU

SHIPPED = {
    capability: locations.SHIPPED_FOLDER / locations.shipped_name(capability)
    for capability in locations.SHIPPED_CAPABILITIES
}


def regret(choose, problems, cost=planted.cost):
    return geometric_mean(
        cost(p, choose(p)) / min(cost(p, s) for s in menu_for(p).cells) for p in problems
    )


def fresh_problems(count=60):
    rng = random.Random(1)
    return [planted.random_problem(rng) for _ in range(count)]


def test_it_learns_what_is_planted(model):
    assert set(model.trees) == set(KINDS)
    assert regret(lambda p: model.best(p, GPU), fresh_problems()) < 1.04
    assert regret(rule.choose, fresh_problems()) > 1.2


def test_it_weighs_sorting_against_the_sort_free_form(model):
    forms = [model.best(planted.problem(edges, reused=False), GPU).form for edges in (2**12, 2**23)]
    assert forms == ["edge", "row"]


def test_it_serves_an_expression_that_it_has_not_seen(model):
    expr = ("div", ("exp", ("mul", load(0), load(1))), ("add", load(2), ("const", 0)))
    operands = tuple(Operand(side, (24,), torch.float32) for side in "uev")
    op = describe(expr, operands, (24,), "v", MIN, (24,), torch.float32)
    problems = [planted.problem(degree=degree, op=op) for degree in (2, 200)]
    assert [model.best(problem, GPU).split for problem in problems] == [1, 2]


def test_new_trees_correct_a_base(model, measurements):
    def cost(problem, schedule):
        return planted.cost(problem, schedule) * (1 + (schedule.unroll != 2))

    elsewhere = [
        m._replace(seconds={s: cost(m.problem, s) for s in m.seconds})
        for m in measurements[:150]
        if m.problem.kind == "reused"
    ]
    corrected = training.train(elsewhere, base=model)
    problems = [problem for problem in fresh_problems() if problem.kind == "reused"]
    assert regret(lambda p: corrected.best(p, GPU), problems, cost) < 1.04
    assert corrected.trees["once"] == model.trees["once"]


def test_too_few_cases_train_nothing(measurements):
    assert training.train(measurements[:5]).trees == {}


def test_the_menus_are_wide_and_every_schedule_is_sound():
    offered = {kind: {s for menu in menus(kind) for s in menu.cells} for kind in KINDS}
    assert min(len(menu.cells) for menu in menus("reused")) >= 200
    assert {s.form for s in offered["reused"]} == {"row"}
    assert {s.window for s in offered["once"]} == {0}  # a window would wait for the device
    assert all(s.lanes * s.split <= 32 for schedules in offered.values() for s in schedules)


def test_features_have_their_names():
    table, problem = features.Candidates(), planted.problem()
    table.pose(problem, GPU)
    schedule = Schedule("row", 4, 2, 2, unroll=4, chunk=256, window=2**16)
    table.derive(*table.batches(menu_for(problem), [schedule]))
    named = dict(zip(features.NAMES, table.values[:, 0].tolist(), strict=True))
    assert (named["col_bytes"], named["degree"], named["gathered_over_l2"]) == (256, 16, 1)
    assert (named["max_degree"], named["l2_bytes"], named["chunk"]) == (1000, 2**25, 256)
    assert (named["whole_tiles"], named["longest_task"], named["ordered_share"]) == (2, 50, 0.5)


def test_every_feature_is_finite():
    table = features.Candidates()
    for problem in [*fresh_problems(), planted.problem(1, 1), planted.problem(2**36, 2**30)]:
        table.pose(problem, GPU)
        for count in table.batches(menu := menu_for(problem), menu.cells):
            table.derive(count)
            assert np.isfinite(table.values[:, :count]).all()


def test_descent_comes_close_to_the_lowest_score_of_the_whole_menu():
    model, gaps = read_model(SHIPPED[90])[1], []
    for problem in fresh_problems(200):
        (chosen,) = model.scores(problem, GPU, [model.best(problem, GPU)])
        gaps.append(chosen - model.scores(problem, GPU, menu_for(problem).cells).min())
    assert min(gaps) == 0 and np.mean(gaps) < 0.005


@pytest.mark.parametrize(
    "resave",
    [
        lambda text: text,
        lambda text: text.replace(b"\n", b"\r\n"),
        lambda text: b"\xef\xbb\xbf" + text.rstrip(),
    ],
    ids=["as written", "CRLF", "BOM"],
)
def test_a_model_survives_its_file(model, tmp_path, resave):
    path, sizes = tmp_path / "m", BreakEven(1, 2, 3, 4)
    write_model(path, model, ["A"], sizes)
    path.write_bytes(resave(path.read_bytes()))
    header, stored = read_model(path)
    assert (header.gpus, header.break_even, stored.trees) == (("A",), sizes, model.trees)


def test_timings_survive_their_file_and_a_torn_line(measurements, tmp_path):
    path = tmp_path / "t"
    for measurement in measurements[:20]:
        timings.append(path, measurement)
    path.write_bytes(path.read_bytes()[:-30])
    timings.append(path, measurements[20])
    records.Log(path).append(["something else"])
    (tmp_path / "t.xz").write_bytes(lzma.compress(path.read_bytes()))
    for stored, skipped in map(timings.read, (path, tmp_path / "t.xz")):
        assert skipped == 2
        for a, b in zip(stored, [*measurements[:19], measurements[20]], strict=True):
            assert a._replace(seconds=None) == b._replace(seconds=None)
            assert repr(a.problem) == repr(b.problem)
            assert a.seconds == pytest.approx(b.seconds, rel=1e-3)


def test_the_package_holds_the_models_that_it_lists():
    assert set(Path(locations.__file__).parent.glob("models/*")) == set(SHIPPED.values())
    for path in SHIPPED.values():
        assert set(read_model(path)[1].trees) == set(KINDS)
