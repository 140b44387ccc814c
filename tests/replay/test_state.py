"""A change of the Python state that a capture has frozen is noticed."""

import argparse
import copy
import functools
import sys
import types

import numpy as np
import pytest
import torch
from torch import nn
from torch.optim.lr_scheduler import ExponentialLR, StepLR

from adaptive_gnn.replaying.reach import Reach
from adaptive_gnn.replaying.state import State
from tests.replay.twins import CALLS, Training, adam, assert_twins, counts, repeat

SCALE = 1.0
config = types.ModuleType("config")


def replace_last_layer(run):
    run.model[4] = nn.Linear(8, 3).to(run.x.device)


def load_optimiser(run):
    state = copy.deepcopy(run.optimizer.state_dict())
    for entry in state["state"].values():
        entry["momentum_buffer"].zero_()
    run.optimizer.load_state_dict(state)


def round_trip(run):
    run.model.half().float()


CHANGES = {
    "lr": lambda run: run.optimizer.param_groups[0].update(lr=0.2),
    "weight decay": lambda run: run.optimizer.param_groups[0].update(weight_decay=0.5),
    "eval": lambda run: run.model.eval(),
    "eval of one module": lambda run: run.model[1].eval(),
    "dropout": lambda run: setattr(run.model[3], "p", 0.5),
    "requires_grad": lambda run: run.model[0].requires_grad_(False),
    "layer": replace_last_layer,
    "parameter": lambda run: setattr(run.model[4], "bias", nn.Parameter(run.x[0, :3].clone())),
    "data": lambda run: setattr(run.model[4].bias, "data", run.x[0, :3].clone()),
    "to": round_trip,
    "optimiser state": load_optimiser,
    "optimiser": lambda run: setattr(run, "optimizer", adam(run.model.parameters())),
    "input": lambda run: setattr(run, "x", run.x + 1),
    "method": lambda run: setattr(run, "loss", lambda x: run.model(run.x).square().mean()),
    "module hook": lambda run: run.model[0].register_forward_hook(lambda m, i, out: out.sin()),
    "tensor hook": lambda run: run.model[4].weight.register_hook(lambda grad: grad * 3),
}


@pytest.mark.parametrize("name", CHANGES)
def test_a_change_is_captured_again(place, name):
    def scenario(wrap):
        run = Training(place)
        step = wrap(run.step)
        yield repeat(step)
        CHANGES[name](run)
        yield repeat(step, times=CALLS + 1), run.weights()

    assert_twins(scenario, captures=2, tolerance=2e-3 if name == "to" else 1e-4)


SMALL_CHANGES = {
    "an equal number of another type": lambda held: held.update(number=1),
    "an equal list": lambda held: held.update(filled=[2.5]),
    "the last value": lambda held: held["filled"].__setitem__(0, 3.5),
    "an item that moves": lambda held: held["empty"].append(held["filled"].pop()),
    "a first item": lambda held: held["empty"].append(None),
    "strides": lambda held: held["tensor"].t_(),
    "fewer rows": lambda held: held["tensor"].resize_(2, 3),
    "other memory": lambda held: held["tensor"].set_(held["tensor"].clone()),
    "requires_grad": lambda held: held["tensor"].requires_grad_(),
}


@pytest.mark.parametrize("name", SMALL_CHANGES)
@pytest.mark.parametrize("mode", [torch.enable_grad, torch.no_grad, torch.inference_mode])
def test_the_quick_test_misses_no_small_change(name, mode):
    held = {"number": 1.0, "empty": [], "filled": [2.5], "tensor": torch.ones(3, 3)}
    with mode():
        state = State(None, [held], Reach())
        for _ in range(3):
            assert state.holds()
            held["number"] = float("1")
        SMALL_CHANGES[name](held)
        assert not state.holds()


def test_edits_in_place_need_no_new_capture(place):
    def scenario(wrap):
        run = Training(place)
        step, start = wrap(run.step), copy.deepcopy(run.model.state_dict())
        yield repeat(step)
        run.model.load_state_dict(start)
        run.x.data.mul_(2)
        run.optimizer.param_groups[0]["lr"] = float("0.05")
        yield repeat(step), run.weights()

    assert_twins(scenario)


def test_steps_that_switch_between_training_and_evaluation(place):
    def scenario(wrap):
        run = Training(place, dropout=0.5)

        @wrap
        def train():
            run.model.train()
            return run.step()

        @wrap
        @torch.no_grad()
        def test():
            run.model.eval()
            return run.model(run.x)

        for _ in range(CALLS + 2):
            yield train(), run.model[3].training, test(), run.model[3].training
            run.train()

    assert_twins(scenario, captures=2)


@pytest.mark.parametrize("schedule", ["now and then", "every call", "a tensor", "inside"])
def test_schedulers(place, schedule):
    def scenario(wrap):
        lr = torch.tensor(0.01, device=place) if schedule == "a tensor" else 0.01
        run = Training(place, functools.partial(adam, lr=lr))
        is_rare = schedule in ("now and then", "inside")
        scheduler = StepLR(run.optimizer, 9, 0.5) if is_rare else ExponentialLR(run.optimizer, 0.9)
        step = wrap((lambda: (run.step(), scheduler.step())) if schedule == "inside" else run.step)
        for _ in range(27):
            yield step()
            if schedule != "inside":
                scheduler.step()

    assert_twins(scenario)


@pytest.mark.parametrize(
    ("period", "captures", "reason"),
    [(9, 3, None), (1, 0, "param_groups[0]['lr'] keeps changing; make it a tensor")],
)
def test_a_captured_learning_rate_that_is_set_by_hand(place, period, captures, reason):
    def scenario(wrap):
        run = Training(place, adam)
        step = wrap(run.step)
        for call in range(27):
            run.optimizer.param_groups[0]["lr"] = 0.01 / (1 + call // period)
            yield step()

    assert_twins(scenario, captures, reason)


class Settings:
    __slots__ = ("slot",)
    shared = 1.0

    @property
    def value(self):
        return self.slot * self.shared


def global_scale():
    return SCALE * config.scale


def test_variables_that_are_rebound(place, monkeypatch):
    def scenario(wrap):
        monkeypatch.setitem(globals(), "SCALE", 1.0)
        monkeypatch.setattr(Settings, "shared", 1.0)
        x, settings, array = torch.ones(2, device=place), Settings(), np.ones(2)
        args, table = argparse.Namespace(scale=1.0, epoch=0), {"scales": [1.0]}
        settings.slot = config.scale = 1.0

        @wrap
        def step():
            scales = global_scale(), settings.value, args.scale, table["scales"][0], array[1]
            return x * float(np.prod(scales))

        def rebind():
            nonlocal x
            x = x + 1

        for change in (
            lambda: None,
            rebind,
            lambda: globals().update(SCALE=2.0),
            lambda: setattr(config, "scale", 2.0),
            lambda: setattr(settings, "slot", 2.0),
            lambda: setattr(Settings, "shared", 2.0),
            lambda: setattr(args, "scale", 2.0),
            lambda: table["scales"].__setitem__(0, 2.0),
            lambda: array.fill(2),
        ):
            change()
            for args.epoch in range(CALLS):
                yield step()

    assert_twins(scenario, captures=9)


@pytest.mark.parametrize("owner", ["the step", "an object", "a namespace"])
def test_attributes_that_appear_and_change(place, owner):
    def scenario(wrap):
        x = torch.ones(2, device=place)

        @wrap
        def step():
            return x * (holder.scale if hasattr(holder, "scale") else 1)

        holders = {"an object": type("Empty", (), {})(), "a namespace": types.SimpleNamespace()}
        holder = holders.get(owner, step)
        yield repeat(step)
        for holder.scale in (2, 3):
            yield repeat(step)

    assert_twins(scenario, captures=3)


def test_a_scripts_variables_that_share_their_names_with_attributes(place, monkeypatch):
    def scenario(wrap):
        run = Training(place)
        train = wrap(lambda: run.step() + run.loss().detach())
        for i in range(CALLS):
            monkeypatch.setitem(globals(), "step", i)
            monkeypatch.setitem(globals(), "loss", train())
            yield globals()["loss"]

    assert_twins(scenario)


def test_variables_of_a_method_that_only_a_library_calls(place, monkeypatch):
    monkeypatch.setitem(sys.modules, "config", config)

    def scenario(wrap):
        class Scaled(nn.Module):
            def forward(self, x):
                from config import scale

                return x * factor * scale

        step, x = wrap(Scaled()), torch.ones(2, device=place)
        for factor, config.scale in ((1, 1), (2, 1), (2, 2)):  # noqa: B007
            yield repeat(step, x)

    assert_twins(scenario, captures=3)


def test_a_module_that_only_a_call_reveals(place):
    def scenario(wrap):
        run = Training(place)
        find = functools.cache(lambda: run.model)
        x = run.x
        step = wrap(torch.no_grad()(lambda: find()(x)))
        yield repeat(step)
        run.model.eval()
        yield repeat(step)

    assert_twins(scenario, captures=2)


@pytest.mark.parametrize("mode", ["no_grad", "inference", "autocast", "determinism", "hook"])
def test_modes(place, mode):
    if (mode, place) == ("autocast", "cpu"):
        pytest.skip("only the GPU's autocast can reach a capture")

    def scenario(wrap):
        layer, x = nn.Linear(4, 4).to(place).requires_grad_(False), torch.randn(4, 4).to(place)
        switches = torch.is_grad_enabled, torch.are_deterministic_algorithms_enabled
        step = wrap(lambda: (layer(x), [switch() for switch in switches]))
        yield repeat(step)
        torch.use_deterministic_algorithms(mode == "determinism", warn_only=True)
        with {
            "no_grad": torch.no_grad,
            "inference": torch.inference_mode,
            "autocast": lambda: torch.autocast(place),
            "determinism": torch.enable_grad,
            "hook": lambda: nn.modules.module.register_module_forward_hook(lambda m, i, o: -o),
        }[mode]():
            inside = repeat(step)
        torch.use_deterministic_algorithms(False)
        yield inside, repeat(step)

    assert_twins(scenario, captures=2)


def test_a_setting_that_changes_often_stops_being_captured(place):
    def scenario(wrap):
        x = torch.ones(2, device=place)
        step = wrap(lambda: x * scale)
        for scale in range(40):  # noqa: B007
            yield repeat(step, times=6)

    assert_twins(scenario, None, "not come back often enough")
    assert counts()["captured"] <= 12
