"""The table of an evaluation."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterable, Sequence
from statistics import geometric_mean

import numpy as np

from adaptive_gnn.planning.selector.problem import KINDS
from adaptive_gnn.tools.tuning.timings import Measurement
from benchmarks.selector.contenders import BASIC, SINGLES
from benchmarks.selector.folds import GENERATED, UNSEEN_SUBJECT


def table(title: str, rows: dict[str, list[float]]) -> str:
    lines = [f"| {title} | Cases | Geometric mean | 95th percentile |", "| --- | --- | --- | --- |"]
    lines += [
        f"| {name} | {len(r):,} | {geometric_mean(r):.3f} | {np.percentile(r, 95):.3f} |"
        if r
        else f"| {name} | 0 | | |"
        for name, r in rows.items()
    ]
    return "\n".join(lines)


def _ratios(measurements: Iterable[Measurement], role: str) -> list[float]:
    return [ratio for m in measurements if (ratio := m.ratio(role, "best"))]


def _best_single(measurements: Sequence[Measurement]) -> list[float]:
    shortlist = filter(None, (_ratios(measurements, role) for role in SINGLES))
    return min(shortlist, key=geometric_mean, default=[])


def _contenders(measurements: Sequence[Measurement]) -> dict[str, list[float]]:
    by_kind = ([m for m in measurements if m.problem.kind == kind] for kind in KINDS)
    return {
        "model": _ratios(measurements, "model"),
        "model, preferring compiled kernels": _ratios(measurements, "dispatch"),
        "rule": _ratios(measurements, "rule"),
        "best single schedule of each kind": [r for cases in by_kind for r in _best_single(cases)],
        **{name: _ratios(measurements, name) for name in BASIC},
    }


def summary(measurements: Sequence[Measurement]) -> str:
    parts = {
        "real graphs": [m for m in measurements if m.family not in GENERATED],
        "generated graphs": [m for m in measurements if m.family in GENERATED],
        "operator classes that it was trained on": [
            m for m in measurements if m.subject != UNSEEN_SUBJECT
        ],
        "an unseen expression": [m for m in measurements if m.subject == UNSEEN_SUBJECT],
        **{f"kind `{k}`": [m for m in measurements if m.problem.kind == k] for k in KINDS},
    }
    large = [m for m in measurements if m.problem.num_edges >= 2**19]
    winners = Counter(m.roles["best"] for m in measurements if "best" in m.roles)
    searched, ratios = [m.searched for m in measurements], _ratios(measurements, "model")
    paragraphs = (
        table("Time over that of the best schedule", _contenders(measurements)),
        table("On 2¹⁹ edges and more", _contenders(large)),
        table("The model on", {name: _ratios(cases, "model") for name, cases in parts.items()}),
        f"{len(winners)} different schedules won; the most frequent won "
        f"{max(winners.values(), default=0)} of {winners.total()} cases. The best is that of "
        f"{min(searched)} to {max(searched)} schedules, and the model's choice was over 2% faster "
        f"in {sum(ratio < 0.98 for ratio in ratios)} cases. "
        f"Timed on {', '.join(sorted({m.gpu.name for m in measurements}))}.",
    )
    return "\n\n".join(paragraphs)
