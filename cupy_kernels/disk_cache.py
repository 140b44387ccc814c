"""Compiled kernels on disk. An entry that cannot be read, trusted or written is only a miss."""

from __future__ import annotations

import hashlib
import os
import uuid
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

_DIGEST_BYTES = 32
_detours: list[Path] = []


def directory() -> Path:
    if chosen := os.environ.get("ADAPTIVE_GNN_CACHE"):
        return Path(chosen)
    return Path(os.environ.get("XDG_CACHE_HOME") or os.path.expanduser("~/.cache"), "adaptive-gnn")


@contextmanager
def kernels_in(folder: Path) -> Iterator[None]:
    """Keeps kernels that are only tried out from filling the cache."""
    _detours.append(folder)
    try:
        yield
    finally:
        _detours.remove(folder)


def _path(key: str) -> Path:
    return (_detours[-1] if _detours else directory() / "kernels") / hashlib.sha256(
        key.encode()
    ).hexdigest()


def _digest(key: str, binary: bytes) -> bytes:
    """Covers the key too, so a sound entry under another kernel's name is refused."""
    return hashlib.sha256(key.encode() + binary).digest()


def read(key: str, path: Path | None = None) -> bytes | None:
    try:
        stored = (path or _path(key)).read_bytes()
    except OSError:
        return None
    digest, binary = stored[:_DIGEST_BYTES], stored[_DIGEST_BYTES:]
    return binary if digest == _digest(key, binary) else None


def write(key: str, binary: bytes, path: Path | None = None) -> None:
    with suppress(OSError):
        publish(path or _path(key), _digest(key, binary) + binary)


def publish(path: Path, content: bytes) -> None:
    """By renaming, so that other processes see the old file or the whole new one."""
    path.parent.mkdir(parents=True, exist_ok=True)
    draft = path.with_suffix(f".{uuid.uuid4().hex}")
    try:
        draft.write_bytes(content)
        draft.replace(path)
    finally:
        draft.unlink(missing_ok=True)
