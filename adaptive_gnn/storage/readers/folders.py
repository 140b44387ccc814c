"""An input that was saved in parts, as the files of one folder."""

from __future__ import annotations

import re
from itertools import pairwise
from pathlib import Path

from adaptive_gnn.storage.readers.sources import InputError, tell

_NUMBER = re.compile(r"\d+")


def files_in(folder: Path) -> list[Path]:
    """A folder's files, by their numbers. Spark's and Dask's markers begin with _ or a dot."""
    files = [file for file in folder.iterdir() if not file.name.startswith(("_", "."))]
    return sorted(files, key=lambda file: _NUMBER.sub(lambda n: n[0].zfill(20), file.name))


def parts_of(path: Path) -> list[Path]:
    return files_in(path) if path.is_dir() else [path]


def check_series(folder: Path) -> None:
    """Refuses files that may be different tables, and tells of a gap in the numbers."""
    parts = files_in(folder)
    if not parts:
        raise InputError(f"{folder} is a folder with no data in it")
    for part in parts:
        if part.is_dir():
            raise InputError(f"{folder} holds the folder {part.name}, and is not one of OGB's")
        if _NUMBER.sub("0", part.name) != _NUMBER.sub("0", parts[0].name):
            raise InputError(
                f"{folder} holds {parts[0].name} and {part.name}, but the names of one input's "
                "parts differ only in their numbers; pass the file that you mean"
            )
    for before, after in pairwise(parts):
        numbers = zip(_NUMBER.findall(before.name), _NUMBER.findall(after.name), strict=True)
        if next((int(b) - int(a) for a, b in numbers if a != b), 1) > 1:
            tell(f"{folder} has no part between {before.name} and {after.name}")
            return
