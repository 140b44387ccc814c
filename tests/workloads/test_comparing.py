import math

import pytest
import torch

from adaptive_gnn.tools.comparing import schedule, timings
from adaptive_gnn.tools.comparing.records import Kind, Order, Run, Step, Watch
from adaptive_gnn.tools.comparing.sketches import error, sketch
from adaptive_gnn.tools.comparing.verdict import TOLERANCES
from adaptive_gnn.tools.comparing.watching.gauges import Gauges, covered

KIND = Kind("Net", True)


def test_a_sketch_passes_rounding_and_catches_one_wrong_row(device):
    exact = torch.randn(50_000, 32, device=device).relu()
    wrong = exact.clone()
    wrong[777] = 0
    assert error(sketch(exact.half()), sketch(exact)) < TOLERANCES["float32"]
    assert error(sketch(wrong), sketch(exact)) > TOLERANCES["tf32"]
    assert error(sketch(1.05 * exact), sketch(exact)) == pytest.approx(0.05, rel=0.2)
    assert error(sketch(exact.t()), sketch(exact)) == math.inf


@pytest.mark.parametrize(
    "tensor",
    [
        torch.empty(0, 3),
        torch.tensor(2.0),
        torch.tensor([1.0, torch.inf, torch.nan]),
        torch.tensor([True, False]),
        torch.eye(3).to_sparse(),
        torch.ones(3, dtype=torch.complex64),
    ],
)
def test_any_tensor_agrees_with_itself(tensor, device):
    assert error(sketch(tensor.to(device)), sketch(tensor)) == 0


def test_ids_must_be_equal(device):
    ids = torch.randint(10**6, (2, 10**5), device=device)
    other = ids.clone()
    other[0, 5] += 1
    assert error(sketch(ids.int()), sketch(ids)) == 0
    assert error(sketch(other), sketch(ids)) == math.inf


def test_a_pace_leaves_out_warm_up_and_stalls_but_not_a_loaders_bursts():
    steps = [Step(KIND, index, Watch.NONE, False, seconds=1.0) for index in range(121)]
    steps[0].seconds, steps[50].seconds = 31.0, 11.0
    steps[60].seconds, steps[60].loader_seconds = 26.0, 25.0
    run = Run(steps)
    paces = timings.paces(run)
    assert (paces[KIND].seconds, paces[KIND].timed, timings.loader_share(paces)) == (1.25, 100, 0.2)
    assert timings.warm_up_seconds(run, paces) == pytest.approx(35)
    steps[-1].watch, run.busy_seconds = Watch.BUSY, 0.5
    assert timings.host_share(run, paces) == pytest.approx(0.6)


@pytest.mark.parametrize(("steps", "seconds"), [(36, None), (300, 1e-9)])
def test_a_gpu_is_traced_after_the_timed_steps(tmp_path, steps, seconds):
    plan, watches = schedule.Schedule(Order(tmp_path, True, [], False, 0, steps, seconds)), []
    while not plan.is_over(number := len(watches)):
        watches.append(plan.watch(number, number, is_on_gpu=True))
    assert watches[20:] == [Watch.NONE] * 10 + [Watch.BUSY] * 5 + [Watch.CHECK]


def test_overlapping_work_counts_once():
    assert covered([(5, 6), (0, 3), (1, 2), (2, 4)]) == 5


def test_memory_is_counted_from_where_it_stood(device):
    gauges, held = Gauges(), [torch.ones(2**18, device=device)]
    if device == "cuda":
        gauges.use(held[0].device)
    gauges.begin_counting()
    held.append(held[0].clone().clone())
    assert gauges.end_counting() == (2**20, 2**21)


@pytest.mark.gpu
def test_marks_and_the_trace_see_work_that_the_host_does_not_wait_for():
    gauges = Gauges()
    gauges.use(torch.device("cuda", 0))
    torch.cuda._sleep(1)
    gauges.begin_trace()
    start = gauges.mark()
    torch.cuda._sleep(10**8)
    end = gauges.mark()
    assert gauges.end_trace() == pytest.approx(start.until(end), rel=0.5)
    assert start.until(end) > 0.01
