"""Writes the report's page for a terminal or a notebook. Whatever it holds stays text in both."""

from __future__ import annotations

import textwrap
from html import escape

from adaptive_gnn.reporting.layout import Note, Page, Table
from adaptive_gnn.tables import format_table, headings_of, printable

_WIDTH = 100
_NO_MATHS = "tex2jax_ignore mathjax_ignore"
"""Or Jupyter typesets what lies between two dollar signs."""
_NAMES = ("Module", "Line", "Operator", "Schedule", "Step", "Not patched")
_AS_CODE = "font-family: monospace; white-space: nowrap"


def _heading(note: Note) -> str:
    return f"{note.mark} {note.advice.reason} ({note.calls})"


def _text_table(table: Table) -> str:
    rows = [{key: printable(value) for key, value in row.items()} for row in table.rows]
    return format_table(rows, right=table.numbers) if rows else ""


def _text_note(note: Note) -> str:
    indent = " " * (len(note.mark) + 1)
    remedy = textwrap.wrap(printable(note.advice.remedy), _WIDTH - len(indent))
    return f"\n{indent}".join([printable(_heading(note)), *remedy])


def text(page: Page) -> str:
    remarks = page.remarks
    if page.details.rows and not page.shows_details:
        remarks = [*remarks, "report(details=True) adds formulas and schedules."]
    parts = [
        page.headline,
        _text_table(page.modules),
        "\n".join(map(_text_note, page.notes)),
        *map(_text_table, page.others),
        _text_table(page.details) if page.shows_details else "",
        "\n".join(remarks),
    ]
    return "\n\n".join(filter(None, parts))


def _element(tag: str, value: str, style: str) -> str:
    """The only way by which the page's words get into the markup."""
    return f'<{tag} style="{style}">{escape(printable(value))}</{tag}>'


def _html_table(table: Table) -> str:
    if not table.rows:
        return ""
    aligned = {
        heading: f"text-align: {'right' if heading in table.numbers else 'left'}"
        for heading in headings_of(table.rows)
    }
    styles = {h: f"{a}; {_AS_CODE}" if h in _NAMES else a for h, a in aligned.items()}
    head = "".join(_element("th", heading, style) for heading, style in aligned.items())
    rows = ["".join(_element("td", row[h], s) for h, s in styles.items()) for row in table.rows]
    body = "".join(f"<tr>{row}</tr>" for row in rows)
    style = "margin: 0.5em 0; table-layout: auto"
    return f'<table style="{style}"><thead><tr>{head}</tr></thead><tbody>{body}</tbody></table>'


def _html_note(note: Note) -> str:
    weight = "bold" if note.advice.is_actionable else "normal"
    heading = _element("div", _heading(note), f"font-weight: {weight}")
    return heading + _element("div", note.advice.remedy, "margin: 0 0 0.5em 1.6em")


def html(page: Page) -> str:
    """It sets no colour, and so suits a light and a dark theme."""
    details = _html_table(page.details)
    summary = _element("summary", "Formulas and schedules", "cursor: pointer; margin: 0.5em 0")
    parts = [
        _element("div", page.headline, "font-weight: bold"),
        _html_table(page.modules),
        *map(_html_note, page.notes),
        *map(_html_table, page.others),
        details and f"<details{' open' * page.shows_details}>{summary}{details}</details>",
        *(_element("div", remark, "opacity: 0.7; font-size: 90%") for remark in page.remarks),
    ]
    return f'<div class="{_NO_MATHS}">{"".join(parts)}</div>'
