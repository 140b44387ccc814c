"""A whole training loop: stock, patched, and with its step in `replay`."""

from __future__ import annotations

from collections import deque
from collections.abc import Callable, Iterator
from contextlib import nullcontext
from functools import partial
from itertools import chain, islice, repeat
from math import isclose
from statistics import fmean
from typing import Any

import torch

import adaptive_gnn as ag
from adaptive_gnn.tools.workloads.meters import time_once
from benchmarks import dgl_build
from benchmarks.case import Case, Record, Workbench
from benchmarks.loops import LOOPS, Loop

SIDES = ("stock", "patched", "replay")
FIRST_STEPS = 100
_ROUNDS, _ROUND_STEPS, _COMPARED_STEPS, _WARM_UP = 5, 24, 8, 20
_TOLERANCE = 0.02


def measure(case: Case, bench: Workbench, effort: float) -> Record:
    """A loop with a peer has no stock side. Samplers differ in their draws, and so in the loss."""
    kind, device, record = LOOPS[case.subject], bench.graph.device, dict[str, Any]()
    is_dgl = kind.builder.startswith("dgl")
    if is_dgl:
        dgl_build.peer(device)
        record |= dgl_build.versions(device)
    build, sides = partial(kind.on, bench.graph, case.width), {}
    for side in SIDES[kind.peer is not None :]:
        with nullcontext() if side == "stock" else ag.patch():
            wrap = ag.replay if side == "replay" else _as_it_is
            _run(_steps(build(), wrap), _WARM_UP)  # so that the kernels are compiled
            sides[side] = _side(build(), wrap, device, effort)
    first, *others = [sides[side].pop("losses") for side in sides][is_dgl:]
    agrees = all(all(map(partial(isclose, rel_tol=_TOLERANCE), first, each)) for each in others)
    return record | {"status": "ok" if agrees else "mismatch", "loop": sides}


def _as_it_is(step: Any) -> Any:
    return step


def _batches(loop: Loop) -> Iterator[tuple[Any, ...]]:
    return chain.from_iterable(epoch() for epoch in repeat(loop.epoch))


def _steps(loop: Loop, wrap: Callable[[Any], Any]) -> Iterator[float]:
    step = wrap(loop.step)
    return (step(*arguments) for arguments in _batches(loop))


def _run(work: Iterator[Any], count: int) -> None:
    deque(islice(work, count), 0)


def _timing(work: Iterator[Any], device: torch.device, effort: float) -> Record:
    """The mean, since a loader may prepare many batches at once."""
    count = max(1, round(_ROUND_STEPS * effort))
    seconds = [time_once(partial(_run, work, count), device) / count for _ in range(_ROUNDS)]
    return {"ms": 1e3 * fmean(seconds), "low_ms": 1e3 * min(seconds), "high_ms": 1e3 * max(seconds)}


def _side(loop: Loop, wrap: Callable[[Any], Any], device: torch.device, effort: float) -> Record:
    ag.reset_report()
    steps, losses = _steps(loop, wrap), list[float]()
    first = min(FIRST_STEPS, max(_COMPARED_STEPS, round(FIRST_STEPS * effort)))
    seconds = time_once(lambda: losses.extend(islice(steps, first)), device)
    before = ag.report()
    record: Record = {"time": _timing(steps, device, effort), "first_ms": 1e3 * seconds / first}
    report = ag.report()
    record |= {"first_steps": first, "losses": losses[:_COMPARED_STEPS]}
    record |= {"accelerated": report.accelerated - before.accelerated}
    record |= {"replayed": report.replayed - before.replayed}
    return record | (
        {} if wrap is ag.replay else {"loader": _timing(_batches(loop), device, effort)}
    )
