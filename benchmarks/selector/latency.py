"""The host time of a decision. It needs no GPU."""

from __future__ import annotations

import os
import tempfile
import time
from collections.abc import Sequence
from pathlib import Path
from timeit import timeit
from unittest import mock

from adaptive_gnn.device.devices import Gpu
from adaptive_gnn.planning.selector import locations
from adaptive_gnn.planning.selector.choice import Selector
from adaptive_gnn.planning.selector.problem import Problem
from cupy_kernels.disk_cache import publish

_REPEATS = 200


def decision_seconds(
    model: Path, gpu: Gpu, problems: Sequence[Problem]
) -> tuple[list[float], list[float]]:
    """For each distinct problem, the first decision, with its write to disk, and a later one."""
    warm_up, *distinct = {problem.likeness(): problem for problem in problems}.values()
    with (
        tempfile.TemporaryDirectory() as cache,
        mock.patch.dict(os.environ, ADAPTIVE_GNN_CACHE=cache),
    ):
        publish(locations.tuned_model(gpu), model.read_bytes())
        choose = Selector(gpu).choose
        choose(warm_up)
        first = []
        for problem in distinct:
            start = time.perf_counter()
            choose(problem)
            first.append(time.perf_counter() - start)
    scopes = ({"choose": choose, "problem": problem} for problem in distinct)
    return first, [timeit("choose(problem)", globals=s, number=_REPEATS) / _REPEATS for s in scopes]
