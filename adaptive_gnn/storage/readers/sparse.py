"""SciPy's sparse matrices, in memory or as ``save_npz`` writes them, as edges or as dense rows."""

from __future__ import annotations

from collections.abc import Iterable, Iterator
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np
import scipy.sparse

from adaptive_gnn.storage.readers import arrays, npy
from adaptive_gnn.storage.readers.arrays import Array, HeldArray
from adaptive_gnn.storage.readers.sources import (
    TWO_KINDS,
    Edges,
    Ids,
    InputError,
    Piece,
    Rows,
    tell_left_out,
)

_INDICES = {"csr": ("indptr", "indices"), "csc": ("indptr", "indices"), "coo": ("row", "col")}


@dataclass(frozen=True)
class Matrix:
    name: str
    format: str
    shape: tuple[int, ...]
    major: Array  # the offsets of a compressed format, or else each entry's row
    minor: Array
    data: Array

    def __post_init__(self) -> None:
        if len(self.shape) != 2:
            raise InputError(f"{self.name} must have two dimensions, got {list(self.shape)}")
        entries = self.minor.shape[:1]
        major = entries if self.format == "coo" else (self.shape[self.format == "csc"] + 1,)
        fits = (self.major.shape, self.minor.shape, self.data.shape) == (major, entries, entries)
        if not (entries and fits and {self.major.dtype.kind, self.minor.dtype.kind} <= {"i", "u"}):
            raise InputError(f"{self.name} is damaged: its arrays do not fit its shape")

    @property
    def reader_bytes(self) -> int:
        return 0 if self.format == "coo" else 16 * self.major.shape[0]

    def offsets(self) -> np.ndarray:
        offsets = next(self.major.read(self.major.shape[0])).astype(np.int64, copy=False)
        if offsets[0] or offsets[-1] != self.minor.shape[0] or (offsets[1:] < offsets[:-1]).any():
            raise InputError(f"{self.name} is damaged: its offsets do not ascend to its entries")
        return offsets


def _held(matrix: Any, name: str, by_rows: bool) -> Matrix:
    if matrix.format not in _INDICES:
        matrix = matrix.tocsr(copy=True)
        matrix.eliminate_zeros()  # with which BSR fills its blocks
    elif by_rows:
        matrix = matrix.tocsr()
    members = (HeldArray(getattr(matrix, key), name) for key in (*_INDICES[matrix.format], "data"))
    return Matrix(name, matrix.format, matrix.shape, *members)


def _saved(path: Path) -> Matrix:
    members = npy.npz_arrays(path)
    if not {"format", "shape", "data"} <= members.keys():
        raise InputError(
            f"{path} is a zip archive (.zip, .npz, .xlsx or .pt) that holds no matrix of SciPy's; "
            "save its content as .npy or CSV"
        )
    layout = "".join(members["format"]().whole().astype(str).flat)
    if layout not in _INDICES or not set(_INDICES[layout]) <= members.keys():
        raise InputError(f"{path} is not in the format csr, csc or coo; save it after .tocsr()")
    shape = tuple(map(int, members["shape"]().whole().flat))
    return Matrix(str(path), layout, shape, *(members[k]() for k in (*_INDICES[layout], "data")))


def _open(value: Any, name: str, by_rows: bool) -> Matrix:
    return _held(value, name, by_rows) if hasattr(value, "tocsr") else _saved(Path(value))


def matrix_edges(value: Any, name: str) -> Edges:
    """Each stored entry ``i, j`` is an edge from ``i`` to ``j``, in the stored order."""
    matrix = _open(value, name, by_rows=False)
    (rows, columns), step = matrix.shape, arrays.rows_per_piece(16)
    if rows != columns:
        raise InputError(f"{matrix.name} is {rows} by {columns}: {TWO_KINDS}")
    if any((values != 1).any() for values in matrix.data.read(step)):
        tell_left_out(matrix.name, ["the values of its entries"])

    def majors() -> Iterator[np.ndarray]:
        offsets = matrix.offsets()
        for first in range(0, offsets[-1], step):
            yield (
                offsets.searchsorted(np.arange(first, min(first + step, offsets[-1])), "right") - 1
            )

    def pieces() -> Iterator[Ids]:
        firsts = matrix.major.read(step) if matrix.format == "coo" else majors()
        for ends in zip(firsts, matrix.minor.read(step), strict=True):
            yield arrays.interleaved(ends[::-1] if matrix.format == "csc" else ends, matrix.name)

    count, size = matrix.minor.shape[0], matrix.reader_bytes
    return Edges(matrix.name, pieces, count, num_nodes=rows, first_id=0, reader_bytes=size)


def matrix_rows(value: Any, name: str) -> Rows:
    matrix = _open(value, name, by_rows=True)
    if matrix.format != "csr":
        raise InputError(
            f"{matrix.name} is in the format {matrix.format}, whose rows cannot be read in turn; "
            "save it after .tocsr()"
        )
    (count, width), entries = matrix.shape, arrays.array_rows(matrix.data)
    step = arrays.rows_per_piece(width * 16)

    def pieces() -> Iterator[Piece]:
        offsets = matrix.offsets()
        firsts = range(0, count, step)
        sizes = [int(offsets[min(first + step, count)] - offsets[first]) for first in firsts]
        runs = zip(firsts, _runs(matrix.minor, sizes), _runs(matrix.data, sizes), strict=True)
        for first, columns, values in runs:
            if ((columns < 0) | (columns >= width)).any():
                raise InputError(f"{matrix.name} is damaged: an entry lies outside its columns")
            bounds = offsets[first : first + step + 1] - offsets[first]
            part = scipy.sparse.csr_array((values, columns, bounds), (len(bounds) - 1, width))
            yield Piece(part.toarray())

    shape, size = (width,), matrix.reader_bytes
    return replace(
        entries, name=matrix.name, pieces=pieces, shape=shape, count=count, reader_bytes=size
    )


def _runs(array: Array, sizes: Iterable[int]) -> Iterator[np.ndarray]:
    pieces = array.read(arrays.rows_per_piece(8))
    held = np.empty(0, array.dtype.newbyteorder("="))
    for size in sizes:
        while len(held) < size:
            held = np.concatenate([held, next(pieces)])
        yield held[:size]
        held = held[size:]
