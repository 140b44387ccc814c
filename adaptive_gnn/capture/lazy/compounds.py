"""Values per edge that are made of messages, and are no single expression."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, field
from functools import partial
from itertools import islice
from typing import Any, TypeAlias, TypeVar

import torch
from torch import Tensor

from adaptive_gnn.capture.lazy.backward import Origin
from adaptive_gnn.capture.lazy.message import End, Message, Term, distinct
from adaptive_gnn.device import devices
from adaptive_gnn.ir.operator import Shape
from adaptive_gnn.ir.reducers import Reducer

_C = TypeVar("_C", bound="Compound")


@dataclass(eq=False)
class Compound:
    """It answers as a ``Message`` does. Its parts have no origins, and are safe from edits."""

    parts: Sequence[Message]
    shape: Shape
    dtype: torch.dtype
    origin: Origin | None = field(default=None, init=False)

    is_wide = is_reducible = False
    is_shown = True

    def __post_init__(self) -> None:
        copies: dict[int, Tensor] = {}
        self.parts = [part.bare().private(copies) for part in self.parts]
        self.terms = tuple([term for part in self.parts for term in part.terms])
        self._counts = [len(part.terms) for part in self.parts]
        self.axis = self.parts[0].axis

    def but(self: _C, **changes: Any) -> _C:
        """Of the same parts, with no origin."""
        changed = object.__new__(type(self))
        changed.__dict__ = {**self.__dict__, "origin": None, **changes}
        return changed

    def reading(self: _C, terms: tuple[Term, ...], origin: Origin | None = None) -> _C:
        if terms is self.terms:
            return self.but(origin=origin)
        rest, pairs = iter(terms), zip(self.parts, self._counts, strict=True)
        parts = [part.reading(tuple(islice(rest, count))) for part, count in pairs]
        return self.but(parts=parts, terms=terms, origin=origin)

    def private(self: _C) -> _C:
        return self

    def safe_until_backward(self: _C, gradients: None) -> _C:
        return self

    def tensors(self) -> list[Tensor]:
        return [tensor for part in self.parts for tensor in part.tensors()]

    @property
    def like(self) -> Message:
        return self.parts[0]

    @property
    def ends(self) -> tuple[End, ...]:
        return distinct([end for part in self.parts for end in part.ends])

    def reaches(self, dst: End) -> bool:
        return all(part.reaches(dst) for part in self.parts)

    def flattened(self) -> Message | None:
        """As one expression, if that needs no values of edges x width."""
        return None

    def evaluate(self) -> Tensor:
        raise NotImplementedError

    def aggregate(self, dst: End, reduce: Reducer, ties: str = "none") -> Tensor:
        """Of one that ``is_reducible``."""
        if self.origin is None or not self.origin.lineage:
            return self._reduced(dst, reduce, ties)
        again = partial(_aggregate, dst=dst, reduce=reduce, ties=ties)
        return self.origin.fuse(again, self, is_linear=reduce.is_linear)

    def _reduced(self, dst: End, reduce: Reducer, ties: str) -> Tensor:
        raise NotImplementedError


Value: TypeAlias = Message | Compound


def upcast_by_autocast(value: Value) -> torch.dtype:
    """The dtype of a stock ``sum`` or ``exp``, which CUDA autocast runs in float32."""
    widens = value.dtype.itemsize == 2 and devices.is_under_autocast(value.terms[0].tensor)
    return torch.float32 if widens else value.dtype


def _aggregate(value: Value, dst: End, reduce: Reducer, ties: str) -> Tensor:
    return value.aggregate(dst, reduce, ties)


@dataclass(eq=False)
class Joined(Compound):
    """``cat(parts, dim)``, which is not the dimension of the edges."""

    dim: int

    is_wide = is_reducible = True

    @property
    def is_shown(self) -> bool:  # type: ignore[override]
        return any(part.is_shown for part in self.parts)

    @property
    def sizes(self) -> list[int]:
        return [part.shape[self.dim] for part in self.parts]

    def promoted(self) -> list[Message]:
        dtype = self.dtype
        return [part if part.dtype is dtype else part._replace(dtype=dtype) for part in self.parts]

    def evaluate(self) -> Tensor:
        return torch.cat([part.evaluate() for part in self.parts], self.dim).to(self.dtype)

    def _reduced(self, dst: End, reduce: Reducer, ties: str) -> Tensor:
        return torch.cat([part.aggregate(dst, reduce, ties) for part in self.promoted()], self.dim)


def join(parts: Sequence[Message], dim: int, dtype: torch.dtype) -> Value:
    if len(parts) == 1:
        return parts[0]._replace(dtype=dtype, origin=None, step=None)
    shape, size = parts[0].shape, sum(part.shape[dim] for part in parts)
    return Joined(parts, (*shape[:dim], size, *shape[dim + 1 :]), dtype, dim)


@dataclass(eq=False)
class Condition(Compound):
    """Where its one part, which is 1 or 0, is 1."""

    is_wide = True

    def evaluate(self) -> Tensor:
        return self.like._replace(dtype=torch.float16).evaluate().bool()
