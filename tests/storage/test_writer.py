import errno
import os
import pickle
import signal

import numpy as np
import pytest

import adaptive_gnn as ag
from adaptive_gnn.storage import store as store_module
from adaptive_gnn.storage.format.writer import StoreWriter
from tests.support.stores import write_store


def write(path, name, **options):
    return write_store(path, [0, 1], [1, 0], 2, names=[name, "other"], **options)


def listing(folder):
    return sorted(str(path.relative_to(folder)) for path in folder.rglob("*"))


def test_a_store_is_replaced_only_when_asked_and_stays_readable(tmp_path):
    old = write(tmp_path / "s", "old")
    files, sent = len(listing(tmp_path)), pickle.dumps(old)
    with pytest.raises(FileExistsError, match="already a store"):
        write(tmp_path / "s", "new")
    assert write(tmp_path / "s", "new", overwrite=True).names[0] == "new"
    assert len(listing(tmp_path)) == files
    old.verify()
    assert old.names[0] == "old"
    with pytest.raises(ag.storage.StoreError, match="replaced"):
        pickle.loads(sent)


def test_a_store_that_is_replaced_while_it_is_being_opened(tmp_path, monkeypatch):
    write(tmp_path, "old")
    read = store_module.read_manifest

    def read_and_replace(file):
        monkeypatch.undo()
        manifest = read(file)
        write(tmp_path, "new", overwrite=True)
        return manifest

    monkeypatch.setattr(store_module, "read_manifest", read_and_replace)
    assert ag.storage.open(tmp_path).names[0] == "new"


def test_nothing_else_is_ever_replaced(tmp_path):
    (tmp_path / "manifest.json").write_text("{}")
    for path in (tmp_path, tmp_path / "manifest.json"):
        with pytest.raises(FileExistsError):
            write(path, "new", overwrite=True)
    assert listing(tmp_path) == ["manifest.json"]


@pytest.mark.parametrize("place", ["loop", "loop/store"])
def test_a_loop_of_links(tmp_path, place):
    (tmp_path / "loop").symlink_to("loop")
    with pytest.raises(OSError, match="symbolic links"):
        write(tmp_path / place, "new")


def test_of_two_writers_the_first_to_finish_wins(tmp_path):
    with StoreWriter(tmp_path / "s") as slow:
        slow.set_counts(0, 0)
        write(tmp_path / "s", "fast")
        assert slow.scratch.is_dir()
        with pytest.raises(FileExistsError):
            slow.publish()
    assert ag.storage.open(tmp_path / "s").names[0] == "fast"
    assert os.listdir(tmp_path) == ["s"]


def strike(monkeypatch, call, number, action):
    original, calls = getattr(os, call), iter(range(10**6))

    def wrapped(*arguments):
        if next(calls) == number:
            action()
        return original(*arguments)

    monkeypatch.setattr(os, call, wrapped)


def fill_the_disk():
    raise OSError(errno.ENOSPC, "No space left on device")


STEPS = [("pwrite", 2), ("fsync", 6), ("rename", 3), ("replace", 0)]


@pytest.mark.parametrize(("call", "number"), STEPS)
def test_a_full_disk_leaves_the_earlier_store(tmp_path, monkeypatch, call, number):
    write(tmp_path / "s", "old")
    before = listing(tmp_path)
    strike(monkeypatch, call, number, fill_the_disk)
    with pytest.raises(OSError, match="No space"):
        write(tmp_path / "s", "new", overwrite=True)
    assert listing(tmp_path) == before
    assert ag.storage.open(tmp_path / "s").names[0] == "old"


@pytest.mark.parametrize(("call", "number"), [*STEPS, ("unlink", 1)])
def test_a_kill_leaves_a_whole_store_and_is_cleaned_up(tmp_path, monkeypatch, call, number):
    write(tmp_path / "s", "old")
    files = len(listing(tmp_path))
    if not (child := os.fork()):
        try:
            strike(monkeypatch, call, number, lambda: os.kill(os.getpid(), signal.SIGKILL))
            write(tmp_path / "s", "new", overwrite=True)
        finally:
            os._exit(0)
    assert os.waitstatus_to_exitcode(os.waitpid(child, 0)[1]) == -signal.SIGKILL
    survivor = ag.storage.open(tmp_path / "s")
    survivor.verify()
    assert survivor.names[0] == ("new" if call == "unlink" else "old")
    write(tmp_path / "s", "next", overwrite=True)
    assert len(listing(tmp_path)) == files


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"dst": [2, 1]}, "sorted"),
        ({"dst": [1, 1], "ids": [1, 0]}, "sorted"),
        ({"src": [0, 3]}, "src holds 3"),
        ({"ids": [1, 1]}, "each id"),
        ({"user": [1, 2, 0]}, "inverse"),
        ({"user": [0, 1]}, "3 rows"),
        ({"x": [np.zeros((2, 4))]}, "3 rows"),
        ({"x": [np.zeros((2, 4)), np.zeros((1, 4), np.int64)]}, "all rows"),
    ],
)
def test_a_wrong_store_is_not_published(tmp_path, changes, message):
    given = {"src": [0, 1], "dst": [1, 2], "ids": [0, 1], "user": [0, 1, 2], "x": []} | changes
    with pytest.raises(ValueError, match=message), StoreWriter(tmp_path / "s") as writer:
        writer.set_counts(3, 2)
        writer.add_edges(given["src"], given["dst"], given["ids"])
        writer.add_ids("user_ids", given["user"])
        writer.add_ids("stored_ids", [0, 1, 2])
        for rows in given["x"]:
            writer.add_rows("features", rows)
        writer.publish()
    assert listing(tmp_path) == []
