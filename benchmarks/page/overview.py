"""The page's tables across suites: where they ran, what moves the means, and where we lose."""

from __future__ import annotations

from collections.abc import Iterator
from functools import partial

from adaptive_gnn.tools.workloads.framework import ATTENTION
from benchmarks import results
from benchmarks.case import Record
from benchmarks.markdown import number, table
from benchmarks.models import GRAPH_MODELS
from benchmarks.ratios import PEERS, Gap, Ratio, Summary, milliseconds, over, speedup
from benchmarks.suites import SUITES
from benchmarks.targets import SLOWEST, select

from . import cells
from .sources import Sources, measured

_SOFTWARE = {"torch": "PyTorch", "pyg": "PyG", "dgl": "DGL", "cuda": "CUDA"}
_NAMED = 2
_NO_SLOWER = ("small", "minibatch", "dgl-small", "dgl-minibatch", "dgl-cpu")
"""The suites whose target is that no case is over 5% slower. They are listed even if none loses."""


def machines(sources: Sources) -> str:
    groups: dict[str, list[Record]] = {}
    for record in measured(sources.gpu) + sources.cpu:
        groups.setdefault(record["device"], []).append(record)
    rows = []
    for device, records in groups.items():
        versions = {
            f"{_SOFTWARE.get(key, 'CuPy')} {version}"
            for record in records
            for key, version in record["versions"].items()
            if key in _SOFTWARE or key.startswith("cupy")
        }
        rows.append(
            {
                "Machine": device,
                "Software": ", ".join(sorted(versions)),
                "Suites": ", ".join(f"`{name}`" for name in sorted({r["suite"] for r in records})),
                "`--effort`": cells.span(r["effort"] for r in records if "effort" in r),
                "Commits": ", ".join(dict.fromkeys(record["commit"] for record in records)),
            }
        )
    return table(rows)


def _only_compiled_pyg_fits(record: Record) -> bool:
    return record["status"] == "ok" and all(
        milliseconds(record, peer, "train") in (Gap.OUT_OF_MEMORY, Gap.INAPPLICABLE)
        for peer in PEERS
        if peer != "pyg-compile"
    )


def behind_the_means(sources: Sources) -> str:
    rows = []

    def add(what: str, records: list[Record], figure: Ratio, unit: str = "x") -> None:
        summary = Summary.of(records, figure)
        rows.append(
            {
                "Training step": what,
                "Geometric mean": number(summary.mean) + unit if summary.cases else "",
                "Range": cells.span(summary.values, unit) if summary.cases else "",
                "Cases": summary.counts,
            }
        )

    for side, label in (("stock", "stock PyG"), ("replay", "replayed")):
        time = partial(milliseconds, side=side, step="train")
        add(f"small graphs, {label}", select(sources.gpu, "small"), time, " ms")
    large, best = select(sources.gpu, "large"), over("fastest", mode="best")
    alone = [record for record in large if _only_compiled_pyg_fits(record)]
    others = [record for record in large if not _only_compiled_pyg_fits(record)]
    add("against the fastest peer, where only compiled PyG fits", alone, best)
    add("the other large cases", others, best)
    add("the attention models among those", select(others, "large", ATTENTION), best)
    for graph in SUITES["minibatch"].graphs:
        batches = cells.where(select(sources.gpu, "minibatch"), graph=graph)
        add(f"mini-batches of {graph}, against stock PyG", batches, over("stock"))
    return table(rows)


def _comparisons(sources: Sources) -> Iterator[tuple[str, list[Record], Ratio]]:
    large, small = select(sources.gpu, "large"), select(sources.gpu, "small")
    for peer, name in PEERS.items():
        yield f"`large`, training, against {name}", large, over(peer, mode="best")
        yield f"`large`, inference, against {name}", large, over(peer, "infer")
    written = select(sources.gpu, "models", GRAPH_MODELS)
    yield "`models`, against stock", written, over("stock")
    yield "`models`, against compiled stock", written, over("pyg-compile", mode="best")
    for step, word in cells.STEPS.items():
        yield f"`small`, replayed {word}", small, over("stock", step, "replay")
    for records, place in ((sources.gpu, ""), (sources.cpu, ", CPU")):
        for suite in ("cpu", "dgl-large", *_NO_SLOWER):
            for step, word in cells.STEPS.items():
                yield f"`{suite}`{place}, {word}", select(records, suite), over("stock", step)
        for suite in ("operators", "dgl-operators", "sampling", "sampling-others", "sampling-cpu"):
            yield f"`{suite}`{place}", select(records, suite), speedup


def losses(sources: Sources) -> str:
    rows = []
    for label, records, ratio in _comparisons(sources):
        summary = Summary.of(records, ratio)
        lost = [case for case in summary.cases if case[0] < 1]
        has_target = bool(summary.cases) and records[0]["suite"] in _NO_SLOWER
        if lost or (has_target and "replayed" not in label):
            worst = (f"{cells.name(record)} {value:.2f}x" for value, record in lost[:_NAMED])
            rows.append(
                {
                    "Suite": label,
                    "Mean": cells.mean(records, ratio) if has_target else "",
                    "Slower": f"{len(lost)} of {len(summary.cases)}",
                    "By over 5%": str(sum(value < SLOWEST for value, _ in lost)),
                    "The worst": ", ".join(worst) or cells.worst(records, ratio),
                }
            )
    failures = [
        f"`{record['suite']}` {cells.name(record)}"
        for record in measured(sources.gpu) + sources.cpu
        if results.statuses(record) != {"ok"}
    ]
    note = "No case failed or gave a wrong result."
    if failures:
        note = f"A side failed or gave a wrong result in {len(failures)} cases, among them "
        note += f"{', '.join(failures[: 2 * _NAMED])}."
    return table(rows, "No measured case is slower than its peer.") + f"\n\n{note}"
