"""Models that each leave out whole families of graphs, and all of them one class of operators."""

from __future__ import annotations

import itertools
import random
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import xxhash

from adaptive_gnn.planning import selector
from adaptive_gnn.planning.selector.break_even import BreakEven
from adaptive_gnn.planning.selector.model import Model, read_model, write_model
from adaptive_gnn.tools.tuning import corpus, training
from adaptive_gnn.tools.tuning.subjects import Subject, draw_subject
from adaptive_gnn.tools.tuning.timings import Measurement

FOLDS = 4
UNSEEN_SUBJECT = "gated"
GENERATED = frozenset(recipe.family for recipe in corpus.generated())


def _selector_source() -> bytes:
    files = sorted(Path(selector.__file__).parent.rglob("*.py"))
    return b"".join(file.read_bytes() for file in files)


def family_groups(families: set[str]) -> list[list[str]]:
    """Those that are left out together. Real and generated ones are each spread evenly."""
    ordered = sorted(families, key=lambda family: (family in GENERATED, family))
    return [ordered[fold::FOLDS] for fold in range(min(FOLDS, len(ordered)))]


def held_out_models(measurements: Sequence[Measurement], folder: Path) -> dict[str, Model]:
    """For each family, a model that has not seen it. ``folder`` keeps them until the timings or
    the selector's code change."""
    groups = family_groups({m.family for m in measurements})

    def without(left_out: list[str]) -> Model:
        kept = [m for m in measurements if m.family not in left_out and m.subject != UNSEEN_SUBJECT]
        name = xxhash.xxh3_64_hexdigest(repr(kept).encode() + _selector_source())
        path = folder / f"{name}.model"
        if not path.exists():
            write_model(path, training.train(kept), [], BreakEven())
        return read_model(path)[1]

    with ThreadPoolExecutor(FOLDS) as pool:
        models = list(pool.map(without, groups))
    return {family: model for group, model in zip(groups, models, strict=True) for family in group}


def subjects_with_unseen() -> Callable[[random.Random], Subject]:
    """As for collecting, but every eighth is of the class that the models have not seen."""
    names = itertools.cycle([UNSEEN_SUBJECT, *[None] * 7])
    return lambda rng: draw_subject(rng, next(names))


def ratios_among_timed(
    measurements: Sequence[Measurement], models: dict[str, Model]
) -> dict[str, list[float]]:
    """By kind, the model's pick among the schedules that were timed, over the fastest of them.

    It needs no GPU, so it serves to compare features and parameters. It is no result: the search
    times few bad schedules, and the lowest of many times is too low."""
    ratios: dict[str, list[float]] = {}
    for m in measurements:
        if m.problem.kind in (model := models[m.family]).trees and (timed := m.on_menu()):
            pick = list(timed)[model.scores(m.problem, m.gpu, timed).argmin()]
            ratios.setdefault(m.problem.kind, []).append(timed[pick] / min(timed.values()))
    return ratios
