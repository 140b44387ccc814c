"""Each call does one step's work, or runs eagerly and says why."""

import cProfile
import csv
import io
import itertools
import logging
import random
import re
import time
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
import torch
from torch import nn

import adaptive_gnn as ag
from adaptive_gnn.device import scope
from adaptive_gnn.replaying import cuda_graphs
from tests.replay.stand_in import ELSEWHERE
from tests.replay.twins import CALLS, Training, adam, assert_twins, counts, reasons, repeat, sgd


@pytest.mark.parametrize("optimizer", [sgd, adam])
def test_each_call_is_one_training_step(place, optimizer):
    def scenario(wrap):
        run = Training(place, optimizer, dropout=0.3)
        step = wrap(run.step)
        for _ in range(CALLS + 4):
            yield step(), run.weights(), run.gradients()
            run.train()
        yield torch.rand(3, device=place)

    assert_twins(scenario)
    assert counts() == {"warm-up": 3, "captured": 1, "replayed": 8, "eager": 0}
    assert (ag.report().replayed, ag.report().fallbacks) == (9, 0)
    assert "replay(step)  replayed" in str(ag.report())


def test_dropout_stays_random_and_follows_the_seed(place):
    ones = torch.ones(256, device=place)
    step = ag.replay(lambda: nn.functional.dropout(ones))
    assert len({tuple(mask.tolist()) for mask in repeat(step, times=12)}) == 12
    torch.manual_seed(3)
    first = step()
    torch.manual_seed(3)
    assert torch.equal(step(), first) and counts()["replayed"] > 6


def test_it_decorates_methods_and_wraps_modules_and_other_replays(place):
    def scenario(wrap):
        class Trainer(Training):
            step = wrap(Training.step)

        run = Trainer(place)
        yield repeat(run.step)
        with torch.no_grad():
            yield repeat(wrap(run.model), run.x)
            inner = wrap(run.model)
            yield repeat(wrap(lambda: inner(run.x) + 1))

    assert_twins(scenario, captures=3)
    assert not ag.report().fallbacks


def test_a_step_must_be_callable():
    with pytest.raises(TypeError, match="step must be a function or another callable, got int"):
        ag.replay(3)


def test_without_a_gpu_the_step_runs_as_it_is(monkeypatch):
    monkeypatch.setattr(cuda_graphs.backend, "is_available", lambda: False)
    with ag.patch(strict=True):
        assert_twins(lambda wrap: repeat(wrap(Training("cpu").step)), 0, "no CUDA device")
    assert counts()["eager"] == ag.report().fallbacks == CALLS
    ag.reset_report()
    assert "steps" not in ag.report().to_dict()


def on_host(place):
    return torch.ones(2, dtype=ELSEWHERE if place == "cpu" else None)


OBSTACLES = {
    "item": (lambda x: x.sum().item(), "a host read (item()) at test_steps.py:"),
    "if": (lambda x: 1 if x.sum() > 0 else 2, "a host read"),
    "tolist": (lambda x: x.tolist(), "a host read (tolist())"),
    "mask": (lambda x: x[x > 0].sum(), "the same mask each time"),
    "unique": (lambda x: x.unique().sum(), "the shape of"),
    "host tensor": (lambda x: on_host(x.device.type) + 1, "a CPU tensor"),
    "dlpack": (lambda x: torch.from_dlpack(torch.utils.dlpack.to_dlpack(x + 1)), "another library"),
    "print": (lambda x: print(end=""), "skip print()"),
    "write": (lambda x: io.StringIO().write("done"), "skip write()"),
    "csv": (lambda x: csv.writer(io.StringIO()).writerow([1]), "skip writerow()"),
    "entropy": (lambda x: np.random.default_rng().random() * 0, "skip urandom()"),
    "log": (lambda x: logging.getLogger("step").error("done"), "skip logging.log()"),
    "thread": (lambda x: ThreadPoolExecutor(1).submit(x.neg).result(), ".submit()"),
    "clock": (lambda x: time.time() * 0, "skip time()"),
    "seed": (lambda x: torch.manual_seed(1).initial_seed(), "skip manual_seed()"),
    "random": (lambda x: random.random() * 0, "skip random()"),
    "numpy": (lambda x: np.random.rand() * 0, "NumPy's generator"),
    "mode": (lambda x: torch.set_grad_enabled(not torch.is_grad_enabled()).mode, "mode switched"),
}


@pytest.mark.parametrize("name", OBSTACLES)
def test_what_cannot_be_captured_runs_eagerly(place, name):
    act, reason = OBSTACLES[name]

    def scenario(wrap):
        x, total = torch.randn(5).to(place), torch.zeros((), device=place)
        step = wrap(lambda: (total.add_(1).clone(), act(x)))
        with torch.enable_grad():
            for _ in range(CALLS):
                x.neg_()
                yield step()

    assert_twins(scenario, 0, reason)


def test_a_generator_of_its_own(place):
    def scenario(wrap):
        generator = torch.Generator(place).manual_seed(1)
        return repeat(wrap(lambda: torch.rand(3, device=place, generator=generator)))

    assert_twins(scenario, 0, "generator of its own")


@pytest.mark.parametrize("effect", ["counter", "list", "tensor", "data", "iterator"])
def test_python_side_effects_happen_on_every_call(place, effect):
    def scenario(wrap):
        calls, log, numbers = 0, [], itertools.count()
        hidden, weight = torch.ones(3, device=place), torch.ones(3, device=place)

        def counter():
            nonlocal calls
            calls += 1
            return hidden + 1

        def tensor():
            nonlocal hidden
            hidden = hidden * 2

        def data():
            weight.data = weight.data * 2

        steps = {"counter": counter, "tensor": tensor, "data": data}
        steps["list"] = lambda: log.append(hidden + 1)
        steps["iterator"] = lambda: hidden * (next(numbers) // 9)
        yield repeat(wrap(steps[effect]), times=12), calls, log, hidden, weight

    names = {"counter": "calls", "list": "log", "tensor": "hidden", "data": "weight"}
    assert_twins(scenario, 0)
    name = names.get(effect, "numbers")
    assert re.search(f"changes {name},|{name} (keeps changing|advances)", reasons())


def test_gradients_that_are_cleared_last_or_used_outside(place):
    def scenario(wrap):
        run = Training(place)

        def clears_last():
            run.loss().backward()
            run.optimizer.step()
            run.optimizer.zero_grad()

        step = wrap(clears_last)
        yield [(step(), run.gradients()) for _ in range(CALLS)]
        run.loss().backward()  # and the next step adds to this
        yield step(), run.weights()
        backward = wrap(lambda: run.loss().backward())
        for _ in range(CALLS):
            run.optimizer.zero_grad()
            yield backward(), run.gradients()
            run.optimizer.step()

    assert_twins(scenario, captures=2)


@pytest.mark.parametrize("set_to_none", [False, True])
@pytest.mark.parametrize("period", [3, 9])
def test_accumulation_across_calls(place, set_to_none, period):
    def scenario(wrap):
        run = Training(place)
        step = wrap(lambda x: run.loss(x).backward())
        for i in range(27):
            step(torch.randn(12, 5).to(place))
            yield [gradient.clone() for gradient in run.gradients()]
            if i % period == period - 1:
                run.optimizer.step()
                run.optimizer.zero_grad(set_to_none)

    assert_twins(scenario, captures=None)
    assert counts()["captured"]


def test_an_optimiser_step_on_new_gradients(place):
    def scenario(wrap):
        run = Training(place)
        step = wrap(run.optimizer.step)
        for _ in range(12):
            run.optimizer.zero_grad()
            run.loss().backward()
            yield step(), run.weights()

    assert_twins(scenario, 0, "a .grad that is a new tensor")


def test_a_graph_from_outside_that_holds_the_parameters(place):
    def scenario(wrap):
        run = Training(place)
        kept = run.loss()
        step = wrap(run.step)
        yield repeat(step)
        assert not counts()["captured"]
        del kept
        yield repeat(step, times=70)[-1]

    assert_twins(scenario, 1, "autograd graph from outside", tolerance=1e-2)


@pytest.mark.parametrize("failure", ["error", "host read", "swallowed", "interrupt"])
def test_a_capture_that_fails_half_way_leaves_no_trace(place, failure):
    def scenario(wrap):
        run, log = Training(place, adam, dropout=0.3), {"calls": []}

        def step():
            loss = run.step()
            if scope.active and scope.active.is_capture:
                log["calls"].append(loss)
                log["more"] = run.optimizer.state.clear()
                run.model.eval()
                run.x.data = run.x * 2
                if failure in ("error", "interrupt"):
                    raise ValueError("no") if failure == "error" else KeyboardInterrupt
                try:
                    abs(loss.item())
                except RuntimeError:
                    if failure != "swallowed":
                        raise
            return loss

        step = wrap(step)
        for _ in range(CALLS):
            before = run.gradients()
            try:
                yield step(), run.weights(), run.gradients()
            except KeyboardInterrupt:
                assert all(a is b for a, b in zip(run.gradients(), before, strict=True))
                yield run.step(), run.weights(), run.gradients()
        assert log == {"calls": []}

    reason = {"error": "the capture failed (ValueError: no)", "interrupt": None}
    assert_twins(scenario, 0, reason.get(failure, "a host read"))


def test_an_error_of_the_step_reaches_the_caller(place):
    x = torch.ones(2, device=place)
    step = ag.replay(lambda: x.add_(1) @ torch.ones(3, device=place))
    for _ in range(CALLS):
        with pytest.raises(RuntimeError, match="size"):
            step()
    assert x.tolist() == [1 + CALLS] * 2 and scope.active is None


def test_profilers_and_modes_see_the_real_step(place):
    from torch.utils.flop_counter import FlopCounterMode

    run = Training(place)
    step = ag.replay(run.step)
    with cProfile.Profile():
        repeat(step)
    repeat(step)
    with FlopCounterMode(display=False) as counter:
        step()
    assert counter.get_total_flops() and "outermost" in reasons() and counts()["captured"] == 1


def test_a_compiled_model_is_captured_as_written(place):
    def scenario(wrap):
        run = Training(place)
        run.model = torch.compile(run.model, backend="eager")
        yield repeat(wrap(run.step)), run.weights()

    if not hasattr(torch.compiler, "set_stance"):
        pytest.skip("this PyTorch cannot switch its compiler off")
    assert_twins(scenario)
