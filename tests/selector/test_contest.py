"""Schedules are timed on the user's own calls, and the winner is kept."""

import gc
import threading
import time

import pytest
import torch
from torch_geometric.nn import GATConv, GCNConv

import adaptive_gnn as ag
from adaptive_gnn.device import launcher
from adaptive_gnn.graph.ids import Ids
from adaptive_gnn.planning import background, contest, policy, selector
from adaptive_gnn.planning.selector import shortlist
from adaptive_gnn.planning.selector.menu import Shape, menu_for
from cupy_kernels import runtime
from cupy_kernels.errors import KernelError
from cupy_kernels.schedule import Schedule
from tests.support import oracle, planted

CALLS, NODES = 20, 30


@pytest.fixture
def trials(cuda_backend, monkeypatch):
    """Those so far. On the emulator the third is the fastest schedule."""
    made, schedules = [], []

    class Planted:
        def around(self, kernel):
            return kernel

        def seconds(self):
            return 0.5 if self.schedule == schedules[2] else 1

    def entry(schedule, timing, original=contest.Entry):
        if timing is not None:
            timing.schedule = schedule
            made.append(timing)
            schedules.append(schedule)
        return original(schedule, timing)

    if cuda_backend == "cpu":
        monkeypatch.setattr(contest, "Timing", Planted)
        monkeypatch.setattr(runtime, "compile_ahead", lambda source, capability: None)
        monkeypatch.setattr(shortlist, "_MOST_SHAPES", 2)  # each is a compilation
    monkeypatch.setattr(contest, "Entry", entry)
    monkeypatch.setattr(policy, "repays_contest", lambda op, graph: True)
    monkeypatch.setattr(policy, "SECONDS_BETWEEN_CONTESTS", 0)
    return made


def settle(device):
    background.submit(time.monotonic).result()
    if device == "cuda":
        torch.cuda.synchronize()


def summing(device, **options):
    torch.manual_seed(0)
    src, dst = (ids.to(device) for ids in oracle.awkward_edges(NODES, NODES))
    g, x = ag.Graph.from_edges(src, dst, NODES), torch.randn(NODES, 8, device=device)
    expected = torch.zeros_like(x).index_add(0, dst, x[src])

    def call():
        out = ag.gspmm(g, "copy", "sum", x, **options)
        torch.testing.assert_close(out, expected, atol=1e-4, rtol=0)
        settle(device)

    return call


def last_row(call, times=1):
    for _ in range(times):
        ag.reset_report()
        call()
    (row,) = ag.report().to_dict()["operators"]
    return row["schedule"], row["chosen_by"]


def test_the_fastest_wins_and_is_kept(cuda_backend, shipped, trials, new_process):
    call = summing(cuda_backend)
    assert last_row(call)[1] == "model"
    winner, by = last_row(call, CALLS - 1)
    assert by == "measured" and (count := len(trials)) > 8
    assert cuda_backend == "cuda" or winner == str(trials[2].schedule)
    new_process()
    assert last_row(summing(cuda_backend)) == (winner, "measured") and len(trials) == count


def test_deterministic_mode_and_a_given_schedule_are_left_alone(cuda_backend, shipped, trials):
    assert last_row(summing(cuda_backend, schedule=ag.schedules()[0]), CALLS)[1] == "given"
    assert not trials
    assert last_row(summing(cuda_backend), CALLS)[1] == "measured"
    torch.use_deterministic_algorithms(True)
    assert last_row(summing(cuda_backend), CALLS)[1] == "rule"


def test_no_call_waits_for_the_compiler(cuda_backend, shipped, trials, monkeypatch):
    go, threads = threading.Event(), set()

    def compile_ahead(source, capability):
        threads.add(threading.current_thread())
        assert go.wait(60)

    monkeypatch.setattr(runtime, "compile_ahead", compile_ahead)
    call = summing(cuda_backend)
    with monkeypatch.context() as patch:
        patch.setitem(globals(), "settle", lambda device: None)
        assert last_row(call, CALLS)[1] == "model" and not trials
    go.set()
    assert last_row(call, CALLS)[1] == "measured"
    assert threads and threading.current_thread() not in threads


def test_the_kernels_that_are_compiled_ahead_are_those_that_run(
    cuda_backend, shipped, trials, monkeypatch
):
    ahead, loaded, load = set(), set(), runtime.load
    conv = GCNConv(8, 8).to(cuda_backend)
    x, edges = (
        torch.randn(NODES, 8).to(cuda_backend),
        torch.randint(NODES, (2, 99)).to(cuda_backend),
    )
    monkeypatch.setattr(policy, "SORTED_LAYER_EDGES", 0)
    monkeypatch.setattr(runtime, "compile_ahead", lambda source, _: ahead.add(source))

    def noting(source, device):
        if trials:
            loaded.add(source)
        return load(source, device)

    monkeypatch.setattr(runtime, "load", noting)
    launcher.load.cache_clear()
    with ag.patch(strict=True), torch.no_grad():
        for _ in range(2 * CALLS):
            conv(x, edges)
            settle(cuda_backend)
    assert loaded and loaded <= ahead


def test_a_candidate_that_does_not_compile_costs_nothing(
    cuda_backend, shipped, trials, monkeypatch
):
    monkeypatch.setattr(runtime, "compile_ahead", lambda source, capability: 1 / 0)
    call = summing(cuda_backend)
    assert last_row(call) == last_row(call, CALLS)
    assert not (trials or runtime.failures or selector.for_device(0).winners)


def test_a_candidate_that_does_not_load_costs_nothing(cuda_backend, shipped, trials, monkeypatch):
    def load(source, device):
        runtime.failures[device] = error = KernelError("it does not load", "free some memory")
        raise error

    first = last_row(call := summing(cuda_backend))
    launcher.load.cache_clear()
    monkeypatch.setattr(runtime, "load", load)
    assert last_row(call, CALLS) == first and trials and not runtime.failures


def test_the_losers_leave_no_lists_of_tasks(cuda_backend, shipped, trials):
    call = summing(cuda_backend)
    earlier = [each for each in gc.get_objects() if type(each) is Ids and each._tasks]
    assert last_row(call, CALLS)[1] == "measured"
    ours = [each for each in gc.get_objects() if type(each) is Ids and each not in earlier]
    assert sum(len(each._tasks or ()) for each in ours) <= 2  # the first choice's and the winner's


def test_graphs_that_do_not_come_back_have_no_trials(cuda_backend, shipped, trials):
    conv, x = GATConv(4, 2, 2).to(cuda_backend), torch.randn(NODES, 4).to(cuda_backend)
    with ag.patch(strict=True), torch.no_grad():
        for _ in range(CALLS):
            edges = torch.randint(NODES, (2, 99)).to(cuda_backend)
            conv(conv(conv(x, edges), edges), edges)
            settle(cuda_backend)
    assert ag.report().accelerated and not trials


def test_attention_trains_as_stock_meanwhile(cuda_backend, trials):
    conv, x = GATConv(4, 2, 2).to(cuda_backend), torch.randn(NODES, 4).to(cuda_backend)
    edges = torch.stack(oracle.awkward_edges(NODES, NODES)).to(cuda_backend)

    def step():
        out = conv(x, edges)
        return out, *torch.autograd.grad(out.sin().sum(), [*conv.parameters()])

    expected = step()
    with ag.patch(strict=True):
        for _ in range(2 * CALLS):
            ag.reset_report()
            torch.testing.assert_close(step(), expected, atol=1e-4, rtol=1e-4)
            settle(cuda_backend)
    rows = [row for row in ag.report().to_dict()["operators"] if "heads" in row["schedule"]]
    assert trials and [row["chosen_by"] for row in rows].count("measured") >= 2
    with ag.patch(strict=True):
        for is_deterministic in (False, False, False, True):
            torch.use_deterministic_algorithms(is_deterministic, warn_only=True)
            ag.reset_report()
            step()
    assert {row["chosen_by"] for row in ag.report().to_dict()["operators"]} == {"rule"}


def test_threads_streams_and_a_capture_share_a_contest(cuda_backend, shipped, trials):
    if cuda_backend == "cpu":
        pytest.skip("the emulator has neither streams nor captures")
    src, dst = torch.randint(2000, (2, 100_000), device="cuda")
    g, x = ag.Graph.from_edges(src, dst, 2000), torch.randint(9, (2000, 32), device="cuda").float()
    expected, wrong = torch.zeros_like(x).index_add(0, dst, x[src]), []
    for _ in range(3):
        ag.gspmm(g, "copy", "sum", x)
    settle("cuda")
    with torch.cuda.graph(captured := torch.cuda.CUDAGraph()):
        out = ag.gspmm(g, "copy", "sum", x)

    def work():
        with torch.cuda.stream(torch.cuda.Stream()):
            wrong.extend(not ag.gspmm(g, "copy", "sum", x).equal(expected) for _ in range(50))

    threads = [threading.Thread(target=work) for _ in range(4)]
    for act in ("start", "join"):
        for thread in threads:
            getattr(thread, act)()
    assert wrong == [False] * 200 and selector.for_device(0).winners
    torch.cuda.empty_cache()
    litter = [torch.full((2**power,), -1, device="cuda") for power in range(8, 20)]
    captured.replay()
    assert litter and out.equal(expected)


def test_a_shortlist_needs_few_kernels(model):
    problem = planted.problem()
    offered, first = [*menu_for(problem).cells], Schedule("row", 1)
    found = shortlist.shortlist([first], offered, model.scores(problem, planted.GPU, offered))
    assert found[0] == first and len({*found}) == shortlist.LENGTH
    assert len({*map(Shape.of, found)}) <= 5 and len({each[-2:] for each in found}) <= 4


def test_the_model_chooses_for_a_layer_on_a_new_graph(cuda_backend, shipped):
    conv, x = GCNConv(8, 8).to(cuda_backend), torch.randn(NODES, 8).to(cuda_backend)
    edges = torch.randint(NODES, (2, 99)).to(cuda_backend)
    expected = conv(x, edges)
    with ag.patch(strict=True):
        torch.testing.assert_close(conv(x, edges), expected)
    rows = [row for row in ag.report().to_dict()["operators"] if "layer" in row["operator"]]
    assert [row["chosen_by"] for row in rows] == ["model"]


def test_contests_begin_far_apart(cuda_backend, shipped, trials, monkeypatch):
    monkeypatch.setattr(policy, "SECONDS_BETWEEN_CONTESTS", 10**6)
    monkeypatch.setattr(contest, "_last_begun", -float("inf"))
    assert last_row(summing(cuda_backend), CALLS)[1] == "measured"
    selector.for_device(0).winners.clear()
    assert last_row(summing(cuda_backend), CALLS)[1] == "model"
