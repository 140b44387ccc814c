"""A result for the terminal."""

from __future__ import annotations

from adaptive_gnn.tables import format_table, printable
from adaptive_gnn.tools.comparing import wording
from adaptive_gnn.tools.comparing.result import Result
from adaptive_gnn.tools.comparing.wording import Row

_MOST_MODULES = 30


def _table(rows: list[Row], left: int = 1) -> list[str]:
    cells = [{heading: printable(cell) for heading, cell in row.items()} for row in rows]
    return format_table(cells, left).splitlines() if rows else []


def _modules(result: Result) -> list[str]:
    rows = [
        wording.module_cells(row, result) | {"Module": "  " * depth + row.name}
        for row, depth in wording.module_tree(result, _MOST_MODULES)
    ]
    hidden = len(result.modules) - len(rows)
    more = [f"... and {hidden} quicker ones, which --json and --html list"] if hidden else []
    return [*_table(rows, left=2), *more, wording.module_legend(result)] if rows else []


def as_text(result: Result) -> str:
    advice = [
        f"{number}. {f'{item.location}: ' if item.location else ''}{wording.advice(item)}"
        for number, item in enumerate(result.advice, 1)
    ]
    paragraphs = [
        [wording.speed(result), wording.agreement(result), *wording.caveats(result)],
        _modules(result),
        _table(wording.step_rows(result)),
        _table(wording.run_rows(result)),
        ["What could gain most:", *advice] if advice else [],
        [f"note: {note}" for note in result.notes],
    ]
    return "\n\n".join("\n".join(map(printable, lines)) for lines in paragraphs if lines)
