"""The text format of all that the selector stores: a checksum and one JSON value on each line."""

from __future__ import annotations

import json
import os
import weakref
from pathlib import Path
from typing import Any

import xxhash

_CHECKSUM_DIGITS = 16
_BYTE_ORDER_MARK = b"\xef\xbb\xbf"
_to_json = json.JSONEncoder(separators=(",", ":"), allow_nan=False).encode


def encode(value: Any) -> bytes:
    text = _to_json(value).encode()
    return b"%s %s\n" % (xxhash.xxh3_64_hexdigest(text).encode(), text)


def checksum(line: bytes) -> str:
    """The one that the line states."""
    return line.removeprefix(_BYTE_ORDER_MARK).lstrip()[:_CHECKSUM_DIGITS].decode("latin-1")


def decode(line: bytes) -> Any:
    """Raises ``ValueError`` unless the line is whole."""
    text = line.removeprefix(_BYTE_ORDER_MARK).strip()[_CHECKSUM_DIGITS + 1 :]
    if checksum(line) != xxhash.xxh3_64_hexdigest(text):
        raise ValueError("a checksum does not match")
    return json.loads(text)


def decode_all(text: bytes) -> tuple[list[Any], int]:
    """The values of the whole lines, and the number of damaged ones."""
    values, damaged = [], 0
    for line in filter(bytes.strip, text.splitlines()):
        try:
            values.append(decode(line))
        except ValueError:
            damaged += 1
    return values, damaged


class Log:
    """A file that several processes may add lines to."""

    def __init__(self, path: Path) -> None:
        path.parent.mkdir(parents=True, exist_ok=True)
        self._file = os.open(path, os.O_WRONLY | os.O_APPEND | os.O_CREAT, 0o666)
        weakref.finalize(self, os.close, self._file).atexit = False

    def append(self, value: Any) -> None:
        """In one write, and on a line of its own even if a process was killed in the last."""
        rest = b"\n" + encode(value)[:-1]
        while rest:
            rest = rest[os.write(self._file, rest) :]
