"""Fill Inductor's cache for the large suite, one process a core, and record what compiling takes.

Each model is compiled on a random stand-in for each class of graph size. Nothing here is a timing
of a step, so other untimed work may share the GPU.
"""

from __future__ import annotations

import argparse
import multiprocessing
import os
import sys
import tempfile
import time
from collections.abc import Sequence
from concurrent.futures import ProcessPoolExecutor, as_completed
from contextlib import nullcontext, suppress
from pathlib import Path

import torch

import adaptive_gnn as ag
from adaptive_gnn.cli.arguments import device, positive_float, positive_int
from adaptive_gnn.datasets import GraphData
from adaptive_gnn.workloads.framework import MODELS
from adaptive_gnn.workloads.task import RANDOM_INPUTS
from adaptive_gnn.workloads.trainer import Trainer
from benchmarks import environment, results
from benchmarks.case import Case, Record, Workbench
from benchmarks.sides import SIDES, compilation
from benchmarks.suites import SUITES

_STAND_INS = {
    "small": (200_003, 2_000_003),
    "middle": (400_009, 25_000_009),
    "huge": (1_000_003, 40_000_003),
}
"""Nodes and edges. They differ in the widths at which 32-bit offsets overflow."""
_BYTES_PER_PROCESS = 7 << 30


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
    jobs, allowance = options.jobs, None
    if options.device.type == "cuda":
        free, total = torch.cuda.mem_get_info(options.device)
        jobs = max(1, min(jobs, free // _BYTES_PER_PROCESS))
        allowance = 0.85 * free / jobs / total
    setting = {"scale": options.scale, "jobs": jobs, **environment.describe(options.device)}
    setting["commit"] = options.commit or environment.current_commit()
    started, failed = time.time(), False
    with (
        tempfile.TemporaryDirectory() as kernels,
        ProcessPoolExecutor(
            jobs, multiprocessing.get_context("spawn"), _start, (options.device, allowance, kernels)
        ) as pool,
    ):
        cases = plan(options.sides, options.models, options.widths, options.scale)
        work = [pool.submit(compile_one, case, options.device, options.scale) for case in cases]
        for done in as_completed(work):
            record = done.result() | setting
            results.append(options.out, record)
            failed |= record["status"] != "ok"
            outcome = record.get("failure") or f"{record['seconds']:.1f}s"
            print(
                *(record[key] for key in ("graph", "subject", "width")), outcome[:160], flush=True
            )
    _forget_autotuning(started)
    print(f"{len(cases)} models in {jobs} processes, {time.time() - started:.0f}s")
    return int(failed)


def plan(
    sides: Sequence[str], models: Sequence[str], widths: Sequence[int], scale: float
) -> list[Case]:
    """The slowest come first. Our own code does not depend on the size of the graph."""
    cases: dict[tuple, Case] = {}
    for model in reversed(models):
        for side in sides:
            for width in widths:
                for name, (_, edges) in _STAND_INS.items():
                    sizes = compilation.overflows(round(edges * scale), (width, RANDOM_INPUTS))
                    key = model, side, width, "" if SIDES[side].ours else sizes
                    cases.setdefault(key, Case("compilation", name, model, width, (side,)))
    return list(cases.values())


def _start(on: torch.device, allowance: float | None, kernels: str) -> None:
    # Our own kernels stay uncompiled for the suites, whose first calls are to include them.
    os.environ.update(ADAPTIVE_GNN_CACHE=kernels, TORCHINDUCTOR_COMPILE_THREADS="1")
    if allowance:
        torch.set_num_threads(1)
        torch.cuda.set_per_process_memory_fraction(allowance, on.index or 0)
    from torch._inductor import config

    config.compile_threads = 1
    environment.prepare(on)


def compile_one(case: Case, on: torch.device, scale: float) -> Record:
    (name,) = case.sides
    header = {"suite": case.suite, "graph": f"{name} {case.graph}", "side": name}
    header |= {"subject": case.subject, "width": case.width}  # type: ignore[dict-item]
    try:
        with ag.patch() if SIDES[name].ours else nullcontext():
            return header | _first_step(case, on, scale)
    except Exception as error:  # noqa: BLE001 - the suite will compile this one itself
        return header | results.failure(error)
    finally:
        torch.cuda.empty_cache()


def _first_step(case: Case, on: torch.device, scale: float) -> Record:
    nodes, edges = (max(round(size * scale), 3) for size in _STAND_INS[case.graph])
    graph = GraphData(case.graph, nodes, torch.randint(nodes, (2, edges), device=on))
    entry = SIDES[case.sides[0]].set_up(case, Workbench(graph))
    trainer = Trainer(entry.framework, case.subject, case.width, entry.task)
    before, start = compilation.counts(), time.monotonic()
    with suppress(torch.cuda.OutOfMemoryError):  # both passes are compiled before either runs
        trainer.train(entry.task)
    counts = {key: count - before[key] for key, count in compilation.counts().items()}
    return {"status": "ok", "seconds": time.monotonic() - start, **counts}


def _forget_autotuning(since: float) -> None:
    """Launch settings that were timed on a shared GPU would handicap the compiled code."""
    from torch._inductor.codecache import cache_dir

    for path in Path(cache_dir()).glob("*/*.best_config"):
        if path.stat().st_mtime >= since:
            path.unlink()


if __name__ == "__main__":
    sys.exit(main())
