"""`adaptive-gnn bench`: steady-state step times on this machine, stock against patched."""

from __future__ import annotations

import argparse
import itertools
import json
import sys
from dataclasses import asdict

from tqdm import tqdm

from adaptive_gnn.tables import format_table
from adaptive_gnn.tools.cli import workload
from adaptive_gnn.tools.cli.arguments import positive_float, positive_int
from adaptive_gnn.tools.workloads.comparison import StepComparison, compare
from adaptive_gnn.tools.workloads.framework import MODELS
from adaptive_gnn.tools.workloads.task import node_task

_ROUNDS = 2


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.set_defaults(execute=_execute)
    workload.add_arguments(parser)
    add = parser.add_argument
    add("--widths", nargs="+", type=positive_int, default=[64], help="hidden widths (default: 64)")
    add("--seconds", type=positive_float, default=0.5, help="to time each side (default: 0.5)")
    add("--json", action="store_true", help="print every figure, one JSON object a case")


def _execute(options: argparse.Namespace) -> int:
    models = options.models or MODELS
    framework, graph = workload.set_up(options, models, options.widths)
    print(workload.describe(graph), file=sys.stderr if options.json else sys.stdout, flush=True)

    tasks, seconds = [node_task(graph)], options.seconds / _ROUNDS
    rows, disagreeing = [], []
    cases = list(itertools.product(models, options.widths))
    for model, width in tqdm(cases, unit="case", leave=False):
        result = compare(framework, model, width, tasks, seconds=seconds, rounds=_ROUNDS)
        if not result.agrees:
            disagreeing.append(f"{model} at width {width}")
        if options.json:
            case = {"graph": graph.name, "model": model, "width": width, "agrees": result.agrees}
            tqdm.write(json.dumps(case | asdict(result)))
        rows.append(_row(f"{model}, {width}, training", result.train, result.bypassed))
        rows.append(_row(f"{model}, {width}, inference", result.infer, result.bypassed))
    if not options.json:
        print(f"\n{format_table(rows)}")
    if disagreeing:
        listed = ", ".join(disagreeing)
        print(f"Results differ from stock {framework.name}'s: {listed}", file=sys.stderr)
    return 1 if disagreeing else 0


def _row(case: str, step: StepComparison, bypassed: float | None) -> dict[str, str]:
    stock, patched = step.stock, step.patched
    return {
        "Model, width, step": case,
        "Stock": f"{stock.time.ms:.2f} ms" if stock else "out of memory",
        "Patched": f"{patched.time.ms:.2f} ms" if patched else "out of memory",
        "Speed-up": f"{step.speedup:.2f}x" if step.speedup else "",
        "Stock peak": workload.mebibytes(stock.peak_bytes if stock else None),
        "Patched peak": workload.mebibytes(patched.peak_bytes if patched else None),
        "First call": f"{patched.first_call_ms:,.0f} ms" if patched else "",
        "Bypassed": "" if bypassed is None else f"{bypassed:.0%}",
    }
