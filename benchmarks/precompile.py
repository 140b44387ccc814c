"""Before any case is timed, its compiled sides are built in processes of their own, one a core.

The measuring process loads each from Inductor's cache as it appears, while the rest are compiled.
"""

from __future__ import annotations

import fcntl
import gc
import hashlib
import json
import os
import pickle
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path

import torch

from benchmarks import environment, results, too_large
from benchmarks.case import Case, Record, Workbench
from benchmarks.sides import SIDES, compilation, stand_ins, written
from benchmarks.sides.stand_ins import Shapes
from cupy_kernels.disk_cache import publish

Job = stand_ins.Job | written.Job
_PATIENCE = 100
"""The seconds without a finished job after which the workers are given up."""
_TUNING_SHARE = 0.45
"""Of the GPU's memory. A step that needs more is tuned by the measuring process."""


@dataclass(frozen=True)
class Setting:
    device: torch.device
    scale: float
    commit: str

    def receipt(self, job: Job) -> Path:
        """Holds the job's record. It lies in Inductor's cache, so that it is lost with the code."""
        from torch._inductor.codecache import cache_dir

        key = self, job.side, job.case.subject, job.case.width, job.program
        return Path(cache_dir(), "benchmarks", hashlib.sha256(repr(key).encode()).hexdigest())


def run(cases: Sequence[Case], setting: Setting, most: int, deadline: float) -> Iterator[Record]:
    """The record of each job. What is not compiled or loaded here is when its case needs it."""
    cases = [case for case in cases if any(SIDES[name].compiled for name in case.sides)]
    if most == 1 or not cases:
        return
    jobs = [job for job in _plan(cases, setting) if not setting.receipt(job).exists()]
    if setting.device.type == "cuda" and jobs:
        free = torch.cuda.mem_get_info(setting.device)[0]
        most = min(most, 1 + free // max(job.process_bytes for job in jobs))
    with _workers(jobs, setting, min(most - 1, len(jobs))) as workers:
        last = time.monotonic()
        while jobs and time.monotonic() < min(deadline, last + _PATIENCE):
            is_over = all(worker.poll() is not None for worker in workers)
            job = next((job for job in jobs if setting.receipt(job).exists()), None)
            if job:
                jobs.remove(job)
                yield _load(job, setting) | {"jobs": len(workers)}
                last = time.monotonic()
            elif is_over:
                break
            else:
                time.sleep(0.1)


def _plan(cases: Sequence[Case], setting: Setting) -> list[Job]:
    whole = written.plan([case for case in cases if case.suite == "models"], setting.scale)
    cases, shapes = [case for case in cases if case.suite != "models"], {}
    for name in dict.fromkeys(case.graph for case in cases):
        with suppress(Exception):  # its cases will record why
            graph = Workbench.open(name, setting.device, setting.scale).graph
            shapes[name] = Shapes.of(name, graph)
            del graph
    torch.cuda.empty_cache()
    return [*whole, *stand_ins.plan([case for case in cases if case.graph in shapes], shapes)]


def _load(job: Job, setting: Setting) -> Record:
    record: Record = json.loads(setting.receipt(job).read_text())
    before, start = compilation.counts(), time.monotonic()
    if record["status"] == "ok":
        with suppress(Exception):  # its cases will record why
            job.compile(setting.device)
        gc.collect()
        gc.freeze()  # or every later collection would walk the compiler's objects
    return record | {"loading": compilation.since(before), "wall_seconds": time.monotonic() - start}


@contextmanager
def _workers(jobs: list[Job], setting: Setting, count: int) -> Iterator[list[subprocess.Popen]]:
    with tempfile.TemporaryDirectory() as folder:
        Path(folder, "jobs").write_bytes(pickle.dumps((jobs, setting)))
        command = [
            sys.executable,
            "-c",
            f"import {__name__} as p; p.work({folder!r}, {os.getpid()})",
        ]
        variables = os.environ | {"TORCHINDUCTOR_COMPILE_THREADS": "1"}
        workers = [subprocess.Popen(command, env=variables) for _ in range(count)]
        try:
            yield workers
        finally:
            for worker in workers:
                worker.kill()
            for worker in workers:
                worker.wait()


def work(folder: str, parent: int) -> None:
    """Takes the jobs that no other process has, while its parent and its CUDA context last."""
    jobs, setting = pickle.loads(Path(folder, "jobs").read_bytes())
    if setting.device.type == "cuda":
        torch.set_num_threads(1)
        torch.cuda.set_per_process_memory_fraction(_TUNING_SHARE, setting.device.index or 0)
    environment.prepare(setting.device)
    for number, job in enumerate(jobs):
        try:
            Path(folder, str(number)).mkdir()
        except FileExistsError:
            continue
        publish(setting.receipt(job), json.dumps(_attempt(job, setting, folder)).encode())
        if os.getppid() != parent or not environment.is_usable(setting.device):
            return


def _attempt(job: Job, setting: Setting, folder: str) -> Record:
    case, before, start = job.case, compilation.counts(), time.monotonic()
    record: Record = {"suite": "compilation", "graph": f"{job.side} {case.graph}", "side": job.side}
    record |= {"subject": case.subject, "width": case.width, "scale": setting.scale}
    record |= {**environment.describe(setting.device), "commit": setting.commit}
    try:
        job.compile(setting.device)
        record |= {"seconds": time.monotonic() - start, **compilation.since(before)}
        return record | {"status": "ok", "tuning_seconds": _tune(job, setting, folder)}
    except Exception as error:  # noqa: BLE001 - the other jobs still count
        return record | results.failure(error)


def _tune(job: Job, setting: Setting, folder: str) -> float:
    """One process at a time: settings that were timed on a shared GPU would handicap the peer."""
    if setting.device.type != "cuda" or not job.is_tuned:
        return 0.0
    with Path(folder, "gpu").open("w") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        start = time.monotonic()
        try:
            job.tune(setting.device, setting.scale)
        except Exception as error:
            if not too_large.is_out_of_memory(error):
                raise
        gc.collect()
        torch.cuda.empty_cache()
        return time.monotonic() - start
