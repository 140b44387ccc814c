"""The options that settle how a file is read, such as ``edges.header=no``."""

from __future__ import annotations

import codecs
import io
from collections.abc import Callable, Mapping
from dataclasses import dataclass, fields, replace
from typing import Any

from adaptive_gnn.storage.readers.sources import InputError

ROLES = ("edges", "features", "labels")
DELIMITERS = {"tab": "\t", "semicolon": ";", "bar": "|", "comma": ",", "space": " "}


@dataclass(frozen=True)
class Options:
    """For one input. None leaves the choice to the reader."""

    role: str
    encoding: str | None = None
    delimiter: str | None = None
    skip_rows: int | None = None
    comments: bool | None = None
    header: bool | None = None
    columns: tuple[str, ...] | None = None
    ids: str | None = None
    first_id: int | None = None
    kinds: str | None = None
    key: str | None = None
    decimal: str | None = None
    dtype: str | None = None

    @property
    def by_position(self) -> bool:
        return self.key is not None and self.key.lower() == "none"

    def hint(self, name: str, *values: str) -> str:
        return "set the option " + " or ".join(f"{self.role}.{name}={value}" for value in values)

    def sharing_a_file_with(self, other: Options) -> Options:
        """How a file is read need be said only once for its features and its labels."""
        unset = (f.name for f in fields(self) if getattr(self, f.name) is None)
        shared = {name: getattr(other, name) for name in unset if name not in ("columns", "dtype")}
        return replace(self, **shared)

    def allow_only(self, source: str, *names: str) -> None:
        for field in fields(self)[1:]:
            if getattr(self, field.name) is not None and field.name not in names:
                raise InputError(f"the option {self.role}.{field.name} does not apply to {source}")


def _one_of(choices: Mapping[str, Any]) -> Callable[[Any], Any]:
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


def _columns(value: Any) -> tuple[str, ...]:
    listed = value if isinstance(value, list | tuple) else str(value).split(",")
    if not listed:
        raise ValueError("expected the names or numbers of columns")
    return tuple(str(column).strip() for column in listed)


_yes_or_no = _one_of({"yes": True, "no": False})
_COMMON = {
    "encoding": _encoding,
    "delimiter": _one_of(DELIMITERS),
    "skip_rows": _count,
    "comments": _yes_or_no,
    "header": _yes_or_no,
    "columns": _columns,
    "ids": _one_of({"text": "text"}),
}
_FOR_EDGES = _COMMON | {
    "first_id": _one_of({"0": 0, "1": 1}),
    "kinds": _one_of({"one": "one", "two": "two", "1": "one", "2": "two"}),
}
_FOR_VALUES = _COMMON | {
    "key": str,
    "decimal": _one_of({"point": ".", "comma": ","}),
    "dtype": _one_of({name: name for name in ("float16", "float32", "float64", "int64")}),
}


def parse_options(given: Mapping[str, object]) -> dict[str, Options]:
    """The options of each role."""
    parsed = {role: Options(role) for role in ROLES}
    for full_name, value in given.items():
        role, _, name = str(full_name).partition(".")
        if role not in ROLES:
            raise InputError(
                f"the option {full_name!r} must begin with edges., features. or labels."
            )
        parsers: Mapping[str, Callable[[Any], Any]] = _FOR_EDGES if role == "edges" else _FOR_VALUES
        if name not in parsers:
            raise InputError(f"there is no option {full_name!r}; {role} has {', '.join(parsers)}")
        try:
            parsed[role] = replace(parsed[role], **{name: parsers[name](value)})
        except ValueError as error:
            raise InputError(f"the option {full_name}: {error}, got {value!r}") from None
    return parsed
