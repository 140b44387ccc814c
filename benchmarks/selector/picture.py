"""Draws which schedule wins where, for aggregations on a reused graph."""

from __future__ import annotations

from collections.abc import Sequence
from pathlib import Path

import numpy as np

from adaptive_gnn.planning.selector.features import NAMES, problem_features
from adaptive_gnn.tools.tuning.timings import Measurement

_FEWEST_EDGES = 2**17
"""Below this, a launch takes longer than the work, and the winner is chance."""
_PANELS = (
    ("lanes", "threads across the features", "width", "gathered_over_l2"),
    ("split", "threads across a row's edges", "width", "degree"),
    ("chunk", "edges in a piece of a hub", "edges_per_sm", "max_degree"),
    ("window", "rows ordered by length together", "far_reuse", "spread"),
)
_AXES = {
    "width": "features",
    "gathered_over_l2": "gathered input / L2",
    "degree": "mean degree",
    "edges_per_sm": "edges per SM",
    "max_degree": "largest degree",
    "far_reuse": "locality (share of repeated gathers)",
    "spread": "degree spread (deviation / mean)",
}


def draw(measurements: Sequence[Measurement], path: Path) -> None:
    from matplotlib import colormaps
    from matplotlib.figure import Figure

    cases = [
        m
        for m in measurements
        if m.problem.kind == "reused" and m.problem.num_edges >= _FEWEST_EDGES and "best" in m.roles
    ]
    if not cases:
        raise ValueError(f"no aggregation was timed on a reused graph of {_FEWEST_EDGES:,} edges")
    features = np.array([problem_features(m.problem, m.gpu) for m in cases])
    columns = dict(zip(NAMES, features.T, strict=False))
    for name in ("width", "edges_per_sm"):  # they take few values, so points would hide each other
        columns[name] = columns[name] * np.random.default_rng(0).uniform(0.87, 1.15, len(cases))
    figure = Figure(figsize=(12, 8.5), layout="constrained")
    figure.suptitle(f"The fastest schedule of {len(cases):,} aggregations on {cases[0].gpu.name}")
    for axes, (field, title, x, y) in zip(figure.subplots(2, 2).flat, _PANELS, strict=True):
        winners = np.array([getattr(m.roles["best"], field) for m in cases])
        values = np.unique(winners)
        for value, shade in zip(values, np.linspace(0, 0.95, len(values)), strict=True):
            points = (columns[x][winners == value], columns[y][winners == value])
            label = "all" if value >= 2**30 else f"{value:,}"
            axes.scatter(*points, s=9, alpha=0.8, color=colormaps["viridis"](shade), label=label)
        axes.set(title=f"{field}: {title}", xlabel=_AXES[x], ylabel=_AXES[y])
        axes.set(xscale="linear" if x == "far_reuse" else "log", yscale="log")
        axes.legend(fontsize="small", loc="upper left", bbox_to_anchor=(1, 1))
    figure.savefig(path, dpi=90)
