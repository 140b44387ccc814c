"""Tables and numbers as the printed results and the performance page show them."""

from __future__ import annotations

from collections.abc import Iterable

from adaptive_gnn.tables import format_table
from benchmarks.targets import Outcome

Row = dict[str, str]


def table(rows: list[Row], otherwise: str = "Not measured.") -> str:
    return format_table(rows, markdown=True) if rows else otherwise


def verdicts(outcomes: Iterable[Outcome]) -> str:
    rows = [
        {
            "What": outcome.what,
            "Measured": outcome.measured,
            "Target": outcome.target,
            "Met": outcome.verdict,
            "Cases": outcome.cases,
        }
        for outcome in outcomes
    ]
    return table(rows, "No target applies.")


def number(value: float | None, suffix: str = "") -> str:
    if value is None:
        return ""
    return (f"{value:,.0f}" if value >= 99.95 else f"{value:.3g}") + suffix
