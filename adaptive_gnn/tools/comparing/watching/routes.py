"""Finds which rows of the report a stretch of the run has added to."""

from __future__ import annotations

import adaptive_gnn as ag
from adaptive_gnn.tools.comparing.records import Route

_Counts = dict[Route, int]


def _counts() -> tuple[_Counts, _Counts]:
    report = ag.report().to_dict()
    return (
        {(row["operator"], row["schedule"]): row["calls"] for row in report["operators"]},
        {(row["where"], row["reason"]): row["calls"] for row in report["fallback_reasons"]},
    )


class Tally:
    def __init__(self) -> None:
        self._seen = _counts()

    def news(self) -> tuple[set[Route], set[Route]]:
        """The operators and fallbacks since it was last asked. The script may reset the counts."""
        before, self._seen = self._seen, _counts()
        operators, fallbacks = (
            {row for row, calls in now.items() if calls != earlier.get(row)}
            for now, earlier in zip(self._seen, before, strict=True)
        )
        return operators, fallbacks
