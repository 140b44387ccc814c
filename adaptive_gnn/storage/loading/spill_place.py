"""Chooses the folder of the spill, and how much of it may be used."""

from __future__ import annotations

import os
import shutil
import tempfile
from pathlib import Path

from adaptive_gnn.storage.loading.budget import local_processes

_MOUNTS = Path("/proc/self/mountinfo")
_LARGE_TEMPORARY = "/var/tmp"


def _is_in_memory(folder: Path | str) -> bool:
    try:
        device, mounts = os.stat(folder).st_dev, _MOUNTS.read_bytes().splitlines()
    except OSError:
        return False
    number = f"{os.major(device)}:{os.minor(device)}".encode()
    kinds = (line.partition(b" - ")[2] for line in mounts if line.split()[2] == number)
    return any(kind.startswith((b"tmpfs ", b"ramfs ")) for kind in kinds)


def find_spill(store: Path, folder: str | os.PathLike[str] | None) -> tuple[Path, int]:
    """The folder, and the default budget: this process's share of half the free space."""
    if folder is None and os.access(store, os.W_OK):
        folder = store
    elif folder is None:
        # Many systems keep /tmp in memory, where a spill would break the memory budget unseen.
        temporary = tempfile.gettempdir(), _LARGE_TEMPORARY
        disks = (each for each in temporary if os.access(each, os.W_OK) and not _is_in_memory(each))
        if (folder := next(disks, None)) is None:
            return Path(temporary[0]), 0
    path = Path(folder).absolute()
    if not path.is_dir():
        raise NotADirectoryError(f"spill_dir must be an existing folder, got {str(path)!r}")
    if not os.access(path, os.W_OK):
        raise PermissionError(f"spill_dir must be writable, got {str(path)!r}")
    return path, shutil.disk_usage(path).free // (2 * local_processes())
