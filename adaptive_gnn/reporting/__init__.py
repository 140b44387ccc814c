"""Counts what ran on our kernels and what did not, and enforces strict mode."""

from __future__ import annotations

from adaptive_gnn.reporting.counts import Counts, repeats
from adaptive_gnn.reporting.snapshot import Report, take
from cupy_kernels.errors import Unsupported as Unsupported

Unsupported.__module__ = "adaptive_gnn"  # for tracebacks

operator_calls = Counts()
"""By operator, schedule and who chose that. A row without the last was chosen by a rule."""
fallback_calls = Counts()
"""By what was called, and the reason, which needs an entry in :mod:`.advice`."""
step_calls = Counts()
"""By wrapped step, and how it ran."""
skipped_seams: dict[str, dict[str, str]] = {}
"""By framework: what the last ``patch()`` left alone, and why. It is no count, and is not reset."""
strict = False


def fall_back(where: str, reason: str) -> None:
    """Notes that the caller is about to run stock code; raises instead in strict mode."""
    if strict:
        raise Unsupported(f"{where}: {reason} (without strict=True this runs as stock)")
    fallback_calls[where, reason] += 1


def trim() -> None:
    """Bounds the tables, which a stream of new operators would make long."""
    operator_calls.trim()
    fallback_calls.trim()


def report(*, details: bool = False) -> Report:
    """What ran on our kernels since :func:`reset_report`, what did not, and what to do about it.

    Print it, or end a notebook's cell with it.

    Args:
        details: also show each operator's formula and schedule, and who chose that, and give
            every module a row of its own.
    """
    if not isinstance(details, bool):
        raise TypeError(f"details must be True or False, got {details!r}")
    skipped = {
        f"{framework}: {seam}": reason
        for framework, seams in skipped_seams.copy().items()
        for seam, reason in seams.items()
    }
    repeats.settle()
    return take(operator_calls, fallback_calls, step_calls, skipped, details)


def reset_report() -> None:
    """Sets all counts to zero."""
    repeats.clear()
    for counts in (operator_calls, fallback_calls, step_calls):
        for row in list(counts):
            counts.remove(row)
