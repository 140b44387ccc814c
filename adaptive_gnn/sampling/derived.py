"""Keeps what was prepared from arrays that are not ours, for as long as their content stays."""

from __future__ import annotations

from collections.abc import Callable, Hashable, Sequence
from typing import Any, Generic, NamedTuple, TypeVar

import torch
from torch import Tensor

from adaptive_gnn.graph.content import Reading
from adaptive_gnn.planning import sampling_policy as policy

Value = TypeVar("Value")

_INTEGERS = {1: torch.int8, 2: torch.int16, 4: torch.int32, 8: torch.int64}


def fingerprint(array: Tensor) -> Hashable:
    """A digest of the content, which shows a write by any route. It costs a pass and one wait."""
    bits = array.detach().reshape(-1).view(_INTEGERS[array.itemsize])
    (digest,) = Reading(bits if bits.itemsize >= 4 else bits.int()).digests()
    return array.shape, array.dtype, digest


def is_quickly_read(array: Tensor) -> bool:
    return array.is_cpu and policy.is_quickly_read(array.numel())


class _Mark(NamedTuple):
    identity: tuple[int, ...]
    content: Hashable


def _mark(array: Tensor, earlier: _Mark | None, is_suspect: bool) -> _Mark:
    identity = array.data_ptr(), array.numel(), 0 if array.is_inference() else array._version
    if earlier and earlier.identity == identity and not (is_suspect or is_quickly_read(array)):
        return earlier
    return _Mark(identity, fingerprint(array))


class Derived(Generic[Value]):
    """A cache by arrays' content, which holds none. Threads that share it may prepare twice."""

    def __init__(self) -> None:
        self._kept: tuple[list[_Mark], dict[Any, Value]] = [], {}

    def current(
        self, arrays: Sequence[Tensor], is_suspect: Callable[[Tensor], bool]
    ) -> dict[Any, Value]:
        """The caller's cache for this content; an empty one if that is new.

        An array is read if it is small, suspect, or changed in a way that PyTorch shows.
        """
        earlier, values = self._kept
        known = earlier if len(earlier) == len(arrays) else [None] * len(arrays)
        pairs = zip(arrays, known, strict=True)
        marks = [_mark(array, mark, is_suspect(array)) for array, mark in pairs]
        if [mark.content for mark in marks] != [mark.content for mark in earlier]:
            values = {}
        self._kept = marks, values
        return values

    def only(self, keeps: Callable[[Value], bool]) -> Derived[Value]:
        (marks, values), part = self._kept, Derived[Value]()
        part._kept = marks, {key: value for key, value in values.copy().items() if keeps(value)}
        return part
