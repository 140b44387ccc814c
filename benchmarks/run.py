"""Run benchmark suites, appending one JSON line per case. Run again to resume."""

from __future__ import annotations

import argparse
import gc
import os
import sys
import time
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

import torch

from adaptive_gnn.tools.cli.arguments import device, positive_float, positive_int
from adaptive_gnn.tools.workloads.task import node_task
from benchmarks import dgl_build, environment, precompile, progress, results, too_large
from benchmarks.case import Case, Record, Workbench
from benchmarks.choosing import chosen_cases
from benchmarks.sides import SIDES
from benchmarks.suites import SUITES

_LEAST_EFFORT = 0.25


def main(argv: Sequence[str] | None = None) -> int:
    started = time.monotonic()
    argv = list(sys.argv[1:] if argv is None else argv)
    parser = _parser()
    options = parser.parse_args(argv)
    options.commit = options.commit or environment.current_commit()
    try:
        cases = chosen_cases(options)
        if "dgl" in options.sides:
            dgl_build.peer(options.device)
        options.out.parent.mkdir(parents=True, exist_ok=True)
        options.out.open("a").close()
    except (ValueError, OSError, ImportError, RuntimeError) as error:
        parser.error(str(error))
    runner = _Runner(options, deadline=started + options.budget)
    runner.run(runner.not_done(cases), restart_argv=argv)
    if options.compact:
        results.compact(options.out)
    wanted = {results.identity(runner.header(case)) for case in cases}
    records = [r for r in results.read(options.out) if results.identity(r) in wanted]
    failed = sum(results.statuses(r) != {"ok"} and r["commit"] == options.commit for r in records)
    left = len(runner.not_done(cases, keep_failed=True))
    print(f"{len(cases)} cases, {failed} failed, {left} left, {time.monotonic() - started:.0f}s")
    return 1 if failed else 0


def _parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(prog="python -m benchmarks.run", description=__doc__)
    add = parser.add_argument
    add("suites", nargs="+", choices=SUITES, metavar="SUITE", help=", ".join(SUITES))
    add("--out", type=Path, required=True, metavar="FILE", help="the results file")
    add("--graphs", nargs="+", help="only these of the suites' graphs, or .npz files instead")
    add("--models", "--operators", nargs="+", help="only these models or operators")
    add("--widths", nargs="+", type=positive_int, help="instead of the suites' widths")
    add(
        "--with",
        dest="sides",
        nargs="+",
        choices=SIDES,
        default=(),
        metavar="SIDE",
        help=f"further sides for large, small and models: {', '.join(SIDES)}",
    )
    add("--device", type=device, default="auto", help="cpu, cuda or cuda:N (default: any GPU)")
    add("--commit", metavar="SHA", help="the commit to record (default: ask git)")
    add(
        "--budget",
        type=positive_float,
        default=float("inf"),
        metavar="SECONDS",
        help="repeat less to fit in this time, and start no case after it",
    )
    add("--effort", type=positive_float, default=1.0, help="multiplies repeats and seeds")
    add("--scale", type=positive_float, default=1.0, help="shrinks the synthetic graphs")
    add("--jobs", type=positive_int, default=os.cpu_count(), help="processes that compile at once")
    add("--keep-failed", action="store_true", help="on resuming, do not retry failed cases")
    add("--compact", action="store_true", help="at the end, keep only each case's last line")
    return parser


class _Runner:
    def __init__(self, options: argparse.Namespace, deadline: float) -> None:
        self._options, self._deadline = options, deadline
        self._bench: Workbench | None = None
        self._previous: Case | None = None
        self._history = results.read(options.out)

    def header(self, case: Case) -> Record:
        return {
            **{key: getattr(case, key) for key in ("suite", "graph", "subject", "width")},
            "scale": self._options.scale if SUITES[case.suite].is_scaled(case.graph) else 1.0,
            **environment.describe(self._device(case)),
            "commit": self._options.commit,
        }

    def not_done(self, cases: list[Case], keep_failed: bool = False) -> list[Case]:
        keep_failed |= self._options.keep_failed
        done = {
            results.identity(record): record
            for record in results.read(self._options.out)
            if record["commit"] == self._options.commit
            and (keep_failed or results.statuses(record) == {"ok"})
        }

        def is_done(case: Case) -> bool:
            record = done.get(results.identity(self.header(case)))
            if record is None or record["status"] != "ok":
                return record is not None
            return set(case.sides) <= set(record.get("sides", ()))

        return [case for case in cases if not is_done(case)]

    def run(self, cases: list[Case], restart_argv: list[str]) -> None:
        device = self._options.device
        environment.prepare(device)
        self._compile(cases)
        allowance = sum(SUITES[case.suite].seconds_per_case for case in cases)
        for case in cases:
            start = time.monotonic()
            if start >= self._deadline:
                return
            affordable = (self._deadline - start) / max(allowance, 1e-3)
            effort = min(self._options.effort, max(affordable, _LEAST_EFFORT))
            allowance -= SUITES[case.suite].seconds_per_case
            record = self._attempt(case, effort)
            record |= {"effort": effort, "wall_seconds": time.monotonic() - start}
            results.append(self._options.out, record)
            self._history.append(record)
            print(progress.line(record), flush=True)
            if "failed" in results.statuses(record) and not environment.is_usable(device):
                self._restart(restart_argv)

    def _compile(self, cases: list[Case]) -> None:
        options = self._options
        setting = precompile.Setting(options.device, options.scale, options.commit)
        for record in precompile.run(cases, setting, options.jobs, self._deadline):
            results.append(options.out, record)
            print(progress.line(record), flush=True)

    def _device(self, case: Case) -> torch.device:
        return torch.device("cpu") if SUITES[case.suite].cpu_only else self._options.device

    def _attempt(self, case: Case, effort: float) -> Record:
        header = self.header(case)
        with results.provisionally(self._options.out) as append:
            append(header | results.FATAL)
            try:
                gc.collect()
                bench = self._workbench(case)
                header |= {"nodes": bench.graph.num_nodes, "edges": bench.graph.num_edges}
                kept = self._history if self._options.keep_failed else ()
                case = replace(
                    case,
                    too_large=too_large.known(header, self._history),
                    fatal=too_large.fatal(header, kept),
                    announce=lambda record: append(header | record),
                )
                with environment.without_contests():
                    return header | SUITES[case.suite].measure(case, bench, effort)
            except Exception as error:  # noqa: BLE001 - one case must not end the run
                return header | results.failure(error)

    def _place(self, case: Case) -> tuple:
        return case.graph, self._device(case), SUITES[case.suite].load

    def _workbench(self, case: Case) -> Workbench:
        previous, self._previous = self._previous, case
        if not self._bench or not previous or self._place(previous) != self._place(case):
            self._bench = None
            if previous and previous.sides:  # compiling froze whatever held the last graph
                gc.unfreeze()
                gc.collect()
                gc.freeze()
            suite = SUITES[case.suite]
            self._bench = suite.open(case.graph, self._device(case), self._options.scale)
        elif previous.suite != case.suite:
            self._bench.forget_derived()
        elif previous.sides and previous.subject != case.subject:
            self._bench.forget_derived(node_task)  # stock PyG may need the room of peers' graphs
        return self._bench

    def _restart(self, argv: list[str]) -> None:
        print("the GPU context is lost; continuing in a new process", flush=True)
        argv = [*argv, "--keep-failed", "--commit", self._options.commit]
        argv += ["--budget", str(min(max(self._deadline - time.monotonic(), 1e-3), 1e9))]
        os.execv(sys.executable, [sys.executable, "-m", "benchmarks.run", *argv])


if __name__ == "__main__":
    sys.exit(main())
