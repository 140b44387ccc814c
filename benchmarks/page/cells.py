"""What the page's tables share."""

from __future__ import annotations

from collections.abc import Iterable

from benchmarks.case import Record
from benchmarks.markdown import number
from benchmarks.ratios import Gap, Ratio, Summary
from benchmarks.targets import Outcome

STEPS = {"train": "training", "infer": "inference"}


def where(records: Iterable[Record], **wanted: object) -> list[Record]:
    return [r for r in records if all(r[key] == value for key, value in wanted.items())]


def passed(records: Iterable[Record]) -> list[Record]:
    return where(records, status="ok")


def times(value: float) -> str:
    return (
        f"{value:.2f}x" if value < 9.995 else f"{value:.1f}x" if value < 99.95 else f"{value:.0f}x"
    )


def mean(records: list[Record], ratio: Ratio) -> str:
    summary = Summary.of(records, ratio)
    if not summary.cases:
        return summary.absence
    failed = summary.gaps[Gap.FAILED]
    return times(summary.mean) + (f", {failed} failed" if failed else "")


def worst(records: list[Record], ratio: Ratio) -> str:
    values = Summary.of(records, ratio).values
    return times(values[0]) if values else ""


def target(outcome: Outcome) -> str:
    """It is met unless the cell says otherwise."""
    if outcome.met is None or (outcome.met and outcome.complete):
        return outcome.target
    verdict = "met" if outcome.met else "**missed**"
    return f"{outcome.target}: {verdict}" + ("" if outcome.complete else " so far")


def span(values: Iterable[float], unit: str = "") -> str:
    ordered = sorted(values)
    if not ordered:
        return Gap.MISSING.value
    return " to ".join(dict.fromkeys(number(value) for value in (ordered[0], ordered[-1]))) + unit


def name(record: Record) -> str:
    return f"{record['subject']}-{record['width']} on {record['graph']}"
