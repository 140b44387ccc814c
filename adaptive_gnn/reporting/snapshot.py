"""The counts at one moment, as the data that ``to_dict()`` gives and the tables show."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

from adaptive_gnn.reporting import advice, layout, rendering
from adaptive_gnn.reporting.counts import Counts, Row, Share, Tally
from adaptive_gnn.reporting.places import Place

Shares = dict[Row, dict[Place, Share]]
"""With the most frequent row first."""

_OPERATOR, _FALLBACK = ("operator", "schedule", "chosen_by"), ("where", "reason")


def _calls(shares: dict[Place, Share]) -> int:
    return sum(share.calls for share in shares.values())


def _shares(counts: Counts, width: int) -> Shares:
    merged: defaultdict[Row, Tally] = defaultdict(Tally)
    for row, tally in counts.copy().items():
        if tally.calls > 0:
            merged[(*row, "rule")[:width]].add(tally)
    rows = [(row, tally.shares()) for row, tally in merged.items()]
    return dict(sorted(rows, key=lambda item: -_calls(item[1])))


def take(
    operators: Counts, fallbacks: Counts, steps: Counts, skipped: dict[str, str], details: bool
) -> Report:
    tables = _shares(operators, 3), _shares(fallbacks, 2), _shares(steps, 2)
    return Report(*tables, skipped, details)


def _totals(table: Shares, keys: tuple[str, ...]) -> list[dict[str, Any]]:
    return [
        {**dict(zip(keys, row, strict=True)), "calls": _calls(shares)}
        for row, shares in table.items()
    ]


def _by_place(table: Shares, keys: tuple[str, ...]) -> defaultdict[Place, list[dict[str, Any]]]:
    found = defaultdict(list)
    for row, shares in table.items():
        names: dict[str, Any] = dict(zip(keys, row, strict=True))
        for place, (calls, is_exact) in shares.items():
            found[place].append({**names, "calls": calls, "exact": is_exact})
    return found


def _order(place: Place) -> tuple[Any, ...]:
    path = [name.zfill(9) if name.isdigit() else name for name in place.module.split(".")]
    return place.is_backward, not place.kind, place.model, path, place.kind, place.file, place.line


@dataclass(frozen=True, repr=False)
class Report:
    """A snapshot of the counts, which prints as tables, and displays as such in a notebook."""

    _operators: Shares
    _fallbacks: Shares
    _steps: Shares
    _skipped: dict[str, str]
    _shows_details: bool

    @property
    def accelerated(self) -> int:
        """Operator calls, forward and backward, that ran on our kernels."""
        return sum(map(_calls, self._operators.values()))

    @property
    def fallbacks(self) -> int:
        """Calls that ran as stock, or whose messages were built in full."""
        return sum(map(_calls, self._fallbacks.values()))

    @property
    def replayed(self) -> int:
        """Calls of a step that ran as a CUDA graph. Their operators count as if run one by one."""
        rows = self._steps.items()
        return sum(_calls(shares) for (_, how), shares in rows if how in ("captured", "replayed"))

    def to_dict(self) -> dict[str, Any]:
        """``steps`` is there once a step that :func:`replay` wraps has been called, and
        ``skipped_seams`` if the patch has left a part of PyG or DGL alone. The numbers in
        ``modules`` are estimates, unless they are marked ``exact``."""
        skipped = [{"seam": seam, "reason": reason} for seam, reason in self._skipped.items()]
        steps = _totals(self._steps, ("step", "how"))
        return {
            "accelerated": self.accelerated,
            "fallbacks": self.fallbacks,
            "operators": _totals(self._operators, _OPERATOR),
            "fallback_reasons": _totals(self._fallbacks, _FALLBACK),
            "modules": list(self._modules()),
            **({"steps": steps} if steps else {}),
            **({"skipped_seams": skipped} if skipped else {}),
        }

    def _modules(self) -> Iterator[dict[str, Any]]:
        operators = _by_place(self._operators, _OPERATOR)
        fallbacks = _by_place(self._fallbacks, _FALLBACK)
        # A call that was not looked at may belong to any module.
        rows = [*operators.values(), *fallbacks.values()]
        is_exact = all(row["exact"] for own in rows for row in own)
        for place in sorted({*operators, *fallbacks}, key=_order):
            ours, stock = operators[place], fallbacks[place]
            for row in stock:
                found = advice.on(row["where"], row["reason"])
                row.update(advice=found.remedy, actionable=found.is_actionable)
            yield {
                "model": place.model,
                "module": place.module,
                "class": place.kind,
                "file": place.file,
                "line": place.line,
                "backward": place.is_backward,
                "accelerated": sum(row["calls"] for row in ours),
                "fallbacks": sum(row["calls"] for row in stock),
                "exact": is_exact,
                "operators": ours,
                "fallback_reasons": stock,
            }

    def __repr__(self) -> str:
        return rendering.text(layout.page(self.to_dict(), self._shows_details))

    def _repr_html_(self) -> str:
        return rendering.html(layout.page(self.to_dict(), self._shows_details))
