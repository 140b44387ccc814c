"""Keeps user 1 and movie 1 apart, where the two columns of a table count different things."""

from __future__ import annotations

import re
from collections.abc import Iterable, Iterator, Sequence
from itertools import cycle

import numpy as np

from adaptive_gnn.storage.readers import headers
from adaptive_gnn.storage.readers.fields import is_number
from adaptive_gnn.storage.readers.sources import Ids, KindCheck
from adaptive_gnn.storage.readers.tables import Table

_WORD = re.compile(r"[A-Z]?[^\W\d_A-Z]+|[A-Z]+(?![a-z])")
# These say which end of an edge a column is, or that it holds ids, and not what the ids are of.
_END = (
    "source|src|from|origin|orig|start|head|sender|subject|subj|left|lhs|first|winner|home|row|"
    "target|tgt|trg|dst|destination|dest|to|end|tail|receiver|recipient|object|obj|right|rhs|"
    "second|loser|away|column|col|node|vertex|index|idx|id|name|key|number|init|term|"
    "in|out|pre|post|one|two|departure|arrival|pickup|dropoff|ego|alter"
)
_NO_KIND = re.compile(f"^({_END})+|({_END}|er|or|ee|ed|ing)+$")
# One of these is of the same kind as whatever it stands beside.
_RELATIVE = re.compile(
    "friend|follow|neighbo|adjacent|parent|child|cit(ed|ing|ation)|referenc|manager|supervisor|"
    "peer|partner|contact|other|similar|related|linked|next|prev|successor|predecessor|"
    r"coauthor|nbr|\bref(_?id)?$"
)
_RATINGS = {halves / 2 for halves in range(1, 11)}
_UNIX_TIMES = 5e8


def _kind(name: str) -> str:
    words = (word.lower() for word in _WORD.findall(name))
    return "".join(_NO_KIND.sub("", word) for word in words if len(word) > 1)


def _names_differ(names: list[str]) -> bool:
    if any(_RELATIVE.search(name.lower()) for name in names):
        return False
    initials = [re.sub(r"[\W_]|id$", "", name.lower()) for name in names]
    return _kind(names[0]) != _kind(names[1]) or sorted(initials) == ["i", "u"]


def _names(table: Table, columns: Sequence[int]) -> list[str] | None:
    if headers.are_placeholders(table.header):
        return None
    names = [table.header[column] for column in columns]
    return names if all(names) else None


def _values(table: Table, column: int) -> set[float]:
    cells = [row[column].replace(",", ".") for row in table.sample if column < table.width]
    return set(map(float, cells)) if all(re.fullmatch(r"\d+(\.\d*)?", c) for c in cells) else set()


def kind_check(table: Table, columns: Sequence[int]) -> KindCheck | None:
    """What refuses the table once its nodes are known, if its columns may be of two kinds."""
    numbered = all(any(map(is_number, table.sampled(column))) for column in columns)
    rated = False
    if names := _names(table, columns):
        if set(columns) == set(headers.endpoint_columns(table.header) or ()):
            return None
        goods = any(map(headers.are_goods, names))
        if not _names_differ(names) or not (numbered or goods):
            return None
        why, fewest = "they are named for different things", 0
    elif numbered:
        third, fourth = (_values(table, max(columns) + step) for step in (1, 2))
        rated = len(third) > 1 and third <= _RATINGS and max(third) >= 3
        if rated and min(fourth, default=0) > _UNIX_TIMES:
            why, fewest = "ratings and times follow them, as they follow users and items", 0
        else:
            why, fewest = "each counts from the start, as users and items do", 3 if rated else 10
    else:
        return None

    def check(ends: Iterable[np.ndarray], count: int) -> None:
        is_source, is_destination = np.zeros((2, count), bool)
        loops = 0
        for ids in ends:
            is_source[ids[::2]] = is_destination[ids[1::2]] = True
            loops += int(np.count_nonzero(ids[::2] == ids[1::2]))
        used = is_source | is_destination
        shared = np.count_nonzero(is_source & is_destination)
        if shared and (not fewest or _count_apart(is_source[used], is_destination[used], fewest)):
            reason = why
        elif rated and 0 < loops != np.count_nonzero(used):
            # User 7 may well rate item 7. A graph has no self loops as a rule, or else all.
            reason = "ratings follow them, some rows have one id twice"
        else:
            return
        first, second = (table.titles([column]) for column in columns)
        raise table.fault(
            f"the columns {first} and {second} could be two kinds of node, since {reason}, and "
            f"{shared:,} of the ids are in both; if an id is the same node in either column, "
            f"{table.options.hint('kinds', 'one')}, or else edges.kinds=two"
        )

    return check


def _count_apart(is_source: np.ndarray, is_destination: np.ndarray, fewest: int) -> bool:
    """Whether one column is just the first so many ids, and the other has those and many more."""
    narrow, wide = sorted((is_source, is_destination), key=np.count_nonzero)
    count = np.count_nonzero(narrow)
    is_start = fewest <= count <= 0.75 * len(wide) and narrow[:count].all()
    return bool(is_start and wide[0] and wide[:count].mean() > 0.5)


def kept_apart(table: Table, columns: Sequence[int], pieces: Iterator[Ids]) -> Iterator[Ids]:
    """Each id as a name that begins with its column's, such as ``movieId:1``."""
    names = _names(table, columns)
    kinds = names if names and names[0] != names[1] else ["source", "destination"]
    for ids in pieces:
        cells = ids.decode().split("\0") if isinstance(ids, bytes) else ids.tolist()
        yield "\0".join(map("{}:{}".format, cycle(kinds), cells)).encode()
