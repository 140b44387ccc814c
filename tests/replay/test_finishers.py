"""Optimisers, schedulers and scalers that need the host run after each replay, as they are."""

import copy
import io
from functools import partial

import pytest
import torch
from torch import optim
from torch.nn.utils import clip_grad_norm_
from torch.optim import lr_scheduler

import adaptive_gnn as ag
from tests.replay.twins import CALLS, Training, assert_twins, counts, repeat

EXACT = 1e-10


def training(place, optimizer=optim.Adam):
    run = Training(place, optimizer)
    run.model.double()
    run.x = run.x.double()
    return run


def in_groups(parameters):
    first, *rest = parameters
    return optim.Adam([{"params": [first], "weight_decay": 0.1}, {"params": rest, "lr": 0.02}])


def everything(run):
    state = copy.deepcopy(run.optimizer.state_dict()["state"])
    return run.weights(), run.gradients(), state, [g["lr"] for g in run.optimizer.param_groups]


OPTIMISERS = {
    "adam": optim.Adam,
    "adamw": partial(optim.AdamW, lr=0.01, weight_decay=0.3, maximize=True),
    "groups": in_groups,
    "amsgrad": partial(optim.Adam, amsgrad=True),
    "adagrad": optim.Adagrad,
}


@pytest.mark.parametrize("name", OPTIMISERS)
def test_a_default_optimiser(place, name):
    def scenario(wrap):
        run = training(place, OPTIMISERS[name])
        step, fields = wrap(run.step), set(vars(run.optimizer))
        for _ in range(CALLS + 2):
            yield step(), everything(run)
        assert set(vars(run.optimizer)) == fields
        assert type(run.optimizer) is getattr(optim, type(run.optimizer).__name__)

    assert_twins(scenario, tolerance=EXACT)
    assert counts() == {"warm-up": 4, "captured": 1, "replayed": 5, "eager": 0}


def test_its_state_is_saved_loaded_and_edited_between_replays(place):
    def scenario(wrap):
        run, saved = training(place), io.BytesIO()
        step = wrap(run.step)
        repeat(step)
        torch.save(run.optimizer.state_dict(), saved)
        versions = [p._version for p in run.model.parameters()]
        yield repeat(step, times=2)
        assert all(p._version > v for p, v in zip(run.model.parameters(), versions, strict=True))
        saved.seek(0)
        run.optimizer.load_state_dict(torch.load(saved, weights_only=True))
        yield step(), everything(run)
        next(iter(run.optimizer.state.values()))["step"].zero_()
        run.optimizer.param_groups[0].update(lr=0.1, betas=(0.5, 0.9))
        yield step(), everything(run)
        run.optimizer.state.clear()
        yield repeat(step, times=2), everything(run)
        run.optimizer.add_param_group({"params": [torch.ones(2, requires_grad=True)]})
        yield repeat(step, times=2), everything(run)

    assert_twins(scenario, tolerance=EXACT)
    assert counts()["replayed"] == 9


@pytest.mark.parametrize("optimizer", [optim.AdamW, partial(optim.SGD, lr=0.1, momentum=0.9)])
@pytest.mark.parametrize("is_inside", [False, True])
def test_a_scheduler_clipping_and_gradients_that_are_cleared_last(place, optimizer, is_inside):
    def scenario(wrap):
        run = training(place, optimizer)
        scheduler = lr_scheduler.OneCycleLR(run.optimizer, 0.05, total_steps=20)

        inner = scheduler if is_inside else None

        @wrap
        def step():
            loss = run.loss()
            loss.backward()
            norm = clip_grad_norm_(run.model.parameters(), 0.1)
            run.optimizer.step()
            if inner is not None:
                inner.step()
            run.optimizer.zero_grad()
            return loss.item(), norm

        for _ in range(CALLS + 2):
            yield step(), everything(run), scheduler.last_epoch
            if not is_inside:
                scheduler.step()

    assert_twins(scenario, tolerance=EXACT)
    assert not counts()["eager"]


@pytest.mark.parametrize("optimizer", [optim.Adam, partial(optim.SGD, lr=0.1)])
@pytest.mark.parametrize("clips", [False, True])
def test_a_gradient_scaler_skips_the_steps_that_overflow(place, optimizer, clips):
    def scenario(wrap):
        run, scaler = Training(place, optimizer), torch.amp.GradScaler(place, growth_interval=2)
        factor = torch.ones((), device=place)

        @wrap
        def step():
            run.optimizer.zero_grad()
            scaler.scale(run.loss() * factor).backward()
            if clips:
                scaler.unscale_(run.optimizer)
                clip_grad_norm_(run.model.parameters(), 0.1)
            scaler.step(run.optimizer)
            scaler.update()

        for call in range(CALLS + 4):
            factor.fill_(1e38 if call in (2, 7, 8) else 1)
            yield step(), run.weights(), scaler.get_scale()
        yield everything(run)

    assert_twins(scenario)


def test_only_the_gradients_are_found_in_the_step(place):
    def scenario(wrap):
        run = training(place)
        scheduler = lr_scheduler.ExponentialLR(run.optimizer, 0.9)
        step = wrap(lambda: (run.optimizer.zero_grad(), run.loss().backward()))
        for _ in range(CALLS):
            step()
            run.optimizer.step()
            scheduler.step()
        yield everything(run)

    assert_twins(scenario, tolerance=EXACT)


LATER = {
    "the weights": lambda run, _: run.loss().detach(),
    "a moment": lambda run, held: held["moment"] + 1,
    "the gradients": lambda run, _: run.optimizer.zero_grad(set_to_none=False),
    "the rate": lambda run, _: run.optimizer.param_groups[0]["lr"],
    "the scheduler": lambda run, held: held["scheduler"].get_last_lr()[0],
    "a group that it holds": lambda run, held: held["group"]["lr"],
    "a step by another name": lambda run, held: held["again"](),
}


@pytest.mark.parametrize("name", LATER)
def test_a_step_that_looks_at_what_they_did_stays_eager(place, name):
    def scenario(wrap):
        run, look = training(place), LATER[name]
        scheduler = lr_scheduler.StepLR(run.optimizer, 9, 0.5)
        run.step()
        held = {
            "a moment": {"moment": next(iter(run.optimizer.state.values()))["exp_avg"]},
            "the scheduler": {"scheduler": scheduler},
            "a group that it holds": {"group": run.optimizer.param_groups[0]},
            "a step by another name": {"again": scheduler.step},
        }.get(name)
        step = wrap(lambda: (run.step(), scheduler.step(), look(run, held)))
        yield repeat(step, times=11), everything(run)

    assert_twins(scenario, 0, tolerance=EXACT)
    assert counts()["eager"]


def test_sgd_is_captured_where_the_weights_are_used_again(place):
    def scenario(wrap):
        run = training(place, partial(optim.SGD, lr=0.1))
        lr_scheduler.StepLR(run.optimizer, 100)
        yield repeat(wrap(lambda: (run.step(), run.loss().detach())), times=CALLS + 2)

    assert_twins(scenario, tolerance=EXACT)


def test_a_hook_that_comes_later_is_called(place):
    run, calls = training(place), []
    step = ag.replay(run.step)
    repeat(step)
    run.optimizer.register_step_post_hook(lambda *_: calls.append(1))
    repeat(step)
    assert len(calls) == CALLS and counts()["captured"] == 1


def test_an_error_leaves_the_optimiser_as_it_is(place):
    run = training(place)
    step = ag.replay(lambda: (run.step(), 1 / run.log[0]))
    run.log.append(1)
    repeat(step, times=2)
    run.log[0] = 0
    for _ in range(3):
        with pytest.raises(ZeroDivisionError):
            step()
        assert type(run.optimizer) is optim.Adam
