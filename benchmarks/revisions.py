"""Time a suite's patched steps under this checkout and an earlier one, in turn on one machine."""

from __future__ import annotations

import argparse
import json
import os
import subprocess
import sys
from collections.abc import Sequence
from contextlib import ExitStack
from pathlib import Path
from statistics import geometric_mean, median
from typing import Any

from adaptive_gnn.tools.cli.arguments import device, positive_float, positive_int
from benchmarks import environment, markdown, results
from benchmarks.case import Case, Record
from benchmarks.choosing import chosen_cases

_STEPS = {"train": "Training", "infer": "Inference"}
_SUITES = ("large", "small", "minibatch")
_HERE = Path(__file__).resolve().parent


def _start(checkout: Path, options: argparse.Namespace) -> subprocess.Popen[str]:
    path = [checkout, checkout / "integrations", *filter(None, [os.environ.get("PYTHONPATH")])]
    settings = map(str, (options.device, options.scale, options.seconds))
    return subprocess.Popen(
        [sys.executable, "-m", "benchmarks.revision_worker", *settings],
        cwd=checkout,
        env=os.environ | {"PYTHONPATH": os.pathsep.join(map(str, path))},
        stdin=subprocess.PIPE,
        stdout=subprocess.PIPE,
        text=True,
    )


def _ask(workers: Sequence[Any], request: object) -> list[Record]:
    for worker in workers:
        print(json.dumps(request), file=worker.stdin, flush=True)
    answers = [worker.stdout.readline() for worker in workers]
    if not all(answers):
        raise SystemExit("a checkout's process has ended; its error stands above")
    return [*map(json.loads, answers)]


def _measure(case: Case, workers: dict[str, Any]) -> Record:
    """In four rounds a side, of which each goes first in two."""
    _ask([*workers.values()], [case.suite, case.graph, case.subject, case.width])
    rounds: dict[str, list[Record]] = {side: [] for side in workers}
    for side in (*workers, *reversed(workers)) * 2:
        rounds[side] += _ask([workers[side]], None)
    return {
        step: {side: median(times[step] for times in rounds[side]) for side in workers}
        for step in _STEPS
    }


def table(records: Sequence[Record]) -> str:
    """The present time over the earlier one."""
    groups: dict[str, list[Record]] = {}
    for key in ("graph", "suite"):
        for record in records:
            groups.setdefault(record[key], []).append(record)
    rows = [{"Cases": f"{name} ({len(group)})"} for name, group in groups.items()]
    for row, group in zip(rows, groups.values(), strict=True):
        for step, title in _STEPS.items():
            ratios = [record[step]["present"] / record[step]["earlier"] for record in group]
            row[title] = f"{geometric_mean(ratios):.3f}×"  # noqa: RUF001
    return markdown.table(rows)


def main(argv: Sequence[str] | None = None) -> None:
    parser = argparse.ArgumentParser(prog="python -m benchmarks.revisions", description=__doc__)
    add = parser.add_argument
    add("earlier", type=Path, help="the root of the other checkout")
    add("suites", nargs="+", choices=[*_SUITES, *(f"dgl-{name}" for name in _SUITES)])
    add("--out", type=Path, required=True, metavar="FILE", help="gets a line for each case")
    add("--graphs", nargs="+")
    add("--models", nargs="+")
    add("--widths", nargs="+", type=positive_int)
    add("--device", type=device, default="auto")
    add("--scale", type=positive_float, default=1.0, help="shrinks the synthetic graphs")
    add("--seconds", type=positive_float, default=0.03, help="for each of a side's four rounds")
    parser.set_defaults(sides=())
    options = parser.parse_args(argv)
    if not (options.earlier / "adaptive_gnn").is_dir():
        parser.error(f"{options.earlier} is no checkout of this project")
    try:
        cases = chosen_cases(options)
    except ValueError as error:
        parser.error(str(error))
    checkouts, records = {"earlier": options.earlier.resolve(), "present": _HERE.parent}, []
    with ExitStack() as stack:
        workers = {side: stack.enter_context(_start(at, options)) for side, at in checkouts.items()}
        for case in cases:
            header = {key: getattr(case, key) for key in ("suite", "graph", "subject", "width")}
            records.append(header | environment.describe(options.device) | _measure(case, workers))
            results.append(options.out, records[-1])
    print(table(records))


if __name__ == "__main__":
    main()
