"""A text file, compressed or not, as batches of numbered lines."""

from __future__ import annotations

import codecs
import io
import lzma
import re
import unicodedata
import zlib
from collections.abc import Iterator
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from adaptive_gnn.storage.readers.options import Options
from adaptive_gnn.storage.readers.sources import InputError
from adaptive_gnn.storage.readers.unpacking import unpacked

LONGEST_LINE = 1 << 20
BATCH_CHARACTERS = 1 << 18

_MARKS = {
    codecs.BOM_UTF32_LE: "utf-32",
    codecs.BOM_UTF32_BE: "utf-32",
    codecs.BOM_UTF16_LE: "utf-16",
    codecs.BOM_UTF16_BE: "utf-16",
}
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


def _blocks(path: Path, options: Options) -> Iterator[str]:
    try:
        with path.open("rb") as file:
            with unpacked(file) as binary:
                start = binary.read(512)
            if start[257:262] == b"ustar":
                raise InputError(f"{path} is a tar archive; unpack it and pass the file inside")
            marked = next((name for mark, name in _MARKS.items() if start.startswith(mark)), None)
            encoding = options.encoding or marked or "utf-8"
            with unpacked(file) as binary:
                text = io.TextIOWrapper(binary, encoding, "surrogateescape")
                yield text.read(1).removeprefix("\ufeff")
                while block := text.read(BATCH_CHARACTERS):
                    yield block
    except (EOFError, zlib.error, lzma.LZMAError, UnicodeError, OSError) as error:
        if isinstance(error, OSError) and error.errno is not None:
            raise
        raise InputError(f"{path} is damaged or truncated: {error}") from None


def read_lines(path: Path, options: Options) -> Iterator[Lines]:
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
        hint = options.hint("encoding", "utf-16-le")
        return (
            f"the control character {character!r}; remove it, or for UTF-16 without a mark {hint}"
        )
    hint = options.hint("encoding", "cp1252")
    return f"not valid {options.encoding or 'UTF-8'}; {hint}, or whichever it was saved in"
