"""Cached structure and scratch memory under many threads and streams."""

import gc
import subprocess
import sys
import weakref
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest
import torch
from torch_geometric import nn

import adaptive_gnn as ag
from adaptive_gnn.device import launcher, streams
from adaptive_gnn.graph import records
from adaptive_gnn.graph.frozen import arrays_in
from tests.support.patched import NUM_NODES, edge_index, randn

ROOT = Path(__file__).parents[2]


def in_a_new_process(*arguments):
    """Where no stream has joined yet."""
    done = subprocess.run([sys.executable, *arguments], cwd=ROOT, capture_output=True, text=True)
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout


@pytest.mark.gpu
def test_ten_thousand_calls_from_eight_threads():
    assert "wrong: {}" in in_a_new_process("-m", "tests.support.stress", "10000")


def test_another_thread_may_run_between_any_two_launches(cuda_backend, monkeypatch):
    layer = nn.GCNConv(3, 3).to(cuda_backend).double()
    x, edges = randn(NUM_NODES, 3, device=cuda_backend), edge_index(cuda_backend)
    expected, launch = layer(x, edges), launcher.enqueue

    def intrude(*arguments):
        with monkeypatch.context() as patch, ThreadPoolExecutor(1) as pool:
            patch.setattr(launcher, "enqueue", launch)
            pool.submit(layer, x, edges.flip(0, 1)).result()
        launch(*arguments)

    monkeypatch.setattr(launcher, "enqueue", intrude)
    with ag.patch(strict=True):
        for _ in range(2):
            torch.testing.assert_close(layer(x, edges), expected)
    assert ag.report().accelerated > 2


@pytest.fixture
def published(monkeypatch):
    storages, publish = weakref.WeakSet(), streams.publish

    def note(array):
        storages.add(array.untyped_storage())
        return publish(array)

    for module in list(sys.modules.values()):
        if getattr(module, "__dict__", {}).get("publish") is publish:
            monkeypatch.setattr(module, "publish", note)
    return storages


def test_every_cached_array_is_published(cuda_backend, request):
    x, edges = randn(NUM_NODES, 4, device=cuda_backend).requires_grad_(), edge_index(cuda_backend)
    attr, types = randn(edges.shape[1], 4, device=cuda_backend), edges[0] % 3
    calls = [
        (nn.GCNConv(4, 4), ()),
        (nn.SAGEConv(4, 4), ()),
        (nn.GATConv(4, 2, 2, edge_dim=4), (attr,)),
        (nn.GATConv(4, 2, 2, edge_dim=4), (attr.detach(),)),
        (nn.RGCNConv(4, 4, 3), (types,)),
        (nn.APPNP(2, 0.1), ()),
        (nn.APPNP(2, 0.1), (attr[:, 0].abs(),)),
    ]
    ag.patch(strict=True)
    storages = request.getfixturevalue("published")
    for layer, more in calls:
        layer.to(cuda_backend).double()(x, edges, *more).sum().backward()
    cached = arrays_in([*records.lookup_pair(edges), records.lookup(types)])
    assert len(cached) > 20
    assert [storage.nbytes() for storage in cached if storage not in storages] == []


def read_late(first, second):
    """Structure from one stream is freed while the other has yet to read it."""
    nodes, count = 100_000, 2**21
    layer, x = nn.GCNConv(16, 16).cuda().requires_grad_(False), torch.randn(nodes, 16).cuda()
    host = torch.randint(nodes, (2, count))
    expected = layer(x, host.cuda())
    torch.cuda.synchronize()
    torch.cuda.empty_cache()
    with ag.patch():
        with torch.cuda.stream(first):
            graph = ag.Graph.from_edges(*host.cuda(), nodes)
            edges = host.cuda()
            layer(x, edges)
            torch.cuda._sleep(10**8)  # so the other stream is the first to come to the sums
            total = ag.gspmm(graph, "copy", "sum", x)
        with torch.cuda.stream(second):
            early = ag.gspmm(graph, "copy", "sum", x)
            out = layer(x, edges)
            torch.cuda._sleep(10**9)
            late = ag.gspmm(graph, "copy", "sum", x)
        del graph
        with torch.cuda.stream(first):
            sizes = [2 * count] * 20 + [count] * 40 + [nodes + 1] * 64
            litter = [torch.zeros(size, dtype=torch.int32, device="cuda") for size in sizes]
        torch.cuda.synchronize()
    assert litter and ag.report().accelerated
    torch.testing.assert_close([out, early, late], [expected, total, total], rtol=1e-4, atol=1e-4)


def read_late_on(*names):
    import cupy

    foreign = cupy.cuda.Stream(non_blocking=True)
    kinds = {
        "default": torch.cuda.default_stream,
        "side": torch.cuda.Stream,
        "foreign": lambda: torch.cuda.ExternalStream(foreign.ptr),  # noqa: F821
    }
    read_late(*(kinds[name]() for name in names))
    del foreign
    gc.collect()
    read_late(torch.cuda.default_stream(), torch.cuda.Stream())


@pytest.mark.gpu
@pytest.mark.parametrize(
    "names", [("side", "default"), ("default", "side"), ("side", "side"), ("default", "foreign")]
)
def test_structure_outlasts_the_reads_of_another_stream(names):
    in_a_new_process("-c", f"from tests.structure.test_streams import *; read_late_on(*{names})")
