"""Fills a file with timings, graph by graph."""

from __future__ import annotations

import random
import time
from collections.abc import Iterator, Sequence
from pathlib import Path

import torch

from adaptive_gnn.tools.tuning import corpus
from adaptive_gnn.tools.tuning.stopwatch import Stopwatch
from benchmarks.sampling import timings
from benchmarks.sampling.cases import PLAN, Subject
from benchmarks.sampling.laboratory import Laboratory

TRAINING_TURNS, EVALUATION_TURNS = range(8), range(100, 108)
"""A turn has its own members of the generated families, and its own cases on the real graphs."""
_FEWEST_EDGES = 10_000
_SECONDS_BETWEEN_LINES = 20


def graphs(real: Sequence[corpus.Recipe], turns: range) -> Iterator[tuple[str, corpus.Recipe]]:
    """Shuffled, so that a run of any length covers all families and sizes."""
    for turn in turns:
        recipes = [r for r in (*corpus.generated(turn), *real) if r.num_edges >= _FEWEST_EDGES]
        random.Random(turn).shuffle(recipes)
        yield from ((f"{recipe.name}/{turn}", recipe) for recipe in recipes)


def fill(
    out: Path, stopwatch: Stopwatch, named: Iterator[tuple[str, corpus.Recipe]], seconds: float
) -> int:
    """Adds the cases that `out` lacks. The status is 1 if any in it has a wrong result."""
    if out.suffix == ".xz":
        raise ValueError("a compressed file cannot be added to")
    done = {m.case: m for m in timings.read(out, may_be_new=True)}
    laboratory, began = Laboratory(stopwatch), time.monotonic()
    told = began

    def tell() -> None:
        timed, wrong = (
            sum(len(getattr(m, f)) for m in done.values()) for f in ("drawing", "wrong")
        )
        elapsed = time.monotonic() - began
        print(f"{elapsed:.0f} s: {len(done)} cases, {timed} timings, {wrong} wrong", flush=True)

    for graph, recipe in named:
        subject, names = Subject(recipe, graph, stopwatch.device), range(len(PLAN))
        last = max((number for number in names if f"{graph}/{number}" in done), default=-1)
        # A graph that lacks only its last walk may allow none, and is not built again for it.
        for number in names[last + 1 :] if last < len(PLAN) - 2 else ():
            if time.monotonic() - began > seconds:
                break
            name = f"{graph}/{number}"
            try:
                if case := subject.case(number):
                    done[name] = laboratory.measure(case, name, recipe.family, PLAN[number][0])
                    timings.append(out, done[name])
            except torch.cuda.OutOfMemoryError:
                print(f"{graph} does not fit in memory", flush=True)
                break
        if time.monotonic() - began > seconds:
            break
        if time.monotonic() - told > _SECONDS_BETWEEN_LINES:
            told = time.monotonic()
            tell()
    tell()
    return int(any(m.wrong for m in done.values()))
