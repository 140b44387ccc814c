"""A table in delimited text."""

from __future__ import annotations

import re
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from adaptive_gnn.storage.readers import cells, fields, lists
from adaptive_gnn.storage.readers.headers import are_goods, endpoint_columns, find_header
from adaptive_gnn.storage.readers.lines import Lines, read_lines
from adaptive_gnn.storage.readers.options import Options
from adaptive_gnn.storage.readers.sources import Ids, InputError, Piece, shown, tell
from adaptive_gnn.storage.readers.tables import ARROW_BYTES, Table

# Measured: a column's share of the sample, and of a batch that is one long line.
_COLUMN_BYTES = 256
_SAMPLE_LINES = 1000
_SAMPLE_CHARACTERS = 1 << 18
_COMMENT = r"^\s*[#%]"
# As a hashtag or a spreadsheet's #N/A does, these may begin a row of data.
_DOUBTFUL = r"^\s*[#%][\pL\pN]"
_CELL_ERROR = re.compile(r"\s*#(N/A|[A-Z/0]+[!?])")


def _blank(delimiters: Iterable[str]) -> str:
    """Matches a line without a value."""
    cell = r'[\s\x{a0}]*(""\s*)?'
    return "|".join(f"^{cell}([{delimiter}]{cell})*$" for delimiter in delimiters)


class Batch(NamedTuple):
    cells: Any  # row after row
    numbers: np.ndarray  # of the rows' lines
    path: Path


class TextTable(Table):
    """Delimited text. Its delimiter, header and decimal mark are found from its first rows."""

    place = "line"
    id_range: range | None = None  # where the format fixes it

    def __init__(self, path: Path, options: Options, whole_numbers_stay: bool = False) -> None:
        self.name, self.options, self._path = str(path), options, path
        integers = whole_numbers_stay or options.role == "labels"
        self._dtype = options.dtype or (None if integers else "float32")
        if self._dtype == "bfloat16":  # which NumPy lacks, so that it is cast later
            self._dtype = "float32"
        # OGB's own loader rounds to float32.
        self._may_round = options.dtype is not None or whole_numbers_stay
        self._last_skipped = options.skip_rows or 0
        self._lengths: dict[int, int | None] = {}
        self.comments: list[tuple[int, str]] = []  # those above the table
        self._blank = _blank(options.delimiter or ",;| ")
        numbers, texts = self._first_lines()
        delimiter = options.delimiter
        if texts and (declared := re.fullmatch(r"sep=([,;|\t]) *", texts[0])):  # Excel's hint
            delimiter, self._last_skipped = delimiter or declared[1], numbers.pop(0)
            del texts[0]
        if not texts and options.header is not False:
            raise InputError(f"{path} holds no data")
        if options.decimal == "," and not any(re.search(r'[\t;| "]', t.strip()) for t in texts):
            delimiter = delimiter or "\t"  # one column
        self.delimiter = delimiter or fields.find_delimiter(texts, self.name, options)
        self._blank = _blank(self.delimiter)
        rows = [fields.split_line(text, self.delimiter) or [text] for text in texts]
        self.width = fields.usual_width(list(rows))[0] or 2
        self._first_line = numbers[0] if numbers else 0
        index = find_header(rows, numbers, self.width, self.name, options)
        self.header = [] if index is None else rows[index]
        self._is_ragged = sum(len(row) != self.width for row in rows[index or 0 :]) > 1
        self.header_line = None if index is None else numbers[index]
        if index is not None:
            self.width, self._last_skipped = len(rows[index]), numbers[index]
            if index:
                tell(f"{path}: the lines above the header in line {numbers[index]} are skipped")
            if not rows[index + 1 :]:
                hint = options.hint("header", "no")
                raise InputError(f"{path} holds a header and no data; if that row is data, {hint}")
        data = rows if index is None else rows[index + 1 :]
        self.sample = [row for row in data if len(row) == self.width]
        named = not cells.are_numbers(self.sampled(0))
        for number, text in self.comments:
            if re.match(r"\s*[#%][^\W_]", text) and (named or _CELL_ERROR.match(text)):
                self._check_comment(number, text)
        if options.role == "edges" and index is None and options.header is None:
            self.header = self._header_in_comment()

    def _header_in_comment(self) -> list[str]:
        """The names in the last comment above the rows, as SNAP and ``numpy.savetxt`` write."""
        text = self.comments[-1][1].lstrip("#% \t") if self.comments else ""
        names = fields.split_line(text, self.delimiter) or []
        is_known = endpoint_columns(names) or any(map(are_goods, names[1:2]))
        return names if len(names) == self.width and is_known else []

    def _first_lines(self) -> tuple[list[int], list[str]]:
        numbers: list[int] = []
        texts: list[str] = []
        size = 0
        for lines, comments in self._lines():
            if not texts:
                above = comments.where(comments.numbers < lines.numbers.min(initial=2**62))
                self.comments += zip(above.numbers.tolist(), above.text.to_pylist(), strict=True)
                del self.comments[_SAMPLE_LINES:]
            for number, text in zip(lines.numbers.tolist(), lines.text, strict=True):
                numbers.append(number)
                texts.append(text.as_py())
                size += len(texts[-1])
                if len(texts) == _SAMPLE_LINES or (size > _SAMPLE_CHARACTERS and len(texts) > 2):
                    return numbers, texts
        return numbers, texts

    def _lines(self) -> Iterator[tuple[Lines, Lines]]:
        """The rows and the comments of each batch."""
        for lines in read_lines(self._path, self.options):
            kept = ~lines.matching(self._blank)
            if self.options.role != "edges":
                kept |= lines.matching('^""$')  # as pandas writes a missing value in one column
            lines = lines.where((lines.numbers > self._last_skipped) & kept)
            is_comment = lines.matching(_COMMENT) & (self.options.comments is not False)
            yield lines.where(~is_comment), lines.where(is_comment)

    def _check_comment(self, number: int, text: str) -> None:
        row = fields.split_line(text, self.delimiter)
        if self.options.comments is None and row and len(row) == self.width:
            raise InputError(
                f"{self._path}, line {number}: {shown(text)} could be a comment or a row; "
                + self.options.hint("comments", "yes", "no")
            )

    def _batches(self) -> Iterator[Batch]:
        told = self.options.comments is not None
        for lines, comments in self._lines():
            among = comments.where(comments.numbers > self._first_line)
            doubtful = among.where(among.matching(_DOUBTFUL))
            for number, text in zip(doubtful.numbers, doubtful.text.to_pylist(), strict=True):
                self._check_comment(number, text)
            if len(among.numbers) and not told:
                told = True
                tell(
                    f"{self._path}: lines that begin with # or %, such as line "
                    f"{among.numbers[0]}, are skipped"
                )
            if not len(lines.numbers):
                continue
            rows = fields.split_lines(lines, self.delimiter, str(self._path))
            widths = pc.list_value_length(rows).to_numpy()
            if (widths != self.width).any():
                index = int((widths != self.width).argmax())
                number, text = lines.numbers[index], shown(lines.text[index].as_py())
                why = f"expected {self.width} fields, got {widths[index]} in {text}"
                if number == self._first_line:
                    why += f"; if it is a title, {self.options.hint('skip_rows', str(number))}"
                if self.options.role == "edges" and self._is_ragged and self.id_range is None:
                    why += f"; {self.options.adjacency_hint}"
                raise InputError(f"{self._path}, line {number}: {why}")
            yield Batch(pc.utf8_trim_whitespace(rows.flatten()), lines.numbers, self._path)

    def _take(self, batch: Batch, columns: Sequence[int]) -> tuple[Any, cells.Blame]:
        """The cells of these columns, and what names the line and column of one."""

        def blame(index: int, why: str) -> InputError:
            row, place = divmod(index, len(columns))
            where = f"line {batch.numbers[row]}, column {columns[place] + 1}"
            return InputError(f"{batch.path}, {where}: {why}")

        if list(columns) == list(range(self.width)):
            return batch.cells, blame
        firsts = np.arange(0, len(batch.cells), self.width)
        return batch.cells.take((firsts[:, None] + columns).ravel()), blame

    def read(self, columns: Sequence[int]) -> Iterator[tuple[Any, cells.Blame]]:
        return (self._take(batch, columns) for batch in self._batches())

    def reader_bytes(self, columns: Sequence[int]) -> int:
        return ARROW_BYTES + (
            _COLUMN_BYTES * max(self.width, self.value_type(columns)[0]) >> 20 << 20
        )

    def ids(self, columns: Sequence[int]) -> Iterator[Ids]:
        numbers_only = all(cells.are_numbers(self.sampled(column)) for column in columns)
        for ends, blame in self.read(columns):
            if self.id_range is not None:
                yield cells.to_ids_in(self.id_range, ends, blame)
                continue
            ids = cells.to_ids(ends, numbers_only, self.options, blame)
            if self.header and len(columns) == 2 and isinstance(ids, bytes):
                again = [pc.equal(ends[i::2], self.header[columns[i]]) for i in range(2)]
                if (index := pc.index(pc.and_(*again), True).as_py()) >= 0:
                    raise blame(2 * index, "the header again, as where two files were joined")
            yield ids

    def value_type(self, columns: Sequence[int]) -> tuple[int, np.dtype]:
        width = sum(length or 1 for length in self._list_lengths(columns))
        return width, np.dtype(self._dtype or "int64")

    def _list_lengths(self, columns: Sequence[int]) -> list[int | None]:
        for column in set(columns).difference(self._lengths):
            self._lengths[column] = lists.list_length(self.sampled(column))
        return [self._lengths[column] for column in columns]

    def is_text(self, column: int) -> bool:
        return self._list_lengths([column]) == [None]

    def _pieces(self, key: int | None) -> Iterator[tuple[Batch, Ids | None]]:
        numbers_only = key is not None and cells.are_numbers(self.sampled(key))
        for batch in self._batches():
            if key is None:
                yield batch, None
            else:
                keys, blame = self._take(batch, [key])
                yield batch, cells.to_ids(keys, numbers_only, self.options, blame)

    def words(self, key: int | None, column: int) -> Iterator[Piece]:
        for batch, ids in self._pieces(key):
            words = pc.replace_substring(self._take(batch, [column])[0], "\xa0", " ")
            yield Piece(words.to_numpy(zero_copy_only=False), ids, batch.numbers)

    def _check_two_columns(self) -> None:
        rows = [",".join(row) for row in self.sample]
        if not self.header and all(re.fullmatch(r"-?\d+,\d+", row) for row in rows):
            raise self.fault(
                self.header_doubt
                or f"{shown(rows[0])} could be two numbers or one; "
                f"{self.options.hint('delimiter', 'comma')} or {self.options.role}.decimal=comma"
            )

    def values(self, key: int | None, columns: Sequence[int]) -> Iterator[Piece]:
        options = self.options
        lengths = self._list_lengths(columns)
        plain = (column for column, length in zip(columns, lengths, strict=True) if not length)
        decimal = cells.find_decimal(self.sampled(*plain), self.delimiter, self.name, options)
        if key is None and self.width == 2 and self.delimiter == "," and not options.delimiter:
            self._check_two_columns()
        rounding, has_floats = cells.Rounding(self.value_type(columns)[0], options), False
        for batch, ids in self._pieces(key):
            chosen, blame = self._take(batch, columns)
            chosen, blame = lists.spread(chosen, lengths, blame)
            blank = None
            if options.blanks:
                blank = pc.is_in(chosen, pa.array(options.blanks)).to_numpy(zero_copy_only=False)
                chosen = pc.if_else(blank, "0", chosen)
            values, exact = cells.to_numbers(chosen, self._dtype, decimal, options, blame)
            if not self._may_round:
                rounding.see(chosen, exact, blame)
                has_floats |= values.dtype.kind == "f"
                if rounding.changed and has_floats:
                    raise rounding.changed
            yield Piece(values, ids, batch.numbers, blank)
        if has_floats and (flattened := rounding.flattened()):
            raise flattened
