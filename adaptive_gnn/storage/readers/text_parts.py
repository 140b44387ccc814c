"""A table whose text is divided among the files of a folder."""

from __future__ import annotations

import copy
from collections.abc import Iterator
from itertools import accumulate
from pathlib import Path

from adaptive_gnn.storage.readers.fields import split_line
from adaptive_gnn.storage.readers.folders import files_in
from adaptive_gnn.storage.readers.headers import endpoint_columns
from adaptive_gnn.storage.readers.lines import read_lines
from adaptive_gnn.storage.readers.options import Options
from adaptive_gnn.storage.readers.sources import InputError, shown
from adaptive_gnn.storage.readers.text import Batch, TextTable


def text_table(path: Path, options: Options) -> TextTable:
    return TextParts(path, options) if path.is_dir() else TextTable(path, options)


def _has_rows(path: Path, options: Options) -> bool:
    """Whether it has more than a header."""
    counts = (int(lines.matching(r"\S").sum()) for lines in read_lines(path, options))
    return any(total > 1 + (options.skip_rows or 0) for total in accumulate(counts))


class TextParts(TextTable):
    """All parts are read as the first one that has rows."""

    place = "a part's line"

    def __init__(self, folder: Path, options: Options) -> None:
        self._parts = files_in(folder)
        filled = (part for part in self._parts if _has_rows(part, options))
        largest = max(self._parts, key=lambda part: part.stat().st_size)
        super().__init__(next(filled, largest), options)
        self.name = str(folder)
        if len(self._parts) > 1 and self.header_line is None and options.header is None:
            self._check_beginnings()

    def _part(self, path: Path, skipped: int = 0) -> tuple[TextParts, list[str]]:
        """This table's layout on another file, and that file's first row, which may be empty."""
        part = copy.copy(self)
        part._path, part.comments = path, []
        part._last_skipped = skipped or self.options.skip_rows or 0
        numbers, texts = part._first_lines()
        part._first_line = numbers[0] if numbers else 0
        return part, (split_line(texts[0], self.delimiter) or texts[:1]) if texts else []

    def _check_beginnings(self) -> None:
        firsts = {path: row for path in self._parts if (row := self._part(path)[1])}
        rows, either = list(firsts.values()), self.options.hint("header", "yes", "no")
        if len(rows) > 1 and all(row == rows[0] for row in rows):
            first = shown(self.delimiter.join(rows[0]))
            raise self.fault(f"each part begins with {first}, which could be a header; {either}")
        for path, row in firsts.items():
            if path != self._path and self.options.role == "edges" and endpoint_columns(row):
                raise InputError(
                    f"{path} begins with what looks like a header, and {self._path} does not; "
                    f"if it is an edge, {self.options.hint('header', 'no')}"
                )

    def _batches(self) -> Iterator[Batch]:
        for path in self._parts:
            part, first = (self, []) if path == self._path else self._part(path)
            if first and self.header_line is not None:
                if first != self.header:
                    part, first = self._part(path, self.header_line - 1)  # below like titles
                if first != self.header:
                    raise InputError(f"{path} does not begin with the header of {self._path}")
                part._last_skipped = part._first_line
            yield from TextTable._batches(part)
