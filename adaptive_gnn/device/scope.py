"""What the rest of the library asks, and tells, while a step is rehearsed or captured.

A rehearsal is a real call that takes the very path that the capture will take. An index is *static*
if every replay finds the same ids in it: it exists before the step and is not refreshed, or it is
cached structure. Only then may a captured kernel use what has been derived from it.
"""

from __future__ import annotations

import threading
import weakref
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from typing import Any, NamedTuple

import torch
from torch import Tensor

NEW_STRUCTURE = "the graph is new or edited on every call; build it once, outside the step"
VOLATILE_INDEX = (
    "our kernels need an index that is new or edited on every call; pass the same tensor each time"
)
UNPADDED = "the sizes keep changing, and {} cannot run on padded rows; move it out of the step"


class Obstructed(RuntimeError):
    """Ends a capture before the call that CUDA would refuse."""


class Pin(NamedTuple):
    """A static index, with the cache's key and digest for each of its rows."""

    tensor: Tensor
    address: int
    rows: tuple[Any, ...]
    digests: list[Any]

    @property
    def storage(self) -> Any:
        return self.tensor.untyped_storage()


class Scope:
    def __init__(self, is_capture: bool) -> None:
        self.is_capture = is_capture
        self.obstacle: str | None = None
        self.has_prepared = False
        """Whether structure was built or checked, which the next call should not have to do."""
        self.needs_kernels = False
        """Whether a call was met that stock code would serve slowly or inexactly."""
        self.volatile: weakref.WeakSet[Any] = weakref.WeakSet()
        """The storages that the step makes or writes, and those of refreshed arguments."""
        self.unchecked: weakref.WeakSet[Any] = weakref.WeakSet()
        """Those of indices that were left to stock code without a range check."""
        self.refillable: weakref.WeakKeyDictionary[Any, Any] = weakref.WeakKeyDictionary()
        """What the step has derived from a volatile storage since it last wrote to it."""
        self.valid: set[tuple[int, int]] = set()
        """The addresses of indices, each with a size that its ids are known to stay below."""
        self.watch: Any
        """A weak proxy, since what watches the step holds the scope."""
        self.padding: Any = None
        """Of a capture whose tensors have more rows than are real."""
        self.keeps_padding_apart = False
        self.pins: dict[Any, Pin] = {}
        self.structure: dict[int, Any] = {}
        """Objects that hold arrays which kernels were given."""
        self.counters: dict[Any, Tensor] = {}
        self.dispatch_modes = 0
        self.thread = threading.get_ident()

    def note(self, reason: str) -> None:
        """Of an obstacle, without raising. The first one stands."""
        self.obstacle = self.obstacle or reason

    def obstruct(self, reason: str) -> None:
        self.note(reason)
        if self.is_capture:
            raise Obstructed(reason)

    def prepare(self) -> None:
        self.has_prepared = True
        self.obstruct(NEW_STRUCTURE)

    def is_static(self, index: Tensor) -> bool:
        return torch._C._has_storage(index) and index.untyped_storage() not in self.volatile

    def leaves_to_stock(self, index: Tensor) -> bool:
        if self.needs_kernels or self.is_static(index):
            return False
        if torch._C._has_storage(index):
            self.unchecked.add(index.untyped_storage())
        return True

    def check_range(self, index: Tensor, size: int) -> None:
        """Has each replay check an index against a size first, unless the step computes it."""
        self.watch.check_range(index, size)

    def assumes(self, condition: Callable[[], Tensor], tensors: Sequence[Tensor]) -> bool:
        """Whether a condition on these tensors holds, which each replay then checks as it does a
        range. It gets whole buffers, so it needs :meth:`filled` or :meth:`real_lengths`."""
        return bool(self.watch.assumes(condition, tensors))

    def filled(self, ids: Tensor, value: int) -> Tensor:
        """With that value in any padding."""
        filled: Tensor = self.padding.rows.filled(ids, value) if self.padding else ids
        return filled

    def sent(self, numbers: Sequence[int], device: torch.device) -> Tensor:
        """A constant, which a capture finds as zeros and its replays as these numbers."""
        table: Tensor = self.watch.sent(numbers, device)
        return table

    def real_lengths(self, lengths: Sequence[int], device: torch.device) -> Tensor:
        if not self.padding:
            return self.sent(lengths, device)
        real: Tensor = self.padding.rows.real_lengths(lengths, self.watch.sent)
        return real

    def declare_static(self, index: Tensor) -> None:
        """For a new tensor whose content follows from static indices alone."""
        self.volatile.discard(index.untyped_storage())

    def pin(self, index: Tensor, rows: tuple[Any, ...], found: list[Any]) -> None:
        self.pins[rows] = Pin(index, index.data_ptr(), rows, [known.digest for known in found])
        for known in found:
            self.keep(known)

    def keep(self, structure: Any) -> None:
        self.structure[id(structure)] = structure

    @contextmanager
    def entered(self) -> Iterator[None]:
        global active
        self.dispatch_modes, active = torch._C._len_torch_dispatch_stack(), self
        try:
            yield
        finally:
            active = None


active: Scope | None = None
"""In any thread. Testing this first keeps ordinary calls cheap."""


def current() -> Scope | None:
    scope = active
    return scope if scope is not None and scope.thread == threading.get_ident() else None


@contextmanager
def whole_buffers() -> Iterator[None]:
    """Around code that keeps any padding apart by itself, and so takes it for rows like others."""
    step = padded()
    if step is None or step.keeps_padding_apart:
        yield
        return
    step.keeps_padding_apart = True
    try:
        yield
    finally:
        step.keeps_padding_apart = False


def padded() -> Scope | None:
    """The current one, if it has padding."""
    scope = active and current()
    return scope if scope and scope.padding else None
