"""``python -m benchmarks.selector COMMAND``; benchmarks/README.md gives the order."""

from __future__ import annotations

import argparse
import json
import os
import random
import sys
import time
from collections.abc import Callable, Sequence
from contextlib import closing, nullcontext
from functools import partial
from pathlib import Path

import numpy as np

from adaptive_gnn.device import devices
from adaptive_gnn.planning.selector import locations, rule
from adaptive_gnn.planning.selector.break_even import BreakEven
from adaptive_gnn.planning.selector.compile_budget import CompileBudget
from adaptive_gnn.planning.selector.model import write_model
from adaptive_gnn.planning.selector.problem import Problem
from adaptive_gnn.tools.tuning import corpus, timings, training
from adaptive_gnn.tools.tuning.case import Case
from adaptive_gnn.tools.tuning.laboratory import COLLECTING, HISTORIES, THOROUGH, Laboratory
from adaptive_gnn.tools.tuning.stopwatch import Stopwatch
from adaptive_gnn.tools.tuning.subjects import Subject, draw_subject
from adaptive_gnn.tools.tuning.timings import Measurement
from benchmarks.gpu import gpu_stopwatch, real_graphs
from benchmarks.selector import contenders, folds, latency, picture, report, unseen
from benchmarks.selector.pantry import Pantry
from cupy_kernels.schedule import Schedule

_SECONDS_BETWEEN_LINES = 20
_CORES_LEFT_FOR_TIMING = 3
_SEEDS_COLLECTED = 4


def _read(path: Path, may_be_new: bool = False) -> list[Measurement]:
    if may_be_new and not path.exists():
        return []
    measurements, skipped = timings.read(path)
    if skipped:
        print(f"{path}: skipped {skipped} lines that are no whole measurement", file=sys.stderr)
    if not measurements and (skipped or not may_be_new):
        raise ValueError(f"{path} holds no timings")
    return measurements


def _recipes(options: argparse.Namespace, seeds: int = 1) -> list[corpus.Recipe]:
    """Each seed adds other members of the generated families, and another turn of the real ones."""
    real = real_graphs(options.generated_only)
    recipes = [recipe for seed in range(seeds) for recipe in corpus.generated(seed) + real]
    return [
        recipe for recipe in recipes if options.edges[0] <= recipe.num_edges <= options.edges[1]
    ]


def _run(
    options: argparse.Namespace,
    stopwatch: Stopwatch,
    recipes: Sequence[corpus.Recipe],
    measure: Callable[[Laboratory, Case], Measurement | None],
    subjects: Callable[[random.Random], Subject] = draw_subject,
    others: Sequence[Schedule] = (),
) -> int:
    """``others`` are the schedules that ``measure`` runs besides those on the menus."""
    if not options.compilers:
        laboratory = Laboratory(stopwatch, subjects=subjects, histories=options.histories)
        return _fill(options, laboratory, recipes, partial(measure, laboratory))
    capability = devices.describe(stopwatch.device.index).capability
    with closing(Pantry(subjects, capability, options.compilers, others)) as pantry:
        laboratory = Laboratory(stopwatch, subjects=pantry.take, histories=options.histories)

        def undisturbed(case: Case) -> Measurement | None:
            with nullcontext() if case.is_prepared else pantry.paused():
                return measure(laboratory, case)

        return _fill(options, laboratory, recipes, undisturbed)


def _fill(
    options: argparse.Namespace,
    laboratory: Laboratory,
    recipes: Sequence[corpus.Recipe],
    measure: Callable[[Case], Measurement | None],
) -> int:
    """Appends measurements for so many seconds. The status is 1 if a result was wrong."""
    if options.out.suffix == ".xz":
        raise ValueError("a compressed file cannot be added to")
    done = _read(options.out, may_be_new=True)
    began = told = time.monotonic()
    status = 0

    def tell() -> None:
        graphs, timed = len({m.graph for m in done}), sum(len(m.seconds) for m in done)
        seconds = f"{time.monotonic() - began:.0f} s ({laboratory.kernels.seconds:.0f} compiling)"
        print(f"{seconds}: {len(done)} cases, {graphs} graphs, {timed} timings", flush=True)

    for case in laboratory.cases(recipes, (m.graph for m in done)):
        if time.monotonic() - began > options.seconds:
            break
        if measurement := measure(case):
            timings.append(options.out, measurement)
            done.append(measurement)
            if wrong := measurement.wrong:
                status = 1
                where = f"{case.op.name} {case.op.shape} {case.op.dtype} on {case.graph_name}"
                print(f"WRONG: {where}, {len(wrong)} schedules such as {wrong[0]}", flush=True)
        if time.monotonic() - told > _SECONDS_BETWEEN_LINES:
            told = time.monotonic()
            tell()
    tell()
    return status


def collect(options: argparse.Namespace) -> int:
    """Time schedules on the GPU, and add them to OUT."""
    measure = partial(Laboratory.measure, effort=COLLECTING)
    return _run(options, gpu_stopwatch(), _recipes(options, _SEEDS_COLLECTED), measure)


def train(options: argparse.Namespace) -> int:
    """Build the shipped model of each GPU family in TIMINGS."""
    measurements = _read(options.timings)
    for capability in sorted({m.gpu.capability for m in measurements}):
        own = [m for m in measurements if m.gpu.capability == capability]
        path = options.folder / locations.shipped_name(capability)
        write_model(path, training.train(own), list({m.gpu.name for m in own}), BreakEven())
        print(f"{path}: {len(own)} cases on {len({m.graph for m in own})} graphs")
        if capability not in locations.SHIPPED_CAPABILITIES:
            print(f"Add {capability} to SHIPPED_CAPABILITIES in {locations.__file__}")
    return 0


def hold_out(options: argparse.Namespace) -> int:
    """Train the models that leave out families, into MODELS."""
    measurements = _read(options.timings)
    ratios = folds.ratios_among_timed(
        measurements, folds.held_out_models(measurements, options.models)
    )
    print(report.table("Among the timed schedules only; no result", ratios))
    return 0


def evaluate(options: argparse.Namespace) -> int:
    """Race the held-out models, the rule and fixed schedules against the best, into OUT."""
    stopwatch, recipes, measurements = gpu_stopwatch(), _recipes(options), _read(options.timings)
    models = folds.held_out_models(measurements, options.models)
    singles, compile_budget = contenders.single_schedules(measurements), CompileBudget()
    gpu = devices.describe(stopwatch.device.index)
    if gpu not in {m.gpu for m in measurements}:
        print(f"The timings are not from this GPU, {gpu.name}.", flush=True)

    def choices(family: str, problem: Problem) -> dict[str, Schedule]:
        model = models[family].best(problem, gpu)
        dispatched = compile_budget.choose(models[family], problem, gpu)
        compile_budget.note(problem, dispatched)
        others = {"rule": rule.choose(problem), **singles[problem.kind], **contenders.BASIC}
        return {"model": model, "dispatch": dispatched, **others}

    def measure(laboratory: Laboratory, case: Case) -> Measurement | None:
        return laboratory.measure(case, THOROUGH, partial(choices, case.family))

    recipes = [recipe for recipe in recipes if recipe.family in models]
    fixed = [s for named in (contenders.BASIC, *singles.values()) for s in named.values()]
    status = _run(options, stopwatch, recipes, measure, folds.subjects_with_unseen(), fixed)
    print(report.summary(_read(options.out)))
    return status


def judge(options: argparse.Namespace) -> int:
    """Race the shipped model and its contests against the best on GRAPHS, into OUT."""
    if options.graphs:
        laboratory = Laboratory(gpu_stopwatch(), seed=0)
        for case in unseen.cases(options.graphs, laboratory.stopwatch.device):
            with options.out.open("a") as file:
                print(json.dumps(unseen.measure(case, laboratory)), file=file)
    print(unseen.summary([*map(json.loads, options.out.read_text().splitlines())]))
    return 0


def show(options: argparse.Namespace) -> int:
    """Print the table of an evaluation."""
    print(report.summary(_read(options.evaluation)))
    return 0


def draw(options: argparse.Namespace) -> int:
    """Draw which schedule wins where, into OUT."""
    picture.draw(_read(options.timings), options.out)
    return 0


def decide(options: argparse.Namespace) -> int:
    """Time MODEL's first and repeated decisions on the problems in TIMINGS."""
    measurements = _read(options.timings)
    problems = [m.problem for m in measurements]
    times = latency.decision_seconds(options.model, measurements[0].gpu, problems)
    for name, seconds in zip(("first", "repeated"), times, strict=True):
        median, high = np.percentile(seconds, (50, 95)) * 1e6
        print(f"{name} decision: median {median:.1f} µs, 95th percentile {high:.1f} µs")
    return 0


_COMMANDS = {
    collect: ("out",),
    train: ("timings",),
    hold_out: ("timings", "models"),
    evaluate: ("timings", "models", "out"),
    judge: ("out",),
    show: ("evaluation",),
    draw: ("timings", "out"),
    decide: ("timings", "model"),
}


def main(argv: Sequence[str] | None = None) -> int:
    parser = argparse.ArgumentParser(prog="python -m benchmarks.selector")
    commands = parser.add_subparsers(required=True, metavar="COMMAND")
    for function, paths in _COMMANDS.items():
        command = commands.add_parser(function.__name__.replace("_", "-"), help=function.__doc__)
        command.set_defaults(function=function)
        for name in paths:
            command.add_argument(name, type=Path, metavar=name.upper())
        if function in (collect, evaluate):
            command.add_argument(
                "--seconds", type=float, default=600 if function is collect else 240
            )
            command.add_argument("--generated-only", action="store_true")
            command.add_argument(
                "--edges", nargs=2, type=float, default=(0, 2**63), metavar=("LEAST", "MOST")
            )
            command.add_argument(
                "--histories",
                nargs="+",
                choices=HISTORIES,
                default=list(HISTORIES),
                help="how an aggregation meets its graph; new and sorted give the kind `once`",
            )
            command.add_argument(
                "--compilers",
                type=int,
                default=max((os.cpu_count() or 1) - _CORES_LEFT_FOR_TIMING, 0),
                help="processes that compile ahead; with 0, timing waits for the compiler",
            )
        if function is judge:
            command.add_argument("graphs", nargs="*", type=Path, metavar="GRAPHS")
        if function is train:
            command.add_argument("--folder", type=Path, default=locations.SHIPPED_FOLDER)
    options = parser.parse_args(argv)
    try:
        status: int = options.function(options)
    except (OSError, ValueError) as error:
        parser.exit(2, f"error: {error}\n")
    return status


if __name__ == "__main__":
    sys.exit(main())
