"""A store is written in a hidden folder, and appears or changes by one rename."""

from __future__ import annotations

import errno
import os
import re
import secrets
import shutil
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path

from adaptive_gnn.storage.format.manifest import MANIFEST, TABLE_FILE


def _lock(fd: int, wait: bool) -> bool:
    """Takes a file's lock. False if another holds it, or the file system has none."""
    import fcntl

    try:
        fcntl.flock(fd, fcntl.LOCK_EX | (0 if wait else fcntl.LOCK_NB))
    except OSError:
        return False
    return True


@contextmanager
def _opened(path: Path, flags: int = os.O_RDONLY) -> Iterator[int]:
    fd = os.open(path, flags)
    try:
        yield fd
    finally:
        os.close(fd)


def _sync_folder(folder: Path) -> None:
    with _opened(folder) as fd:
        try:
            os.fsync(fd)
        except OSError as error:
            if error.errno not in (errno.EINVAL, errno.EOPNOTSUPP):
                raise


def _resolved(path: Path) -> Path:
    """The path without links. A loop is an OSError; ``Path.resolve`` differs between Pythons."""
    with suppress(FileNotFoundError):
        path.stat()
    return Path(os.path.realpath(path))


class Draft:
    """The folder of a store in the making. A lock in it tells that its process still lives.

    It lies beside the store's place, or inside it if that is a mount point or its parent is read-
    only. Any error or Ctrl-C removes it.
    """

    def __init__(self, path: Path, overwrite: bool) -> None:
        self._path, self._overwrite = _resolved(path), overwrite
        self._drafts = re.compile(rf"\.{re.escape(self._path.name)}\.[0-9a-f]{{16}}\.partial")
        self._check_place()
        home = self._path.parent
        home.mkdir(parents=True, exist_ok=True)
        if self._path.is_dir() and (os.path.ismount(self._path) or not os.access(home, os.W_OK)):
            home = self._path
        self._remove_abandoned(home)
        self.id = secrets.token_hex(8)
        self._root = home / f".{self._path.name}.{self.id}.partial"
        self.folder, self.scratch = self._root / "store", self._root / "scratch"
        with ExitStack() as undo:
            undo.callback(shutil.rmtree, self._root, ignore_errors=True)
            self._root.mkdir()
            _lock(undo.enter_context((self._root / "lock").open("ab")).fileno(), wait=True)
            for part in (self.folder, self.scratch):
                undo.callback(shutil.rmtree, part, ignore_errors=True)
                part.mkdir()
            self.discard = undo.pop_all().close
            """Removes whatever has not been published, and gives up the lock last."""

    def _check_place(self) -> None:
        path = self._path
        if not path.exists():
            return
        if not path.is_dir():
            raise FileExistsError(f"{path} is a file, and only a store is ever replaced")
        names = [name for name in os.listdir(path) if not self._drafts.fullmatch(name)]
        others = [name for name in names if not TABLE_FILE.fullmatch(name)]
        if others and len(others) == len(names):
            raise FileExistsError(
                f"{path} holds {min(others)} and is not a store. Choose a new or empty folder."
            )
        if others and not self._overwrite:
            raise FileExistsError(f"{path} is already a store. Ask to overwrite it, or move it.")

    def _remove_abandoned(self, home: Path) -> None:
        for name in filter(self._drafts.fullmatch, os.listdir(home)):
            with suppress(OSError), _opened(home / name / "lock", os.O_RDWR) as fd:
                # Its owner takes the lock before it makes anything else.
                if len(os.listdir(home / name)) > 1 and _lock(fd, wait=False):
                    shutil.rmtree(home / name)

    def publish(self) -> None:
        """Makes ``folder``, whose files must have been synced, the store."""
        _sync_folder(self.folder)
        if not self._path.exists():
            try:
                os.rename(self.folder, self._path)
            except OSError as error:
                if error.errno not in (errno.EEXIST, errno.ENOTEMPTY, errno.ENOTDIR):
                    raise
            else:
                _sync_folder(self._path.parent)
                return
        with _opened(self._path) as fd:
            _lock(fd, wait=True)
            self._check_place()
            self._move_in()

    def _move_in(self) -> None:
        """Replaces a store. Tables are named after theirs, so the manifest decides which count."""
        path, new = self._path, set(os.listdir(self.folder)) - {MANIFEST}
        try:
            for name in new:
                os.rename(self.folder / name, path / name)
            _sync_folder(path)
            os.replace(self.folder / MANIFEST, path / MANIFEST)
        finally:
            if (self.folder / MANIFEST).exists():
                for name in new:
                    (path / name).unlink(missing_ok=True)
        _sync_folder(path)
        for name in set(filter(TABLE_FILE.fullmatch, os.listdir(path))) - new:
            (path / name).unlink(missing_ok=True)
