"""Counts what ran on our kernels and what did not, and enforces strict mode."""

from __future__ import annotations

from collections import defaultdict
from dataclasses import dataclass
from typing import Any

from adaptive_gnn.tables import format_table
from cupy_kernels.errors import Unsupported as Unsupported

Unsupported.__module__ = "adaptive_gnn"  # for tracebacks

Row = tuple[str, str]


class Counts(defaultdict[Row, int]):
    """``counts[row] += 1`` runs no Python code, so no other thread can come in between."""

    def remove(self, row: Row) -> int:
        return self.pop(row, 0)


operator_calls, fallback_calls, step_calls = Counts(int), Counts(int), Counts(int)
skipped_seams: dict[str, dict[str, str]] = {}
"""By framework: what the last ``patch()`` left alone, and why. It is no count, and is not reset."""
strict = False

MOST_ROWS = 1024
_OTHERS = ("(others)", "")


def fall_back(where: str, reason: str) -> None:
    """Notes that the caller is about to run stock code; raises instead in strict mode."""
    if strict:
        raise Unsupported(f"{where}: {reason} (without strict=True this runs as stock)")
    fallback_calls[where, reason] += 1


def trim() -> None:
    """Merges the rarest rows of a table that a stream of new operators has made long."""
    for counts in (operator_calls, fallback_calls):
        if len(counts) > MOST_ROWS:
            seen = counts.copy()
            for key in sorted(seen, key=seen.__getitem__)[: -MOST_ROWS // 2]:
                calls = counts.remove(key)
                counts[_OTHERS] += calls


@dataclass(frozen=True)
class Report:
    """A snapshot of the counts. ``str()`` gives a table."""

    _operators: dict[tuple[str, str], int]
    _fallbacks: dict[tuple[str, str], int]
    _steps: dict[tuple[str, str], int]
    _skipped: dict[str, str]

    @property
    def accelerated(self) -> int:
        """Operator calls, forward and backward, that ran on our kernels."""
        return sum(self._operators.values())

    @property
    def fallbacks(self) -> int:
        """Calls that ran as stock, or whose messages were built in full."""
        return sum(self._fallbacks.values())

    @property
    def replayed(self) -> int:
        """Calls of a step that ran as a CUDA graph. Their operators count as if run one by one."""
        return sum(n for (_, how), n in self._steps.items() if how in ("captured", "replayed"))

    def to_dict(self) -> dict[str, Any]:
        """``steps`` is there once a step that :func:`replay` wraps has been called, and
        ``skipped_seams`` if the patch has left a part of PyG or DGL alone."""
        skipped = [{"seam": seam, "reason": reason} for seam, reason in self._skipped.items()]
        steps = [{"step": step, "how": how, "calls": n} for (step, how), n in self._steps.items()]
        return {
            "accelerated": self.accelerated,
            "fallbacks": self.fallbacks,
            "operators": [
                {
                    "operator": operator,
                    "schedule": schedule,
                    "calls": calls,
                    "chosen_by": [*_, "rule"][0],
                }
                for (operator, schedule, *_), calls in self._operators.items()
            ],
            "fallback_reasons": [
                {"where": where, "reason": reason, "calls": calls}
                for (where, reason), calls in self._fallbacks.items()
            ],
            **({"steps": steps} if steps else {}),
            **({"skipped_seams": skipped} if skipped else {}),
        }

    def __str__(self) -> str:
        tables = [
            [{what: a, how: b, "Calls": str(calls)} for (a, b, *_), calls in counts.items()]
            for what, how, counts in (
                ("Accelerated", "Schedule", self._operators),
                ("Fell back", "Reason", self._fallbacks),
                ("Step", "How it ran", self._steps),
            )
        ]
        tables.append([{"Not patched": s, "Reason": why} for s, why in self._skipped.items()])
        totals = f"adaptive-gnn: {self.accelerated} calls accelerated, {self.fallbacks} fell back"
        return "\n\n".join([totals, *(format_table(rows, left=2) for rows in tables if rows)])


def report() -> Report:
    """What has been accelerated, and what fell back and why, since :func:`reset_report`."""
    operators, fallbacks, steps = (
        dict(sorted(counts.copy().items(), key=lambda item: -item[1]))
        for counts in (operator_calls, fallback_calls, step_calls)
    )
    skipped = {
        f"{framework}: {seam}": reason
        for framework, seams in skipped_seams.copy().items()
        for seam, reason in seams.items()
    }
    return Report(operators, fallbacks, steps, skipped)


def reset_report() -> None:
    """Sets all counts to zero."""
    for counts in (operator_calls, fallback_calls, step_calls):
        for row in list(counts):
            counts.remove(row)
