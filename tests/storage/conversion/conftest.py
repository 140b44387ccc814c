import warnings

import pytest

import adaptive_gnn as ag
from adaptive_gnn.storage.conversion import sorting
from adaptive_gnn.storage.readers import lines, sources
from tests.support.converted import read_back


@pytest.fixture
def small_pieces(monkeypatch):
    """So that a small input comes in many pieces, and is sorted in many ranges."""
    monkeypatch.setattr(sources, "PIECE_BYTES", 1024)
    monkeypatch.setattr(lines, "BATCH_CHARACTERS", 500)
    monkeypatch.setattr(sorting, "_AMPLE_RANGE", 2048)
    monkeypatch.setattr(sorting, "_AMPLE_WRITE", 0)


@pytest.fixture
def convert(tmp_path):
    """Converts and reads back. ``notes`` is all that the user was told."""

    def convert(*inputs, **options):
        options = {"reorder": False, "overwrite": True, "progress": False} | options
        with warnings.catch_warnings(record=True) as caught:
            warnings.simplefilter("always")
            store = ag.storage.convert(tmp_path / "store", *inputs, **options)
        result = read_back(store)
        result.store, result.notes = store, "\n".join(str(note.message) for note in caught)
        return result

    return convert


@pytest.fixture
def write(tmp_path):
    def write(content, name="edges.csv"):
        path = tmp_path / name
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_bytes(content.encode() if isinstance(content, str) else content)
        return path

    return write
