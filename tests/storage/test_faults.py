"""Errors reach the training loop, and leaving it leaves nothing behind."""

import errno
import os
import shutil
import signal
import threading
from contextlib import suppress
from pathlib import Path

import pytest

import adaptive_gnn as ag
from adaptive_gnn.storage import StoreError
from adaptive_gnn.storage.loading import scanner, spill
from tests.support.stores import (
    assert_same_batches,
    flip_bit,
    table_file,
    tight_loader,
    write_store,
)


@pytest.fixture
def store(case, tmp_path):
    return ag.storage.open(shutil.copytree(case.store.path, tmp_path / "copy"))


@pytest.fixture
def loader(case, store, tmp_path):
    (tmp_path / "spill").mkdir()
    return tight_loader(
        store, case.seeds[:96], [5, 4], 16, 12 * 2**20, spill_dir=tmp_path / "spill"
    )


def assert_whole_epoch(loader, case):
    sampler = ag.sampling.NeighborSampler(
        case.graph, case.seeds[:96], [5, 4], 16, shuffle=True, seed=0
    )
    sampler.epoch = loader.epoch
    assert_same_batches(loader, sampler, case.x, case.y)


def leftovers(folder):
    """Files there, with or without a name, and threads."""
    found = [*os.listdir(folder), *(t for t in threading.enumerate() if "loader" in t.name)]
    for link in Path("/proc/self/fd").glob("*"):
        with suppress(OSError):
            found += [link] * os.readlink(link).startswith(str(folder))
    return found


@pytest.mark.parametrize("table", ["stored_ids", "offsets", "edges", "labels", "features"])
def test_damage_is_an_error_and_spoils_no_cache(case, store, loader, table):
    file = table_file(store, table)
    offsets = range(4096 + 5, min(file.stat().st_size, 10 * 8192), 4096)
    for offset in offsets:
        flip_bit(file, offset)
    with pytest.raises(StoreError, match=rf"{file.name}: block \d is damaged"):
        list(loader)
    for offset in offsets:
        flip_bit(file, offset)
    assert_whole_epoch(loader, case)


def test_a_file_that_is_truncated_while_open(store, loader):
    os.truncate(table_file(store, "features"), 10_000)
    with pytest.raises(StoreError, match=r"features.*block \d+ is truncated"):
        list(loader)


def test_a_store_that_is_replaced_while_open(case, store, loader):
    write_store(store.path, [0], [1], 2, overwrite=True)
    assert_whole_epoch(loader, case)


@pytest.mark.parametrize(
    ("call", "code", "message"),
    [("preadv", errno.EIO, r"at block \d+.*\.blocks"), ("pwrite", errno.ENOSPC, "spill file")],
)
def test_an_error_of_the_disk(case, loader, tmp_path, monkeypatch, call, code, message):
    def fail(*arguments):
        raise OSError(code, os.strerror(code))

    with monkeypatch.context() as patched, pytest.raises(OSError, match=message) as caught:
        patched.setattr(os, call, fail)
        list(loader)
    assert caught.value.errno == code and not leftovers(tmp_path / "spill")
    assert_whole_epoch(loader, case)


def test_a_spill_that_changes_on_disk(loader, monkeypatch):
    def read_wrongly(fd, out, offset, read=spill.read_into):
        count = read(fd, out, offset)
        out[0] ^= 1
        return count

    monkeypatch.setattr(spill, "read_into", read_wrongly)
    with pytest.raises(OSError, match="other bytes"):
        list(loader)


def test_a_file_system_without_direct_reads(case, store, monkeypatch):
    def refuse(path, flags, *more, original=os.open):
        if flags & getattr(os, "O_DIRECT", 0):
            raise OSError(errno.EINVAL, "Invalid argument")
        return original(path, flags, *more)

    monkeypatch.setattr(os, "open", refuse)
    buffered = ag.storage.open(store.path)
    loader = tight_loader(buffered, case.seeds[:96], [5, 4], 16, 12 * 2**20)
    assert_whole_epoch(loader, case)
    assert buffered._tables["edges"].direct_fd is None and loader.stats()["spill_bytes_read"]


def test_a_break(case, loader, tmp_path):
    for _ in loader:
        assert leftovers(tmp_path / "spill")
        break
    assert not leftovers(tmp_path / "spill")
    assert_whole_epoch(loader, case)
    assert not leftovers(tmp_path / "spill")


def test_ctrl_c_while_the_features_are_read(case, loader, tmp_path, monkeypatch):
    def interrupt(self, table, *arguments, scan=scanner.Scanner.scan, **options):
        if table.name == "features":
            signal.pthread_kill(threading.main_thread().ident, signal.SIGINT)
            loader._pipeline._stop.wait(10)
        scan(self, table, *arguments, **options)

    handler = signal.signal(signal.SIGINT, signal.default_int_handler)
    try:
        with monkeypatch.context() as patched, pytest.raises(KeyboardInterrupt):
            patched.setattr(scanner.Scanner, "scan", interrupt)
            list(loader)
    finally:
        signal.signal(signal.SIGINT, handler)
    assert not leftovers(tmp_path / "spill")
    assert_whole_epoch(loader, case)


def test_a_new_epoch_ends_the_one_before(case, loader):
    earlier = iter(loader)
    next(earlier)
    assert_whole_epoch(loader, case)
    with pytest.raises(RuntimeError, match="ended by a later one"):
        next(earlier)
