"""Errors reach the training loop, and leaving it leaves nothing behind."""

import copy
import errno
import os
import shutil
import signal
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from pathlib import Path

import pytest

import adaptive_gnn as ag
from adaptive_gnn.storage import StoreError
from adaptive_gnn.storage import loader as loader_module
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


@pytest.fixture
def ctrl_c():
    handler = signal.signal(signal.SIGINT, signal.default_int_handler)
    yield
    signal.signal(signal.SIGINT, handler)


@pytest.mark.usefixtures("ctrl_c")
def test_ctrl_c_while_the_features_are_read(case, loader, tmp_path, monkeypatch):
    def interrupt(self, table, *arguments, scan=scanner.Scanner.scan, **options):
        if table.name == "features":
            signal.pthread_kill(threading.main_thread().ident, signal.SIGINT)
            loader._latest[0]._stop.wait(10)
        scan(self, table, *arguments, **options)

    with monkeypatch.context() as patched, pytest.raises(KeyboardInterrupt):
        patched.setattr(scanner.Scanner, "scan", interrupt)
        list(loader)
    assert not leftovers(tmp_path / "spill")
    assert_whole_epoch(loader, case)


@pytest.mark.usefixtures("ctrl_c")
def test_the_next_epoch_waits_for_one_that_was_interrupted_twice(case, loader, monkeypatch):
    order = []

    def interrupt(self, table, *arguments, scan=scanner.Scanner.scan, **options):
        if not order:
            order.append("interrupted")
            for _ in range(2):
                signal.pthread_kill(threading.main_thread().ident, signal.SIGINT)
                loader._latest[0]._stop.wait(10)
                time.sleep(0.05)
            order.append("ended")
        else:
            order.append("next")
        scan(self, table, *arguments, **options)

    monkeypatch.setattr(scanner.Scanner, "scan", interrupt)
    with pytest.raises(KeyboardInterrupt):
        list(loader)
    assert_whole_epoch(loader, case)
    assert order[:3] == ["interrupted", "ended", "next"]


@pytest.mark.parametrize("copied", [False, True])
def test_a_new_epoch_ends_the_one_before(case, loader, copied):
    earlier = iter(copy.copy(loader) if copied else loader)
    next(earlier)
    assert_whole_epoch(loader, case)
    with pytest.raises(RuntimeError, match="ended by a later one"):
        next(earlier)


def test_two_threads_never_run_epochs_at_once(loader, monkeypatch):
    meeting, epochs = threading.Barrier(2), [iter(loader), iter(loader)]

    def schedule(*arguments, make=loader_module.Schedule):
        with suppress(threading.BrokenBarrierError):
            meeting.wait(0.05)
        return make(*arguments)

    def step(epoch):
        with suppress(RuntimeError):  # the other has ended it
            next(epoch)

    monkeypatch.setattr(loader_module, "Schedule", schedule)
    with ThreadPoolExecutor(2) as pool:
        list(pool.map(step, epochs))
    for epoch in epochs:
        epoch.close()
    assert meeting.broken


def test_a_fork_during_an_epoch_cannot_use_the_loader(case, loader, monkeypatch):
    child = os.getpid() + 1
    for _ in loader:
        with monkeypatch.context() as patched, pytest.raises(RuntimeError, match="forked during"):
            patched.setattr(os, "getpid", lambda: child)
            next(iter(loader))
        break
    monkeypatch.setattr(os, "getpid", lambda: child)
    assert_whole_epoch(loader, case)


@pytest.mark.parametrize("kind", ["ext4", "tmpfs"])
def test_a_read_only_store_does_not_spill_into_memory(tmp_path, monkeypatch, kind):
    device, mounts = tmp_path.stat().st_dev, tmp_path / "mounts"
    mounts.write_text(f"30 1 {os.major(device)}:{os.minor(device)} / /tmp rw - {kind} none rw\n")
    monkeypatch.setattr(spill, "_MOUNTS", mounts)
    monkeypatch.setattr(spill, "_LARGE_TEMPORARY", str(tmp_path))
    monkeypatch.setattr("tempfile.tempdir", str(tmp_path))
    folder, budget = spill.find_spill(tmp_path / "cannot be written", None)
    assert folder == tmp_path and (budget == 0) == (kind == "tmpfs")
