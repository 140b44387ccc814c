"""Lays out the tables of the report, the commands and the benchmarks."""

from __future__ import annotations

from collections.abc import Collection, Mapping, Sequence


def printable(text: str) -> str:
    """The user's names and messages may hold line breaks or a terminal's escape codes."""
    return "".join(c if c.isprintable() else ascii(c)[1:-1] for c in text)


def headings_of(rows: Sequence[Mapping[str, str]]) -> list[str]:
    """The rows' keys. A column that is empty throughout is left out."""
    keys = dict.fromkeys(key for row in rows for key in row)
    return [key for key in keys if any(row.get(key) for row in rows)]


def format_table(
    rows: Sequence[Mapping[str, str]],
    left: int = 1,
    markdown: bool = False,
    right: Collection[str] | None = None,
) -> str:
    """A table under :func:`headings_of` the rows.

    In plain text the columns named in ``right`` are aligned right, or else all but the first
    ``left``.
    """
    headings = headings_of(rows)
    right = headings[left:] if right is None else right
    lines = [headings, *([row.get(heading, "") for heading in headings] for row in rows)]
    if markdown:
        lines.insert(1, ["---"] * len(headings))
        return "\n".join(f"| {' | '.join(line)} |" for line in lines)
    widths = [max(map(len, column)) for column in zip(*lines, strict=True)]
    forms = [f"{'>' if h in right else '<'}{w}" for h, w in zip(headings, widths, strict=True)]
    return "\n".join("  ".join(map(format, line, forms)).rstrip() for line in lines)
