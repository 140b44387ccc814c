"""Tells titles and the header from the data, and knows what columns are usually called."""

from __future__ import annotations

import re

from adaptive_gnn.storage.readers.fields import is_number
from adaptive_gnn.storage.readers.options import Options
from adaptive_gnn.storage.readers.sources import InputError, shown

_MOST_TITLES = 30
_MANY_FRACTIONS = 20
_SUFFIX = "(node|vertex)?(id|name|index)?"
_STEM = "(node|vertex|id|nodeid|user|userid|protein|gene|txid|numericid|v|n)"
_SOURCE = re.compile(f"(source|src|from|origin|start|head|sender|u){_SUFFIX}|{_STEM}[1a]")
_TARGET = re.compile(
    f"(target|tgt|dst|dest|destination|to|end|tail|receiver|recipient|v){_SUFFIX}|{_STEM}[2b]"
)
_INDEX = re.compile("index|indexlevel0|unnamed0|")
_KEY = re.compile(f"(node|vertex)(id|name|index|idx)?|id|nid|name|key|{_INDEX.pattern}")
_PLACEHOLDER = re.compile(rf"(v|x|c|f|col|column|field|var)?\d+|{_INDEX.pattern}")
_LABEL = re.compile(r"(node|ml|true|class|target)?(labels?|class(es)?|targets?)(id|idx|index|\d+)?")
_GOODS = re.compile(f"(item|movie|product|book|song|track|artist|tag|business|game|video){_SUFFIX}")
_AS_OFTEN_TIMES = re.compile("start|end")
_LIST = re.compile(r"\[\s*[-+.\d]")
_MISSING = re.compile(r"|-|\?|na|n/a|nan|null|none|[-+]?inf(inity)?|#.*", re.IGNORECASE)


def _named(pattern: re.Pattern[str], names: list[str]) -> list[int]:
    plain = (re.sub(r"[\W_]", "", name.lower()) for name in names)
    return [index for index, name in enumerate(plain) if pattern.fullmatch(name)]


def endpoint_columns(names: list[str]) -> list[int] | None:
    """The source's and the destination's, where the names leave no doubt."""
    sources, targets = _named(_SOURCE, names), _named(_TARGET, names)
    if max(_named(_AS_OFTEN_TIMES, names), default=0) > 2:
        return None
    return sources + targets if len(sources) == len(targets) == 1 else None


def label_columns(names: list[str]) -> list[int]:
    """The columns named like labels. ``y`` is not among them, since it is as often a coordinate."""
    return _named(_LABEL, names)


def are_goods(name: str) -> bool:
    """Whether it names what users rate or buy."""
    return bool(_named(_GOODS, [name]))


def count_columns(row: list[str]) -> bool:
    """Whether it is 0, 1, 2 ..., perhaps before a delimiter that ends the line."""
    cells = row[:-1] if row[-1:] == [""] else row
    return bool(cells) and cells == [str(number) for number in range(len(cells))]


def are_placeholders(names: list[str]) -> bool:
    """Whether a program made them up, as 0, 1, 2 or V1, V2, V3, perhaps beside an index."""
    return len(_named(_PLACEHOLDER, names)) == len(names)


def _is_numbered_frame(names: list[str]) -> bool:
    """Whether it is how pandas heads columns without names, after its index."""
    return is_index(names[0]) and len(names) > 2 and count_columns(names[1:])


def _is_numbered_header(rows: list[list[str]], role: str) -> bool:
    """Whether a first row of 0, 1, 2 ... is written unlike all the cells of one of its columns."""
    if len(rows) < 3 or not count_columns(rows[0]):
        return False
    for cells in zip(*rows[1:], strict=False):
        if not any(is_number(cell) or _MISSING.fullmatch(cell) for cell in cells):
            return True
        keeps_points = len(cells) > _MANY_FRACTIONS or any(cell.endswith(".0") for cell in cells)
        if role == "edges" and keeps_points and all("." in cell for cell in cells):
            return True
    return False


def is_index(name: str) -> bool:
    return bool(_named(_INDEX, [name]))


def key_columns(names: list[str]) -> list[int]:
    """The columns named like node ids, or like a data frame's index, which has no name in CSV."""
    return [index for index in _named(_KEY, names) if names[index] or index == 0]


def find_header(
    rows: list[list[str]], numbers: list[int], width: int, source: str, options: Options
) -> int | None:
    """The position of the header among the first rows. Whatever is above it is a title."""
    if options.header is not None:
        return 0 if options.header else None
    if _is_numbered_header(rows, options.role):
        return 0

    def is_value(cell: str) -> bool:
        return is_number(cell) or (options.role != "edges" and bool(_LIST.match(cell)))

    full = [row for row in rows if len(row) == width]
    later = full[max(1, len(full) // 2) :]
    numeric = [i for i in range(width) if 2 * sum(is_value(row[i]) for row in later) > len(later)]
    if options.role == "edges" and options.ids:
        ends = next(filter(None, map(endpoint_columns, full[:_MOST_TITLES])), [0, 1])
        numeric = [column for column in numeric if column not in ends]

    def doubt(index: int, what: str, hint: str) -> InputError:
        text = shown(" ".join(rows[index]))
        return InputError(f"{source}, line {numbers[index]}: {text} {what}; {hint}")

    def is_known(row: list[str]) -> bool:
        if options.role != "edges":
            is_label = row[-1].lower() in ("label", "class") and not numeric
            is_once = sum(other[-1] == row[-1] for other in full) == 1
            return (bool(key_columns(row)) and any(row[1:])) or (is_label and is_once)
        if _is_numbered_frame(row):
            return True
        named = endpoint_columns(row)
        # Among the nodes v1, v2, v3 ... the row v1,v2 is an edge.
        return (
            bool(named) and not any(map(is_number, row)) and not _is_one_of_a_series(row[0], full)
        )

    def is_wordy(row: list[str]) -> bool:
        cells = [row[i] for i in numeric]
        return not any(map(is_value, cells)) and not all(map(_MISSING.fullmatch, cells))

    candidates: list[int] = []
    for index, row in enumerate(rows[:_MOST_TITLES]):
        settled = candidates and is_known(rows[candidates[-1]])
        if len(row) == width and (is_wordy(row) or (not settled and is_known(row))):
            candidates.append(index)
            continue
        is_data = is_number(row[0]) or (len(row) == width and all(row[:2]))
        if settled or is_data or (candidates and len(row) != width):
            break
    either = options.hint("header", "yes", "no")
    if not candidates:
        if options.role == "edges" and _could_be_header(rows, numeric):
            raise doubt(0, "could be a header or an edge", either)
        return None
    header = candidates[-1]
    if len(candidates) > 1 and not is_known(rows[header]):
        hint = f"remove it, or if it is data {options.hint('header', 'yes')}"
        raise doubt(header, "looks like a second row of headings", hint)
    if options.role == "edges" and not {0, 1} <= set(numeric):
        named = endpoint_columns(rows[header]) or [0, 1][:width]
        nodes = {row[i] for row in full if row != rows[header] for i in named}
        if any(rows[header][i] in nodes for i in named):
            raise doubt(header, "could be a header or an edge", either)
    return header


def _is_one_of_a_series(name: str, rows: list[list[str]]) -> bool:
    stem = name.rstrip("0123456789")
    return stem != name and sum(row[0].rstrip("0123456789") == stem for row in rows) > 1


def _could_be_header(rows: list[list[str]], numeric: list[int]) -> bool:
    """Whether a first row of names is in doubt, since no later row has its nodes."""
    first = rows[0][:2]
    if len(first) == 2 and all(map(str.isdecimal, first)) and len(rows) > 1:
        return not any(is_number(cell) for row in rows[1:] for cell in row[:2])
    if _is_one_of_a_series(first[0], rows) and _is_one_of_a_series(
        first[-1], [r[1:] or r for r in rows]
    ):
        return False
    if numeric or any(map(is_number, rows[0])) or len(set(first)) < 2:
        return False
    return not any(cell in first for row in rows[1:] for cell in row[:2])
