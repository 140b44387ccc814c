"""Lays out the tables of the report, the commands and the benchmarks."""

from __future__ import annotations

from collections.abc import Mapping, Sequence


def format_table(rows: Sequence[Mapping[str, str]], left: int = 1, markdown: bool = False) -> str:
    """A table whose headings are the rows' keys. A column that is empty throughout is left out.

    In plain text the first ``left`` columns are aligned left, and the rest right.
    """
    keys = dict.fromkeys(key for row in rows for key in row)
    headings = [key for key in keys if any(row.get(key) for row in rows)]
    lines = [headings, *([row.get(heading, "") for heading in headings] for row in rows)]
    if markdown:
        lines.insert(1, ["---"] * len(headings))
        return "\n".join(f"| {' | '.join(line)} |" for line in lines)
    widths = [max(map(len, column)) for column in zip(*lines, strict=True)]
    forms = [f"{'<' if i < left else '>'}{width}" for i, width in enumerate(widths)]
    return "\n".join("  ".join(map(format, line, forms)).rstrip() for line in lines)
