"""The list of ATen operations that may touch padded rows. Any other keeps a step eager."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any, TypeVar

from torch import Tensor

from adaptive_gnn.replaying.padding.envelope import Unpadded
from adaptive_gnn.replaying.padding.rows import Rows

_F = TypeVar("_F", bound=Callable[..., Any])


class Operation:
    """A call, whose arguments are read by their names in the schema."""

    def __init__(self, func: Any, args: tuple[Any, ...], kwargs: dict[str, Any]) -> None:
        self.func, self.name = func, func.overloadpacket.__name__
        self._schema = func._schema.arguments
        self.given = dict(zip((each.name for each in self._schema), args, strict=False)) | kwargs

    def __getitem__(self, name: str) -> Any:
        """None for one that it does not have."""
        if name in self.given:
            return self.given[name]
        return next((each.default_value for each in self._schema if each.name == name), None)

    def run(self, /, **changes: Any) -> Any:
        given = self.given | changes
        args = [given.pop(a.name, a.default_value) for a in self._schema if not a.kwarg_only]
        return self.func(*args, **given)

    def tensors(self) -> dict[str, Tensor]:
        return {name: value for name, value in self.given.items() if isinstance(value, Tensor)}


RULES: dict[str, Callable[[Rows, Operation], Any]] = {}
"""By the name of the operation. A rule runs it, or raises :class:`Unpadded`."""
SIZED: dict[str, frozenset[str]] = {}
"""The arguments in which its rule knows what to make of a capacity."""


def rule(*names: str, sized: tuple[str, ...] = ()) -> Callable[[_F], _F]:
    """Also for the in-place form of each."""

    def register(function: _F) -> _F:
        for name in (*names, *(f"{name}_" for name in names)):
            RULES[name], SIZED[name] = function, frozenset(sized)
        return function

    return register


def need(condition: Any) -> None:
    if not condition:
        raise Unpadded
