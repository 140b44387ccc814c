"""Results share memory, and identity, just where they do without a replay."""

import pytest
import torch
from torch_geometric.data import Data

from tests.replay.twins import CALLS, Training, assert_twins


def sharing(*tensors):
    return [[a.untyped_storage() is b.untyped_storage() for a in tensors] for b in tensors]


VIEWS = {
    "a slice": lambda x: x[1:, ::2],
    "a transpose": lambda x: x.t(),
    "detached": lambda x: x.detach(),
    "flattened, if that is a view": lambda x: x.reshape(-1),
    "contiguous, if it is": lambda x: x.contiguous(),
    "expanded": lambda x: x[2, :1].expand(5),
    "empty": lambda x: x[3:],
}
ARGUMENTS = {
    "new": lambda x: x[:3].clone(),
    "new, at an offset": lambda x: x.clone()[2:5],
    "new, with gaps": lambda x: x.clone()[::2],
    "the same": lambda x: x,
}


@pytest.mark.parametrize("view", VIEWS)
@pytest.mark.parametrize("argument", ARGUMENTS)
def test_a_view_of_an_argument(place, view, argument):
    def scenario(wrap):
        step, table = wrap(lambda x: (VIEWS[view](x), x + 1)), torch.randn(6, 4).to(place)
        for _ in range(CALLS):
            x = ARGUMENTS[argument](table)
            out, other = step(x)
            version = x._version
            out[:1].mul_(2)
            yield sharing(x, out, other), out is x, x._version - version, x.clone(), out.clone()
            table.data.add_(1)

    assert_twins(scenario)


def test_views_of_parameters_and_lasting_tensors(place):
    def scenario(wrap):
        weight, table = torch.ones(3, 2, device=place, requires_grad=True), torch.ones(4).to(place)
        step = wrap(lambda: (weight.detach()[1], weight.data, table.add_(1)[:2], table * 2))
        for _ in range(CALLS):
            results = step()
            results[0].add_(1)
            yield results, sharing(weight, table, *results), results[2]._base is table

    assert_twins(scenario)


def test_results_that_are_views_of_each_other(place):
    def compute(x):
        out = x * 2
        return out[1:], out[:, 0], out.detach()[2], x + 1

    def scenario(wrap):
        step, earlier = wrap(compute), torch.ones(1, device=place)
        for _ in range(CALLS):
            results = step(torch.randn(4, 3).to(place))
            results[0].add_(1)
            yield results, sharing(earlier, *results), [out.stride() for out in results]
            earlier = results[0]

    assert_twins(scenario)


@pytest.mark.parametrize("set_to_none", [False, True])
def test_gradients_and_a_loss_beside_its_detached_self(place, set_to_none):
    def scenario(wrap):
        run = Training(place)
        weight = run.model[4].weight

        @wrap
        def step():
            run.optimizer.zero_grad(set_to_none)
            loss = run.loss()
            loss.backward()
            return loss, loss.detach(), weight.grad, weight.grad[1]

        for _ in range(CALLS + 2):
            results = step()
            results[3].zero_()
            yield sharing(*results), results[2] is weight.grad, weight.grad.clone()
            yield [out.requires_grad for out in results], results[1]
            run.optimizer.step()

    assert_twins(scenario)


def test_containers_come_back_as_themselves(place):
    def scenario(wrap):
        settings, run = {"scale": 2}, Training(place)

        @wrap
        def step(data):
            made = [data.x * settings["scale"]]
            return run.step(), data, settings, made, made

        for _ in range(CALLS):
            _, same, table, first, second = step(data := Data(torch.randn(3).to(place)))
            assert same is data and table is settings and first is second
            yield first

    assert_twins(scenario)


@pytest.mark.parametrize("odd", ["type", "attribute in", "attribute out"])
def test_what_cannot_be_made_again_runs_eagerly(place, odd):
    def tagged(x):
        x.scale = 3
        return x

    steps = {
        "type": lambda x: (x.view(torch.int32), x + 1)[0],
        "attribute in": lambda x: x * getattr(x, "scale", 1),
        "attribute out": lambda x: tagged(x + 1),
    }

    def scenario(wrap):
        step = wrap(steps[odd])
        for i in range(CALLS + 1):
            x = torch.randn(3).to(place)
            out = step(tagged(x) if i == CALLS else x)
            yield out, sharing(x, out), getattr(out, "scale", 0)

    reason = "cannot be made again" if odd == "type" else "carries attributes"
    assert_twins(scenario, None, reason)
