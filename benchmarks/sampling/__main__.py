"""Trains and judges the model that chooses sampling methods, from the root of a checkout.

    python -m benchmarks.sampling collect timings   # on the GPU; saves each case, and resumes
    python -m benchmarks.sampling train timings     # into adaptive_gnn/sampling/selection/models
    python -m benchmarks.sampling hold-out timings  # to compare features, without a GPU
    python -m benchmarks.sampling evaluate timings evaluation

Cases: twelve on each of the selector's graphs from 10⁴ edges (cases.py). `--generated-only` needs
no real graphs.

Check: each method's edges must exist, have weight and be as many as expected. A wrong one gets no
time, and the command exits with status 1.

Time: drawing by CUDA events, and building a table by wall time, without the work that all methods
share (laboratory.py). A call costs its draw and its share of the table, at 1 to 4,096 uses.

Evaluation: new graphs and cases, each judged by a model that has not seen its family, with the
rule and each fixed method. `collect --for-evaluation` takes these times without training.

sm_90.timings.xz and sm_90.evaluation.xz are the shipped model's.
"""

from __future__ import annotations

import argparse
import lzma
import sys
from collections.abc import Sequence
from pathlib import Path

from adaptive_gnn.planning.selector.locations import shipped_name
from adaptive_gnn.sampling.selection import choice
from adaptive_gnn.sampling.selection.model import write_model
from benchmarks.gpu import gpu_stopwatch, real_graphs
from benchmarks.sampling import collection, report, timings, training


def collect(options: argparse.Namespace) -> int:
    """Time every method on the GPU, and add the times to OUT."""
    stopwatch, real = gpu_stopwatch(), real_graphs(options.generated_only)
    turns = collection.EVALUATION_TURNS if options.for_evaluation else collection.TRAINING_TURNS
    return collection.fill(options.out, stopwatch, collection.graphs(real, turns), options.seconds)


def train(options: argparse.Namespace) -> int:
    """Build the shipped model of each GPU family in TIMINGS."""
    measurements = timings.read(options.timings)
    for capability in sorted({m.gpu.capability for m in measurements}):
        own = [m for m in measurements if m.gpu.capability == capability]
        path, model = options.folder / shipped_name(capability), training.train(own)
        if not model.trees:
            raise ValueError(f"{len(own)} cases are too few for {path.name}")
        write_model(path, model, list({m.gpu.name for m in own}))
        print(f"{path}: {len(own)} cases, with trees for {', '.join(model.trees)}")
    return 0


def hold_out(options: argparse.Namespace) -> int:
    """Judge models that leave out families by TIMINGS alone, to compare features."""
    measurements = timings.read(options.timings)
    print(report.summary(measurements, training.held_out_models(measurements, measurements)))
    return 0


def evaluate(options: argparse.Namespace) -> int:
    """Time new cases into OUT, and judge those models by them. `--seconds 0` needs no GPU."""
    measurements = timings.read(options.timings)
    if options.out.resolve() == options.timings.resolve():
        raise ValueError("OUT must be another file than TIMINGS")
    if options.seconds:
        collect(options)
    fresh = timings.read(options.out)
    if shared := {m.case for m in fresh} & {m.case for m in measurements}:
        raise ValueError(f"{options.out} is not new: {min(shared)} is also among the timings")
    print(report.summary(fresh, training.held_out_models(measurements, fresh)))
    return int(any(m.wrong for m in fresh))


_COMMANDS = {collect: "out", train: "timings", hold_out: "timings", evaluate: "timings out"}


def main(argv: Sequence[str] | None = None) -> int:
    parser = argparse.ArgumentParser(prog="python -m benchmarks.sampling")
    commands, adders = parser.add_subparsers(required=True, metavar="COMMAND"), {}
    for function, paths in _COMMANDS.items():
        command = commands.add_parser(function.__name__.replace("_", "-"), help=function.__doc__)
        command.set_defaults(function=function, for_evaluation=function is evaluate)
        adders[function] = command.add_argument
        for name in paths.split():
            command.add_argument(name, type=Path, metavar=name.upper())
    for function, seconds in ((collect, 120), (evaluate, 40)):
        adders[function]("--seconds", type=float, default=seconds)
        adders[function]("--generated-only", action="store_true")
    adders[collect]("--for-evaluation", action="store_true", help="time the cases of `evaluate`")
    adders[train]("--folder", type=Path, default=choice.SHIPPED_FOLDER)
    options = parser.parse_args(argv)
    try:
        return int(options.function(options))
    except (OSError, ValueError, lzma.LZMAError) as error:
        parser.exit(2, f"error: {error}\n")


if __name__ == "__main__":
    sys.exit(main())
