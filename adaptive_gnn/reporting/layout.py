"""Arranges the report's data for a reader: which tables, with which rows and words."""

from __future__ import annotations

import os
import re
import sys
from collections import Counter, defaultdict
from collections.abc import Iterable
from contextlib import suppress
from pathlib import Path
from typing import Any, NamedTuple

from adaptive_gnn.reporting import advice
from adaptive_gnn.reporting.advice import Advice

Data = dict[str, Any]

_MOST_ALIKE, _MOST_ROWS = 4, 30
_INDEX = re.compile(r"(?<![^.])\d+(?![^.])")


class Table(NamedTuple):
    rows: list[dict[str, str]]
    """By heading."""
    numbers: tuple[str, ...] = ("Calls",)
    """The headings of the columns that hold numbers."""


class Note(NamedTuple):
    mark: str
    calls: str
    advice: Advice


class Page(NamedTuple):
    headline: str
    modules: Table
    notes: list[Note]
    others: list[Table]
    details: Table
    shows_details: bool
    remarks: list[str]


def _count(calls: int, is_exact: bool) -> str:
    """An estimate has a tilde, and two digits."""
    if not calls:
        return ""
    return str(calls) if is_exact else f"~{round(calls, 2 - len(str(calls)))}"


def _file(path: str) -> str:
    """A notebook's cell by its number, and a file from the working folder or by its last parts."""
    with suppress(AttributeError, KeyError, TypeError):
        return str(sys.modules["IPython"].get_ipython().compile.format_code_name(path)[1])
    with suppress(OSError, ValueError):
        return str(Path(path).relative_to(os.getcwd()))
    parts = Path(path).parts
    return os.path.join("...", *parts[-2:]) if len(parts) > 3 else path


def _name(alike: list[Data], names_model: bool) -> str:
    first = alike[0]
    path, kind = first["module"], first["class"]
    if first["backward"]:
        return "(backward pass)"
    if not (path and kind):
        return str(path or kind or "(no module)")
    if len(alike) > 1:
        path, kind = _INDEX.sub("*", path), f"{len(alike)} x {kind}"
    return f"{first['model']}: {path} ({kind})" if names_model else f"{path} ({kind})"


def _where(alike: list[Data], names_model: bool) -> dict[str, str]:
    file, line = alike[0]["file"], alike[0]["line"]
    return {"Module": _name(alike, names_model), "Line": file and f"{_file(file)}:{line}"}


def _work(operator: str) -> str:
    """What an operator is for, without its formula."""
    if "attention(" in operator:
        return "attention"
    if " -> " in operator:
        return "edge values" if operator.endswith(" -> e") else "aggregation"
    return operator


def _works(module: Data) -> tuple[str, ...]:
    if module["backward"] and module["operators"]:
        return ("gradients",)
    return tuple(sorted({_work(row["operator"]) for row in module["operators"]}))


def _advice(row: Data) -> Advice:
    return advice.on(row["where"], row["reason"])


def _advised(module: Data) -> frozenset[Advice]:
    return frozenset(map(_advice, module["fallback_reasons"]))


def _folded(modules: list[Data]) -> list[list[Data]]:
    """Many numbered layers that fared alike share a row."""
    groups: defaultdict[Any, list[Data]] = defaultdict(list)
    for module in modules:
        same = [module[key] for key in ("model", "class", "file", "line", "backward")]
        pattern = _INDEX.sub("*", module["module"])
        groups[(pattern, *same, _works(module), _advised(module))].append(module)
    parts = [[g] if len(g) > _MOST_ALIKE else [[m] for m in g] for g in groups.values()]
    order = {id(module): i for i, module in enumerate(modules)}
    return sorted((row for part in parts for row in part), key=lambda row: order[id(row[0])])


def _foremost(rows: list[list[Data]]) -> list[list[Data]]:
    """In their order, the rows that the user can act on, and then the busiest."""

    def weight(i: int) -> tuple[bool, int]:
        calls = sum(module["accelerated"] + module["fallbacks"] for module in rows[i])
        return any(each.is_actionable for each in _advised(rows[i][0])), calls

    ranked = sorted(range(len(rows)), key=weight, reverse=True)
    return [rows[i] for i in sorted(ranked[:_MOST_ROWS])]


def _notes(fallbacks: list[Data]) -> list[Note]:
    calls: Counter[Advice] = Counter()
    for row in fallbacks:
        calls[_advice(row)] += row["calls"]
    ranked = sorted(calls, key=lambda each: (not each.is_actionable, -calls[each]))
    return [
        Note(f"[{number}]", f"{calls[each]} call{'s' * (calls[each] != 1)}", each)
        for number, each in enumerate(ranked, 1)
    ]


def _row(alike: list[Data], notes: list[Note], names_model: bool) -> dict[str, str]:
    advised, is_exact = _advised(alike[0]), alike[0]["exact"]
    own = [note for note in notes if note.advice in advised]
    return {
        **_where(alike, names_model),
        "Accelerated": _count(sum(module["accelerated"] for module in alike), is_exact),
        "What": ", ".join(_works(alike[0])),
        "Fell back": _count(sum(module["fallbacks"] for module in alike), is_exact),
        "Why": ", ".join(f"{note.mark} {_short(note.advice.reason)}" for note in own),
    }


def _short(reason: str) -> str:
    return reason if len(reason) <= 40 else f"{reason[:37].rpartition(' ')[0]} ..."


def _details(modules: list[Data], names_model: bool) -> Iterable[dict[str, str]]:
    for module in modules:
        where = _where([module], names_model)
        for row in module["operators"]:
            how = {"Schedule": row["schedule"], "Chosen by": row["chosen_by"]}
            yield {
                **where,
                "Operator": row["operator"],
                **how,
                "Calls": _count(row["calls"], row["exact"]),
            }
        for row in module["fallback_reasons"]:
            how = {"Schedule": f"stock: {_short(_advice(row).reason)}", "Chosen by": ""}
            yield {
                **where,
                "Operator": row["where"],
                **how,
                "Calls": _count(row["calls"], row["exact"]),
            }


def _headline(data: Data, notes: list[Note]) -> str:
    totals = f"adaptive-gnn: {data['accelerated']} calls accelerated, {data['fallbacks']} fell back"
    if not notes:
        return totals
    actionable = sum(row["calls"] for row in data["fallback_reasons"] if _advice(row).is_actionable)
    return f"{totals} ({f'{actionable} with a remedy' if actionable else 'nothing to do'})"


def _remarks(modules: list[Data], left_out: int) -> Iterable[str]:
    if not modules:
        yield "No graph operation was counted. Call patch() first, and then run the model."
        return
    if left_out:
        yield f"{left_out} more rows are left out. report(details=True) has them all."
    if not all(module["exact"] for module in modules):
        yield "~ is an estimate from a sample of the calls. The totals are exact."
    yield "These are calls, not time. `adaptive-gnn compare script.py` measures the gain."


def page(data: Data, shows_details: bool) -> Page:
    """``data`` is what ``Report.to_dict()`` gives."""
    modules, notes = data["modules"], _notes(data["fallback_reasons"])
    names_model = len({module["model"] for module in modules if module["module"]} - {""}) > 1
    rows = [[module] for module in modules] if shows_details else _folded(modules)
    shown = rows if shows_details else _foremost(rows)
    steps = [
        {"Step": row["step"], "How it ran": row["how"], "Calls": str(row["calls"])}
        for row in data.get("steps", ())
    ]
    skipped = [
        {"Not patched": row["seam"], "Reason": row["reason"]}
        for row in data.get("skipped_seams", ())
    ]
    return Page(
        _headline(data, notes),
        Table([_row(alike, notes, names_model) for alike in shown], ("Accelerated", "Fell back")),
        notes,
        [Table(steps), Table(skipped)],
        Table(list(_details(modules, names_model))),
        shows_details,
        list(_remarks(modules, len(rows) - len(shown))),
    )
