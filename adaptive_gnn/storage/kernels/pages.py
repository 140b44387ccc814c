"""Checks pages, and copies rows out of them and between buffers."""

from __future__ import annotations

from typing import Any

import numpy as np
from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.extending import intrinsic

from adaptive_gnn.sampling.host.draws import Array
from adaptive_gnn.sampling.host.jit import helper, kernel
from adaptive_gnn.storage.format.manifest import PAGE, PAYLOAD

Lists = tuple[Array, Array, Array, int]
"""Keys, a cursor and an end for each sorted list in them, and the bits below a key's row."""
Window = tuple[Array, int, int, int, int]
"""The address of each page from a first one on, that page, the first row that is not yet in
memory, the bytes from one row to the next, and the bytes to copy for each."""

_BYTES = ir.IntType(8).as_pointer()
_P1, _P2, _P3 = map(np.uint64, (0x9E3779B185EBCA87, 0xC2B2AE3D27D4EB4F, 0x165667B19E3779F9))
_P4 = np.uint64(0x85EBCA77C2B2AE63)
_WORDS = PAGE // 8


@intrinsic
def _copy(context: Any, target: Any, source: Any, size: Any) -> Any:
    def emit(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        pointers = (builder.inttoptr(address, _BYTES) for address in arguments[:2])
        cgutils.raw_memcpy(builder, *pointers, arguments[2], 1)

    return types.none(types.int64, types.int64, types.int64), emit


@intrinsic
def _prefetch(context: Any, address: Any) -> Any:
    def emit(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        word = ir.IntType(32)
        kind = ir.FunctionType(ir.VoidType(), [_BYTES, word, word, word])
        function = cgutils.get_or_insert_function(builder.module, kind, "llvm.prefetch.p0")
        builder.call(function, [builder.inttoptr(arguments[0], _BYTES), word(0), word(3), word(1)])

    return types.none(types.int64), emit


@helper
def _address(array: Array) -> Any:
    return np.int64(array.ctypes.data)


@helper
def _rotate(bits: Any, by: int) -> Any:
    return bits << np.uint64(by) | bits >> np.uint64(64 - by)


@helper
def _round(lane: Any, word: Any) -> Any:
    return _rotate(lane + word * _P2, 31) * _P1


@kernel
def find_damaged(words: Array, seed: Any) -> int:
    """The first page whose XXH64 is wrong, or -1. The seed rises by one with each page.

    It is the twin of the xxhash package's, which would take the GIL for every 4 KiB.
    """
    zero = np.uint64(0)
    for page in range(len(words) // _WORDS):
        at = words[page * _WORDS :]
        a, b, c, d = seed + _P1 + _P2, seed + _P2, seed, seed - _P1
        for i in range(0, _WORDS - 4, 4):
            _prefetch(_address(at) + 8 * i + PAGE // 2)
            a, b = _round(a, at[i]), _round(b, at[i + 1])
            c, d = _round(c, at[i + 2]), _round(d, at[i + 3])
        bits = _rotate(a, 1) + _rotate(b, 7) + _rotate(c, 12) + _rotate(d, 18)
        for lane in (a, b, c, d):
            bits = (bits ^ _round(zero, lane)) * _P1 + _P4
        bits += np.uint64(PAYLOAD)
        for i in range(_WORDS - 4, _WORDS - 1):
            bits = _rotate(bits ^ _round(zero, at[i]), 27) * _P1 + _P4
        bits = (bits ^ bits >> np.uint64(33)) * _P2
        bits = (bits ^ bits >> np.uint64(29)) * _P3
        if bits ^ bits >> np.uint64(32) != at[_WORDS - 1]:
            return page
        seed += np.uint64(1)
    return -1


@kernel
def mark_pages(window: Window, lists: Lists, marks: Array, first: int, last: int) -> None:
    _, first_page, limit, stride, size = window
    keys, cursors, ends, shift = lists
    for b in range(first, last):
        for i in range(cursors[b], ends[b]):
            row = np.int64(keys[i]) >> shift
            if row >= limit:
                break
            begin = np.uint64(row * stride - first_page * PAYLOAD)
            page = begin // np.uint64(PAYLOAD)
            while page * np.uint64(PAYLOAD) < begin + np.uint64(size):
                if not marks[page]:  # threads share these, and a store would take the line away
                    marks[page] = 1
                page += np.uint64(1)


@kernel
def find_runs(marks: Array, block: int, gap: int, longest: int, runs: Array) -> int:
    """Turns marked pages into reads, as (first page, pages), and returns their number.

    A read costs as much as ``gap`` pages. So shorter gaps are read over, and a block is read
    whole unless its parts cost under half as much. No read leaves its block.
    """
    count = 0
    for begin in range(0, len(marks), block):
        end, before, cost = min(begin + block, len(marks)), count, 0
        for page in range(begin, end):
            if not marks[page]:
                continue
            if count > before and page - runs[count - 1, 0] < longest:
                skipped = page - runs[count - 1, 0] - runs[count - 1, 1]
                if skipped <= gap:
                    runs[count - 1, 1] += skipped + 1
                    cost += skipped + 1
                    continue
            runs[count, 0], runs[count, 1] = page, 1
            count, cost = count + 1, cost + gap + 1
        if longest >= block and 2 * cost >= block + gap:
            runs[before, 0], runs[before, 1] = begin, end - begin
            count = before + 1
    return count


@helper
def _locate(window: Window, row: int) -> tuple[Any, Any]:
    begin = np.uint64(row * window[3] - window[1] * PAYLOAD)
    return np.int64(begin // np.uint64(PAYLOAD)), np.int64(begin % np.uint64(PAYLOAD))


@helper
def _prefetch_row(address: int, size: int) -> None:
    for at in range(0, min(size, 1024), 64):
        _prefetch(address + at)


@helper
def _ahead(size: int) -> int:
    """How many rows early to prefetch."""
    return 4 if size > 64 else 16


@helper
def _expect_row(window: Window, row: int) -> None:
    if row < window[2]:
        page, at = _locate(window, row)
        _prefetch_row(window[0][page] + at, window[4])


@helper
def _copy_row(window: Window, row: int, target: int) -> None:
    where, size, (page, at) = window[0], window[4], _locate(window, row)
    while size > 0:
        piece = min(size, PAYLOAD - at)
        _copy(target, where[page] + at, piece)
        target, size, page, at = target + piece, size - piece, page + 1, 0


@kernel
def fetch_rows(
    window: Window, lists: Lists, out: Array, origins: Array, first: int, last: int
) -> None:
    """The low bits of a key are its row's place, counted from its list's origin in ``out``."""
    keys, cursors, ends, shift = lists
    mask, size = (1 << shift) - 1, window[4]
    for b in range(first, last):
        i, origin = cursors[b], _address(out) + origins[b]
        while i < ends[b] and keys[i] >> shift < window[2]:
            ahead = keys[min(i + _ahead(size), ends[b] - 1)]
            _expect_row(window, ahead >> shift)
            _prefetch_row(origin + (ahead & mask) * size, size)
            _copy_row(window, keys[i] >> shift, origin + (keys[i] & mask) * size)
            i += 1
        cursors[b] = i


@kernel
def pack_rows(
    window: Window, lists: Lists, trays: Array, filled: Array, room: int, first: int, last: int
) -> int:
    """Appends rows to each list's tray. Stops at the first that is full, and returns that list."""
    keys, cursors, ends, shift = lists
    for b in range(first, last):
        i, count, tray = cursors[b], filled[b], _address(trays[b])
        while count < room and i < ends[b] and np.int64(keys[i]) >> shift < window[2]:
            _expect_row(window, np.int64(keys[min(i + _ahead(window[4]), ends[b] - 1)]) >> shift)
            _prefetch_row(tray + (count + 2) * window[4], window[4])
            _copy_row(window, np.int64(keys[i]) >> shift, tray + count * window[4])
            i, count = i + 1, count + 1
        cursors[b], filled[b] = i, count
        if count == room:
            return b
    return last


@kernel
def move_rows(source: Array, rows: Array, out: Array, places: Array, size: int) -> None:
    """``out[places] = source[rows]``, where an empty index stands for 0, 1, 2 and so on."""
    count, ahead = max(len(rows), len(places)), _ahead(size)
    for i in range(count):
        if i + ahead < len(rows):
            _prefetch_row(_address(source) + rows[i + ahead] * size, size)
        if i + ahead < len(places):
            _prefetch_row(_address(out) + places[i + ahead] * size, size)
        row, place = rows[i] if len(rows) else i, places[i] if len(places) else i
        _copy(_address(out) + place * size, _address(source) + row * size, size)


@kernel
def widen(records: Array, stride: int, width: int, out: Array) -> None:
    """Reads an integer of ``width`` bytes every ``stride``. 8 more bytes must be readable."""
    mask = -1 if width == 8 else (1 << 8 * width) - 1
    for i in range(len(out)):
        _copy(_address(out) + 8 * i, _address(records) + i * stride, 8)
        out[i] &= mask
