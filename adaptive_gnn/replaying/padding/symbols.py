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
from adaptive_gnn.replaying import mentions, reasons, trees
from adaptive_gnn.replaying.origins import HELPERS, OURS, is_library, package
from adaptive_gnn.replaying.padding.envelope import Envelope, Term, Unpadded
from adaptive_gnn.replaying.reach import location
from adaptive_gnn.replaying.unwatched import unwatched

_RELAYS: tuple[str, ...] = (__name__, "adaptive_gnn.replaying.reach", unwatched.__module__)
_RELAYS += ("torch.overrides", "torch._tensor", "adaptive_gnn.capture.lazy.tensor")
_COMPARES = "dgl.frame"
"""It takes the ``len`` of its columns only to compare them with each other."""
_SHAPING = {"view", "reshape", "expand", "new_empty", "new_zeros", "new_ones", "new_full"}
"""Any other function of a lazy message could make a capacity one of its kernel's constants."""
_TAKE_SIZES = {*_SHAPING, "narrow", "repeat", "broadcast_to", "unflatten", "arange", "empty"}
_TAKE_SIZES |= {"zeros", "ones", "full", "rand", "randn", "__getitem__", "__setitem__"}
_TAKE_SIZES |= {
    form.format(name)
    for name in ("add", "sub", "mul", "div", "truediv")
    for form in ("{}", "{}_", "__{}__", "__r{}__", "__i{}__")
}
"""These hand a number on to one operation. Others may use it up, or make a tensor of it."""
_GIVE_SIZES = ("size", "shape", "numel", "nelement", "__len__")
_GIVE_PLACES = ("stride", "storage_offset", "nbytes")
_SEQUENCES = (tuple, list, torch.Size)
_ARITHMETIC = ("add", "sub", "mul", "truediv", "floordiv", "mod", "pow", "lshift", "rshift")
_BITWISE, _RELATIONS = ("and", "or", "xor"), ("eq", "ne", "lt", "le", "gt", "ge")
_DIVISIONS = (operator.truediv, operator.floordiv, operator.mod)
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
        return type(self.symbols.envelope.value_of(self.term))

    def __getattr__(self, name: str) -> Any:
        """Such as the ``node`` that the inherited methods ask for."""
        if name.startswith("__"):
            raise AttributeError(name)
        self.symbols.refuse()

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
        if function in _DIVISIONS and not symbols.envelope.decide((operator.ne, term[2], 0)):
            symbols.refuse()
        return symbols.envelope.decide(term) if is_question else Size(term, symbols)

    return operate


def _conversion(function: Callable[..., Any]) -> Any:
    def convert(size: Size, *args: Any) -> Any:
        if not (package(asker := _asker()) in OURS or asker == _COMPARES) or function is float:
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
for _name, _function in vars(torch.SymInt).items():
    if callable(_function) and _name not in vars(Size):  # some would answer without a `node`
        setattr(Size, _name, lambda size, *args: size.symbols.refuse())


_LOOKED_AT = frozenset((Size, float, slice, *_SEQUENCES))


class Symbols(TorchFunctionMode):
    """Turns symbols into capacities on the way into PyTorch, and back on the way out."""

    def __init__(self, envelope: Envelope, constants: set[Any]) -> None:
        """``constants`` gains the floats that are passed by code which sees no capacity."""
        super().__init__()
        self.envelope, self.constants, self._depth = envelope, constants, 0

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
        if not _LOOKED_AT.isdisjoint(map(type, (*args, *kwargs.values()))):
            args, kwargs = unwatched(partial(self._arguments, func, types, args, kwargs), [])
        self._depth += 1
        try:
            result = func(*args, **kwargs)
        finally:
            self._depth -= 1
        if type(result) is not int and type(result) not in _SEQUENCES:
            return result
        return unwatched(partial(self._result, func, result), [])

    def _arguments(self, func: Any, types: Any, args: Any, kwargs: dict[str, Any]) -> Any:
        given, name = (args, [*kwargs.values()]), _name_of(func)
        if package(_asker()) not in OURS:
            self.constants.update(x for x in trees.operands(given) if type(x) is float)
        if (lowered := self.lowered(given)) is given:
            return args, kwargs
        pairs = zip(trees.operands(given), trees.operands(lowered), strict=True)
        padded = [new for old, new in pairs if new is not old and self._holds_capacity(new)]
        if padded and name not in (_SHAPING if Lazy in types else _TAKE_SIZES):
            self.refuse()
        if name.endswith("item__") and any(type(each) is not slice for each in padded):
            self.refuse()
        return lowered[0], dict(zip(kwargs, lowered[1], strict=True))

    def _result(self, func: Any, result: Any) -> Any:
        if package(_asker()) in OURS:
            return result
        if _name_of(func) in _GIVE_PLACES:
            self.refuse()
        return self.lifted(result) if _name_of(func) in _GIVE_SIZES else result

    def note_users_values(self, values: Any, frame: FrameType) -> None:
        """The user's code gets these. Inside PyTorch, as in a hook, it would read sizes unseen."""
        # Only `type` tells a symbol from an `int`.
        is_unmasked = (
            Size in map(type, trees.operands(values))
            and "type" in mentions.of(frame.f_code).globals
        )
        if self._depth or is_unmasked or self._holds_capacity(values):
            reason = reasons.INSIDE_PYTORCH if self._depth else reasons.PLAIN_SIZE
            _note(reason.format(where=location(sys._getframe())))

    def _holds_capacity(self, value: Any) -> bool:
        if type(value) is slice:
            value = value.start, value.stop, value.step
        if type(value) in _SEQUENCES:
            return any(map(self._holds_capacity, value))
        return type(value) is int and self.envelope.is_padded(value)


def _name_of(func: Any) -> str:
    name = getattr(func, "__name__", "")
    return str(func.__self__.__name__ if name == "__get__" else name)


def _note(obstacle: str) -> None:
    if step := scope.current():
        step.note(obstacle)


def _mapped(function: Callable[[Any], Any], value: Any) -> Any:
    """The very sequence, unless an item changes."""
    if type(value) not in _SEQUENCES:
        return value
    items = [function(item) for item in value]
    return value if all(map(operator.is_, items, value)) else type(value)(items)
