"""What text and Parquet files have in common: columns, and how the user picks them."""

from __future__ import annotations

import re
from abc import ABC, abstractmethod
from collections.abc import Iterable, Iterator, Sequence

import numpy as np

from adaptive_gnn.storage.readers import headers
from adaptive_gnn.storage.readers.options import Options
from adaptive_gnn.storage.readers.sources import Ids, InputError, Piece, listing, shown

# Measured: Arrow's libraries, the pandas that they import, and one batch.
ARROW_BYTES = 128 << 20
WHOLE = re.compile(r"-?\d{1,40}(\.0+)?|\d\.\d*0{9}e\+\d\d|\d(\.\d)?e\+(0[5-9]|1\d)")


class Table(ABC):
    """A file of rows, with a sample from which to tell what its columns hold."""

    name: str
    options: Options
    header: list[str]  # empty where there is none
    sample: list[list[str]]  # the first rows, as text
    header_line: int | None = None  # where the header is a row of text
    width: int
    count: int | None = None
    place: str  # what a row is called in a message

    @abstractmethod
    def reader_bytes(self, columns: Sequence[int]) -> int: ...

    @abstractmethod
    def ids(self, columns: Sequence[int]) -> Iterator[Ids]: ...

    @abstractmethod
    def value_type(self, columns: Sequence[int]) -> tuple[int, np.dtype]: ...

    @abstractmethod
    def values(self, key: int | None, columns: Sequence[int]) -> Iterator[Piece]: ...

    @abstractmethod
    def is_text(self, column: int) -> bool:
        """Whether its cells could be words."""

    @abstractmethod
    def words(self, key: int | None, column: int) -> Iterator[Piece]:
        """The cells of one column, as an array of strings."""

    def fault(self, why: str) -> InputError:
        return InputError(f"{self.name}: {why}")

    def titles(self, columns: Iterable[int]) -> str:
        """These columns as a message lists them: by name, or else by number from 1."""
        names = self.header or [""] * self.width
        return listing(shown(names[i]) if names[i] else str(i + 1) for i in columns)

    def resolve(self, wanted: Sequence[str] | None) -> list[int]:
        """The columns that the user means, each by a name, a number from 1 or a range like 2-9."""
        columns = []
        for text in wanted or ():
            named, numbered = self._by_name(text), self._by_number(text)
            # No column has the number 0, so such a list is one of names.
            if named and numbered and named != numbered and "0" not in (wanted or ()):
                place = named[0] + 1
                raise self.fault(
                    f"{text!r} is the name of column {place} and the number of another; "
                    f"give the column as a range, such as {place}-{place}"
                )
            if not named and not numbered:
                known = f"its columns are {self.titles(range(self.width))}"
                raise InputError(f"{self.name} has no single column {text!r}; {known}")
            columns += named or numbered
        return columns

    def _by_name(self, wanted: str) -> list[int]:
        for names in (self.header, [name.casefold() for name in self.header]):
            for spelling in (wanted, wanted.casefold()):
                if names.count(spelling) == 1:
                    return [names.index(spelling)]
        return []

    def _by_number(self, wanted: str) -> list[int]:
        span = re.fullmatch(r"(\d+)(?:-(\d+))?", wanted)
        first, last = (int(span[1]), int(span[2] or span[1])) if span else (0, 0)
        return list(range(first - 1, last)) if 1 <= first <= last <= self.width else []

    def filled(self, without: Iterable[int | None] = ()) -> list[int]:
        """The columns, less a last one that only a delimiter at the end of each line makes."""
        rows = [self.header or [""], *self.sample]
        trailing = self.width > 1 and not any(row[-1] for row in rows)
        return sorted(set(range(self.width - trailing)).difference(without))

    def unused(self, used: Iterable[int | None]) -> dict[int, str]:
        """The other columns, each as a note names it."""
        return {column: f"column {self.titles([column])}" for column in self.filled(used)}

    def sampled(self, *columns: int) -> list[str]:
        """The sample of these columns, row after row."""
        return [row[column] for row in self.sample for column in columns]

    def whole_numbers(self, column: int) -> list[int]:
        """The sample of a column, or nothing if it holds anything else."""
        cells = self.sampled(column)
        return [int(float(cell)) for cell in cells] if all(map(WHOLE.fullmatch, cells)) else []

    @property
    def header_doubt(self) -> str | None:
        """What to tell the user if the first row is 0, 1, 2 ... and nothing says what that is."""
        options = self.options
        is_settled = self.header or options.header is not None or options.skip_rows
        if is_settled or not self.sample or not headers.count_columns(self.sample[0]):
            return None
        return (
            f"its first row, {shown(','.join(self.sample[0]))}, is likely the header that pandas "
            f"writes above columns without names; to skip it, {options.hint('header', 'yes')}, "
            f"or if it is data {options.role}.header=no"
        )


def counts_rows(numbers: list[int]) -> bool:
    """Whether they run 0, 1, 2 ... or 1, 2, 3 ..."""
    return bool(numbers) and any(numbers == list(range(i, i + len(numbers))) for i in (0, 1))
