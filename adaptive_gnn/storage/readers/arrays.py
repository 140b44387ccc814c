"""Edges and node values from arrays, in memory or on disk."""

from __future__ import annotations

import math
from collections.abc import Callable, Iterator
from dataclasses import dataclass

import numpy as np
import torch

from adaptive_gnn.storage.format.manifest import DTYPES
from adaptive_gnn.storage.readers import mapped, sources
from adaptive_gnn.storage.readers.sources import Edges, Ids, InputError, Piece, Rows, tell

_LISTED = ", ".join(DTYPES)
_AS_BITS = {
    torch.bfloat16: torch.int16,
    torch.float8_e4m3fn: torch.int8,
    torch.float8_e5m2: torch.int8,
}


@dataclass(frozen=True)
class Array:
    """``read(n)`` yields the array from its start, ``n`` rows at a time."""

    name: str
    shape: tuple[int, ...]
    dtype: np.dtype
    read: Callable[[int], Iterator[np.ndarray]]
    transposed: Callable[[], Array]
    torch_dtype: torch.dtype | None = None  # one that NumPy lacks; the values are its bits


def in_memory(value: object, name: str) -> Array:
    if isinstance(value, torch.Tensor):
        return _from_tensor(value, name)
    if isinstance(value, np.ma.MaskedArray):
        raise TypeError(f"{name} is a masked array, and a store has no mask; pass .filled(...)")
    if not isinstance(value, np.ndarray | list | tuple | range):
        raise TypeError(f"{name} must be a tensor, an array or a path, got {type(value).__name__}")
    return _from_numpy(np.asarray(value), name)


def _from_numpy(array: np.ndarray, name: str, torch_dtype: torch.dtype | None = None) -> Array:
    def read(step: int) -> Iterator[np.ndarray]:
        release = mapped.page_releaser(array)
        for begin in range(0, len(array), step):
            view = array[begin : begin + step]
            yield mapped.copy_releasing(view, release, 4 * sources.PIECE_BYTES) if release else view

    return Array(
        name,
        array.shape,
        array.dtype,
        read,
        lambda: _from_numpy(array.T, name, torch_dtype),
        torch_dtype,
    )


def _from_tensor(tensor: torch.Tensor, name: str) -> Array:
    if tensor.layout != torch.strided:
        raise TypeError(f"{name} must be a dense tensor, got the layout {tensor.layout}")
    if tensor.dtype not in DTYPES.values():
        raise InputError(f"{name} must have one of the dtypes {_LISTED}, got {tensor.dtype}")
    plain, torch_dtype = tensor.detach().resolve_conj().resolve_neg(), None
    if tensor.dtype in _AS_BITS:
        plain, torch_dtype = plain.view(_AS_BITS[tensor.dtype]), tensor.dtype
    if plain.is_cpu:
        return _from_numpy(plain.numpy(), name, torch_dtype)

    def read(step: int) -> Iterator[np.ndarray]:
        for begin in range(0, len(plain), step):
            yield plain[begin : begin + step].cpu().numpy()

    dtype = torch.empty(0, dtype=plain.dtype).numpy().dtype
    return Array(
        name, tuple(plain.shape), dtype, read, lambda: _from_tensor(tensor.T, name), torch_dtype
    )


def rows_per_piece(row_bytes: int) -> int:
    return max(1, sources.PIECE_BYTES // max(row_bytes, 8))


def array_rows(array: Array) -> Rows:
    if not array.shape:
        raise InputError(f"{array.name} must have a row for each node, got a single value")
    if array.dtype.name not in DTYPES:
        raise InputError(f"{array.name} must hold numbers ({_LISTED}), got {array.dtype}")
    dtype, shape = array.dtype.newbyteorder("="), array.shape[1:]

    def pieces() -> Iterator[Piece]:
        for values in array.read(rows_per_piece(math.prod(shape) * dtype.itemsize)):
            yield Piece(np.ascontiguousarray(values, dtype))

    count = array.shape[0]
    return Rows(
        array.name, pieces, shape, dtype, count, is_array=True, torch_dtype=array.torch_dtype
    )


def array_edges(array: Array, is_edge_index: bool = False) -> Edges:
    """From the shape [2, edges] or [edges, 2]."""
    if len(array.shape) != 2 or 2 not in array.shape[: 1 if is_edge_index else 2]:
        raise InputError(
            f"{array.name} must have the shape [2, edges] or [edges, 2], got {list(array.shape)}"
        )
    if array.shape == (2, 2) and not is_edge_index:
        tell(f"{array.name} has the shape [2, 2]; its first row is taken as the sources")
    pairs = array.transposed() if array.shape[0] == 2 else array
    return _edges(array.name, [pairs])


def paired_edges(src: Array, dst: Array, name: str) -> Edges:
    if len(src.shape) != 1 or src.shape != dst.shape:
        raise InputError(
            "sources and destinations must be equally long vectors, "
            f"got the shapes {list(src.shape)} and {list(dst.shape)}"
        )
    return _edges(name, [src, dst])


def _edges(name: str, arrays: list[Array]) -> Edges:
    count = arrays[0].shape[0]
    for array in arrays:
        if count and (array.dtype.kind not in "iuU" or array.torch_dtype):
            got = array.torch_dtype or array.dtype
            raise InputError(f"{array.name} must hold integer ids or strings, got {got}")
    step = rows_per_piece(2 * max(8, *(array.dtype.itemsize for array in arrays)))

    def pieces() -> Iterator[Ids]:
        for parts in zip(*(array.read(step) for array in arrays), strict=True):
            if all(map(_fits_int64, parts)):
                yield np.column_stack([part.astype(np.int64, copy=False) for part in parts]).ravel()
            else:
                names = np.column_stack([part.astype(str) for part in parts]).ravel().tolist()
                yield joined(names, name)

    return Edges(name, pieces, count, is_array=True)


def _fits_int64(ids: np.ndarray) -> bool:
    return ids.dtype.kind == "i" or (ids.dtype.kind == "u" and int(ids.max()) < 2**63)


def joined(names: list[str], source: str) -> bytes:
    text = "\0".join(names)
    if text.count("\0") >= len(names) or "" in names:
        raise InputError(f"{source}: a node's name is empty or holds a NUL character")
    return text.encode()
