"""What contests between schedules gain and cost in a model's first 200 training steps."""

from __future__ import annotations

import argparse
import math
import time
from collections.abc import Callable, Sequence
from functools import partial
from itertools import product
from statistics import geometric_mean
from typing import Any
from unittest import mock

import torch

import adaptive_gnn as ag
from adaptive_gnn.device import launcher
from adaptive_gnn.planning import background, contest, planner, policy, selector
from adaptive_gnn.tools.cli.arguments import positive_int
from adaptive_gnn.tools.datasets import load_graph
from adaptive_gnn.tools.workloads.framework import MODELS
from adaptive_gnn.tools.workloads.task import node_task
from adaptive_gnn.tools.workloads.training import Trainer
from adaptive_gnn_pyg.workloads import FRAMEWORK
from benchmarks import environment, markdown
from cupy_kernels import runtime

STEPS = 200
_SETTLING, _PROFILED = 12, 10
_KERNELS = ("aggregate_", "map_edges", "attend")


def _kernel_seconds(step: Callable[[], Any]) -> float:
    """Of our scheduled kernels alone."""
    with torch.profiler.profile(activities=[torch.profiler.ProfilerActivity.CUDA]) as profile:
        for _ in range(_PROFILED):
            step()
        torch.cuda.synchronize()
    ours = [each for each in profile.key_averages() if each.key.startswith(_KERNELS)]
    return float(sum(each.device_time_total for each in ours)) / 1e6 / _PROFILED


def _run(step: Callable[[], Any], count: int, waits: bool = False) -> float:
    start = time.perf_counter()
    for _ in range(count):
        step()
        if waits:
            background.submit(time.monotonic).result()
    torch.cuda.synchronize()
    return time.perf_counter() - start


def _counted(function: Any, clock: Callable[[], float], spent: list[float]) -> Any:
    def run(*args: Any) -> Any:
        start = clock()
        try:
            return function(*args)
        finally:
            spent.append(clock() - start)

    return run


def _start_afresh() -> None:
    """As a new process with the kernels on disk, and no winners."""
    ag.invalidate()
    selector.for_device(0).winners.clear()
    launcher.load.cache_clear()
    runtime._loaded.clear()
    contest._last_begun = -math.inf


def measure(step: Callable[[], Any]) -> tuple[float, float]:
    """The kernels' time before all contests over after, and the trials' share of a new run."""
    _start_afresh()
    with environment.without_contests():
        _run(step, _SETTLING)
        before = _kernel_seconds(step)
    _start_afresh()
    with mock.patch.object(policy, "SECONDS_BETWEEN_CONTESTS", 0):
        _run(step, 3 * _SETTLING, waits=True)
    after = _kernel_seconds(step)
    _start_afresh()
    spent: list[float] = []
    with (
        mock.patch.object(
            planner, "_in_contest", _counted(planner._in_contest, time.perf_counter, spent)
        ),
        mock.patch.object(
            contest, "_compiled", _counted(contest._compiled, time.thread_time, spent)
        ),
    ):
        seconds = _run(step, STEPS)
    return before / after, sum(spent) / seconds


def main(argv: Sequence[str] | None = None) -> None:
    add = (parser := argparse.ArgumentParser(description=__doc__)).add_argument
    add("graphs", nargs="+", help="names or .npz files")
    add("--models", nargs="+", choices=MODELS, default=["gcn", "gat", "transformer"])
    add("--width", type=positive_int, default=256)
    options, device = parser.parse_args(argv), torch.device("cuda", 0)
    environment.prepare(device)
    rows, gains = [], []
    with ag.patch():
        for name, model in product(options.graphs, options.models):
            graph = load_graph(name).to(device)
            task = FRAMEWORK.prepare(node_task(graph), model)
            gain, share = measure(
                partial(Trainer(FRAMEWORK, model, options.width, task).train, task)
            )
            gains.append(gain)
            row = {"Graph": graph.name, "Model": model, "Kernels, faster by": f"{gain:.3f}"}
            rows.append(row | {"Trials' share": f"{share:.1%}"})
            print(*rows[-1].values(), flush=True)
    print(markdown.table(rows), f"Geometric mean: {geometric_mean(gains):.3f}", sep="\n\n")


if __name__ == "__main__":
    main()
