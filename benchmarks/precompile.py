"""Fill Inductor's cache for the large suite, one process a core, and record what compiling takes.

Each model is compiled on a random stand-in for each class of graph size. Nothing here is a timing
of a step, so other untimed work may share the GPU.
"""

# This module must not import `torch` by that name. Pickle would then look `torch.contiguous_format`
# up in the workers' `__mp_main__`, and their cache keys would differ from every other process's.
from __future__ import annotations

import argparse
import multiprocessing
import os
import sys
import tempfile
import time
from collections.abc import Sequence
from concurrent.futures import ProcessPoolExecutor, as_completed
from pathlib import Path

from adaptive_gnn.cli.arguments import device, positive_float, positive_int
from adaptive_gnn.workloads.framework import MODELS
from benchmarks import environment, results
from benchmarks.sides import stand_ins
from benchmarks.suites import SUITES


def main(argv: Sequence[str] | None = None) -> int:
    parser = argparse.ArgumentParser(prog="python -m benchmarks.precompile", description=__doc__)
    add, sides = parser.add_argument, ["pyg-compile", "compiled"]
    add("--out", type=Path, required=True, metavar="FILE", help="the results file")
    add("--with", dest="sides", nargs="+", choices=sides, default=sides)
    add("--models", nargs="+", choices=MODELS, default=MODELS)
    add("--widths", nargs="+", type=positive_int, default=SUITES["large"].widths)
    add("--jobs", type=positive_int, default=os.cpu_count(), help="at most this many processes")
    add("--scale", type=positive_float, default=1.0, help="shrinks the stand-ins")
    add("--device", type=device, default="auto")
    add("--commit", metavar="SHA", help="the commit to record (default: ask git)")
    options = parser.parse_args(argv)
    jobs, allowance = stand_ins.share_out(options.device, options.jobs)
    setting = {"scale": options.scale, "jobs": jobs, **environment.describe(options.device)}
    setting["commit"] = options.commit or environment.current_commit()
    started, failed = time.time(), False
    with (
        tempfile.TemporaryDirectory() as kernels,
        ProcessPoolExecutor(
            jobs,
            multiprocessing.get_context("spawn"),
            stand_ins.start_process,
            (options.device, allowance, kernels),
        ) as pool,
    ):
        cases = stand_ins.plan(options.sides, options.models, options.widths, options.scale)
        work = [
            pool.submit(stand_ins.compile_one, case, options.device, options.scale)
            for case in cases
        ]
        for done in as_completed(work):
            record = done.result() | setting
            results.append(options.out, record)
            failed |= record["status"] != "ok"
            outcome = record.get("failure") or f"{record['seconds']:.1f}s"
            print(
                *(record[key] for key in ("graph", "subject", "width")), outcome[:160], flush=True
            )
    stand_ins.forget_autotuning(started)
    print(f"{len(cases)} models in {jobs} processes, {time.time() - started:.0f}s")
    return int(failed)


if __name__ == "__main__":
    sys.exit(main())
