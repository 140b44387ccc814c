"""The names that a piece of the user's code can look up, as its bytecode tells."""

from __future__ import annotations

import dis
import re
from functools import lru_cache
from types import CodeType
from typing import NamedTuple

_USES_OF_GLOBALS = (
    "LOAD_GLOBAL",
    "STORE_GLOBAL",
    "DELETE_GLOBAL",
    "LOAD_NAME",
    "LOAD_FROM_DICT_OR_GLOBALS",
)
_BY_NAME = frozenset(("getattr", "hasattr", "setattr", "delattr"))
_REFLECTION = frozenset(
    (
        *("vars", "dir", "__dict__", "__getattribute__", "__getattr__", "__setattr__"),
        *("attrgetter", "methodcaller", "asdict", "astuple", "getmembers", "getattr_static"),
    )
)
_FIELD = re.compile(r"\{[^{}]*?\.([\w.]+)")
"""As in ``"{0.scale}".format(settings)``."""


class Mentions(NamedTuple):
    names: frozenset[str]
    globals: tuple[str, ...]
    """The names that are used as globals: ``optimizer.step`` does not name a loop's ``step``."""
    imports: tuple[str, ...]
    computes_attributes: bool
    computes_globals: bool


def names_in(code: CodeType) -> frozenset[str]:
    return frozenset((*code.co_names, *(c for c in code.co_consts if type(c) is str)))


def in_template(text: str) -> list[str]:
    """The attributes that ``text.format`` reads."""
    return [part for path in _FIELD.findall(text) for part in path.split(".")]


@lru_cache(maxsize=1024)
def of(code: CodeType) -> Mentions:
    steps = [step for step in dis.get_instructions(code) if step.opname != "PUSH_NULL"]
    names = names_in(code)
    computes = any(
        step.opname.startswith("LOAD_") and step.argval in _BY_NAME and not _is_literal(steps, i)
        for i, step in enumerate(steps)
        if type(step.argval) is str
    )
    return Mentions(
        names.union(*map(in_template, names)),
        tuple(step.argval for step in steps if step.opname in _USES_OF_GLOBALS),
        tuple(step.argval for step in steps if step.opname == "IMPORT_NAME"),
        computes
        or any(step.opname == "MATCH_CLASS" for step in steps)
        or not _REFLECTION.isdisjoint(code.co_names),
        not {"globals", "__globals__"}.isdisjoint(code.co_names),
    )


def _is_literal(steps: list[dis.Instruction], start: int) -> bool:
    """Whether the call that begins here is like ``getattr(a.b, "name", default)``."""
    rest = [step for step in steps[start + 2 : start + 12] if step.opname != "LOAD_ATTR"]
    if len(rest) < 3 or not _is_load(steps[start + 1]):
        return False
    if rest[0].opname != "LOAD_CONST" or type(rest[0].argval) is not str:
        return False
    end, arguments = (rest[2], 3) if _is_load(rest[1]) else (rest[1], 2)
    return end.opname in ("PRECALL", "CALL", "CALL_FUNCTION") and end.arg == arguments


def _is_load(step: dis.Instruction) -> bool:
    """Whether it loads one value. From Python 3.13 on, some instructions load two."""
    return step.opname.startswith("LOAD_") and step.opname.count("LOAD") == 1
