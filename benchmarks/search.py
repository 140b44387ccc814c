"""Neighbour search and farthest points against torch-cluster, and how their cost grows.

``python -m benchmarks.search --device cuda`` prints a JSON record for each case.
"""

from __future__ import annotations

import argparse
import json
import math
import statistics
import time
import tracemalloc
from collections.abc import Callable, Iterator
from functools import partial
from importlib import import_module
from typing import Any

import torch
from torch import Tensor

from adaptive_gnn.patching import EXTENSIONS
from adaptive_gnn.tools.cli import arguments
from benchmarks import environment
from benchmarks.case import Record

NEIGHBOURS, NEAREST, CAP = 27, 16, 64
"""The mean number within the radius, ``k``, and a cap that no uniform cloud reaches."""
BATCHES = [(512, 20, 3), (32, 1024, 3), (32, 1024, 64)]
"""Clouds, the points of each, and their coordinates."""
_SECONDS, _MOST_RUNS, _TURNS = 1.0, 50, 7

Call = Callable[[Any], Tensor]


def _cloud(kind: str, count: int, device: torch.device, dims: int = 3) -> Tensor:
    torch.manual_seed(0)  # so that clouds of two sizes have the same clusters
    points = torch.rand(count, dims, device=device)
    if kind == "clustered":
        points = points / 1000 + points[:20].repeat(count // 20, 1)
    elif kind == "outlier":
        points[0] = 1e9
    elif kind == "lattice":
        points = (points * 100).round() / 100
    elif kind == "repeated":
        points = points[:10].repeat(count // 10, 1)
    return points


def _searches(x: Tensor, clouds: int) -> dict[str, Call]:
    size = len(x) // clouds
    batch = torch.arange(len(x), device=x.device) // size if clouds > 1 else None
    r = (NEIGHBOURS / size * 3 / (4 * math.pi)) ** (1 / 3)
    return {
        "radius": lambda side: side.radius_graph(x, r, batch, max_num_neighbors=CAP),
        "knn": lambda side: side.knn_graph(x, NEAREST, batch),
        "fps": lambda side: side.fps(x, batch, 0.25, False),
    }


def _time(run: Callable[[], Tensor], device: torch.device, runs: int = 1) -> float:
    """One thread on the CPU is timed by its processor time, which other programs do not add to."""
    is_serial = device.type == "cpu" and torch.get_num_threads() == 1
    clock = time.process_time if is_serial else time.perf_counter
    wait = torch.cuda.synchronize if device.type == "cuda" else lambda: None
    wait()
    start = clock()
    for _ in range(runs):
        run()
    wait()
    return 1000 * (clock() - start) / runs


def _milliseconds(run: Callable[[], Tensor], device: torch.device) -> list[float]:
    times: list[float] = []
    while len(times) < 3 or (sum(times) < 1000 * _SECONDS and len(times) < _MOST_RUNS):
        times.append(_time(run, device))
    return times


def _peak_bytes(run: Callable[[], Tensor], device: torch.device) -> int:
    """On the CPU: NumPy's arrays and the result, without SciPy's own nodes."""
    if device.type == "cuda":
        torch.cuda.reset_peak_memory_stats()
        before = torch.cuda.memory_allocated()
        run()
        return torch.cuda.max_memory_allocated() - before
    tracemalloc.start()
    try:
        return run().nbytes + tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()


def _disagreement(ours: Tensor, theirs: Tensor) -> float:
    """The share of the edges or picks that one side alone has. Rounding may turn a near tie."""
    keys = torch.cat([ids[0] << 32 | ids[1] if ids.dim() == 2 else ids for ids in (ours, theirs)])
    return int((keys.unique(return_counts=True)[1] == 1).sum()) / len(keys)


def _races(sides: dict[str, Any], largest: int, device: torch.device) -> Iterator[Record]:
    for clouds, size, dims in (*BATCHES, (1, largest // 10, 3), (1, largest, 3)):
        for name, call in _searches(_cloud("uniform", clouds * size, device, dims), clouds).items():
            if (name == "fps" and clouds == 1) or (name != "knn" and dims > 3):
                continue
            record: Record = {"search": name, "clouds": clouds, "points": size, "dims": dims}
            results = [call(side) for side in sides.values()]
            if len(results) == 2:
                record["disagreement"] = _disagreement(*results)
                if record["disagreement"] > 0.01:
                    raise RuntimeError(f"the results differ: {record}")
            for label, side in sides.items():
                times = _milliseconds(partial(call, side), device)
                record[f"{label}_ms"] = round(statistics.median(times), 3)
                record[f"{label}_range_ms"] = [round(min(times), 3), round(max(times), 3)]
            yield record


def _growth(ours: Any, largest: int, device: torch.device) -> Iterator[Record]:
    for kind in ("uniform", "clustered", "outlier", "lattice", "repeated"):
        searches = [_searches(_cloud(kind, size, device), 1) for size in (largest // 10, largest)]
        for name in ("radius", "knn"):
            runs = [partial(calls[name], ours) for calls in searches]
            # In turns, so that a change in the machine's speed meets both sizes.
            turns = [[_time(runs[0], device, 10), _time(runs[1], device)] for _ in range(_TURNS)]
            times = [statistics.median(column) for column in zip(*turns, strict=True)]
            peaks = [_peak_bytes(run, device) for run in runs]
            yield {
                "search": name,
                "cloud": kind,
                "points": [largest // 10, largest],
                "ours_ms": [round(each, 3) for each in times],
                "time_growth": round(statistics.median(b / a for a, b in turns), 1),
                "memory_growth": round(peaks[1] / peaks[0], 1),
            }


def main(argv: list[str] | None = None) -> None:
    parser = argparse.ArgumentParser(prog="python -m benchmarks.search", description=__doc__)
    parser.add_argument("--device", type=arguments.device, default="auto")
    parser.add_argument("--points", type=int, default=10**6, help="of the largest cloud")
    options = parser.parse_args(argv)
    sides = {"ours": import_module(EXTENSIONS["torch_cluster"])}
    try:
        sides["torch_cluster"] = import_module("torch_cluster")
    except (ImportError, OSError):
        print(json.dumps({"torch_cluster": "it does not import, so only ours is timed"}))
    environment.prepare(options.device)
    setting = {**environment.describe(options.device), "commit": environment.current_commit()}
    print(json.dumps(setting))
    settings = options.points, options.device
    for records in (_races(sides, *settings), _growth(sides["ours"], *settings)):
        for record in records:
            print(json.dumps(record), flush=True)


if __name__ == "__main__":
    main()
