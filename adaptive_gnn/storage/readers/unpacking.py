"""The bytes of a file that may be compressed."""

from __future__ import annotations

import bz2
import gzip
import io
import lzma
import re
from collections.abc import Callable
from contextlib import AbstractContextManager, nullcontext
from typing import IO, Any

_PACKED_BYTES = 1 << 16


class _Streams(io.RawIOBase):
    """All streams of a bzip2 or xz file, between and after which there may be zeros.

    ``bz2.open`` and ``lzma.open`` stop without an error where a later stream begins badly.
    """

    def __init__(self, file: IO[bytes], new_stream: Callable[[], Any]) -> None:
        self._file, self._new_stream, self._stream = file, new_stream, new_stream()

    def readable(self) -> bool:
        return True

    def readinto(self, buffer: Any) -> int:
        while len(buffer):
            packed = b""
            if self._stream.eof:
                if not (packed := self._next_start()):
                    break
                self._stream = self._new_stream()
            elif self._stream.needs_input and not (packed := self._file.read(_PACKED_BYTES)):
                raise EOFError("it ends inside a compressed stream")
            if plain := self._stream.decompress(packed, len(buffer)):
                buffer[: len(plain)] = plain
                return len(plain)
        return 0

    def _next_start(self) -> bytes:
        start = self._stream.unused_data.lstrip(b"\0")
        while not start and (packed := self._file.read(_PACKED_BYTES)):
            start = packed.lstrip(b"\0")
        return start


def unpacked(file: IO[bytes]) -> AbstractContextManager[Any]:
    """Reads ``file`` from its start, and leaves it open."""
    file.seek(0)
    start = file.read(10)
    file.seek(0)
    if start.startswith(b"\x1f\x8b"):
        return gzip.open(file)
    if re.match(rb"BZh\d(1AY&SY|\x17rE8P\x90)", start):  # a block, or the end of an empty stream
        return io.BufferedReader(_Streams(file, bz2.BZ2Decompressor))
    if start.startswith(b"\xfd7zXZ\0"):
        return io.BufferedReader(_Streams(file, lambda: lzma.LZMADecompressor(lzma.FORMAT_XZ)))
    return nullcontext(file)
