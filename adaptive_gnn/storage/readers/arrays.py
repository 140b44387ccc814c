"""Edges and node values from arrays, in memory or on disk. A memmap's pages are given back."""

from __future__ import annotations

import ctypes
import math
import mmap
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path
from typing import Any

import numpy as np
import torch

from adaptive_gnn.ir.operator import dtype_name
from adaptive_gnn.storage.format.manifest import DTYPES
from adaptive_gnn.storage.readers import sources
from adaptive_gnn.storage.readers.npy import SavedArray
from adaptive_gnn.storage.readers.sources import Edges, Ids, InputError, Piece, Rows, tell

_LISTED = ", ".join(DTYPES)
AS_BITS = {"bfloat16": torch.int16, "float8_e4m3fn": torch.int8, "float8_e5m2": torch.int8}

_MAPS = Path("/proc/self/maps")
# Unlike MADV_DONTNEED, this keeps what was written to a private mapping.
_MADV_PAGEOUT = 21


class HeldArray:
    """A tensor on any device, or a NumPy array, which ``read`` yields so many rows at a time.

    ``bits_of`` names a dtype that NumPy lacks. The values are then integers that hold its bits.
    """

    def __init__(self, value: Any, name: str) -> None:
        self.name, self._given, self.bits_of = name, value, None
        if isinstance(value, np.ma.MaskedArray):
            raise TypeError(f"{name} is a masked array, and a store has no mask; pass .filled(...)")
        if isinstance(value, np.ndarray | list | tuple | range):
            value = self._given = np.asarray(value)
        elif not isinstance(value, torch.Tensor):
            kind = type(value).__name__
            raise TypeError(f"{name} must be a tensor, an array or a path, got {kind}")
        elif value.layout != torch.strided:
            raise TypeError(f"{name} must be a dense tensor, got the layout {value.layout}")
        elif (dtype := dtype_name(value.dtype)) not in DTYPES:
            raise InputError(f"{name} must have one of the dtypes {_LISTED}, got {value.dtype}")
        elif dtype in AS_BITS:
            value, self.bits_of = value.detach().resolve_neg().view(AS_BITS[dtype]), dtype
        self._values, self.shape = value, tuple(value.shape)
        self.dtype = _on_host(value.new_empty(0) if torch.is_tensor(value) else value).dtype

    def transposed(self) -> HeldArray:
        return HeldArray(self._given.T, self.name)

    def read(self, step: int) -> Iterator[np.ndarray]:
        is_on_host = getattr(self._values, "is_cpu", True)
        values = _on_host(self._values) if is_on_host else self._values
        release = _page_releaser(values) if is_on_host else None
        for begin in range(0, len(values), step):
            view = _on_host(values[begin : begin + step])
            yield _copy_releasing(view, release, 4 * sources.PIECE_BYTES) if release else view


class Shards:
    """Arrays that continue one another along their first dimension."""

    bits_of = None

    def __init__(self, name: str, parts: Sequence[SavedArray]) -> None:
        self.name, self._parts, first = name, parts, parts[0]
        for part in parts:
            is_alike = part.dtype == first.dtype or part.dtype.kind == first.dtype.kind == "U"
            if not part.shape or part.shape[1:] != first.shape[1:] or not is_alike:
                raise InputError(
                    f"{part.name} is {list(part.shape)} of {part.dtype}, and cannot continue "
                    f"{first.name}, which is {list(first.shape)} of {first.dtype}"
                )
        self.dtype = max((part.dtype for part in parts), key=lambda dtype: dtype.itemsize)
        self.shape = sum(part.shape[0] for part in parts), *first.shape[1:]

    def read(self, step: int) -> Iterator[np.ndarray]:
        return (rows for part in self._parts for rows in part.read(step))


Array = HeldArray | SavedArray | Shards


def _on_host(values: Any) -> np.ndarray:
    return values.numpy(force=True) if torch.is_tensor(values) else values


def rows_per_piece(row_bytes: int) -> int:
    return max(1, sources.PIECE_BYTES // max(row_bytes, 8))


def array_rows(array: Array) -> Rows:
    if not array.shape:
        raise InputError(f"{array.name} must have a row for each node, got a single value")
    if array.dtype.name not in DTYPES:
        raise InputError(f"{array.name} must hold numbers ({_LISTED}), got {array.dtype}")
    dtype, count, shape = array.dtype.newbyteorder("="), array.shape[0], array.shape[1:]

    def pieces() -> Iterator[Piece]:
        for values in array.read(rows_per_piece(math.prod(shape) * dtype.itemsize)):
            yield Piece(np.ascontiguousarray(values, dtype))

    return Rows(array.name, pieces, shape, dtype, count, is_array=True, bits_of=array.bits_of)


def array_edges(array: HeldArray | SavedArray, is_edge_index: bool = False) -> Edges:
    """The edges in an array of the shape [2, edges] or [edges, 2]."""
    if len(array.shape) != 2 or 2 not in array.shape[: 1 if is_edge_index else 2]:
        raise InputError(
            f"{array.name} must have the shape [2, edges] or [edges, 2], got {list(array.shape)}"
        )
    if array.shape == (2, 2) and not is_edge_index:
        tell(f"{array.name} has the shape [2, 2]; its first row is taken as the sources")
    return _edges(array.name, [array.transposed() if array.shape[0] == 2 else array])


def sharded_edges(name: str, parts: Sequence[SavedArray]) -> Edges:
    """The edges in arrays that all have the shape [2, edges], or all [edges, 2]."""
    by_column = all(len(part.shape) == 2 and part.shape[0] == 2 for part in parts)
    if by_column and all(part.shape == (2, 2) for part in parts):
        tell(
            f"the parts of {name} have the shape [2, 2]; their first rows are taken as the sources"
        )
    whole = Shards(name, [part.transposed() for part in parts] if by_column else parts)
    if whole.shape[1:] != (2,):
        got = list(parts[0].shape)
        raise InputError(f"{parts[0].name} must have the shape [2, edges] or [edges, 2], got {got}")
    return _edges(name, [whole])


def paired_edges(src: Array, dst: Array) -> Edges:
    if len(src.shape) != 1 or src.shape != dst.shape:
        raise InputError(
            "sources and destinations must be equally long vectors, "
            f"got the shapes {list(src.shape)} and {list(dst.shape)}"
        )
    return _edges("graph", [src, dst])


def _edges(name: str, arrays: list[Array]) -> Edges:
    count = arrays[0].shape[0]
    for array in arrays:
        if count and (array.dtype.kind not in "iuU" or array.bits_of):
            got = DTYPES[array.bits_of] if array.bits_of else array.dtype
            raise InputError(f"{array.name} must hold integer ids or strings, got {got}")
    step = rows_per_piece(2 * max(8, *(array.dtype.itemsize for array in arrays)))

    def pieces() -> Iterator[Ids]:
        for columns in zip(*(array.read(step) for array in arrays), strict=True):
            yield interleaved(columns, name)

    return Edges(name, pieces, count, is_array=True)


def interleaved(columns: Sequence[np.ndarray], source: str) -> Ids:
    """The ids of these columns, row after row: as int64 if all fit that, and else as names."""
    if all(c.dtype.kind == "i" or (c.dtype.kind == "u" and int(c.max()) < 2**63) for c in columns):
        return np.column_stack([ids.astype(np.int64, copy=False) for ids in columns]).ravel()
    names = list(map(str, np.column_stack([ids.astype(object) for ids in columns]).flat))
    text = "\0".join(names)
    if text.count("\0") >= len(names) or "" in names:
        raise InputError(f"{source}: a node's name is empty or holds a NUL character")
    return text.encode()


def _page_releaser(array: np.ndarray) -> Callable[[], None] | None:
    """A function that gives back the touched pages of ``array``, if a file backs it.

    The kernel is asked, since a tensor or a view no longer knows that it came from a memmap.
    """
    if not array.size or not _MAPS.exists():
        return None
    address = array.ctypes.data
    for line in _MAPS.read_bytes().splitlines():
        span, permissions, _, _, inode = line.split()[:5]
        begin, end = (int(bound, 16) for bound in span.split(b"-"))
        is_device = b" /dev/" in line and b" /dev/shm/" not in line  # as pinned memory may be
        if begin <= address < end and inode != b"0" and not is_device:
            advice = mmap.MADV_DONTNEED if permissions.endswith(b"s") else _MADV_PAGEOUT
            madvise = ctypes.CDLL(None).madvise
            madvise.argtypes = [ctypes.c_void_p, ctypes.c_size_t, ctypes.c_int]
            madvise.restype = None
            return lambda: madvise(begin, end - begin, advice)
    return None


def _copy_releasing(view: np.ndarray, release: Callable[[], None], span: int) -> np.ndarray:
    """A contiguous copy, made in parts that each lie within about ``span`` bytes of the file."""
    copy = np.empty(view.shape, view.dtype)

    def fill(target: np.ndarray, part: np.ndarray) -> None:
        extents = [
            (size - 1) * abs(step) for size, step in zip(part.shape, part.strides, strict=True)
        ]
        if sum(extents) <= span or not part.size:
            target[...] = part
            release()
            return
        axis = max(range(part.ndim), key=lambda i: abs(part.strides[i]) * (part.shape[i] > 1))
        halves = (np.array_split(array, 2, axis) for array in (target, part))
        for half in zip(*halves, strict=True):
            fill(*half)

    fill(copy, view)
    return copy
