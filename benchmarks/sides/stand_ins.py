"""Compiles a model for the large suite on a random graph of the same class of size."""

from __future__ import annotations

import os
import time
from collections.abc import Sequence
from contextlib import nullcontext, suppress
from pathlib import Path

import torch

import adaptive_gnn as ag
from adaptive_gnn.datasets import GraphData
from adaptive_gnn.workloads.task import RANDOM_INPUTS
from adaptive_gnn.workloads.trainer import Trainer
from benchmarks import environment, results
from benchmarks.case import Case, Record, Workbench

from . import SIDES, compilation

SIZES = {
    "small": (200_003, 2_000_003),
    "middle": (400_009, 25_000_009),
    "huge": (1_000_003, 40_000_003),
}
"""Nodes and edges. They differ in the widths at which 32-bit offsets overflow."""
_BYTES_PER_PROCESS = 7 << 30


def share_out(on: torch.device, most_jobs: int) -> tuple[int, float | None]:
    """How many processes the GPU has room for, and the share of its memory that each may take."""
    if on.type != "cuda":
        return most_jobs, None
    free, total = torch.cuda.mem_get_info(on)
    jobs = max(1, min(most_jobs, free // _BYTES_PER_PROCESS))
    return jobs, 0.85 * free / jobs / total


def plan(
    sides: Sequence[str], models: Sequence[str], widths: Sequence[int], scale: float
) -> list[Case]:
    """The slowest come first. Our own code is compiled for one size; the smallest compile anew."""
    cases: dict[tuple, Case] = {}
    for model in reversed(models):
        for side in sides:
            for width in widths:
                for name, (_, edges) in SIZES.items():
                    sizes = compilation.overflows(round(edges * scale), (width, RANDOM_INPUTS))
                    key = model, side, width, "" if SIDES[side].ours else sizes
                    cases.setdefault(key, Case("compilation", name, model, width, (side,)))
    return list(cases.values())


def start_process(on: torch.device, allowance: float | None, kernels: str) -> None:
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
    header: Record = {"suite": case.suite, "graph": f"{name} {case.graph}", "side": name}
    header |= {"subject": case.subject, "width": case.width}
    try:
        with ag.patch() if SIDES[name].ours else nullcontext():
            return header | _first_step(case, on, scale)
    except Exception as error:  # noqa: BLE001 - the suite will compile this one itself
        return header | results.failure(error)
    finally:
        torch.cuda.empty_cache()


def _first_step(case: Case, on: torch.device, scale: float) -> Record:
    nodes, edges = (max(round(size * scale), 3) for size in SIZES[case.graph])
    graph = GraphData(case.graph, nodes, torch.randint(nodes, (2, edges), device=on))
    entry = SIDES[case.sides[0]].set_up(case, Workbench(graph))
    trainer = Trainer(entry.framework, case.subject, case.width, entry.task)
    before, start = compilation.counts(), time.monotonic()
    with suppress(torch.cuda.OutOfMemoryError):  # both passes are compiled before either runs
        trainer.train(entry.task)
    counts = {key: count - before[key] for key, count in compilation.counts().items()}
    return {"status": "ok", "seconds": time.monotonic() - start, **counts}


def forget_autotuning(since: float) -> None:
    """Launch settings that were timed on a shared GPU would handicap the compiled code."""
    from torch._inductor.codecache import cache_dir

    for path in Path(cache_dir()).glob("*/*.best_config"):
        if path.stat().st_mtime >= since:
            path.unlink()
