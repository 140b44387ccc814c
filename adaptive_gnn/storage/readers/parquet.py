"""A table in a Parquet file, or in a folder of them."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq

from adaptive_gnn.storage.readers.arrays import interleaved, rows_per_piece
from adaptive_gnn.storage.readers.folders import files_in
from adaptive_gnn.storage.readers.options import Options
from adaptive_gnn.storage.readers.sources import Ids, InputError, Piece, refusing
from adaptive_gnn.storage.readers.tables import ARROW_BYTES, Table

# A column holds a page and a dictionary, packed and unpacked. Writers keep each near 1 MiB.
_COLUMN_BYTES = 6 << 20
_SAMPLE_ROWS = 64
_EXACT = 2**53


@contextmanager
def _opened(path: Path) -> Iterator[Any]:
    fault = f"{path} is damaged, or not a Parquet file"
    with path.open("rb") as file, refusing((pa.ArrowException, OSError), fault):
        yield pq.ParquetFile(
            file, pre_buffer=False, buffer_size=1 << 16, page_checksum_verification=True
        )


def _is_list(kind: Any) -> bool:
    return isinstance(kind, pa.ListType | pa.LargeListType | pa.FixedSizeListType)


def _decoded(column: Any) -> Any:
    return column.dictionary_decode() if pa.types.is_dictionary(column.type) else column


def _text(value: object) -> str:
    """A value as the sample shows it."""
    if isinstance(value, list):
        return "[]"
    return str(int(value) if isinstance(value, bool) else value)


class ParquetTable(Table):
    place = "row"

    def __init__(self, path: Path, options: Options) -> None:
        options.allow_only(
            str(path), "columns", "key", "kinds", "dtype", "classes", "missing", "fill"
        )
        self.name, self.options = str(path), options
        self._files = _parts(path) if path.is_dir() else [path]
        self._list_widths: dict[int, int] = {}
        self.count, self.sample, self._largest_column = 0, [], 0
        with _opened(self._files[0]) as file:
            self._schema = file.schema_arrow
        self.header, self.width = self._schema.names, len(self._schema)
        if not self.width:
            raise InputError(f"{path} holds no data")
        if len(set(self.header)) < self.width:
            raise InputError(f"{path} has two columns of the same name")
        for part in self._files:
            with _opened(part) as file:
                self._survey(part, file)

    def _survey(self, part: Path, file: Any) -> None:
        if not file.schema_arrow.equals(self._schema):
            raise InputError(f"{part} has other columns than {self._files[0]}")
        metadata = file.metadata
        self.count += metadata.num_rows
        for group in map(metadata.row_group, range(metadata.num_row_groups)):
            sizes = (group.column(i).total_uncompressed_size for i in range(group.num_columns))
            self._largest_column = max(self._largest_column, *sizes)
        if metadata.num_rows and not self.sample:
            columns = []
            for index, name in enumerate(self.header):
                batches = file.iter_batches(_SAMPLE_ROWS, columns=[name], use_threads=False)
                column = next(batches).column(0)
                # Python's dates have a smaller range, and are never ids or values.
                is_time = pa.types.is_temporal(column.type)
                values = [None] * len(column) if is_time else column.to_pylist()
                if isinstance(values[0], list):
                    self._list_widths[index] = len(values[0])
                columns.append(list(map(_text, values)))
            self.sample = [list(row) for row in zip(*columns, strict=False)]
        self._check_index(part)

    def _check_index(self, part: Path) -> None:
        """Refuses an index such as 1, 2, 3 ..., which pandas keeps as a remark, not a column."""
        for index in (self._schema.pandas_metadata or {}).get("index_columns", []):
            shifted = isinstance(index, dict) and (index["start"], index["step"]) != (0, 1)
            if shifted and self.options.role != "edges" and self.options.key is None:
                raise InputError(
                    f"{part} has an index that starts at {index['start']} and is not stored; save "
                    f"it with index=True, or {self.options.hint('key', 'COLUMN', 'none')}"
                )

    def reader_bytes(self, columns: Sequence[int]) -> int:
        return ARROW_BYTES + (len(columns) + 1) * min(_COLUMN_BYTES, 4 * self._largest_column)

    def _batches(
        self, columns: Sequence[int], row_bytes: int, lacking: int = 0
    ) -> Iterator[tuple[list[Any], int]]:
        """The columns of each batch, and its first row's number. The first few may lack values."""
        names, first = [self.header[column] for column in columns], 1
        step, distinct = rows_per_piece(row_bytes), list(dict.fromkeys(names))
        for part in self._files:
            with _opened(part) as file:
                for batch in file.iter_batches(step, columns=distinct, use_threads=False):
                    arrays = [_decoded(batch.column(name)) for name in names]
                    for name, array in zip(names[lacking:], arrays[lacking:], strict=True):
                        self._refuse(array.is_null(), first, name, "has no value")
                    yield arrays, first
                    first += batch.num_rows

    def _refuse(self, mask: Any, first: int, name: str, why: str, per_row: int = 1) -> None:
        if (index := pc.index(mask, True).as_py()) >= 0:
            row = first + index // per_row
            raise InputError(f"{self.name}, row {row}: the column {name!r} {why}")

    def _id_bytes(self, columns: Sequence[int]) -> int:
        """Checks that these columns hold ids, and says about how much a row of them takes."""
        size = 0
        for column in columns:
            field, kind = self._schema.field(column), self._decoded_type(column)
            if not pa.types.is_integer(kind) and not self.is_text(column):
                raise self.fault(
                    f"the column {field.name!r} must hold integers or strings, got {kind}"
                )
            longest = max(map(len, self.sampled(column)), default=0)
            size += 8 if pa.types.is_integer(kind) else 64 + 2 * longest
        return size

    def _to_ids(self, arrays: list[Any]) -> Ids:
        return interleaved([array.to_numpy(zero_copy_only=False) for array in arrays], self.name)

    def ids(self, columns: Sequence[int]) -> Iterator[Ids]:
        for arrays, _ in self._batches(columns, self._id_bytes(columns)):
            yield self._to_ids(arrays)

    def value_type(self, columns: Sequence[int]) -> tuple[int, np.dtype]:
        dtypes = []
        for field in map(self._schema.field, columns):
            kind = field.type.value_type if _is_list(field.type) else field.type
            if not (pa.types.is_integer(kind) or pa.types.is_floating(kind) or kind == pa.bool_()):
                raise self.fault(
                    f"the column {field.name!r} must hold numbers, got {field.type}; "
                    f"to leave it out, {self.options.hint('columns', 'A,B')}"
                )
            dtypes.append(np.dtype(kind.to_pandas_dtype()))
        width = sum(self._list_widths.get(column, 1) for column in columns)
        return width, np.result_type(*set(dtypes))

    def values(self, key: int | None, columns: Sequence[int]) -> Iterator[Piece]:
        width, dtype = self.value_type(columns)
        keys = [] if key is None else [key]
        lacking = len(columns) if self.options.blanks and not self._has_lists(columns) else 0
        row_bytes = 8 * width + self._id_bytes(keys)
        if self.options.missing is not None:
            raise self.fault("the option labels.missing applies to labels in a column of strings")
        for arrays, first in self._batches([*columns, *keys], row_bytes, lacking):
            blank = None
            if lacking:
                nulls = [
                    array.is_null().to_numpy(zero_copy_only=False) for array in arrays[:lacking]
                ]
                blank = np.column_stack(nulls)
                arrays[:lacking] = [
                    a.fill_null(pa.scalar(0).cast(a.type)) for a in arrays[:lacking]
                ]
            pairs = zip(columns, arrays, strict=False)
            parts = [self._numbers(column, array, first, dtype) for column, array in pairs]
            values = np.concatenate(parts, axis=1, dtype=dtype)
            ids = self._to_ids(arrays[-1:]) if keys else None
            yield Piece(values, ids, np.arange(first, first + len(values)), blank)

    def _has_lists(self, columns: Sequence[int]) -> bool:
        return any(_is_list(self._schema.field(column).type) for column in columns)

    def _decoded_type(self, column: int) -> Any:
        kind = self._schema.field(column).type
        return kind.value_type if pa.types.is_dictionary(kind) else kind

    def is_text(self, column: int) -> bool:
        return "string" in str(self._decoded_type(column)).partition("<")[0]

    def words(self, key: int | None, column: int) -> Iterator[Piece]:
        columns = [column] if key is None else [column, key]
        for arrays, first in self._batches(columns, self._id_bytes(columns), lacking=1):
            words = arrays[0].cast(pa.large_string()).fill_null("").to_numpy(zero_copy_only=False)
            ids = None if key is None else self._to_ids(arrays[1:])
            yield Piece(words, ids, np.arange(first, first + len(words)))

    def _numbers(self, column: int, array: Any, first: int, common: np.dtype) -> np.ndarray:
        name, count, width = self.header[column], len(array), self._list_widths.get(column, 1)
        if _is_list(array.type):
            uneven = pc.not_equal(pc.list_value_length(array), width)
            self._refuse(uneven, first, name, f"does not have {width} values, as in the first row")
            array = array.flatten()
            self._refuse(array.is_null(), first, name, "lacks a value", width)
        values = array.to_numpy(zero_copy_only=False)
        if values.dtype.kind in "iu" and values.itemsize == 8 and common.kind == "f":
            why = (
                "holds an integer beyond 2**53, which the common type float64 would round; to "
                f"leave it out, {self.options.hint('columns', 'A,B')}"
            )
            self._refuse(pa.array((values > _EXACT) | (values < -_EXACT)), first, name, why, width)
        return values.reshape(count, width)


def _parts(folder: Path) -> list[Path]:
    parts = files_in(folder)
    for part in parts:
        if part.is_dir() or part.suffix.lower() != ".parquet":
            raise InputError(f"{folder} holds {part.name}, which is not a .parquet file")
    return parts
