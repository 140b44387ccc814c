"""Keeps what was prepared from arrays that are not ours, for as long as their content stays."""

from __future__ import annotations

import ctypes
from collections.abc import Callable, Hashable, Sequence
from typing import Any, Generic, NamedTuple, TypeVar

import torch
import xxhash
from torch import Tensor

from adaptive_gnn.graph.content import Reading
from adaptive_gnn.ir.operator import INDEX_DTYPES
from adaptive_gnn.planning import sampling_policy as policy

Value = TypeVar("Value")

_INTEGERS = {1: torch.int8, 2: torch.int16, 4: torch.int32, 8: torch.int64}
_ANY_SIZE = ctypes.c_char * 2**40


def _queued(array: Tensor) -> Callable[[], Hashable]:
    """Starts a fingerprint. A loader takes dozens a mini-batch, so the usual ones call no ATen."""
    form, is_plain = (array.shape, array.dtype), type(array) is Tensor
    if (
        is_plain
        and is_quickly_read(array)
        and array.is_contiguous()
        and (address := array.data_ptr())
    ):
        memory = memoryview(_ANY_SIZE.from_address(address))[: array.nbytes]
        content = *form, xxhash.xxh3_64_intdigest(memory)
        return lambda: content
    if not is_plain or array.dim() != 1 or array.dtype not in INDEX_DTYPES:
        bits = array.detach().reshape(-1).view(_INTEGERS[array.itemsize])
        array = bits if bits.itemsize >= 4 else bits.int()
    reading = Reading(array)
    return lambda: (*form, reading.digests()[0])


def fingerprint(array: Tensor) -> Hashable:
    """A digest of the content, which shows a write by any route. It costs a pass and one wait."""
    return _queued(array)()


def is_quickly_read(array: Tensor) -> bool:
    return array.is_cpu and policy.is_quickly_read(array.numel())


class _Mark(NamedTuple):
    identity: tuple[int, ...]
    content: Hashable


def _identity(array: Tensor) -> tuple[int, ...]:
    return array.data_ptr(), array.numel(), 0 if array.is_inference() else array._version


class Derived(Generic[Value]):
    """A cache by arrays' content, which holds none. Threads that share it may prepare twice."""

    def __init__(self) -> None:
        self._kept: tuple[list[_Mark], dict[Any, Value]] = [], {}

    def current(
        self, arrays: Sequence[Tensor], is_suspect: Callable[[Tensor], bool]
    ) -> dict[Any, Value]:
        """The caller's cache for this content; an empty one if that is new.

        An array is read if it is one of a few small ones, suspect, or changed as PyTorch shows.
        """
        earlier, values = self._kept
        is_same = len(earlier) == len(arrays)
        marks: list[Any] = [*earlier] if is_same else [None] * len(arrays)
        small = [array.numel() if is_quickly_read(array) else 0 for array in arrays]
        reads_small, queued = policy.are_quickly_read(sum(small)), []
        for number, (array, mark) in enumerate(zip(arrays, marks, strict=True)):
            identity, is_read = _identity(array), reads_small and small[number]
            if not mark or mark.identity != identity or is_read or is_suspect(array):
                queued.append((number, identity, _queued(array)))  # all before the first wait
        for number, identity, content in queued:
            marks[number] = _Mark(identity, content())
            is_same = is_same and marks[number].content == earlier[number].content
        if not is_same:
            values = {}
        self._kept = marks, values
        return values

    def only(self, keeps: Callable[[Value], bool]) -> Derived[Value]:
        (marks, values), part = self._kept, Derived[Value]()
        part._kept = marks, {key: value for key, value in values.copy().items() if keeps(value)}
        return part
