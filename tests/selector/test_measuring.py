import itertools
import random
from types import SimpleNamespace

import pytest
import torch

import adaptive_gnn as ag
from adaptive_gnn.device import launcher
from adaptive_gnn.planning import gpu
from adaptive_gnn.planning.planner import execute
from adaptive_gnn.planning.selector import rule
from adaptive_gnn.planning.selector.menu import menu_for
from adaptive_gnn.tools.tuning import corpus, kernels, stock, subjects
from adaptive_gnn.tools.tuning.case import Case
from adaptive_gnn.tools.tuning.laboratory import COLLECTING, Laboratory
from adaptive_gnn.tools.tuning.reference import Reference
from adaptive_gnn.tools.tuning.search import Effort, search
from adaptive_gnn.tools.tuning.stopwatch import Stopwatch
from adaptive_gnn.tools.tuning.trial import Trial, _random_operand
from cupy_kernels import runtime
from tests.support import planted

SMALL = [recipe for recipe in corpus.generated() if recipe.num_edges == 1000]
HUBS = next(recipe for recipe in SMALL if recipe.family == "hubs")


def case(device, history="reused"):
    op = subjects.operators_of("sum", (8,), torch.float32)[0]
    return Case("sum", op, "g", "f", HUBS.build(torch.device(device), "shuffled"), history)


@pytest.mark.parametrize("name", subjects.CLASSES)
def test_the_reference_accepts_right_results_only(device, name):
    graph = HUBS.build(torch.device(device), "with loops")
    shape = (2, 4) if subjects.CLASSES[name].has_heads else (4,)
    for dtype in (torch.float32, torch.bfloat16):
        for op in subjects.operators_of(name, shape, dtype):
            tensors = [_random_operand(operand, graph) for operand in op.operands]
            reference = Reference(op, graph, tensors, (0.25,))
            out, ties = execute(op, graph, tensors, (0.25,), None)
            assert reference.accepts((out, ties)), op.name
            assert out.any()
            assert not reference.accepts((out * 1.05, ties))
            assert ties is None or not reference.accepts((out, ties + 1))
            out.view(-1)[out.numel() // 2] = torch.nan
            assert not reference.accepts((out, ties))


@pytest.mark.parametrize("dtype", [torch.float16, torch.float32], ids=str)
def test_the_reference_allows_what_is_right_for_a_hub(dtype):
    """Its sum overflows float16, and drifts in float32 when added up one by one."""
    zeros = torch.zeros(300_000, dtype=torch.long)
    graph, x = ag.Graph.from_edges(zeros, zeros), torch.full((1, 1), 0.9, dtype=dtype)
    reference = Reference(subjects.operators_of("sum", (1,), dtype)[0], graph, [x], ())
    in_sequence = torch.tensor(x.float().numpy().repeat(len(zeros)).cumsum()[-1]).view(1, 1)
    assert reference.accepts((in_sequence.to(dtype), None))
    assert not reference.accepts((-in_sequence.to(dtype), None))
    assert not reference.accepts(((in_sequence / 5).to(dtype), None))


def test_a_wrong_result_gets_no_time(cuda_backend, monkeypatch):
    trial = Trial(case(cuda_backend), planted.Stopwatch(cuda_backend))
    schedule = rule.choose(trial.problem)
    assert trial.time(schedule, hopeless=1) == 1e-2
    launch = gpu.DirectPlan._launch

    def lose_a_row(plan, out, *rest):
        launch(plan, out, *rest)
        out[out.abs().sum(1).argmax()] = 0

    monkeypatch.setattr(gpu.DirectPlan, "_launch", lose_a_row)
    assert (trial.time(schedule, hopeless=1), trial.race([schedule], 3)) == (None, {})
    assert set(trial.wrong) == {schedule}


@pytest.mark.parametrize(("history", "sorts"), [("reused", 1), ("sorted", 1), ("new", 3)])
def test_a_new_graph_pays_for_sorting_in_every_run(cuda_backend, monkeypatch, history, sorts):
    subject = case(cuda_backend, history)
    orders, loaded, load = {}, [], runtime.load
    plan = gpu.DirectPlan.run

    def run(self, *arguments):
        orders[id(self._arrays[3])] = self._arrays[3]
        return plan(self, *arguments)

    monkeypatch.setattr(gpu.DirectPlan, "run", run)
    monkeypatch.setattr(runtime, "load", lambda s, device: loaded.append(s) or load(s, device))
    launcher.load.cache_clear()
    stopwatch = planted.Stopwatch(cuda_backend)
    stopwatch.seconds = 1  # too slow for extra rounds
    trial = Trial(subject, stopwatch)
    schedule = rule.choose(trial.problem._replace(reused=True))._replace(window=0)
    assert trial.race([schedule], 2).keys() == {schedule}
    assert len(orders) == sorts
    assert trial.problem.is_sorted == (history != "new")
    assert loaded == [subject.source(schedule)]  # what was compiled ahead is what runs


def test_the_search_finds_the_best_with_a_few_of_the_schedules():
    rng = random.Random(0)
    for problem in (planted.random_problem(rng) for _ in range(30)):
        menu, limits = menu_for(problem), []

        def timer(schedule, hopeless, problem=problem, limits=limits):
            limits.append(hopeless)
            return planted.cost(problem, schedule)

        times = search(menu, timer, [rule.choose(problem)], Effort(14, 200, 1e9), rng)
        assert min(times.values()) <= min(planted.cost(problem, s) for s in menu.cells)
        assert len(limits) == len(times) <= 200
        assert limits == sorted(limits, reverse=True)


def test_the_search_stops_in_time_and_skips_wrong_schedules():
    problem, rng = planted.problem(), random.Random(0)
    menu, starts = menu_for(problem), [next(iter(menu_for(problem).cells))]
    assert len(search(menu, lambda *_: 1.0, starts, Effort(14, 56, 0, fewest=9), rng)) == 9
    assert search(menu, lambda *_: None, starts, COLLECTING, rng) == {}


def test_a_resumed_collection_starts_with_the_graphs_that_it_lacks():
    laboratory = Laboratory(planted.Stopwatch("cpu"), seed=0)
    done = [recipe.name for recipe in SMALL[2:]]
    names = (
        name for name, _ in itertools.groupby(c.graph_name for c in laboratory.cases(SMALL, done))
    )
    assert set(itertools.islice(names, 2)) == {recipe.name for recipe in SMALL[:2]}


def test_a_collection_can_keep_to_new_graphs():
    laboratory = Laboratory(planted.Stopwatch("cpu"), seed=0, histories=("new", "sorted"))
    cases = itertools.islice(laboratory.cases(SMALL), 40)
    assert {case.history for case in cases if case.op.target != "e"} == {"new", "sorted"}


@pytest.mark.parametrize(
    ("history", "seconds", "count"), [("new", 1e-4, 24), ("new", 1e-2, 3), ("reused", 1e-4, 3)]
)
def test_times_that_the_host_sets_are_taken_again_in_turn(monkeypatch, history, seconds, count):
    monkeypatch.setattr(kernels.Kernels, "compile", lambda *_: None)
    monkeypatch.setattr(Trial, "time", lambda *_: seconds)
    monkeypatch.setattr(Trial, "race", lambda _, schedules, rounds: dict.fromkeys(schedules, 1.0))
    laboratory = Laboratory(planted.Stopwatch("cpu"), seed=0)
    times = laboratory.measure(case("cpu", history), Effort(14, 24, 1e9)).seconds
    assert (len(times), list(times.values()).count(1.0)) == (24, count)


def test_what_does_not_fit_in_memory_is_left_out(monkeypatch):
    laboratory = Laboratory(planted.Stopwatch("cpu"), seed=0)
    assert list(laboratory.cases(corpus.generated()[-9:-1])) == []

    def run_out(*_):
        raise torch.cuda.OutOfMemoryError

    monkeypatch.setattr(Reference, "__init__", run_out)
    assert laboratory.measure(case("cpu"), COLLECTING) is None


def test_each_kernel_is_compiled_once_and_ahead(monkeypatch):
    compiled, subject, store = [], case("cpu", "new"), kernels.Kernels(90)
    monkeypatch.setattr(
        kernels, "compile_ahead", lambda source, capability: compiled.append(source)
    )
    for _ in range(2):
        store.compile(store.missing(subject, kernels.searched_schedules(subject)))
    assert len(compiled) == len(set(compiled))
    assert set(compiled) >= set(map(subject.source, menu_for(subject.problem()).cells))


class Timeline:
    """A stream on a GPU of 1 GHz, and a host that takes 100 µs to launch a kernel of 5 µs."""

    host = device = 0.0

    def queue(self, seconds):
        self.device = max(self.device, self.host) + seconds

    def kernel(self):
        self.host += 1e-4
        self.queue(5e-6)

    def event(self, enable_timing):
        event = SimpleNamespace()
        event.record = lambda: setattr(event, "at", max(self.device, self.host))
        event.query = lambda: event.at <= self.host
        event.synchronize = lambda: setattr(self, "host", max(self.host, event.at))
        event.elapsed_time = lambda end: 1e3 * (end.at - event.at)
        return event


def test_the_stopwatch_leaves_out_a_slow_host(monkeypatch):
    timeline = Timeline()
    monkeypatch.setattr(torch.cuda, "set_device", lambda device: None)
    monkeypatch.setattr(torch.cuda, "Event", timeline.event)
    monkeypatch.setattr(torch.cuda, "_sleep", lambda cycles: timeline.queue(cycles / 1e9))
    stopwatch = Stopwatch(torch.device("cuda", 0))
    assert [stopwatch.on_device(timeline.kernel, n) for n in (1, 6, 6)] == pytest.approx([5e-6] * 3)
    with pytest.raises(RuntimeError, match="CUDA_LAUNCH_BLOCKING"):
        stopwatch.on_device(lambda: setattr(timeline, "host", timeline.device), 1)


@pytest.mark.gpu
def test_real_measurements_are_checked_and_complete(monkeypatch):
    monkeypatch.undo()  # the real GPU, and kernels compiled ahead
    laboratory = Laboratory(Stopwatch(torch.device("cuda", 0)), seed=0)
    for drawn in itertools.islice(laboratory.cases(SMALL, always_new=True), 6):
        measurement = laboratory.measure(drawn, Effort(3, 6, 60))
        assert measurement.wrong == []
        assert measurement.roles["best"] in measurement.seconds


@pytest.mark.parametrize(
    ("least", "expected"), [(0, 16), (100, 128), (1024, 1024), (3000, 4096), (10**9, 8192)]
)
def test_the_size_at_which_ours_starts_to_win(least, expected):
    assert stock.crossing(lambda size: size >= least, 1024, 1024, float("inf")) == expected
    assert stock.crossing(None, 1024, 1024, deadline=-1) == 1024
