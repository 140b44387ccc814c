import threading
from types import SimpleNamespace

import pytest
import torch

import adaptive_gnn as ag
from tests.support.stores import skewed_edges, write_store

NODES, EDGES = 6000, 60_000


@pytest.fixture(scope="session")
def case(tmp_path_factory):
    """Its hub spans blocks, and its rows of 1,200 bytes straddle pages."""
    src, dst = skewed_edges(NODES, EDGES)
    x = torch.randn(NODES, 300, generator=torch.Generator().manual_seed(2))
    y = torch.arange(NODES) * 7 % 5
    path = tmp_path_factory.mktemp("case") / "store"
    store = write_store(path, src, dst, NODES, x, y, block_size="16KiB")
    graph = ag.Graph.from_edges(src, dst, NODES, NODES)
    seeds = torch.arange(0, NODES, 9)
    return SimpleNamespace(store=store, graph=graph, src=src, dst=dst, x=x, y=y, seeds=seeds)


@pytest.fixture(autouse=True)
def no_waiting_for_the_disk(monkeypatch):
    monkeypatch.setattr("os.fsync", lambda fd: None)


@pytest.fixture(autouse=True)
def no_thread_is_left():
    yield
    assert not [thread for thread in threading.enumerate() if "loader" in thread.name]
