"""Replays from several threads and streams, and what other threads do while a step is captured."""

import sys
import threading
import types
from concurrent.futures import ThreadPoolExecutor
from contextlib import nullcontext

import pytest
import torch

import adaptive_gnn as ag
from adaptive_gnn.replaying import cuda_graphs
from adaptive_gnn.replaying import step as stepping
from tests.replay.twins import CALLS, counts, reasons, repeat

needs_monitoring = pytest.mark.skipif(sys.version_info < (3, 12), reason="needs sys.monitoring")


def during_captures(monkeypatch, act):
    """``act`` runs in each capture, after the step's work."""
    record = cuda_graphs.backend.record
    monkeypatch.setattr(
        cuda_graphs.backend, "record", lambda run, device: record(lambda: (run(), act()), device)
    )


@pytest.mark.parametrize("own_streams", [False, True])
def test_threads_share_one_step_from_its_first_call(place, own_streams):
    weight = torch.randn(64, 64).to(place)
    step = ag.replay(lambda x: (x @ weight).tanh())
    inputs = [list(torch.randn(40, 8, 64).to(place)) for _ in range(4)]
    expected = [(torch.stack(part) @ weight).tanh().cpu() for part in inputs]

    def serve(part):
        is_own = own_streams and place == "cuda"
        with torch.cuda.stream(torch.cuda.Stream()) if is_own else nullcontext():
            return torch.stack([step(x) for x in part]).cpu()

    with ThreadPoolExecutor(4) as pool:
        torch.testing.assert_close(list(pool.map(serve, inputs)), expected, rtol=1e-4, atol=1e-4)
    assert counts()["captured"] == 1 and counts()["replayed"] > 100


def test_a_step_that_waits_for_a_thread_that_calls_another_step(place, monkeypatch):
    monkeypatch.setattr(stepping, "_LONGEST_WAIT", 0.01)
    x = torch.ones(2, device=place)
    inner = ag.replay(lambda: x + 1)
    with ThreadPoolExecutor(1) as pool:
        outer = ag.replay(lambda: pool.submit(inner).result() * 2)
        assert [out.tolist() for out in repeat(outer)] == [[4, 4]] * CALLS
    assert "another thread" in reasons()


def test_what_another_thread_changes_during_a_capture_stays_changed(place, monkeypatch):
    settings, x = types.SimpleNamespace(scale=1), torch.ones(2, device=place)
    step = ag.replay(lambda: x * settings.scale)
    with ThreadPoolExecutor(1) as pool:
        pool.submit(int).result()
        during_captures(monkeypatch, lambda: pool.submit(setattr, settings, "scale", 2).result())
        results = repeat(step, times=2 * CALLS)
    assert settings.scale == 2 and counts()["replayed"]
    assert [out[0].item() for out in results] == [1] * 3 + [2] * (2 * CALLS - 3)


@needs_monitoring
@pytest.mark.parametrize("call", ["rand", "dropout", "normal_", "synchronize"])
def test_another_thread_that_draws_or_waits_during_a_capture(place, call, monkeypatch):
    if (call, place) == ("synchronize", "cpu"):
        pytest.skip("only a GPU can be waited for")
    x, has_begun, captures = torch.ones(256, device=place), threading.Event(), []
    act = {
        "rand": lambda: torch.rand(3, device=place),
        "dropout": lambda: torch.nn.functional.dropout(x),
        "normal_": lambda: torch.empty(3, device=place).normal_(),
        "synchronize": torch.cuda.synchronize,
    }[call]

    def bystander():
        assert has_begun.wait(60)
        act()

    def let_it_try():
        has_begun.set()
        threading.Event().wait(0.05)
        captures.append(future.done())

    during_captures(monkeypatch, let_it_try)
    step = ag.replay(lambda: torch.nn.functional.dropout(x))
    with ThreadPoolExecutor(1) as pool:
        future = pool.submit(bystander)
        masks = {tuple(mask.tolist()) for mask in repeat(step)}
        future.result()
    assert captures == [False] and len(masks) == CALLS and counts()["replayed"]


@pytest.mark.gpu
def test_a_dropped_captures_memory_waits_for_a_replay_on_another_stream():
    step, side = ag.replay(lambda x: x + 1), torch.cuda.Stream()
    for _ in range(CALLS):
        step(torch.zeros(2**20, device="cuda"))
    x = torch.full((2**20,), 2.0, device="cuda")
    torch.cuda.synchronize()
    with torch.cuda.stream(side):
        torch.cuda._sleep(10**8)
        out = step(x)
    ag.invalidate()
    later = [torch.zeros(2**20, device="cuda") for _ in range(16)]
    torch.cuda.synchronize()
    assert out.eq(3).all() and not any(map(torch.any, later)) and not counts()["eager"]
