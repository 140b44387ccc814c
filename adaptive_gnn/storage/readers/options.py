"""The options that settle how a file is read, such as ``edges.header=no``."""

from __future__ import annotations

import codecs
import io
import re
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field, fields, replace
from typing import Any

from adaptive_gnn.storage.readers.sources import InputError

_VALUES = "features", "labels"
ROLES = "edges", *_VALUES
_DTYPES = "float16", "float32", "float64", "int64"
_OF_ONE_ROLE = {"columns", "dtype", "classes", "missing", "fill"}
DELIMITERS = {"tab": "\t", "semicolon": ";", "bar": "|", "comma": ",", "space": " "}


def _one_of(*plain: object, **named: object) -> Callable[[Any], Any]:
    choices = {str(value): value for value in plain} | named

    def parse(value: Any) -> Any:
        if str(value).lower() in choices:
            return choices[str(value).lower()]
        if value in choices.values():
            return value
        raise ValueError(f"expected {' or '.join(choices)}")

    return parse


def _encoding(value: Any) -> str:
    try:
        io.TextIOWrapper(io.BytesIO(), str(value))
    except LookupError:
        raise ValueError("expected a text encoding such as cp1252") from None
    return codecs.lookup(str(value)).name


def _count(value: Any) -> int:
    if not str(value).isdecimal():
        raise ValueError("expected a whole number")
    return int(value)


def _integer(value: Any) -> int:
    if not re.fullmatch(r"-?\d{1,18}", str(value)):
        raise ValueError("expected an integer")
    return int(value)


def _columns(value: Any) -> tuple[str, ...]:
    listed = value if isinstance(value, list | tuple) else str(value).split(",")
    if not listed:
        raise ValueError("expected the names or numbers of columns")
    return tuple(str(column).strip() for column in listed)


def _option(parse: Callable[[Any], Any], *roles: str) -> Any:
    """A field that these roles have, or all, and what makes its value from the user's."""
    return field(default=None, metadata=dict.fromkeys(roles or ROLES, parse))


@dataclass(frozen=True)
class Options:
    """How to read one input. None leaves the choice to the reader."""

    role: str
    encoding: str | None = _option(_encoding)
    delimiter: str | None = _option(_one_of(**DELIMITERS))
    skip_rows: int | None = _option(_count)
    comments: bool | None = _option(_one_of(yes=True, no=False))
    header: bool | None = _option(_one_of(yes=True, no=False))
    columns: tuple[str, ...] | None = _option(_columns)
    ids: str | None = _option(_one_of("text"))
    format: str | None = _option(_one_of("adjacency"), "edges")
    first_id: int | None = _option(_one_of(0, 1), "edges")
    kinds: str | None = _option(_one_of("one", "two", **{"1": "one", "2": "two"}), "edges")
    key: str | None = _option(str, *_VALUES)
    decimal: str | None = _option(_one_of(point=".", comma=","), *_VALUES)
    dtype: str | None = field(
        default=None,
        metadata={"features": _one_of("bfloat16", *_DTYPES), "labels": _one_of(*_DTYPES)},
    )
    classes: bool | None = _option(_one_of(yes=True, no=False), "labels")
    missing: str | None = _option(str, "labels")
    fill: int | None = _option(_integer, "labels")

    @property
    def blanks(self) -> list[str]:
        """The cells that stand for no label."""
        return ["", self.missing or ""] if self.role == "labels" else []

    @property
    def by_position(self) -> bool:
        return self.key is not None and self.key.lower() == "none"

    def hint(self, name: str, *values: str) -> str:
        return "set the option " + " or ".join(f"{self.role}.{name}={value}" for value in values)

    @property
    def adjacency_hint(self) -> str:
        return "if it is an adjacency list, " + self.hint("format", "adjacency")

    def sharing_a_file_with(self, other: Options) -> Options:
        """Fills in the other role's options, so that how a file is read is said only once."""
        unset = {name for name, value in vars(self).items() if value is None} - _OF_ONE_ROLE
        return replace(self, **{name: getattr(other, name) for name in unset})

    def allow_only(self, source: str, *names: str) -> None:
        for name, value in vars(self).items():
            if value is not None and name not in ("role", *names):
                raise InputError(f"the option {self.role}.{name} does not apply to {source}")


def parse_options(given: Mapping[str, object]) -> dict[str, Options]:
    """The options of each role."""
    parsed = {role: Options(role) for role in ROLES}
    for full_name, value in given.items():
        role, _, name = str(full_name).partition(".")
        if role not in ROLES:
            raise InputError(
                f"the option {full_name!r} must begin with edges., features. or labels."
            )
        parsers = {f.name: f.metadata[role] for f in fields(Options) if role in f.metadata}
        if name not in parsers:
            raise InputError(f"there is no option {full_name!r}; {role} has {', '.join(parsers)}")
        try:
            parsed[role] = replace(parsed[role], **{name: parsers[name](value)})
        except ValueError as error:
            raise InputError(f"the option {full_name}: {error}, got {value!r}") from None
    return parsed
