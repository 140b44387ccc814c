"""The page's tables about single operators and sampling."""

from __future__ import annotations

from statistics import fmean, geometric_mean

from benchmarks import targets
from benchmarks.case import Record
from benchmarks.markdown import number, table
from benchmarks.ratios import Figure, Gap, speedup
from benchmarks.suites import SUITES
from benchmarks.targets import SUMS, select

from . import cells
from .cells import passed, where
from .sources import Sources

_JOBS = {
    "neighbors": "`NeighborSampler`, 48 x 1,024 x (10, 10, 10)",
    "neighbors-weighted": "the same, weighted",
    "loader": "DGL's patched `DataLoader`",
    "loader-weighted": "the same, weighted",
    "ladies": "LADIES",
    "walks": "10⁶ uniform walks of 80 steps",
    "walks-weighted": "the same, weighted, with building the tables",
    "node2vec": "node2vec, against DGL on all cores",
    "training": "A training epoch of SAGE, loader and model",
}


def _over_gathering(record: Record) -> Figure:
    if not record["gather_ms"] or not record["graph"].endswith("products-shuffled"):
        return Gap.INAPPLICABLE
    return record["ours"]["ms"] / record["gather_ms"]


def operators(sources: Sources) -> str:
    rows = []
    for operator in SUITES["operators"].subjects:
        ours, dgl = (select(sources.gpu, s, [operator]) for s in ("operators", "dgl-operators"))
        sums = operator in SUMS
        rows.append(
            {
                "Operator": operator,
                "Against cuSPARSE": cells.mean(ours, speedup) if sums else "",
                "Its worst case": cells.worst(ours, speedup),
                "Against DGL": cells.mean(dgl, speedup),
                "Worst case": cells.worst(dgl, speedup),
                "Time over the floor": cells.mean(ours, lambda r: r["ours"]["ms"] / r["floor_ms"]),
                "Over gathering, shuffled products": cells.mean(ours, _over_gathering),
            }
        )
    rates = [r["copy_bytes_per_second"] / 1e12 for r in passed(select(sources.gpu, "operators"))]
    return table(rows) + f"\n\nCopy bandwidth: {cells.span(rates, ' TB/s')}."


def _job(label: str, records: list[Record]) -> dict[str, str]:
    ours = [record["ours"]["ms"] for record in passed(records)]
    return {
        "Job": label,
        "Our time": number(geometric_mean(ours), " ms") if ours else "",
        "Speed-up": cells.mean(records, speedup),
        "Worst graph": cells.worst(records, speedup),
    }


def sampling(sources: Sources) -> str:
    judged = dict(zip(targets.SAMPLING, targets.sampling(sources.gpu), strict=False))
    return table(
        [
            _job(label, select(sources.gpu, "sampling", [job]))
            | {"Target": cells.target(judged[job])}
            for job, label in _JOBS.items()
        ]
    )


def other_samplers(sources: Sources) -> str:
    records = select(sources.gpu, "sampling-others")
    if not passed(records):
        return "The suite `sampling-others`, which times these calls, is not measured yet."
    jobs = SUITES["sampling-others"].subjects
    return table([_job(f"`{job}`", where(records, subject=job)) for job in jobs])


def sampling_accuracy(sources: Sources) -> str:
    rows = []
    for graph in SUITES["sampling-accuracy"].graphs:
        row = {"Test accuracy of mini-batch SAGE, %": graph}
        for subject, label in (("pyg-loader", "PyG's, patched"), ("dgl-loader", "DGL's, patched")):
            for record in passed(
                where(select(sources.gpu, "sampling-accuracy", [subject]), graph=graph)
            ):
                row["Runs"] = str(len(record["stock_accuracy"]))
                row["Stock DGL's loader"] = f"{100 * fmean(record['stock_accuracy']):.1f}"
                row[label] = f"{100 * fmean(record['patched_accuracy']):.1f}"
            row.setdefault(label, Gap.MISSING.value)
        rows.append(row)
    return table(rows)


def passes(sources: Sources) -> str:
    rows: dict[str, dict[str, str]] = {}
    order = ("Epoch", "dead", "repeats", "hoist", "fuse", "layout", "groups")
    for record in sources.passes:
        row = rows.setdefault(
            record["program"], {"Program": record["program"], **dict.fromkeys(order, "")}
        )
        if record["without"]:
            row[record["without"]] = cells.times(record["gain"])
        else:
            row["Epoch"] = number(record["ms"], " ms")
    return table(list(rows.values()))
