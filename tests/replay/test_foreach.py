"""In a capture, foreach operations run on pieces of their tensors, and give the same bits."""

from unittest.mock import Mock

import pytest
import torch
from torch import nn
from torch.utils._python_dispatch import TorchDispatchMode

from adaptive_gnn.replaying import foreach
from tests.replay.twins import assert_twins, repeat

aten = torch.ops.aten
SHAPES = [(150, 201), (7,), (), (0, 3), (64, 70), (2**17 + 5,)]


class Lengths(TorchDispatchMode):
    """Of the first list of each foreach operation."""

    def __init__(self):
        super().__init__()
        self.seen = []

    def __torch_dispatch__(self, func, types, args=(), kwargs=None):
        if "foreach" in func.__name__:
            self.seen.append(len(args[0]))
        return func(*args, **(kwargs or {}))


def tensors(device, shapes=SHAPES, dtype=torch.float32):
    return [(torch.rand(shape) + 0.5).to(device, dtype) for shape in shapes]


def compare(func, make, **kwargs):
    """Gives the lengths of the lists that PyTorch was handed."""
    torch.manual_seed(0)
    plain = make()
    torch.manual_seed(0)
    given = make()
    expected = func(*plain, **kwargs)
    with Lengths() as lengths:
        actual = foreach.spread(func, given, kwargs)
    # On the host, the last few elements of a tensor take other instructions.
    tolerance = {"rtol": 0, "atol": 0} if given[0][0].is_cuda else {}
    torch.testing.assert_close((actual, given), (expected, plain), **tolerance)
    return lengths.seen


@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16], ids=str)
@pytest.mark.parametrize(
    ("func", "lists", "numbers", "kwargs"),
    [
        (aten._foreach_mul_.Scalar, 1, [0.9], {}),
        (aten._foreach_add_.List, 2, [], {"alpha": 0.3}),
        (aten._foreach_add.List, 2, [], {"alpha": 0.3}),
        (aten._foreach_lerp_.Scalar, 2, [0.1], {}),
        (aten._foreach_addcdiv_.Scalar, 3, [0.5], {}),
        (aten._foreach_addcmul.Scalar, 3, [0.5], {}),
        (aten._foreach_sqrt.default, 1, [], {}),
    ],
    ids=str,
)
def test_pieces_fill_one_launch(device, dtype, func, lists, numbers, kwargs):
    def make():
        return [tensors(device, dtype=dtype) for _ in range(lists)] + numbers

    lengths = compare(func, make, **kwargs)
    assert 24 < min(lengths) <= max(lengths) <= foreach._TENSORS_PER_LAUNCH[lists]


@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16], ids=str)
def test_a_divisor_for_each_tensor(device, dtype):
    def make():
        return tensors(device, dtype=dtype), tensors(device, [()] * len(SHAPES), dtype)

    (length,) = compare(aten._foreach_div_.List, make)
    assert length > len(SHAPES)


def test_divisions_whose_order_matters_stay_in_order(device):
    def twice():
        return 2 * tensors(device, SHAPES[:2]), tensors(device, [()] * 4)

    def of_a_divisor():
        given = tensors(device, [(), *SHAPES[:2], (5,)])
        return given, [tensors(device, [()])[0], *given[:1] * 3]

    for make in (twice, of_a_divisor):
        assert compare(aten._foreach_div_.List, make) == [4]


OTHERS = {
    "short": (aten._foreach_mul_.Scalar, lambda big: ([big[0], big[1]], 2)),
    "transposed": (aten._foreach_mul_.Scalar, lambda big: ([big.t(), big[0] + 1], 2)),
    "broadcast": (aten._foreach_add_.List, lambda big: ([big, big + 1], [big[0] + 1, big * 2])),
    "two types": (aten._foreach_mul_.Scalar, lambda big: ([big, big.double()], 2)),
    "integers": (aten._foreach_div.Scalar, lambda big: ([big.int(), big.int()], 2)),
    "a number each": (aten._foreach_mul_.ScalarList, lambda big: ([big, big + 1], [2, 3])),
    "a reduction": (aten._foreach_norm.Scalar, lambda big: ([big, big + 1],)),
}


@pytest.mark.parametrize("name", OTHERS)
def test_others_run_as_they_are(device, name):
    func, arguments = OTHERS[name]
    assert compare(func, lambda: arguments(tensors(device)[0])) == [2]


def test_a_step_with_long_and_short_parameters(place, monkeypatch):
    spy = Mock(wraps=foreach._in_pieces)
    monkeypatch.setattr(foreach, "_in_pieces", spy)

    def scenario(wrap):
        model = nn.Sequential(nn.Linear(200, 100), nn.Tanh(), nn.Linear(100, 3)).to(place)
        options = {"lr": 0.01, "foreach": True}
        if place == "cuda":
            optimizer = torch.optim.Adam(model.parameters(), capturable=True, **options)
        else:
            optimizer = torch.optim.SGD(model.parameters(), momentum=0.9, **options)
        x = torch.randn(5, 200).to(place)

        @wrap
        def step():
            optimizer.zero_grad()
            model(x).square().sum().backward()
            optimizer.step()

        for _ in range(2):
            repeat(step)
            yield [(p.detach().clone(), p.grad) for p in model.parameters()]

    assert_twins(scenario)
    assert spy.called
