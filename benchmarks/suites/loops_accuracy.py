"""Test accuracy of a whole loop over seeds: stock, patched, and with its step in `replay`."""

from __future__ import annotations

from collections.abc import Callable
from contextlib import nullcontext

import torch

import adaptive_gnn as ag
from benchmarks.case import Case, Record, Workbench
from benchmarks.loops import COURSES, Task
from benchmarks.suites.loops import SIDES


def measure(case: Case, bench: Workbench, effort: float) -> Record:
    """The replayed side is not strict, or pooling by a new index would keep its step eager."""
    course = COURSES[case.subject]
    start, seeds = course.on(bench.graph, case.width), range(max(2, round(course.seeds * effort)))
    record: Record = {"epochs": course.epochs}
    for side in SIDES:
        with nullcontext() if side == "stock" else ag.patch(strict=side == "patched"):
            ag.reset_report()
            runs = [_fit(start, seed, course.epochs, side == "replay") for seed in seeds]
            report = ag.report()
        record[f"{side}_accuracy"] = [accuracy for accuracy, _ in runs]
        if side != "stock":
            record[f"{side}_accelerated"] = report.accelerated
        if side == "replay":
            record |= {"steps": sum(steps for _, steps in runs), "replayed": report.replayed}
    return record | {"status": _status(record, bench.graph.device)}


def _fit(start: Callable[[], Task], seed: int, epochs: int, replays: bool) -> tuple[float, int]:
    """The accuracy and the number of steps. The rate decays, so the last batches decide little."""
    torch.manual_seed(seed)
    loop, optimizer, accuracy = start()
    step, steps = ag.replay(loop.step) if replays else loop.step, 0
    (settings,) = optimizer.param_groups
    rate = settings["lr"]
    for epoch in range(epochs):
        settings["lr"] = rate * (1 - epoch / epochs)
        for arguments in loop.epoch():
            step(*arguments)
            steps += 1
    return accuracy(), steps


def _status(record: Record, device: torch.device) -> str:
    if device.type == "cuda" and 2 * record["replayed"] < record["steps"]:
        return "not replayed"
    return "ok" if record["patched_accelerated"] else "not accelerated"
