"""What Python sees of a changing size during a capture.

The step's code and the frameworks' get a symbol, so that each question about it becomes a guard.
PyTorch's operations and our own code get the capacity.
"""

from __future__ import annotations

import operator
import sys
from collections.abc import Callable
from functools import partial
from types import FrameType
from typing import Any, NoReturn

import torch
from torch import Tensor
from torch.overrides import TorchFunctionMode

from adaptive_gnn.capture.lazy.tensor import Lazy
from adaptive_gnn.device import scope
from adaptive_gnn.device.scope import Obstructed
from adaptive_gnn.replaying import reasons
from adaptive_gnn.replaying.origins import HELPERS, OURS, is_library, package
from adaptive_gnn.replaying.padding.envelope import Envelope, Term, Unpadded
from adaptive_gnn.replaying.reach import location
from adaptive_gnn.replaying.unwatched import unwatched

_RELAYS: tuple[str, ...] = (__name__, "adaptive_gnn.replaying.reach", unwatched.__module__)
_RELAYS += ("torch.overrides", "torch._tensor", "adaptive_gnn.capture.lazy.tensor")
_SHAPING = ("view", "reshape", "expand", "new_empty", "new_zeros", "new_ones", "new_full")
"""Any other function of a lazy message could make a capacity one of its kernel's constants."""
_SEQUENCES = (tuple, list, torch.Size)
_ARITHMETIC = ("add", "sub", "mul", "truediv", "floordiv", "mod", "pow", "lshift", "rshift")
_BITWISE, _RELATIONS = ("and", "or", "xor"), ("eq", "ne", "lt", "le", "gt", "ge")
_CONVERSIONS: dict[str, Callable[..., Any]] = {
    "index": operator.index,
    "int": int,
    "float": float,
    "hash": hash,
    "repr": repr,
    "format": format,
    "round": round,
}


def _asker() -> Any:
    """The name of the module whose code is at work."""
    frame: FrameType | None = sys._getframe(1)
    while frame is not None:
        name = frame.f_globals.get("__name__")
        if name not in _RELAYS and package(name) not in HELPERS:
            return name
        frame = frame.f_back
    return None


class Size(torch.SymInt):
    """PyTorch's functions take it for a number, and show it to :class:`Symbols` first."""

    def __init__(self, term: Term, symbols: Symbols) -> None:
        self.term, self.symbols = term, symbols

    @property  # type: ignore[misc]
    def __class__(self) -> type:
        return int

    def __bool__(self) -> bool:
        return bool(self != 0)

    def __neg__(self) -> Any:
        return 0 - self


def _operation(function: Callable[..., Any], is_reflected: bool, is_question: bool) -> Any:
    def operate(size: Size, other: Any) -> Any:
        symbols, asker = size.symbols, _asker()
        pair = (other, size) if is_reflected else (size, other)
        if isinstance(other, Tensor):
            return NotImplemented
        if package(asker) in OURS and function is not operator.truediv:
            return function(*map(symbols.lowered, pair))
        if type(other) not in (Size, int, float, bool):
            return NotImplemented if other is None else symbols.refuse()
        if is_library(asker):  # to which we may have handed a capacity
            pair = symbols.lifted(pair)
        term = (function, *(each.term if type(each) is Size else each for each in pair))
        return symbols.envelope.decide(term) if is_question else Size(term, symbols)

    return operate


def _conversion(function: Callable[..., Any]) -> Any:
    def convert(size: Size, *args: Any) -> Any:
        if package(_asker()) not in OURS or function is float:
            size.symbols.refuse()
        return function(size.symbols.lowered(size), *args)

    return convert


for _name in (*_ARITHMETIC, *_BITWISE):
    setattr(Size, f"__{_name}__", _operation(getattr(operator, f"__{_name}__"), False, False))
    setattr(Size, f"__r{_name}__", _operation(getattr(operator, f"__{_name}__"), True, False))
for _name in _RELATIONS:
    setattr(Size, f"__{_name}__", _operation(getattr(operator, _name), False, True))
for _name, _function in _CONVERSIONS.items():
    setattr(Size, f"__{_name}__", _conversion(_function))


_NESTED = frozenset((Size, slice, *_SEQUENCES))


class Symbols(TorchFunctionMode):
    """Turns symbols into capacities on the way into PyTorch, and back on the way out."""

    def __init__(self, envelope: Envelope) -> None:
        super().__init__()
        self.envelope, self._depth = envelope, 0

    def refuse(self) -> NoReturn:
        reason = reasons.PLAIN_SIZE.format(where=location(sys._getframe()))
        _note(reason)
        raise Obstructed(reason)

    def lowered(self, value: Any) -> Any:
        if type(value) is Size:
            try:
                return self.envelope.capacity_of(value.term)
            except Unpadded:
                self.refuse()
        if type(value) is slice:
            parts = value.start, value.stop, value.step
            return value if (lowered := self.lowered(parts)) is parts else slice(*lowered)
        return _mapped(self.lowered, value)

    def lifted(self, value: Any) -> Any:
        if type(value) is int and self.envelope.is_padded(value):
            try:
                return Size(self.envelope.term_of(value), self)
            except Unpadded:
                self.refuse()
        return _mapped(self.lifted, value)

    def __torch_function__(
        self, func: Any, types: Any, args: tuple[Any, ...] = (), kwargs: Any = None
    ) -> Any:
        kwargs = kwargs or {}
        if not _NESTED.isdisjoint(map(type, (*args, *kwargs.values()))):
            args, kwargs = unwatched(partial(self._arguments, func, types, args, kwargs), [])
        self._depth += 1
        try:
            result = func(*args, **kwargs)
        finally:
            self._depth -= 1
        if type(result) is not int and type(result) not in _SEQUENCES:
            return result
        return unwatched(lambda: result if package(_asker()) in OURS else self.lifted(result), [])

    def _arguments(self, func: Any, types: Any, args: Any, kwargs: dict[str, Any]) -> Any:
        given = args, [*kwargs.values()]
        lowered = self.lowered(given)
        if lowered is not given and Lazy in types and func.__name__ not in _SHAPING:
            self.refuse()
        return lowered[0], dict(zip(kwargs, lowered[1], strict=True))

    def note_users_values(self, values: Any) -> None:
        """The user's code gets these. Inside PyTorch, as in a hook, it would read sizes unseen."""
        if self._depth or self._holds_capacity(values):
            reason = reasons.INSIDE_PYTORCH if self._depth else reasons.PLAIN_SIZE
            _note(reason.format(where=location(sys._getframe())))

    def _holds_capacity(self, value: Any) -> bool:
        if type(value) in _SEQUENCES:
            return any(map(self._holds_capacity, value))
        return type(value) is int and self.envelope.is_padded(value)


def _note(obstacle: str) -> None:
    if step := scope.current():
        step.obstacle = step.obstacle or obstacle


def _mapped(function: Callable[[Any], Any], value: Any) -> Any:
    """The very sequence, unless an item changes."""
    if type(value) not in _SEQUENCES:
        return value
    items = [function(item) for item in value]
    return value if all(map(operator.is_, items, value)) else type(value)(items)
