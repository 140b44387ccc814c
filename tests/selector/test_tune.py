"""`adaptive-gnn tune` and the benchmark's commands, with made-up times for real cases."""

import itertools
import sys
import time
from types import SimpleNamespace

import pytest
import torch

import adaptive_gnn as ag
from adaptive_gnn.planning import selector
from adaptive_gnn.planning.selector import locations, rule
from adaptive_gnn.planning.selector.break_even import BreakEven
from adaptive_gnn.planning.selector.choice import Selector
from adaptive_gnn.planning.selector.model import read_model
from adaptive_gnn.tools.cli import main, tune
from adaptive_gnn.tools.tuning import corpus, laboratory, stock, timings
from adaptive_gnn.tools.tuning import tune as tuning
from adaptive_gnn.tools.tuning.trial import Trial
from adaptive_gnn_pyg.probes import make_steps
from benchmarks.selector import __main__ as commands
from benchmarks.selector import folds, report
from tests.support import planted
from tests.support.planted import GPU

on_emulator = pytest.mark.parametrize("backend", ["emulator"], indirect=True)

SCRIPT = """
import sys, torch, adaptive_gnn as ag
g = ag.Graph.from_edges(torch.arange(600) % 7, torch.arange(600) % 5)
assert ag.gspmm(g, "copy", "sum", torch.ones(7, 8)).sum() == 4800
sys.exit(int(sys.argv[1]))
"""


@pytest.fixture
def made_up(monkeypatch):
    """Each case takes a second, and each schedule what ``made_up.cost`` says."""
    world, seconds = SimpleNamespace(cost=planted.cost), itertools.count()
    small = [recipe for recipe in corpus.generated() if recipe.num_edges == 1000]

    def start(trial, case, stopwatch):
        trial.case, trial.problem, trial.wrong = case, case.problem(), []

    def timer(trial, schedule):
        cost = world.cost(trial.problem, schedule)
        return trial.wrong.append(schedule) if cost is None else lambda: cost

    clock = SimpleNamespace(monotonic=lambda: next(seconds))
    monkeypatch.setattr(Trial, "__init__", start)
    monkeypatch.setattr(Trial, "_timer", timer)
    monkeypatch.setattr(laboratory.Kernels, "missing", lambda *_: [])
    create = laboratory.Laboratory.__init__
    monkeypatch.setattr(create, "__defaults__", (0, *create.__defaults__[1:]))  # the seed
    monkeypatch.setattr(laboratory, "_COMPILING_SHARE", 1e9)
    monkeypatch.setattr(laboratory, "_SECONDS_PER_VISIT", 1e9)
    for effort in ("COLLECTING", "THOROUGH"):
        for module in (tuning, commands):
            monkeypatch.setattr(module, effort, getattr(module, effort)._replace(seconds=1e9))
    monkeypatch.setattr(corpus, "generated", lambda seed=0: small)
    monkeypatch.setattr(tuning, "time", clock)
    monkeypatch.setattr(commands, "time", clock)
    monkeypatch.setattr(tune, "time", SimpleNamespace(monotonic=lambda: 0))
    monkeypatch.setattr(tune, "Stopwatch", planted.Stopwatch)
    monkeypatch.setattr(stock, "measure_break_even", lambda *_: BreakEven(new_edges=4096))
    monkeypatch.setattr(commands, "gpu_stopwatch", lambda: planted.Stopwatch("cpu"))
    return world


@pytest.fixture
def script(tmp_path, monkeypatch):
    monkeypatch.setattr(sys, "argv", sys.argv)
    monkeypatch.setattr(sys, "path", sys.path.copy())
    for name in ("__main__", "__mp_main__"):
        monkeypatch.setitem(sys.modules, name, sys.modules["__main__"])
    (tmp_path / "train.py").write_text(SCRIPT)
    return tmp_path / "train.py"


def run_tune(*arguments):
    return main(["tune", "--device", "cpu", *map(str, arguments)])


@on_emulator
def test_the_tuned_model_is_then_used(backend, made_up, capsys):
    assert run_tune("--seconds", 150) == 0
    out, err = capsys.readouterr()
    assert "new model" in out and "100%" in err
    chooser, problem = Selector(GPU), planted.problem(1000, degree=8)
    ((path, header),) = chooser.headers.items()
    assert (header.gpus, header.break_even.new_edges) == ((GPU.name,), 4096)
    assert planted.cost(problem, chooser.choose(problem)) == 1e-5

    stored = len(timings.read(locations.tuned_timings(GPU))[0])
    assert run_tune("--seconds", 5) == 0
    assert len(timings.read(locations.tuned_timings(GPU))[0]) > stored
    assert (
        read_model(path)[1].trees == chooser.models()[path].trees
    )  # too few checks to replace them

    assert run_tune("--reset") == 0
    assert not Selector(GPU).kinds
    assert not locations.tuned_timings(GPU).exists()


@on_emulator
def test_a_model_that_does_not_win_is_not_taken(backend, made_up):
    made_up.cost = lambda p, s: planted.cost(p, s) if s != rule.choose(p) else 1e-6
    assert run_tune("--seconds", 100) == 0
    assert "reused" not in Selector(GPU).kinds


@on_emulator
def test_shipped_trees_are_not_copied_into_the_tuned_model(backend, made_up, shipped):
    assert run_tune("--seconds", 5) == 0
    assert read_model(locations.tuned_model(GPU))[1].trees == {}
    assert len(Selector(GPU).kinds) == 5


@on_emulator
def test_a_script_gets_the_schedule_that_won_for_it(backend, made_up, script, new_process, capsys):
    assert run_tune("--seconds", 4, script, 0) == 0
    assert "Searched 1 of the script's 1 operators" in capsys.readouterr().out
    own = timings.read(locations.tuned_timings(GPU))[0][0]
    new_process()
    ag.reset_report()
    with pytest.raises(SystemExit):
        main(["run", str(script), "0"])
    (row,) = ag.report().to_dict()["operators"]
    assert row["schedule"] == str(own.roles["best"]) != str(rule.choose(own.problem))


@on_emulator
def test_a_wrong_result_is_reported(backend, made_up, capsys):
    made_up.cost = lambda problem, schedule: None if schedule.unroll == 2 else 1.0
    assert run_tune("--seconds", 5) == 1
    assert "failed their check" in capsys.readouterr().err
    stored, _ = timings.read(locations.tuned_timings(GPU))
    assert {schedule.unroll for m in stored for schedule in m.seconds} <= {1, 4}


@on_emulator
def test_mistakes(backend, made_up, script, capsys, monkeypatch):
    def error(*arguments):
        assert run_tune(*arguments) == 2
        return capsys.readouterr().err

    with pytest.raises(SystemExit, match="3"):
        run_tune(script, 3)
    assert "cannot open 'absent.py'" in error("absent.py")
    assert "takes no script" in error("--reset", script)
    script.write_text("")
    assert "no operator of" in error(script)
    assert not locations.tuned_timings(GPU).exists()
    monkeypatch.setitem(sys.modules, "lightgbm", None)
    assert "pip install lightgbm" in error()
    monkeypatch.setenv("ADAPTIVE_GNN_CACHE", str(script))
    assert "cannot write to" in error()


def test_a_new_graph_is_timed_in_both_forms(made_up):
    lab = laboratory.Laboratory(planted.Stopwatch("cpu"))
    cases = (c for c in lab.cases(corpus.generated()) if not c.is_prepared)
    for case in itertools.islice(cases, 10):
        measurement = lab.measure(case, laboratory.Effort(probes=0, schedules=1, seconds=1e9))
        assert {schedule.form for schedule in measurement.seconds} == {"row", "edge"}


def test_no_cpu_time_stands_in(capsys, tmp_path, monkeypatch):
    assert run_tune() == 2
    assert "needs an NVIDIA GPU" in capsys.readouterr().err
    monkeypatch.setattr(torch.cuda, "is_available", lambda: False)
    with pytest.raises(SystemExit):
        commands.main(["collect", str(tmp_path / "t")])
    assert "from a GPU alone" in capsys.readouterr().err


def test_break_even_is_measured_for_each_size():
    chooser, stopwatch = selector.for_device(0), planted.Stopwatch("cpu")

    def steps(edges, width, is_new, device):
        def step():
            is_ours = 0 in chooser.break_even
            fixed = 2**24 if is_new else 2**22
            stopwatch.seconds = fixed + edges * 8 if is_ours else edges * (width + 48)

        return [step]

    sizes = stock.measure_break_even(steps, chooser, stopwatch, time.monotonic() + 1e9)
    assert sizes == BreakEven(2**19, 2**24, 2**17, 2**22)
    assert chooser.break_even == BreakEven()


@pytest.mark.parametrize("is_new", [False, True])
def test_the_probes_train_on_our_kernels(device, is_new):
    for step in make_steps(400, 16, is_new, torch.device(device)):
        expected = step()
        ag.reset_report()
        with ag.patch(strict=True):
            torch.testing.assert_close(step(), expected, rtol=1e-2, atol=1e-4)
        assert ag.report().accelerated > 0


def test_from_collection_to_report(made_up, measurements, tmp_path, capsys, monkeypatch):
    monkeypatch.setattr(commands, "_CORES_LEFT_FOR_TIMING", 2**20)

    def command(*arguments):
        assert commands.main(list(map(str, arguments))) == 0
        return capsys.readouterr().out

    stored, evaluation, models = (tmp_path / name for name in ("timings", "evaluation", "models"))
    with pytest.raises(SystemExit):
        command("collect", stored)
    assert "no real graphs" in capsys.readouterr().err
    command("collect", stored, "--seconds", 20, "--generated-only")
    collected = len(timings.read(stored)[0])
    command("collect", stored, "--seconds", 20, "--generated-only")
    assert len(timings.read(stored)[0]) == 2 * collected > 0
    for measurement in measurements[:100]:
        timings.append(stored, measurement)

    assert "Add 90 to SHIPPED_CAPABILITIES" in command("train", stored, "--folder", models)
    shipped = models / "sm_90.model"
    first = shipped.read_bytes()
    command("train", stored, "--folder", models)
    assert shipped.read_bytes() == first
    assert read_model(shipped)[0].gpus == (GPU.name,)

    assert "| reused |" in command("hold-out", stored, models)
    printed = command("evaluate", stored, models, evaluation, "--seconds", 30, "--generated-only")
    assert printed.endswith(command("show", evaluation))
    for name in ("model", "rule", "best single schedule of each kind", "warp per edge"):
        assert f"| {name} | {len(timings.read(evaluation)[0])} |" in printed
    assert "| an unseen expression | 0 |" not in printed
    assert "repeated decision" in command("decide", stored, shipped)
    pytest.importorskip("matplotlib")
    command("draw", stored, tmp_path / "winners.png")
    assert (tmp_path / "winners.png").read_bytes().startswith(b"\x89PNG")


def test_a_held_out_model_has_seen_neither_the_family_nor_the_expression(
    measurements, tmp_path, monkeypatch
):
    def train(kept):
        seen = {f"{m.family} {m.subject}": ag.schedules()[0] for m in kept}
        return tuning.Model({}, {"map": seen})

    monkeypatch.setattr(folds.training, "train", train)
    unseen = [m._replace(subject=folds.UNSEEN_SUBJECT) for m in measurements[:9]]
    models = folds.held_out_models(measurements[:30] + unseen, tmp_path)
    for family, model in models.items():
        assert set(model.measured["map"]) == {f"{f} sum" for f in models if f != family}


def test_the_report_divides_by_the_fresh_time_of_the_best(measurements):
    a, b, c = ag.schedules()[:3]
    roles = {"best": a, "model": b, "single 0": c, "single 1": b}
    cases = [measurements[0]._replace(seconds={a: 2, b: t, c: 9}, roles=roles) for t in (1, 16)]
    text = report.summary(cases)
    assert "| model | 2 | 2.000 | 7.625 |" in text
    assert "| best single schedule of each kind | 2 | 2.000 |" in text
    assert "1 different schedules won; the most frequent won 2 of 2 cases" in text
