"""The collector and the commands that train and judge the sampling model."""

import random

import pytest
import torch

from adaptive_gnn.sampling import on_gpu
from adaptive_gnn.sampling.methods import Method, valid_methods
from adaptive_gnn.sampling.selection.model import read_model
from adaptive_gnn.tools.tuning import corpus
from adaptive_gnn.tools.tuning.stopwatch import Stopwatch
from benchmarks.sampling import cases, collection, timings, training
from benchmarks.sampling.__main__ import main
from benchmarks.sampling.laboratory import Laboratory
from tests.support import planted
from tests.support.planted_methods import measurement
from tests.support.sampling import NODES, lumpy_edges

LUMPY = corpus.Recipe(
    "lumpy", "hubs", 900, lambda g: corpus.Edges(*lumpy_edges(g.device), NODES, NODES)
)


@pytest.fixture
def stopwatch(cuda_backend, monkeypatch):
    monkeypatch.setattr(cases, "MOST_ENTRIES", 32)
    if cuda_backend == "cuda":
        return Stopwatch(torch.device("cuda", 0))
    return planted.Stopwatch("cpu")


def case_of(stopwatch, number):
    return cases.Subject(LUMPY, "lumpy", stopwatch.device).case(number)


def test_every_method_is_timed_and_a_second_run_adds_only_the_rest(stopwatch, tmp_path):
    out = tmp_path / "timings"
    assert collection.fill(out, stopwatch, [("lumpy", LUMPY)], 600) == 0
    first = timings.read(out)
    assert [m.weights for m in first] == [kind for kind, _ in cases.PLAN]
    for m in first:
        assert list(m.drawing) == valid_methods(m.problem) and min(m.drawing.values()) > 0
        assert set(m.building) == ({"alias", "inverse"} if m.problem.weighted else set())
    out.write_bytes(b"\n".join(out.read_bytes().splitlines()[:-2]))
    collection.fill(out, stopwatch, [("lumpy", LUMPY)], 600)
    assert [(m.case, m.problem) for m in timings.read(out)] == [(m.case, m.problem) for m in first]


def test_a_wrong_method_gets_no_time(stopwatch, monkeypatch):
    pick = on_gpu.pick_edges
    lazy = lambda hop, *rest: hop.method.granularity == "warp" or pick(hop, *rest)  # noqa: E731
    monkeypatch.setattr(on_gpu, "pick_edges", lazy)
    result = Laboratory(stopwatch).measure(case_of(stopwatch, 0), "", "", "")
    assert result.wrong == [Method("floyd", "warp")] and len(result.drawing) == 2


def test_a_hopeless_method_runs_only_a_part(stopwatch, monkeypatch):
    walk, walkers = on_gpu.walk, []

    def logged(leg, nodes, ids):
        walkers.append(len(nodes) if leg.method.algorithm == "reservoir" else 0)
        walk(leg, nodes, ids)

    monkeypatch.setattr(on_gpu, "walk", logged)
    stopwatch.on_device = lambda run, calls: run() or (9.0 if walkers[-1] else 0.01)
    result = Laboratory(stopwatch).measure(case_of(stopwatch, 5), "", "", "")
    assert result.cut_short == [Method("reservoir")] and max(walkers) == 1


def test_a_table_is_shared_among_its_uses():
    rng = random.Random(0)
    timed = next(m for n in range(9) if (m := measurement(rng, n)).problem.weighted)
    for problem, costs in timed.reuses():
        inverse, rejection = Method("inverse"), Method("rejection")
        assert costs[inverse] == pytest.approx(timed.drawing[inverse] + 1e-4 / problem.uses)
        assert costs[rejection] == timed.drawing[rejection]


@pytest.fixture
def files(tmp_path, monkeypatch):
    monkeypatch.setattr(training, "ROUNDS", 30)
    rng, paths = random.Random(0), [tmp_path / "timings", tmp_path / "fresh"]
    for path, count in zip(paths, (440, 40), strict=True):
        for number in range(count):
            timings.append(path, measurement(rng, number))
    return list(map(str, paths))


def test_training_and_evaluation(files, tmp_path, capsys):
    assert main(["train", files[0], "--folder", str(tmp_path)]) == 0
    assert set(read_model(tmp_path / "sm_90.model").trees) == {"uniform", "weighted", "walk"}
    assert main(["evaluate", *files, "--seconds", "0"]) == 0
    printed = capsys.readouterr().out
    assert "| model | 40 | 1.0" in printed and "| reservoir, block | 40 |" in printed
    assert "is met" in printed
    assert main(["hold-out", files[1]]) == 0
    assert "is not met" in capsys.readouterr().out


def test_no_model_sees_the_family_that_judges_it(files, tmp_path, monkeypatch):
    monkeypatch.setattr(training, "train", lambda kept: {m.family for m in kept})
    timed = timings.read(tmp_path / "timings")
    assert training.held_out_models(timed, timed) == {"hubs": {"uniform"}, "uniform": {"hubs"}}


def test_mistakes_are_refused(files, tmp_path, capsys, monkeypatch):
    monkeypatch.setattr(torch.cuda, "is_available", lambda: False)
    (copy := tmp_path / "copy").write_bytes((tmp_path / "timings").read_bytes())
    (text := tmp_path / "text").write_text("no timings")
    for arguments, message in (
        (["collect", files[0]], "timings come from a GPU alone"),
        (["evaluate", files[0], files[0]], "must be another file"),
        (["evaluate", files[0], str(copy), "--seconds", "0"], "is not new"),
        (["train", str(text)], "holds no sampling timings"),
    ):
        with pytest.raises(SystemExit):
            main(arguments)
        assert message in capsys.readouterr().err
