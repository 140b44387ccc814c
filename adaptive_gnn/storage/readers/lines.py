"""A text file, compressed or not, as batches of numbered lines."""

from __future__ import annotations

import gzip
import io
import json
import lzma
import re
import unicodedata
import zlib
from collections.abc import Callable, Iterator
from contextlib import contextmanager, nullcontext
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import xz
from xz.strategy import RollingBlockReadStrategy

from adaptive_gnn.storage.readers.options import Options
from adaptive_gnn.storage.readers.sources import InputError, refusing

LONGEST_LINE = 1 << 20
BATCH_CHARACTERS = 1 << 18

# By a file's first bytes. Python's own bz2 and lzma end without an error where a later stream
# begins badly, which would lose rows unseen.
_UNPACKERS: dict[bytes, Callable[[Any], Any]] = {
    rb"\x1f\x8b": gzip.open,
    rb"BZh\d(1AY&SY|\x17rE8P\x90)": lambda file: pa.input_stream(file, "bz2"),
    rb"\xfd7zXZ\0": lambda file: xz.open(file, block_read_strategy=RollingBlockReadStrategy(1)),
    rb"": nullcontext,
}
_DAMAGE = EOFError, OSError, UnicodeError, zlib.error, lzma.LZMAError, xz.XZError
# Control characters, a stray byte-order mark, and what undecodable bytes were turned into.
_NOT_TEXT = re.compile("[\0-\x08\x0e-\x1f\ufeff\udc80-\udcff]")


class Lines(NamedTuple):
    text: Any  # an Arrow array of strings
    numbers: np.ndarray

    def where(self, mask: np.ndarray) -> Lines:
        return self if mask.all() else Lines(self.text.filter(mask), self.numbers[mask])

    def matching(self, pattern: str) -> np.ndarray:
        return matches(self.text, pattern)


def matches(strings: Any, pattern: str) -> np.ndarray:
    return pc.match_substring_regex(strings, pattern).to_numpy(zero_copy_only=False)


@contextmanager
def _unpacked(path: Path) -> Iterator[Any]:
    with path.open("rb") as file, refusing(_DAMAGE, f"{path} is damaged or truncated"):
        unpack = next(use for magic, use in _UNPACKERS.items() if re.match(magic, file.peek()))
        with unpack(file) as binary:
            yield binary


def _blocks(path: Path, options: Options) -> Iterator[str]:
    with _unpacked(path) as binary:
        start = binary.read(512)
    if start[257:262] == b"ustar":
        raise InputError(f"{path} is a tar archive; unpack it and pass the file inside")
    encoding = options.encoding or json.detect_encoding(start)
    with _unpacked(path) as binary, io.TextIOWrapper(binary, encoding, "surrogateescape") as text:
        yield text.read(1).removeprefix("\ufeff")
        while block := text.read(BATCH_CHARACTERS):
            yield block


def read_lines(path: Path, options: Options) -> Iterator[Lines]:
    """The file's lines, whatever ends them. Accents are composed, so that equal names match."""
    number, rest = 1, ""
    for block in _blocks(path, options):
        if found := _NOT_TEXT.search(block):
            line = number + block.count("\n", 0, found.start())
            raise InputError(f"{path}, line {line}: {_why_not_text(found.group(), options)}")
        rest += block
        if len(rest) > LONGEST_LINE and rest.find("\n", 0, LONGEST_LINE + 1) < 0:
            raise InputError(
                f"{path}, line {number}: longer than the limit of {LONGEST_LINE:,} characters"
            )
        whole, newline, rest = rest.rpartition("\n")
        if newline:
            lines = _split(whole, number)
            number += len(lines.numbers)
            yield lines
    if rest:
        yield _split(rest, number)


def _split(text: str, first: int) -> Lines:
    lines = pc.split_pattern(pa.array([unicodedata.normalize("NFC", text)]), "\n").flatten()
    return Lines(lines, np.arange(first, first + len(lines)))


def _why_not_text(character: str, options: Options) -> str:
    if character == "\ufeff":
        return "a second byte-order mark, as where two files were joined; remove it"
    if character < " ":
        hint = "for UTF-16 without a mark " + options.hint("encoding", "utf-16-le")
        return f"the control character {character!r}; remove it, or {hint}"
    hint = options.hint("encoding", "cp1252")
    return f"not valid {options.encoding or 'UTF-8'}; {hint}, or whichever it was saved in"
