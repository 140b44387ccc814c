"""A result's sentences and table cells, which the terminal and the page share."""

from __future__ import annotations

import math
from collections import Counter, defaultdict
from collections.abc import Callable, Iterator
from typing import Any

from adaptive_gnn.tools.comparing.result import Advice, Cost, ModuleRow, Result, Side

Row = dict[str, str]


def duration(ms: float | None) -> str:
    if ms is None:
        return ""
    return f"{ms / 1e3:,.1f} s" if ms >= 1e3 else f"{ms:.{2 if ms < 10 else 1}f} ms"


def _size(count: int | None) -> str:
    if count is None:
        return ""
    return f"{count / 2**10:.0f} KiB" if count < 2**20 else f"{count / 2**20:,.1f} MiB"


def _factor(speedup: float | None) -> str:
    return f"{speedup:.2f}x" if speedup else ""


def _share(share: float | None) -> str:
    return "" if share is None else f"{share:.0%}"


def _error(error: float | None) -> str:
    if error is None:
        return ""
    return "shape or NaN" if math.isinf(error) else f"{error:.1e}" if error else "0"


def _failure(side: Side, subject: str) -> str:
    what = "runs out of memory" if side.out_of_memory else "cannot run the script"
    if side.steps > 1 and not side.out_of_memory:
        what = "fails"
    return f"{subject} {what}{f' in step {side.steps}' if side.steps else ''}: {side.failure}"


def speed(result: Result) -> str:
    before, after = duration(result.stock.step_ms), duration(result.patched.step_ms)
    if result.speedup:
        step = "the mean step" if sum(bool(row.speedup) for row in result.steps) > 1 else "a step"
        return f"Speed-up {_factor(result.speedup)}: {step} takes {before} stock, {after} patched."
    return (
        f"No speed-up is known. A patched step takes {after}." if after else "No speed-up is known."
    )


def agreement(result: Result) -> str:
    found = result.agreement
    if first := found.first_difference:
        where = f" ({first.location})" if first.location else ""
        return (
            f"RESULTS DIFFER, first at {first.module}{where}: {first.what}, in {first.step} "
            f"(error {_error(first.error)}, tolerance {first.tolerance:g})."
        )
    if result.agrees is False:
        return "RESULTS DIFFER: the script fails only with the patch."
    if result.agrees:
        extent = "as far as they could be compared, in" if found.not_compared else "in"
        return (
            f"Results agree {extent} {_counted(len(found.compared), 'checked step')} (tolerance "
            f"{found.tolerance:g} for outputs, {found.gradient_tolerance:g} for gradients)."
        )
    return "Results were not compared."


def _counted(count: int, noun: str) -> str:
    return f"{count} {noun}{'s' * (count != 1)}"


def caveats(result: Result) -> Iterator[str]:
    for side, subject in ((result.stock, "Stock"), (result.patched, "The patched run")):
        if side.failure:
            yield _failure(side, subject)
    for reason, count in Counter(result.agreement.not_compared.values()).items():
        yield (
            f"In {_counted(count, 'checked step')} {reason} between the sides, as a sampler's or "
            "a compiled dropout's may. That is no disagreement, and what follows from it was "
            "not compared."
        )
    if result.agrees and (routes := result.agreement.unchecked_routes):
        yield f"These ran in timed steps but in no checked one: {'; '.join(routes)}."


def _depths(modules: list[ModuleRow]) -> Iterator[tuple[ModuleRow, int]]:
    inner = defaultdict[str | None, list[ModuleRow]](list)
    for row in modules:
        inner[row.parent].append(row)
    waiting = [(row, 0) for row in reversed(inner[None])]
    while waiting:
        row, depth = waiting.pop()
        yield row, depth
        waiting += [(child, depth + 1) for child in reversed(inner[row.name])]


def weight(row: ModuleRow) -> float:
    """Its longer time."""
    return max((cost.ms or 0.0 for cost in (row.stock, row.patched) if cost), default=0.0)


def module_tree(result: Result, most: int | None = None) -> list[tuple[ModuleRow, int]]:
    """Callers first, with each one's depth: the ``most`` longest, and the first that differs."""
    first = result.agreement.first_difference
    kept = {row.name for row in sorted(result.modules, key=weight, reverse=True)[:most]}
    kept |= {first.module} if first else set()
    return [(row, depth) for row, depth in _depths(result.modules) if row.name in kept]


def module_cells(row: ModuleRow, result: Result) -> Row:
    def time(cost: Cost | None, side: Side) -> str:
        return duration(cost.ms) if cost else "not called" if side.step_ms else ""

    return {
        "Module": row.name,
        "Type": row.type,
        "Stock": time(row.stock, result.stock),
        "Patched": time(row.patched, result.patched),
        "Speed-up": _factor(row.speedup),
        "Stock peak": _size(row.stock.peak_bytes if row.stock else None),
        "Patched peak": _size(row.patched.peak_bytes if row.patched else None),
        "Output error": _error(row.output_error),
        "Gradient error": _error(row.gradient_error),
        "Same": {True: "yes", False: "NO", None: ""}[row.agrees],
    }


def module_legend(result: Result) -> str:
    steps = " or ".join(dict.fromkeys(f"({row.step})" for row in result.modules))
    return (
        f"Times are of one step {steps}, forward and backward, inner modules included. "
        "A peak is what a forward call adds."
    )


def step_rows(result: Result) -> list[Row]:
    return [
        {
            "Step": row.name,
            "Taken": str(row.count),
            "Timed": str(row.timed),
            "Stock": duration(row.stock_ms),
            "Patched": duration(row.patched_ms),
            "Speed-up": _factor(row.speedup),
        }
        for row in result.steps
    ]


def run_rows(result: Result) -> list[Row]:
    memory = "Peak memory of the process" if result.device == "cpu" else "Peak GPU memory"
    figures: list[tuple[str, str, Callable[[Any], str]]] = [
        ("First step", "first_step_ms", duration),
        ("Compiling and warm-up, in all", "warm_up_ms", duration),
        (memory, "peak_bytes", _size),
        ("Loader's share", "loader_share", _share),
        ("Host's share (GPU idle)", "host_share", _share),
    ]
    rows = [
        {
            "Whole run": title,
            "Stock": spell(getattr(result.stock, name)),
            "Patched": spell(getattr(result.patched, name)),
        }
        for title, name, spell in figures
    ]
    return [row for row in rows if row["Stock"] or row["Patched"]]


def advice(item: Advice) -> str:
    return f"{item.text} ({_share(item.share)} of the time)"
