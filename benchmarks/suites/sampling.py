"""Sampling against stock DGL. The jobs are in `benchmarks.sampling`, which imports DGL."""

from __future__ import annotations

import time
from collections.abc import Callable
from contextlib import nullcontext
from dataclasses import asdict

import adaptive_gnn as ag
from adaptive_gnn.tools.workloads.meters import Timing, time_once
from benchmarks import dgl_build
from benchmarks.case import Case, Record, Workbench
from benchmarks.sampling.reference import require

EPOCHS = ("neighbors", "neighbors-weighted", "loader", "loader-weighted")
WALKS = ("walks", "walks-weighted", "node2vec")
SUBJECTS = (*EPOCHS, "ladies", *WALKS, "training")
OTHERS = (
    *("call", "call-weighted", "labor", "heterogeneous"),
    *("shadow", "learned-weights", "edge-prediction"),
)
_MOST_ROUNDS, _FEWEST_OF_OURS = 25, 3


def measure(seconds: float, case: Case, bench: Workbench, effort: float) -> Record:
    """The sides take turns for about `seconds`. A slow DGL may be timed only once."""
    device = bench.graph.device
    switch = dgl_build.peer(device).switch()
    from benchmarks.sampling import others, races

    job, _, weighted = case.subject.partition("-")

    def timed(side: races.Side, call: Callable[[], object]) -> float:
        switch(side.patched)
        return time_once(call, device) / side.share

    # The rest are timed as a user gets them, with some inputs left to DGL.
    strict = case.subject not in ("training", *OTHERS)
    with ag.patch(strict=strict):
        try:
            switch(False)
            if case.subject in OTHERS:
                race = others.race(case.subject, bench, case.width)
            else:
                options = {"weighted": True} if weighted else {}
                race = getattr(races, job)(bench, case.width, **options)
            ag.reset_report()
            timed(race.dgl, race.dgl.check)
            require(not ag.report().accelerated, "the peer is stock DGL")
            timed(race.ours, race.ours.check)
            calls = ag.report()
            theirs: list[float] = []
            ours: list[float] = []
            deadline = time.monotonic() + seconds * effort
            while not ours or (time.monotonic() < deadline and len(ours) < _MOST_ROUNDS):
                theirs.append(timed(race.dgl, race.dgl.run))
                ours.append(timed(race.ours, race.ours.run))
            ours += [timed(race.ours, race.ours.run) for _ in range(_FEWEST_OF_OURS - len(ours))]
        finally:
            switch(True)
    stock, own = Timing.of(theirs), Timing.of(ours)
    record = {
        "status": "ok",
        "dgl": asdict(stock),
        "ours": asdict(own),
        "speedup": stock.ms / own.ms,
    }
    if race.ours.patched:
        record["status"] = "ok" if calls.accelerated or not strict else "not accelerated"
        record["bypassed"] = calls.fallbacks / max(calls.accelerated + calls.fallbacks, 1)
    return record | race.facts | dgl_build.versions(device)


def measure_accuracy(case: Case, bench: Workbench, effort: float) -> Record:
    """A DGL without CUDA samples and trains on the CPU."""
    data, runs = bench.graph, max(3, round(20 * effort))
    stock_device = dgl_build.framework().stock_device(data.device)
    from benchmarks.sampling import learning

    stock = learning.accuracies(data.to(stock_device), learning.dgl_loader, case.width, runs)
    loaders = {"pyg-loader": learning.pyg_loader, "dgl-loader": learning.dgl_loader}
    is_patched = case.subject in loaders
    source = nullcontext(loaders[case.subject]) if is_patched else learning.stored(data)
    with source as loader, ag.patch(strict=True):
        ag.reset_report()
        patched = learning.accuracies(data, loader, case.width, runs)
        accelerated = ag.report().accelerated
    return {
        "status": "ok" if accelerated or not is_patched else "not accelerated",
        "epochs": learning.EPOCHS,
        "stock_accuracy": stock,
        "patched_accuracy": patched,
        "accelerated_calls": accelerated,
        **dgl_build.versions(data.device),
    }
