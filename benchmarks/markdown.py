"""Tables and numbers as the printed results and the performance page show them."""

from __future__ import annotations

from collections.abc import Iterable

from benchmarks.targets import Outcome

Row = dict[str, str]


def table(rows: list[Row], otherwise: str = "Not measured.") -> str:
    """A column that is empty throughout is left out."""
    columns = list(dict.fromkeys(column for row in rows for column in row))
    columns = [column for column in columns if any(row.get(column) for row in rows)]
    lines = [columns, ["---"] * len(columns), *([r.get(c, "") for c in columns] for r in rows)]
    return "\n".join(f"| {' | '.join(line)} |" for line in lines) if rows else otherwise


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
