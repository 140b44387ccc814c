"""Arguments, results, and the bounded cache of captures."""

import collections
import dataclasses

import pytest
import torch
from torch_geometric.data import Batch, Data, HeteroData

import adaptive_gnn as ag
from adaptive_gnn.replaying import call, ledger, trial
from adaptive_gnn.replaying import step as stepping
from tests.replay.twins import CALLS, Training, assert_twins, counts, reasons, repeat

Pair = collections.namedtuple("Pair", "a b")


@dataclasses.dataclass
class Record:
    value: torch.Tensor
    scale: float = 2.0


def randn(place, *shape):
    return torch.randn(*shape).to(place)


def test_nested_tensors_are_refreshed_and_the_callers_are_left_alone(place):
    def compute(pair, table, *, record):
        out = pair.a[table["rows"][0]] * record.scale + pair.b.t().sum() + record.value
        return {"out": [out, out], "rest": Pair(out.max(0), (None, 3))}

    def scenario(wrap):
        step = wrap(compute)
        for _ in range(CALLS):
            pair = Pair(randn(place, 4, 2), randn(place, 1).expand(3, 3))
            table, value = {"rows": [torch.randint(4, (3,)).to(place)]}, randn(place, 4)[::2]
            result = step(pair, table, record=Record(value))
            assert result["out"][0] is result["out"][1] and type(result["rest"]) is Pair
            yield result, pair, table, value

    assert_twins(scenario)


@pytest.mark.parametrize("kind", ["data", "batch", "hetero"])
def test_pyg_objects(place, kind):
    def make():
        if kind == "hetero":
            return HeteroData(a={"x": randn(place, 3, 2)}, b={"x": randn(place, 3, 2)})
        data = Data(x=randn(place, 3, 2), name="graph")
        return data if kind == "data" else Batch.from_data_list([data, data]).to(place)

    def compute(data):
        if kind == "hetero":
            return Data(x=data["a"].x * data.x_dict["b"])
        return Data(x=data.x * (data.num_graphs if kind == "batch" else data.num_nodes))

    def scenario(wrap):
        step = wrap(compute)
        return [out.x for out in [step(make()) for _ in range(CALLS)]]

    assert_twins(scenario)


def test_a_tensor_that_keeps_coming_is_used_in_place_until_another_comes(place):
    def scenario(wrap):
        step, x = wrap(lambda x: x * 2), randn(place, 3)
        for _ in range(CALLS):
            yield step(x)
            x.data.add_(1)
        yield [step(randn(place, 3)) for _ in range(CALLS)], step(x), x

    assert_twins(scenario, captures=2)


def test_scalars_and_modules_are_part_of_the_signature(place):
    def scenario(wrap):
        step, x = wrap(lambda model, x, k: k / model(x).sign()), randn(place, 2)
        first, second = (torch.nn.Linear(2, 9).to(place).requires_grad_(False) for _ in "ab")
        for model, k in ((first, 0.0), (first, -0.0), (second, 0.0), (second, 2), (first, 0.0)):
            yield [(out, out.signbit()) for out in repeat(step, model, x, k)]

    assert_twins(scenario, captures=4)


@pytest.mark.parametrize("is_new", [False, True])
def test_a_step_that_edits_and_returns_its_argument(place, is_new):
    def scenario(wrap):
        step, x = wrap(lambda x: (x.mul_(2), x[1:].add_(1).sum())), randn(place, 3)
        for _ in range(CALLS):
            x = randn(place, 3) if is_new else x
            version, (same, total) = x._version, step(x)
            assert same is x and x._version > version
            yield x, total

    assert_twins(scenario)


def test_arguments_that_share_memory_with_what_is_edited(place):
    def scenario(wrap):
        table = randn(place, 4)
        step = wrap(lambda a, b: (a.add_(1) + table.mul_(2)[:2] + b).clone())
        yield [step(randn(place, 2), randn(place, 2)) for _ in range(CALLS)]
        both = randn(place, 3)
        yield step(both[:2], both[1:]), step(randn(place, 2), table[2:]), both
        one = randn(place, 2)
        yield step(one, one), step(table[:2], randn(place, 2))

    assert_twins(scenario, reason="shares memory")


@pytest.mark.parametrize("edit", [lambda d: d.pop("x") + 1, lambda d: d["x"].t_()])
def test_a_step_that_rearranges_its_arguments(place, edit):
    def scenario(wrap):
        step = wrap(edit)
        for _ in range(CALLS):
            step(given := {"x": randn(place, 2, 3)})
            yield given

    assert_twins(scenario, 0, "rearranges its arguments")


@pytest.mark.parametrize("kind", [dict, Data])
@pytest.mark.parametrize("rows", [lambda i: 2, lambda i: 20 + i * 7 % 11])
def test_the_arguments_get_the_tensors_that_the_step_assigns(place, kind, rows):
    def edit(given):
        given["old"], given["x"] = given["x"], given["x"] + 1
        given["twin"] = given["x"]
        return given["x"]

    def scenario(wrap):
        step = wrap(edit)
        for i in range(3 * CALLS):
            out = step(given := kind(x=(x := randn(place, rows(i), 3))))
            assert given["old"] is x and given["x"] is out is given["twin"]
            yield out

    assert_twins(scenario)


def test_a_refused_capture_leaves_nothing_in_the_arguments(place):
    def edit(given):
        given["x"] = given["x"] + 1
        return given["x"], given["x"].view(torch.int32)

    def scenario(wrap):
        step, x = wrap(edit), randn(place, 3)
        for _ in range(CALLS):
            yield step(given := {"x": x}), given

    assert_twins(scenario, 0, "a view")


def test_an_assignment_shows_in_an_argument_that_is_passed_twice(place):
    def edit(first, second):
        first["x"] = first["x"] + 1
        return second["x"] * 2

    def scenario(wrap):
        step = wrap(edit)
        for _ in range(CALLS):
            yield step(given := {"x": randn(place, 3)}, given.copy())
        yield step(given, given)

    assert_twins(scenario, reason="rearranges its arguments")


def test_arguments_that_contain_themselves(place):
    loop = [torch.ones(1, device=place)]
    loop.append(loop)
    step = ag.replay(lambda items: items)
    assert all(out is loop for out in repeat(step, loop)) and counts()["eager"] == CALLS


def test_arguments_that_require_grad(place):
    def scenario(wrap):
        def differentiate(x):
            x.grad = None
            x.square().sum().backward()

        step, x = wrap(differentiate), randn(place, 3).requires_grad_()
        for i in range(2 * CALLS):
            x = x if i < CALLS else randn(place, 3).requires_grad_()
            x.data.add_(1)
            yield step(x), x.grad

    assert_twins(scenario, reason="a new argument requires grad")


def test_a_result_that_awaits_backward_stays_differentiable(place):
    def scenario(wrap):
        run = Training(place)
        forward = wrap(run.loss)
        for _ in range(CALLS):
            forward().backward()
        return run.gradients()

    assert_twins(scenario, 0, "awaits backward()")


def test_a_used_up_result_is_as_it_would_be_eagerly(place):
    for loss in repeat(ag.replay(Training(place).step)):
        assert loss.requires_grad
        with pytest.raises(RuntimeError, match="a second time"):
            loss.backward()
    assert counts()["replayed"]


def test_a_lasting_tensor_is_returned_as_itself_and_another_object_eagerly(place):
    weight = torch.nn.Parameter(torch.ones(2, device=place))
    step = ag.replay(lambda: (weight, weight.detach() + 1))
    assert all(out[0] is weight for out in repeat(step)) and counts()["replayed"]

    class Box:
        def __init__(self, value):
            self.value = value

    def scenario(wrap):
        step = wrap(lambda x: Box(x + 1))
        return [box.value for box in [step(randn(place, 2)) for _ in range(CALLS)]]

    assert_twins(scenario, 0, "returns a Box")


def test_each_shape_and_type_is_captured_once(place):
    def scenario(wrap):
        step = wrap(lambda x: x.cumsum(0))
        for _ in range(CALLS):
            yield step(randn(place, 2)), step(randn(place, 3)), step(randn(place, 3).double())

    assert_twins(scenario, captures=3)


def test_more_shapes_than_the_cache_holds_do_not_thrash(place, monkeypatch):
    monkeypatch.setattr(stepping, "MAX_CAPTURES", 2)
    monkeypatch.setattr(stepping, "_SMALL_BYTES", 0)
    replayer = stepping.Replayer(lambda x: x + 1)
    for _ in range(100):
        for size in range(1, 5):
            assert replayer((torch.ones(size, device=place),), {}).tolist() == [2] * size
            assert len(replayer._captures) <= 2
    assert 2 < counts()["captured"] < 15 and counts()["replayed"] > 150


def test_many_batches_in_turn_are_captured_as_the_calls_pay_for_it(place, monkeypatch):
    monkeypatch.setattr(ledger.Ledger, "_cost", lambda self: 32)
    step, batches = ag.replay(lambda x, _: x * 2), [randn(place, 5) for _ in range(12)]
    captured = []
    for _ in range(200):
        assert all(step(x, i).equal(x * 2) for i, x in enumerate(batches))
        captured.append(counts()["captured"])
    assert not captured[20] and captured[-1] == 12 and "not come back often enough" in reasons()


def test_a_step_that_is_quicker_than_its_guards_stays_eager(place, monkeypatch):
    monkeypatch.setattr(trial.timeit, "repeat", lambda *args, **kwargs: [60.0])
    assert_twins(
        lambda wrap: repeat(wrap(torch.neg), randn(place, 2)), 0, "too many Python objects"
    )


def test_ever_new_shapes_are_hardly_looked_at(place, monkeypatch):
    monkeypatch.setattr(call, "State", None)

    def scenario(wrap):
        step = wrap(lambda x: x + 1)
        return [step(randn(place, size)) for size in range(1, 400)]

    assert_twins(scenario, 0, "the arguments keep changing")
