"""The memory budget, the layout, and conversions that do not finish."""

import errno
import os
import re
import signal
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
import torch

import adaptive_gnn as ag
from tests.support.converted import read_back, stored_ids

EDGES = np.array([[0, 1, 2], [1, 2, 0]])

CHILD = """
import os, re, signal, sys
import numpy as np
import adaptive_gnn as ag
from adaptive_gnn.storage.format.writer import StoreWriter

def memory(kind):
    return 1024 * int(re.search(kind + r":\\s+(\\d+)", open("/proc/self/status").read())[1])

def die(*arguments):
    print(memory("VmHWM") - idle, flush=True)
    os.kill(os.getpid(), signal.SIGKILL)

StoreWriter.publish, idle = die, memory("VmRSS")
x = np.load("x.npy", mmap_mode="r")
ag.storage.convert("store", "edges.npy", x, memory_budget=sys.argv[1], overwrite=True)
"""


@pytest.mark.skipif(sys.platform != "linux", reason="reads /proc")
def test_the_least_budget_holds_and_a_kill_harms_nothing(convert, tmp_path):
    np.save(tmp_path / "edges.npy", np.random.default_rng(0).integers(30_000, size=(2, 200_000)))
    x = np.lib.format.open_memmap(tmp_path / "x.npy", "w+", np.float32, (30_000, 1024))
    with pytest.raises(ValueError, match="too small") as refusal:
        convert(tmp_path / "edges.npy", x, memory_budget="1MB")
    least = re.search(r"at least (\d+)MiB", str(refusal.value))[1]
    assert int(least) << 20 < x.nbytes
    convert(EDGES)

    environment = os.environ | {"PYTHONPATH": str(Path(ag.__file__).parents[1])}
    command = [sys.executable, "-c", CHILD, f"{least}MiB"]
    child = subprocess.run(command, cwd=tmp_path, env=environment, capture_output=True, timeout=300)
    assert child.returncode == -signal.SIGKILL, child.stderr
    assert int(child.stdout) <= int(least) << 20
    assert np.array_equal(read_back(ag.storage.open(tmp_path / "store")).edges, EDGES)
    convert(EDGES)
    assert sorted(os.listdir(tmp_path)) == ["edges.npy", "store", "x.npy"]


def test_the_budget_is_checked_again_once_the_nodes_are_counted(convert):
    with pytest.raises(ValueError, match=r"at least [\d.]+GiB;"):
        convert(EDGES, num_nodes=10**9)
    with pytest.raises(ValueError, match=r"at least \d+MiB;"):
        convert(EDGES * 500_000, memory_budget="70MiB")


@pytest.mark.parametrize("fault", [OSError(errno.ENOSPC, "No space left"), KeyboardInterrupt()])
def test_a_failed_write_leaves_the_earlier_store_and_nothing_else(
    convert, tmp_path, monkeypatch, fault
):
    convert(EDGES)
    before, pwrite = sorted(tmp_path.rglob("*")), os.pwrite
    for allowed in (0, 5, 20):
        writes = iter(range(allowed))

        def failing(*arguments, writes=writes):
            if next(writes, None) is None:
                raise fault
            return pwrite(*arguments)

        monkeypatch.setattr(os, "pwrite", failing)
        with pytest.raises(type(fault)):
            convert(EDGES.astype(str), undirected=True, reorder=True)
        assert sorted(tmp_path.rglob("*")) == before
    assert np.array_equal(read_back(ag.storage.open(tmp_path / "store")).edges, EDGES)


def test_the_layout_halves_the_pages_that_a_neighbourhood_touches(convert):
    grid = torch.randperm(64 * 64).view(64, 64)
    src = torch.cat([grid[1:].flatten(), grid[:, 1:].flatten()])
    dst = torch.cat([grid[:-1].flatten(), grid[:, :-1].flatten()])

    def pages(reorder):
        page = stored_ids(convert((src, dst), undirected=True, reorder=reorder).store)[grid] // 8
        return sum(
            len(np.unique(page[i : i + 5, j : j + 5])) for i in range(59) for j in (9, 30, 50)
        )

    assert pages(True) < pages(False) / 2
