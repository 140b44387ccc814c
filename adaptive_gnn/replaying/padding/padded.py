"""The padded side of one capture: its arguments, and each operation on its way to a rule."""

from __future__ import annotations

import operator
import sys
from collections.abc import Callable, Sequence
from contextlib import AbstractContextManager
from itertools import chain
from typing import TYPE_CHECKING, Any

import numpy as np
import torch
from torch import Tensor

from adaptive_gnn.device.scope import UNPADDED, Obstructed, Scope, whole_buffers
from adaptive_gnn.replaying import reasons, trees
from adaptive_gnn.replaying.padding import batch_norm, indexing, joining, reductions, rowwise  # noqa: F401
from adaptive_gnn.replaying.padding.envelope import Envelope, Unpadded, evaluate, slot
from adaptive_gnn.replaying.padding.patterns import Numbers, Pattern, layout_of
from adaptive_gnn.replaying.padding.rows import Rows
from adaptive_gnn.replaying.padding.symbols import Size, Symbols
from adaptive_gnn.replaying.padding.table import RULES, SIZED, Operation, need
from adaptive_gnn.replaying.reach import location
from adaptive_gnn.replaying.unwatched import unwatched

if TYPE_CHECKING:
    from adaptive_gnn.replaying.call import Call

_GAP = 16
_SMALL = 16
"""Up to here a number is an axis or an option, whether or not a rehearsal has met it."""
_GRAPH_CODE = ("adaptive_gnn.graph.", "adaptive_gnn.device.")
"""It builds structure from ids that are confined, so that the padding is a graph of its own."""
_RELAYS = ("adaptive_gnn.replaying.", "adaptive_gnn_torch.kernels", "torch.")


def numbers_in(operands: list[Any]) -> set[Any]:
    shapes = (each.shape for each in operands if isinstance(each, Tensor) and not each.is_nested)
    numbers = (each for each in operands if type(each) in (int, float))
    return {number for number in chain(numbers, *shapes) if number == number}


def _is_pointwise(func: Any) -> bool:
    """Not every in-place form has the tag."""
    packet = getattr(torch.ops.aten, func.overloadpacket.__name__.removesuffix("_"), None)
    forms = func, getattr(packet, func._overloadname, func)
    return any(torch.Tag.pointwise in form.tags for form in forms)


def _is_graph_code() -> bool:
    frame: Any = sys._getframe()
    while (name := str(frame.f_globals.get("__name__"))).startswith(_RELAYS):
        frame = frame.f_back
    return name.startswith(_GRAPH_CODE)


def _refuse(scope: Scope, what: str) -> None:
    scope.obstruct(UNPADDED.format(f"{what} at {location(sys._getframe())}"))


def _buffer_for(like: Tensor, sizes: list[int]) -> Tensor:
    """Laid out alike, since ``contiguous`` and its kin choose between view and copy by that.

    Its padding starts as NaN, so that a leak would not go unnoticed.
    """
    strides, span = [0] * len(sizes), 1
    for dim, has_gaps in layout_of(like) or [(dim, False) for dim in range(len(sizes))][::-1]:
        strides[dim] = span + has_gaps * min(span, _GAP)
        span = strides[dim] * max(sizes[dim], 1)
    buffer = like.new_empty_strided(sizes, strides)
    buffer.fill_(torch.nan if like.is_floating_point() else 0)
    buffer.as_strided(like.shape, strides).copy_(like)
    return buffer


class Padded:
    """``seen`` has the numbers that each rehearsal gave to PyTorch. Those in both are constants."""

    own_work: Callable[[], AbstractContextManager[None]]

    def __init__(
        self, pattern: Pattern, call: Call, seen: list[set[Any]], device: torch.device
    ) -> None:
        self._pattern, self._constants = pattern, set.intersection(*seen)
        taken = [number for number in chain(*seen, call.sizes.numbers) if type(number) is int]
        self.envelope = Envelope([*pattern.calls, call.sizes.numbers], taken)
        self.rows, self.is_padded = Rows(self.envelope, device), self.envelope.is_padded
        self.symbols = Symbols(self.envelope, self._constants)
        self.addresses: set[int] = set()
        """Of all that operations and kernels have been given."""
        self._lengths: dict[int, int] = {}
        self._numbers: Numbers = ()
        self._loaded: list[tuple[int, Tensor, tuple[int, ...]]] = []

    def _term(self, call: Call, number: int) -> Any:
        source = self._pattern.sources.get(number)
        return call.sizes.numbers[number] if source is None else slot(source)

    def buffers(self, call: Call) -> dict[int, Tensor]:
        numbers, terms = call.sizes.numbers, {}
        for i in self._pattern.refreshed:
            first = call.sizes.dims[i]
            terms[i] = [self._term(call, first + dim) for dim in range(call.tensors[i].dim())]
        changing = dict.fromkeys(term for term in chain(*terms.values()) if type(term) is tuple)
        for term in sorted(changing, key=lambda term: -numbers[term[1]]):
            self.envelope.capacity_of(term)
        buffers = {}
        for i, shape in terms.items():
            like = call.tensors[i]
            sizes = [self.envelope.capacity_of(term) for term in shape]
            self._constants.update(size for size in sizes if not self.is_padded(size))
            buffers[i] = _buffer_for(like, sizes)
        return buffers

    def staged(self, call: Call, twins: dict[int, Tensor]) -> Call:
        """With these tensors, and with a symbol for each ``int`` that changes."""
        terms = [self._term(call, number) for number in call.sizes.plain.values()]
        numbers = [Size(term, self.symbols) if type(term) is tuple else term for term in terms]
        staged = call.with_tensors(twins, iter(numbers))
        outline = staged.signature[0]
        expected = [(int, n) if type(n) is int else (Size, id(n)) for n in numbers]
        if [outline[place] for place in call.sizes.plain] != expected:
            raise Obstructed(reasons.CHANGING_ARGUMENTS)
        return staged

    def note_operands(self, args: Any, kwargs: dict[str, Any]) -> None:
        given = trees.operands([*args, *kwargs.values()])
        self.addresses.update(x.untyped_storage().data_ptr() for x in given if trees.is_dense(x))

    def run(self, func: Any, args: Any, kwargs: Any, written: list[Tensor], scope: Scope) -> Any:
        """NotImplemented for an operation that has nothing to do with padding."""
        if scope.keeps_padding_apart or _is_graph_code():
            return NotImplemented
        op = Operation(func, args, kwargs)
        try:
            if func is torch.ops.aten.lift_fresh.default and args[0].is_cpu:
                need(self._constants.issuperset(numbers_in(args[0].flatten().tolist())))
            for tensor in written:
                self.rows.note_write(tensor)
            if (part := joining.gradient_of_part(self.rows, op)) is not None:
                return part
            if not self._is_padded(op):
                return NotImplemented
            need(func.namespace == "aten")
            need(all(x.layout is torch.strided and not x.is_nested for x in op.tensors().values()))
            need(op.name in RULES or _is_pointwise(func))
            return RULES.get(op.name, rowwise.as_it_is)(self.rows, op)
        except Unpadded:
            _refuse(scope, f"{op.name}()")

    def _is_padded(self, op: Operation) -> bool:
        """Any number that is neither a constant nor a known size follows from a capacity in some
        way that has not been seen. Memory may have any size, as long as no operation reads it."""
        is_padded = False
        for name, value in op.given.items():
            for item in trees.operands([value]):
                for number in numbers_in([item]):
                    if type(number) is int and self.is_padded(number):
                        need(self.envelope.extent(number))
                        need(isinstance(item, Tensor) or name in SIZED.get(op.name, ()))
                        is_padded = True
                    elif number not in self._constants and "empty" not in op.name:
                        need(type(number) is int and abs(number) <= _SMALL)
        return is_padded

    def confine(self, values: Tensor, index: Tensor, size: int) -> Tensor | None:
        """Sets ``values`` to the ids, as our kernels may read them. If the table has no padding to
        take theirs, the result is true for those that have to be dropped."""
        with self.own_work():
            unwatched(lambda: values.copy_(self.rows.confined(index, size)), [])
        is_stray = self.is_padded(len(index)) and not self.is_padded(size)
        with whole_buffers():
            return self.rows.mask(index, 0) if is_stray else None

    def joined(self, parts: Sequence[Tensor], size: int | None, scope: Scope) -> Tensor:
        """``cat``, for code that builds structure. With a ``size``, of ids for such a table."""
        try:
            with whole_buffers():
                whole = joining.joined(self.rows, parts, 0)
                return whole if size is None else self.rows.pointed_away(whole, size)
        except Unpadded:
            _refuse(scope, "a layer")
            raise

    def least(self, first: int, second: int) -> int:
        """The length that is the shorter one in every call that is replayed."""
        terms = map(self.envelope.term_of, (first, second))
        return first if self.envelope.decide((operator.le, *terms)) else second

    def require_rows(self, length: int, scope: Scope) -> None:
        """Of code that reads the first."""
        if not self.envelope.decide((operator.gt, self.envelope.term_of(length), 0)):
            _refuse(scope, "a layer")

    def cleared(self, tensor: Tensor) -> Tensor:
        """With zeros in its padding. Only a kernel may read the result."""
        with self.own_work():
            return unwatched(lambda: self.rows.filled(tensor.data), [])

    def end(self, buffers: dict[int, Tensor]) -> None:
        """Lets go of the run. Only the buffers that it has used will be filled."""
        for i, buffer in buffers.items():
            start, end = buffer.data_ptr(), buffer.data_ptr() + buffer.untyped_storage().nbytes()
            if any(start <= address < end for address in self.addresses):
                self._loaded.append((i, buffer, buffer.stride()))
        array = np.zeros(self.envelope.num_extents, np.int64)
        self._counts = array, torch.from_numpy(array), self.rows.counts[: len(array)]
        self.rows.forget()
        del self.own_work, self.rows.admit

    def accepts(self, call: Call) -> bool:
        sizes = call.sizes
        lengths = self.envelope.lengths(sizes.numbers) if self._pattern.matches(sizes) else None
        self._lengths, self._numbers = lengths or {}, sizes.numbers
        return lengths is not None

    def length(self, captured: int) -> int:
        """In the call that it has accepted last."""
        return self._lengths.get(captured, captured)

    def value_of(self, size: Size) -> Any:
        return evaluate(size.term, self._numbers)

    def real_part(self, tensor: Tensor) -> Tensor:
        return tensor.as_strided([*map(self.length, tensor.shape)], tensor.stride())

    def load(self, tensors: list[Tensor]) -> None:
        array, on_host, on_device = self._counts
        array[:] = [*self._lengths.values()]
        on_device.copy_(on_host, non_blocking=True)  # pageable memory is read at once
        if self._loaded:
            parts = [buffer.as_strided(tensors[i].shape, step) for i, buffer, step in self._loaded]
            torch._foreach_copy_(parts, [tensors[i] for i, _, _ in self._loaded])
