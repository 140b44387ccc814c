"""The page's plots: for each row and peer, the geometric mean and the range of the speed-ups."""

from __future__ import annotations

import hashlib
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path

from adaptive_gnn.tools.workloads.framework import MODELS
from benchmarks.case import Record
from benchmarks.ratios import PEERS, Ratio, Summary, over, speedup
from benchmarks.suites import SUITES
from benchmarks.targets import select

from .cells import where
from .sources import Sources

_STYLES = (("#0072b2", "o"), ("#e69f00", "s"), ("#009e73", "^"), ("#cc79a7", "D"))


@dataclass(frozen=True)
class Plot:
    """Each series maps some of the `rows` to the least, the mean and the greatest."""

    title: str
    rows: tuple[str, ...]
    series: dict[str, dict[str, tuple[float, ...]]]

    @property
    def digest(self) -> str:
        """Kept in the file, whose other bytes depend on the release of Matplotlib."""
        return hashlib.sha256(repr(self).encode()).hexdigest()[:16]

    def draw(self, path: Path) -> None:
        from matplotlib import rc_context, ticker
        from matplotlib.figure import Figure

        height = 1.3 + len(self.rows) * (0.12 + 0.07 * len(self.series))
        figure = Figure(figsize=(8, height), layout="constrained")
        axes = figure.subplots()
        for number, (label, points) in enumerate(self.series.items()):
            (colour, marker), shift = _STYLES[number], 0.18 * (number - (len(self.series) - 1) / 2)
            places = [self.rows.index(row) + shift for row in points]
            least, means, greatest = ([point[i] for point in points.values()] for i in range(3))
            axes.hlines(places, least, greatest, color=colour, linewidth=1)
            label += "" if points else " (not measured)"
            axes.plot(means, places, marker, color=colour, markersize=4, label=label)
        axes.axvline(1, color="black", linewidth=0.8)
        axes.set(xscale="log", ylim=(len(self.rows) - 0.5, -0.5), title=self.title)
        axes.set_yticks(range(len(self.rows)), self.rows)
        axes.xaxis.set_major_locator(ticker.LogLocator(subs=(1, 2, 5)))
        axes.xaxis.set_major_formatter("{x:g}\N{MULTIPLICATION SIGN}")
        axes.minorticks_off()
        axes.grid(axis="x", color="0.9")
        figure.legend(loc="outside lower center", ncols=4, frameon=False, fontsize="small")
        with rc_context({"svg.fonttype": "none", "svg.hashsalt": self.digest}):
            figure.savefig(
                path, metadata={"Date": None, "Creator": None, "Identifier": self.digest}
            )


def _plot(
    title: str, key: str, rows: tuple[str, ...], series: Mapping[str, tuple[list[Record], Ratio]]
) -> Plot:
    points: dict[str, dict[str, tuple[float, ...]]] = {label: {} for label in series}
    for label, (records, ratio) in series.items():
        for row in rows:
            if (summary := Summary.of(where(records, **{key: row}), ratio)).cases:
                figures = summary.values[0], summary.mean, summary.values[-1]
                points[label][row] = tuple(round(figure, 3) for figure in figures)
    return Plot(title, rows, points)


def plots(sources: Sources) -> dict[str, Plot]:
    large, small, batches, ours, dgl = (
        select(sources.gpu, suite)
        for suite in ("large", "small", "minibatch", "operators", "dgl-operators")
    )
    peers = {name: (large, over(peer, mode="best")) for peer, name in PEERS.items()}
    modes = {
        "small graphs": (small, over("stock")),
        "small graphs, replayed": (small, over("stock", mode="replay")),
        "mini-batches": (batches, over("stock")),
    }
    libraries = {"cuSPARSE": (ours, speedup), "DGL": (dgl, speedup)}
    graphs, operators = SUITES["large"].graphs, SUITES["operators"].subjects
    return {
        "large.svg": _plot("Training step, against each peer", "graph", graphs, peers),
        "small.svg": _plot("Training step, against stock PyG", "subject", MODELS, modes),
        "operators.svg": _plot("Operators, against each peer", "subject", operators, libraries),
    }
