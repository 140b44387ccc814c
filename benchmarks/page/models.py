"""The page's tables about whole models: speed, first calls and memory."""

from __future__ import annotations

from functools import partial
from statistics import fmean, median

from adaptive_gnn.tools.datasets import SYNTHETIC_GRAPHS
from adaptive_gnn.tools.workloads.framework import MODELS
from benchmarks import ratios
from benchmarks.case import Record
from benchmarks.markdown import Row, number, table
from benchmarks.ratios import PEERS, Figure, Gap, Ratio, Summary, over
from benchmarks.suites import SUITES
from benchmarks.tables import loop_accuracy_figures, loop_figures
from benchmarks.targets import STEPS, SUMS, select

from . import cells
from .cells import passed, where
from .sources import Sources, measured


def large_graphs(sources: Sources) -> str:
    rows = []
    for graph in SUITES["large"].graphs:
        cases = where(sources.gpu, suite="large", graph=graph)
        sums = where(select(sources.gpu, "operators", SUMS), graph=graph)
        size = next((record for record in cases if "edges" in record), None)
        stock = Summary.of(cases, over("stock"))
        lost = stock.gaps[Gap.OUT_OF_MEMORY]
        rows.append(
            {
                "Graph": graph if graph in SYNTHETIC_GRAPHS else f"{graph} †",
                "Edges": number(size["edges"] / 1e6, " M") if size else "",
                "Mean degree": f"{size['edges'] / size['nodes']:.0f}" if size else "",
                "Training": cells.mean(cases, over("stock")),
                "Inference": cells.mean(cases, over("stock", "infer")),
                "Stock out of memory": f"{lost} of {lost + len(stock.cases)}" if lost else "",
                "Training, against the fastest peer": cells.mean(
                    cases, over("fastest", mode="best")
                ),
                "Sums, against cuSPARSE": cells.mean(sums, ratios.speedup),
            }
        )
    return table(rows)


def _by_model(records: list[Record], figures: dict[str, ratios.Ratio], heading: str) -> list[Row]:
    return [
        {heading: label}
        | {model: cells.mean(where(records, subject=model), ratio) for model in MODELS}
        for label, ratio in figures.items()
    ]


def _measured_rows(rows: list[Row]) -> str:
    """Rows that would say nothing but "not measured" are named below the table."""
    empty = [row for row in rows if set(list(row.values())[1:]) <= {Gap.MISSING.value, ""}]
    shown = table([row for row in rows if row not in empty], "")
    names = "; ".join(next(iter(row.values())) for row in empty)
    return f"{shown}\n\nNot measured: {names}.".lstrip() if empty else shown


def large_models(sources: Sources) -> str:
    figures = {f"training, against {name}": over(peer) for peer, name in PEERS.items()}
    figures["training, against the fastest peer"] = over("fastest")
    figures["compiled training, against the fastest peer"] = over("fastest", mode="compiled")
    for peer in ("stock", "pyg-csr", "dgl"):
        figures[f"inference, against {PEERS[peer]}"] = over(peer, "infer")
    rows = _by_model(select(sources.gpu, "large"), figures, "Model")
    figures = {f"patched DGL, {word}": over("stock", step) for step, word in cells.STEPS.items()}
    rows += _by_model(select(sources.gpu, "dgl-large"), figures, "Model")
    return _measured_rows(rows)


def small_models(sources: Sources) -> str:
    rows = []
    for suite, label, mode in (
        ("small", "small graphs", "patched"),
        ("small", "small graphs replayed", "replay"),
        ("minibatch", "mini-batches", "patched"),
    ):
        figures = {f"{label}, {w}": over("stock", step, mode) for step, w in cells.STEPS.items()}
        rows += _by_model(select(sources.gpu, suite), figures, "Against stock PyG")
    return _measured_rows(rows)


def cpu_models(sources: Sources) -> str:
    return table(
        [
            {"On the CPU, against stock PyG": cells.name(record)}
            | {
                words.capitalize(): cells.mean([record], over("stock", s))
                for s, words in STEPS.items()
            }
            for record in select(sources.cpu, "cpu")
        ]
    )


def costs(sources: Sources) -> str:
    large, small = (passed(select(sources.gpu, suite)) for suite in ("large", "small"))
    rows = [_costs(name, peer, large) for peer, name in PEERS.items()]
    rows += [_costs("patched", "patched", large), _costs("patched, compiled", "compiled", large)]
    rows.append(_costs("replayed, small graphs", "replay", small))
    return _measured_rows(rows)


def _costs(label: str, side: str, records: list[Record]) -> Row:
    def memory(record: Record) -> Figure:
        theirs, ours = (ratios.measurement(record, of, "train") for of in (side, "patched"))
        if isinstance(theirs, Gap) or isinstance(ours, Gap) or not theirs["peak_bytes"]:
            return Gap.INAPPLICABLE
        return theirs["peak_bytes"] / ours["peak_bytes"]

    firsts, lost = [], 0
    for record in records:
        steps = [ratios.measurement(record, side, step) for step in STEPS]
        lost += steps[0] is Gap.OUT_OF_MEMORY
        if not isinstance(steps[0], Gap):
            firsts.append(sum(s["first_call_ms"] for s in steps if not isinstance(s, Gap)) / 1e3)
    if not firsts:
        return {"Side": label, "First calls, median": Gap.MISSING.value}
    return {
        "Side": label,
        "First calls, median": number(median(firsts), " s"),
        "Longest": number(max(firsts), " s"),
        "Peak training memory, over patched": cells.mean(records, memory),
        "Out of memory": f"{lost} of {lost + len(firsts)}",
    }


def overheads(sources: Sources) -> str:
    large = passed(select(sources.gpu, "large"))
    held = [r["cache_bytes"] / r["edges"] for r in large if r["cache_bytes"] is not None]
    figures = {"Cached structure, large graphs": cells.span(held, " bytes an edge")}
    largest = [record["floats_per_edge"] for record in large if "floats_per_edge" in record]
    what = "Largest tensor of an attention step, other than those of a row a node"
    figures[what] = cells.span(largest, " floats an edge")
    for side, label in (("pyg-compile", "stock PyG"), ("compiled", "patched PyG")):
        models = where(passed(select(sources.gpu, "compilation")), side=side)
        seconds = [record["seconds"] for record in models if record["cache_misses"]]
        figures[f"`torch.compile` of {label}, on one core with no cache"] = cells.span(
            seconds, " s"
        )
    static = Summary.of(large, over("pyg-compile", mode="pyg-compile-static")).values
    what = "Compiled PyG's time with dynamic shapes, as timed here, over that with fixed ones"
    figures[what] = cells.span(static, f"x, in {len(static)} cases")
    bypassed = []
    for suite in ("large", "small", "minibatch"):
        shares = [
            r["bypassed"] for r in passed(select(sources.gpu, suite)) if r["bypassed"] is not None
        ]
        bypassed.append(f"`{suite}` " + (f"{fmean(shares):.0%}" if shares else Gap.MISSING.value))
    figures["Calls that bypass our kernels"] = ", ".join(bypassed)
    return table([{"What": what, "Measured": figure} for what, figure in figures.items()])


def census(sources: Sources) -> str:
    records = select(sources.gpu, "census")
    if not records:
        return "Not measured."
    others = [r["subject"] for r in records if not r["fused"] or r["status"] != "ok"]
    return f"These still have one: {', '.join(sorted(others))}."


def written_models(sources: Sources) -> str:
    sides = {
        "Stock": "stock",
        "Stock, compiled": "pyg-compile",
        "Patched": "patched",
        "Patched, compiled": "compiled",
        "Patched, replayed": "replay",
    }

    def cell(record: Record, figure: Ratio, unit: str = "") -> str:
        summary = Summary.of([record], figure)
        if summary.cases:
            return number(summary.mean, unit)
        return "does not compile" if summary.gaps[Gap.UNCOMPILED] else summary.absence

    rows = [
        {
            "Model": f"`{name}`",
            **{
                f"{label}, ms": cell(record, partial(ratios.milliseconds, side=side, step="train"))
                for label, side in sides.items()
            },
            "Speed-up": cell(record, over("stock"), "x"),
            "Share of stock's memory": cell(record, ratios.memory_share),
        }
        for name in SUITES["models"].subjects
        for record in select(measured(sources.gpu), "models", [name])
    ]
    return table(rows)


def loops(sources: Sources) -> str:
    records = passed(select(sources.gpu, "loops"))
    return table(
        [{"Loop": f"`{r['subject']}`", "GPU": r["device"]} | loop_figures(r) for r in records]
    )


def loops_accuracy(sources: Sources) -> str:
    records = passed(select(sources.gpu, "loops-accuracy"))
    return table([{"Loop": f"`{r['subject']}`"} | loop_accuracy_figures(r) for r in records])
