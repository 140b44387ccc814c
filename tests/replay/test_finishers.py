"""Optimisers, schedulers and scalers that need the host run after each replay, as they are."""

import copy
import io
from functools import partial, wraps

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
    "flags that are numbers": partial(optim.Adam, amsgrad=0, maximize=1),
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
    assert counts() == {"warm-up": 3, "captured": 1, "replayed": 6, "eager": 0}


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
    assert counts()["replayed"] == 10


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
    "the class": lambda run, _: type(run.optimizer) is optim.Adam,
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


@pytest.mark.parametrize("set_to_none", [True, False])
def test_a_gradient_that_was_found_outside_the_step(place, set_to_none):
    def scenario(wrap):
        extra = torch.randn(3).double().to(place).requires_grad_()
        run = training(place, lambda parameters: optim.Adam([*parameters, extra], 0.1))

        @wrap
        def step():
            run.loss().backward()
            run.optimizer.step()

        for call in range(CALLS + 2):
            run.optimizer.zero_grad(set_to_none)
            (extra * call).sin().sum().backward()
            yield step(), extra.detach().clone()

    assert_twins(scenario, 0 if set_to_none else 1, tolerance=EXACT)


def test_sparse_gradients_make_the_step_eager(place):
    def scenario(wrap):
        table = torch.nn.Embedding(9, 3, sparse=True).double().to(place)
        optimizer, ids = optim.SparseAdam(table.parameters()), torch.arange(4, device=place)

        @wrap
        def step():
            table(ids).square().sum().backward()
            optimizer.step()
            optimizer.zero_grad(set_to_none=False)

        for _ in range(CALLS + 2):
            yield step(), table.weight.detach().clone()

    assert_twins(scenario, 0, tolerance=EXACT)


def test_results_may_take_the_memory_of_cleared_gradients(place):
    def scenario(wrap):
        run = training(place)

        @wrap
        def step():
            out = run.model(run.x)
            out.square().mean().backward()
            run.optimizer.step()
            run.optimizer.zero_grad()
            return [(out.detach().flatten()[:size] * 2).sum() for size in (3, 8, 24) * 8]

        yield repeat(step)

    assert_twins(scenario, tolerance=EXACT)


@pytest.mark.parametrize("order", ["unscaled before the step", "not stepped by the scaler"])
def test_what_a_scaler_has_noted(place, order):
    def scenario(wrap):
        run, scaler = Training(place, optim.Adam), torch.amp.GradScaler(place, growth_interval=2)

        @wrap
        def finish():
            clip_grad_norm_(run.model.parameters(), 0.1)
            scaler.step(run.optimizer)

        @wrap
        def whole():
            run.optimizer.zero_grad()
            scaler.scale(run.loss()).backward()
            scaler.unscale_(run.optimizer)
            run.optimizer.step()
            scaler.update()

        for call in range(CALLS + 2):
            if order.startswith("not"):
                whole()
            else:
                run.optimizer.zero_grad(set_to_none=False)
                scaler.scale(run.loss() * (1e38 if call == CALLS else 1)).backward()
                scaler.unscale_(run.optimizer)
                finish()
                scaler.update()
            yield run.weights(), scaler.get_scale()

    assert_twins(scenario, int(order.startswith("not")))


def test_a_wrapper_around_a_scheduled_step_is_called(place):
    run, calls = training(place), []
    lr_scheduler.StepLR(run.optimizer, 3)
    inner = run.optimizer.step
    run.optimizer.step = wraps(inner)(lambda: (calls.append(1), inner())[1])
    repeat(ag.replay(run.step))
    assert len(calls) == CALLS


def test_a_scheduler_that_raises_leaves_the_gradients_of_that_call(place):
    def scenario(wrap):
        run = training(place)
        scheduler = lr_scheduler.OneCycleLR(run.optimizer, 0.05, total_steps=CALLS)
        step = wrap(lambda: (run.step(), scheduler.step()))
        repeat(step)
        with pytest.raises(ValueError, match="Tried to step"):
            step()
        yield everything(run)

    assert_twins(scenario, tolerance=EXACT)


def test_a_scheduler_edits_a_rate_that_the_step_uses(place):
    def scenario(wrap):
        rate = torch.tensor(0.1, device=place)
        run = Training(place, partial(optim.SGD, lr=rate))
        scheduler = lr_scheduler.ExponentialLR(run.optimizer, 0.5)
        run.step()
        yield repeat(wrap(lambda: (scheduler.step(), rate * 1)))

    assert_twins(scenario, 0)


@pytest.mark.parametrize("reads_one", [False, True])
def test_a_scheduler_that_calls_others(place, reads_one):
    def scenario(wrap):
        run = training(place)
        first, second = (lr_scheduler.ExponentialLR(run.optimizer, 0.9) for _ in range(2))
        both = lr_scheduler.SequentialLR(run.optimizer, [first, second], [CALLS])
        inner = second if reads_one else None
        step = wrap(lambda: (run.step(), both.step(), inner and inner.last_epoch))
        yield repeat(step, times=CALLS + 2), everything(run)

    assert_twins(scenario, int(not reads_one), tolerance=EXACT)


@pytest.mark.filterwarnings("ignore:optimizer contains a parameter group with duplicate")
def test_a_parameter_that_is_listed_twice(place):
    def scenario(wrap):
        run = training(place, lambda parameters: optim.Adam([*parameters] * 2, foreach=False))
        yield repeat(wrap(run.step)), everything(run)

    assert_twins(scenario, tolerance=EXACT)
