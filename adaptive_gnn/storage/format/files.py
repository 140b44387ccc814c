"""System calls on files, with their short reads and refusals."""

from __future__ import annotations

import errno
import mmap
import os
from contextlib import suppress
from pathlib import Path

from adaptive_gnn.storage.format.integers import Array
from adaptive_gnn.storage.format.manifest import PAGE

_REFUSALS = (errno.EINVAL, errno.EOPNOTSUPP, errno.ENOSYS)


def open_direct(file: Path | str, flags: int) -> int | None:
    """A descriptor that bypasses the page cache, or None if it could not read a page that way."""
    if not hasattr(os, "O_DIRECT"):
        return None
    fd = None
    try:
        fd = os.open(file, flags | os.O_DIRECT)
        with mmap.mmap(-1, PAGE) as page:
            os.preadv(fd, [page], 0)
    except OSError as error:
        if fd is not None:
            os.close(fd)
        if error.errno not in _REFUSALS:
            raise
        return None
    return fd


def read_into(fd: int, out: Array, offset: int) -> int:
    """The number of bytes read, which is short only at the end of the file."""
    done = 0
    while done < len(out):
        got = os.preadv(fd, [out[done:].data], offset + done)
        done += got
        if not got or (done < len(out) and offset + done >= os.fstat(fd).st_size):
            break
    return done


def write_all(fd: int, data: Array, offset: int, name: str | None = None) -> None:
    done = 0
    try:
        while done < len(data):
            done += os.pwrite(fd, data[done:].data, offset + done)
    except OSError as error:
        raise OSError(error.errno, error.strerror, name) from None


def drop_cached(fd: int, offset: int, size: int) -> None:
    """Asks the page cache to forget a range. A size of 0 reaches to the end."""
    if hasattr(os, "posix_fadvise"):
        with suppress(OSError):
            os.posix_fadvise(fd, offset, size, os.POSIX_FADV_DONTNEED)
