"""The shipped model, and the contests that follow it, on real graphs that it was not trained on."""

from __future__ import annotations

import time
from collections.abc import Iterator, Sequence
from contextlib import suppress
from functools import partial
from itertools import product
from pathlib import Path
from statistics import geometric_mean, median
from typing import Any

import torch

from adaptive_gnn.device.devices import Gpu
from adaptive_gnn.planning import background, gpu, policy
from adaptive_gnn.planning.contest import Contest
from adaptive_gnn.planning.selector import rule
from adaptive_gnn.planning.selector.choice import Selector
from adaptive_gnn.planning.selector.problem import Problem
from adaptive_gnn.tools.datasets import load_graph
from adaptive_gnn.tools.tuning import corpus
from adaptive_gnn.tools.tuning.case import Case
from adaptive_gnn.tools.tuning.kernels import searched_schedules
from adaptive_gnn.tools.tuning.laboratory import THOROUGH, Laboratory
from adaptive_gnn.tools.tuning.subjects import operators_of
from adaptive_gnn.tools.tuning.trial import Trial
from benchmarks import cusparse, markdown
from benchmarks.case import Record
from cupy_kernels.schedule import Schedule

CALLS = 20
OTHER_GPU = 72, 6 * 2**20
"""An A10's multiprocessors and L2."""
_SUMS = ("sum", "weighted sum")
_SUBJECTS = (
    *product(_SUMS, [(32,), (128,)], ["reused", "grouped"]),
    ("weighted sum", (128,), "new"),
    ("max", (64,), "reused"),
    ("weighted heads", (8, 8), "reused"),
    ("gated", (64,), "reused"),
    ("dot", (64,), "reused"),
    ("difference", (64,), "reused"),
)


class _Forgetful(Selector):
    def note_winner(self, key: str, schedule: Schedule) -> None:
        pass


def cases(files: Sequence[Path], device: torch.device) -> Iterator[Case]:
    for file in files:
        recipe = corpus.variants_of(load_graph(file), file.stem)[0]
        graph = recipe.build(device, "by destination")
        for name, shape, history in _SUBJECTS:
            op = operators_of(name, shape, torch.float32)[0]
            yield Case(name, op, file.stem, file.stem, graph, history)


def _after_calls(trial: Trial, selector: Selector) -> Schedule:
    """The calls wait for the compiler, and for each other."""
    case, problem = trial.case, trial.problem
    first = selector.choose(problem)
    plan = gpu.plan(case.op, case.graph, first)
    contest = Contest(selector, "", first, partial(selector.proposals, problem))
    for _ in range(CALLS):
        entry = contest.entry(plan) if contest.is_due(case.graph.usage) else None
        if entry and entry.timing is None:
            return entry.schedule
        running = gpu.plan(case.op, case.graph, entry.schedule) if entry else plan
        contest.tried.append(running)
        running.timing = entry.timing if entry else None
        running.run(trial.tensors, trial.constants)
        torch.cuda.synchronize()
        background.submit(time.monotonic).result()
    return first


def _cusparse_seconds(trial: Trial, laboratory: Laboratory) -> float:
    graph, (x, *weight), times = trial.case.graph, trial.tensors, []
    values = weight[0].view(-1) if weight else x.new_ones(graph.num_edges)
    matrix = graph.dst.offsets(graph.num_dst), graph.ids("u").values, values
    for algorithm in cusparse.ALGORITHMS:
        with suppress(cusparse.CusparseError), cusparse.prepared_spmm(*matrix, x, algorithm) as run:
            times.append(median(laboratory.stopwatch.on_device(run, 3) for _ in range(7)))
    return min(times)


def measure(case: Case, laboratory: Laboratory) -> Record:
    policy.SECONDS_BETWEEN_CONTESTS = 0
    trial, own = Trial(case, laboratory.stopwatch), laboratory.gpu
    other, kernels = Gpu("stand-in", own.capability, *OTHER_GPU), laboratory.kernels
    kernels.compile(kernels.missing(case, searched_schedules(case)))

    def choices(problem: Problem) -> dict[str, Schedule]:
        roles = {"rule": rule.choose(problem), "model": _Forgetful(own).choose(problem)}
        if case.history == "reused":
            roles["measured"] = _after_calls(trial, _Forgetful(own))
            roles["measured, other GPU"] = _after_calls(trial, _Forgetful(other))
        return roles

    found = laboratory.measure(case, THOROUGH, choices)
    if found is None or found.wrong:
        raise ValueError(f"{case.subject} on {case.graph_name} gave a wrong result, or none")
    seconds = {role: found.seconds[schedule] for role, schedule in found.roles.items()}
    seconds["best"] = min(seconds.values())
    if case.subject in _SUMS and case.history == "reused":
        seconds["cuSPARSE"] = _cusparse_seconds(trial, laboratory)
    names = {"graph": case.graph_name, "subject": case.subject, "shape": case.op.shape}
    return names | {"device": own.name, "kind": found.problem.kind, "seconds": seconds}


def _cell(ratios: list[float], worst: Any = max) -> str:
    return f"{geometric_mean(ratios):.3f} ({worst(ratios):.2f})" if ratios else ""


def summary(records: Sequence[Record]) -> str:
    """Geometric means, each with its worst case."""
    rows, roles = [], ("rule", "model", "measured", "measured, other GPU")
    for kind in dict.fromkeys(record["kind"] for record in records):
        own = [record["seconds"] for record in records if record["kind"] == kind]
        cells = {role: _cell([t[role] / t["best"] for t in own if role in t]) for role in roles}
        rows.append({"Time over the best": f"`{kind}` ({len(own)})"} | cells)
    sums = [record["seconds"] for record in records if "cuSPARSE" in record["seconds"]]
    cells = {role: _cell([t["cuSPARSE"] / t[role] for t in sums], min) for role in roles}
    return markdown.table(
        [*rows, {"Time over the best": f"cuSPARSE's over ours ({len(sums)})"} | cells]
    )
