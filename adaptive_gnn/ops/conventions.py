"""What the installed PyTorch gives at kinks, ties, zeros, infinities and NaN.

That changes with the release, the device, the type and even the spelling of a function. So each is
tried once on such values, and is served only by a variant of our formulas that gives the same.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Hashable, Sequence
from contextlib import nullcontext
from functools import lru_cache, partial
from itertools import combinations, product
from typing import Any, NamedTuple, TypeVar

import torch
from torch import Tensor

from adaptive_gnn.backends.plain import primitive
from adaptive_gnn.device import devices, mode, scope
from adaptive_gnn.ir.expression import ONE, derivative, leaky_relu, load, variants
from adaptive_gnn.ir.operator import FLOATS, accumulator
from adaptive_gnn.ops import asking
from cupy_kernels.computation import Expr
from cupy_kernels.definitions import evaluate

T = TypeVar("T")

_POINTS = (-math.inf, -1.0, -0.0, 0.0, 1.0, math.inf, math.nan)
_GRADS = (1.0, 0.0, math.inf)
"""The last two tell a gradient that is masked from one that is multiplied by zero."""
_WHOLE_VECTORS = 256
"""On the CPU, PyTorch's code for the last few elements may treat NaN unlike that for the bulk."""
_MARKS = (0.0, 1e-4, 1.0, 2.0, 256.0, *(torch.finfo(dtype).max for dtype in FLOATS))
_CPU = torch.device("cpu")

_answers: dict[Hashable, Any] = {}


class Setting(NamedTuple):
    """Where stock code would run."""

    dtype: torch.dtype
    device: torch.device
    by_inductor: bool = False
    with_gradients: bool = True


def setting_of(dtype: torch.dtype, device: torch.device, by_inductor: bool = False) -> Setting:
    return Setting(dtype, device if device.type == devices.KERNEL_DEVICE else _CPU, by_inductor)


def remembered(subject: Hashable, setting: Setting, question: Callable[[], T | None]) -> T | None:
    """The answer, which is asked for once. None also while there is no way to ask."""
    key = (subject, setting)
    if key not in _answers:
        if scope.padded() or (setting.device.type == "cuda" and mode.is_capturing()):
            return None
        try:
            _answers[key] = asking.apart(question)
        except RuntimeError:  # out of memory, or a call that stock code is about to refuse
            return None
    answer: T | None = _answers[key]
    return answer


@lru_cache(maxsize=1024)
def kind_of(constants: tuple[float, ...]) -> Hashable:
    """What numbers must have in common to share an answer, so that they may vary between calls."""

    def size(number: float) -> tuple[Any, ...]:
        fraction = abs(math.remainder(number, 1)) if math.isfinite(number) else 0
        places = [(abs(number) > mark) - (abs(number) < mark) for mark in _MARKS]
        return math.copysign(1, number), fraction == 0, fraction < 1e-4, *places

    return *map(size, constants), *((a > b) - (a < b) for a, b in combinations(constants, 2))


def _agree(ours: Tensor, stock: Tensor) -> Tensor:
    """Beyond rounding. Which value that is not finite appears makes no difference."""
    ours, stock = ours.to(stock.dtype).double(), stock.double()
    return torch.isclose(ours, stock, 0.05, 1e-3) | ~(ours.isfinite() | stock.isfinite())


class _Trial:
    """A function's values and derivatives in PyTorch, at every combination of special points."""

    def __init__(
        self,
        function: Callable[..., Tensor],
        count: int,
        constants: Sequence[float],
        kinks: Sequence[float],
        setting: Setting,
    ) -> None:
        dtype, device, by_inductor, _ = setting
        rows = list(product(*[(*_POINTS, *kinks)] * count, _GRADS))
        rows += rows[:1] * (-len(rows) % _WHOLE_VECTORS)
        table = torch.tensor(rows, dtype=torch.float64).T.to(dtype).contiguous()
        *inputs, grad = [column.to(device, copy=True) for column in table]
        with asking.AsInductor() if by_inductor else nullcontext():
            out = function(*[x.requires_grad_() for x in inputs])
            firsts = [asking.gradient(out, grad, x) for x in inputs]
        self._value, *self._firsts = [t.detach().cpu() for t in (out, *firsts)]
        self._seconds = []
        if dtype.itemsize > 2 and not by_inductor:  # in 16 bits they are mostly rounding
            for first, x in zip(firsts, inputs, strict=True):
                self._seconds.append(asking.gradient(first, grad, x).detach().cpu())
        self._is_finite = table.isfinite().all(0) & (table[-1] == 1)
        self._real = accumulator(dtype)
        numbers = [torch.tensor(constant, dtype=self._real) for constant in constants]
        *columns, seed = table.to(self._real)
        self._loads = [*columns, *numbers, seed]

    def _ours(self, expr: Expr | None) -> Tensor:
        def leaf(node: Expr) -> Tensor:
            is_load = node[0] == "load"
            return self._loads[node[1]] if is_load else torch.tensor(node[1], dtype=self._real)

        return evaluate(expr or ("lit", 0.0), leaf, primitive)

    def has_value(self, expr: Expr) -> bool:
        return bool(_agree(self._ours(expr), self._value).all())

    def has_signs_of_zero(self, expr: Expr) -> bool:
        return bool((self._ours(expr).signbit() == self._value.signbit())[self._value == 0].all())

    def has_gradient(self, slot: int, expr: Expr) -> bool:
        first = derivative(expr, slot, load(len(self._loads) - 1))
        if not _agree(self._ours(first), self._firsts[slot]).all():
            return False
        if not self._seconds:
            return True
        second = first and derivative(first, slot, ONE)
        return bool(_agree(self._ours(second), self._seconds[slot])[self._is_finite].all())


def matching(
    function: Callable[..., Tensor],
    expr: Expr,
    count: int,
    constants: Sequence[float],
    kinks: Sequence[float],
    setting: Setting,
) -> Expr | None:
    """The variant of ``expr`` that agrees with ``function``, if any. For :func:`remembered`.

    ``expr`` loads the ``count`` tensors that ``function`` takes, and then the constants.
    """
    trial = _Trial(function, count, constants, kinks, setting)
    fitting = [variant for variant in variants(expr, 0) if trial.has_value(variant)]
    found = max(fitting, key=trial.has_signs_of_zero, default=None)
    for slot in range(count if setting.with_gradients else 0):
        if found is not None:
            found = next(filter(partial(trial.has_gradient, slot), variants(found, 1 + slot)), None)
    return found


@mode.while_tracing
def has_our_leaky_relu(device: torch.device) -> bool:
    """Attention's scores have it built in."""
    setting = setting_of(torch.float32, device)

    def question() -> Expr | None:
        function = partial(torch.nn.functional.leaky_relu, negative_slope=0.25)
        return matching(function, leaky_relu(load(0), load(1)), 1, (0.25,), (), setting)

    return remembered("leaky_relu", setting, question) is not None


# The messages of a node, and the part of its gradient that each gets from our kernels.
_TIES = (
    ((2.0,), (1,)),
    ((2.0, 2.0, 1.0), (1 / 2, 1 / 2, 0)),
    ((0.0, -1.0), (1 / 2, 0)),  # the zero that the result starts from counts as a tie
    ((0.0, -0.0), (1 / 3, 1 / 3)),
    ((math.inf, math.inf, 1.0), (1 / 2, 1 / 2, 0)),
    ((-math.inf, -math.inf), (1 / 2, 1 / 2)),
    ((math.nan, 1.0), (math.nan, math.nan)),
)


def _shares_ties(setting: Setting) -> bool:
    dtype, device, *_ = setting
    rows = [(node, *pair) for node, row in enumerate(_TIES) for pair in zip(*row, strict=True)]
    nodes, messages, shares = torch.tensor(rows, dtype=torch.float64).T
    for (reduce, sign), weight in product((("amax", 1), ("amin", -1)), (1, -1)):
        x = (sign * messages).to(device, dtype).requires_grad_()
        out = x.new_zeros(len(_TIES))
        out.scatter_reduce_(0, nodes.to(device, torch.int64), x, reduce, include_self=False)
        found = asking.gradient(out, torch.full_like(out, weight), x).detach().cpu()
        if not _agree(weight * shares, found).all():
            return False
    return True


@mode.while_tracing
def shares_ties(device: torch.device) -> bool:
    """Whether ``scatter_reduce`` divides the gradient of a max or min as ``share`` ties do."""
    setting = setting_of(torch.float32, device)
    return bool(remembered("ties", setting, partial(_shares_ties, setting)))
