"""Sees every PyTorch operation of one call: what it reads and writes, and what bars a capture."""

from __future__ import annotations

import sys
import weakref
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from functools import cache, partial
from types import FrameType
from typing import Any

import torch
from torch import Tensor
from torch.utils._python_dispatch import TorchDispatchMode

from adaptive_gnn.device.scope import Scope, whole_buffers
from adaptive_gnn.graph.ids import checked_extent
from adaptive_gnn.ir.operator import INDEX_DTYPES
from adaptive_gnn.replaying import cuda_graphs, foreach, ranges, reasons, trees
from adaptive_gnn.replaying.constants import Constants
from adaptive_gnn.replaying.masks import Masks, is_among
from adaptive_gnn.replaying.padding.padded import Padded, numbers_in
from adaptive_gnn.replaying.reach import Reach, location
from adaptive_gnn.replaying.returned import Returned
from adaptive_gnn.replaying.tail import Tail
from adaptive_gnn.replaying.unwatched import unwatched

_aten = torch.ops.aten
_READS = (_aten._local_scalar_dense, _aten.item, _aten.is_nonzero, _aten.equal, _aten.allclose)
_KNOWN_OPERATORS = frozenset(
    ("aten", "prim", "prims", "adaptive_gnn", "pyg", "torch_scatter", "torch_sparse")
)
"""Those of other namespaces may keep state, or launch on a stream of their own."""
_NUMBERS = (_aten._local_scalar_dense.default, _aten.item.default)
_WRAPPERS = ("torch._compile", "torch._dynamo.eval_frame", "adaptive_gnn.replaying.padding.symbols")
_COMPOSITE = torch._C.DispatchKey.CompositeImplicitAutograd
_PARTS = {
    torch.sparse_coo: ("_indices", "_values"),
    torch.sparse_csr: ("crow_indices", "col_indices", "values"),
    torch.sparse_bsr: ("crow_indices", "col_indices", "values"),
    torch.sparse_csc: ("ccol_indices", "row_indices", "values"),
    torch.sparse_bsc: ("ccol_indices", "row_indices", "values"),
}


def _storages(tensor: Tensor) -> list[Any]:
    if tensor.layout in _PARTS:
        return [getattr(tensor, part)().untyped_storage() for part in _PARTS[tensor.layout]]
    return [tensor.untyped_storage()] if torch._C._has_storage(tensor) else []


def _has_dynamic_shape(func: Any, args: tuple[Any, ...], kwargs: dict[str, Any]) -> bool:
    """The rest, which depend on more than their operands' types, show as waits for the device."""
    if func is _aten.index.Tensor:
        return is_among(args[1])
    if func is _aten.one_hot.default or kwargs.get("output_size") is not None:
        return False
    return torch.Tag.dynamic_output_shape in func.tags


@cache
def _is_composite(func: Any) -> bool:
    return func.namespace == "aten" and torch._C._dispatch_has_kernel_for_dispatch_key(
        func.name(), _COMPOSITE
    )


@cache
def _outputs(func: Any) -> list[tuple[int, str]]:
    arguments = enumerate(func._schema.arguments)
    return [(i, a.name) for i, a in arguments if a.alias_info is not None and a.alias_info.is_write]


def _written(func: Any, args: tuple[Any, ...], kwargs: dict[str, Any]) -> list[Any]:
    return trees.operands([args[i] if i < len(args) else kwargs.get(n) for i, n in _outputs(func)])


def _caller(caller: FrameType | None) -> FrameType | None:
    """The one that has called the operator, from that around ``__torch_dispatch__``."""
    while caller is not None and caller.f_globals.get("__name__") in _WRAPPERS:
        caller = caller.f_back
    return caller


class Watch(TorchDispatchMode):
    """It holds no tensor that the step makes, which would change what autograd and loans do."""

    def __init__(
        self,
        scope: Scope,
        reach: Reach,
        refreshed: Iterable[Tensor],
        masks: Masks,
        assumed: ranges.Ranges,
        constants: Constants,
        returned: Returned,
        tail: Tail,
        padded: Padded | bool,
    ) -> None:
        super().__init__()
        self._scope, self._reach, self._tail = scope, reach, tail
        self.masks, self.returned, self.constants = masks, returned, constants
        self.trace: list[Any] = []
        """Equal for two calls that launch the same work on the same lasting memory."""
        self.devices: set[torch.device] = set()
        self.external: dict[int, Any] = {}
        """The storages that are older than the call, by address."""
        self.edited: dict[int, Tensor] = {}
        """A tensor for each of those that the call writes."""
        self.differentiates = False
        self.written: weakref.WeakSet[Any] = weakref.WeakSet()
        self._made = weakref.WeakSet(tensor.untyped_storage() for tensor in refreshed)
        self._refreshed = weakref.WeakSet(self._made)
        self._host_numbers: weakref.WeakSet[Any] = weakref.WeakSet()
        self.ranges, self.is_checking = assumed, False
        self.numbers: set[Any] | None = set() if padded else None
        """All lengths and plain operands, if the capture is to be padded."""
        self.streams: Any = None
        """Those that were current when the call began."""
        scope.volatile.update(self._made)
        scope.watch = weakref.proxy(self)
        if isinstance(padded, Padded):
            scope.padding, padded.own_work, padded.rows.admit = padded, self._own_work, self._admit

    def __torch_dispatch__(
        self, func: Any, types: Any, args: tuple[Any, ...] = (), kwargs: Any = None
    ) -> Any:
        if types and any(trees.kind_of(cls) != "tensor" for cls in types):
            return NotImplemented  # the subclass's own operations come back here
        kwargs = kwargs or {}
        if padding := self._scope.padding:
            unwatched(partial(padding.note_operands, args, kwargs), [])
        if func.namespace == "profiler" or self.is_checking or self._tail.is_running:
            return func(*args, **kwargs)
        return unwatched(partial(self._dispatch, func, args, kwargs, sys._getframe().f_back), [])

    def _dispatch(self, func: Any, args: tuple[Any, ...], kwargs: Any, frame: Any) -> Any:
        if func is _aten.record_stream.default:
            self.note(args[0])
            return args[0].record_stream(args[1])
        if self.numbers is not None and func not in _NUMBERS and _is_composite(func):
            with self:  # in inference mode, which shows `linear` and its like whole
                return func._op_dk(_COMPOSITE, *args, **kwargs)
        if func is _aten.lift_fresh.default:
            self._lift(args[0])
        is_masked = self.masks.serves(func, args)
        is_returned = func in _NUMBERS and self.returned.serves(args[0], _caller(frame))
        is_largest = func in _NUMBERS and args[0].untyped_storage() in self.ranges.maxima
        self._check(func, args, kwargs, is_masked or is_returned or is_largest)
        self.differentiates |= torch._C._current_graph_task_id() >= 0
        operands = trees.operands([*args, *kwargs.values()])
        self.trace.append((func, *(self._describe(func, operand) for operand in operands)))
        if self.numbers is not None:
            self.numbers |= numbers_in(operands)
            if func is _aten.lift_fresh.default and args[0].is_cpu:
                self.numbers |= numbers_in(args[0].flatten().tolist())
        written = [tensor for tensor in _written(func, args, kwargs) if tensor is not None]
        for tensor in written:
            self._write(tensor)
        if is_returned:
            with self._own_work():
                return self.returned.read(args[0])
        if is_largest:
            with self._own_work():
                if (largest := self.ranges.read_largest(args[0])) is None:
                    self._scope.obstruct(reasons.UNSTEADY)
                if self.numbers is not None:
                    self.numbers |= {largest, (largest or 0) + 1}
                return largest
        result = self._run(func, args, kwargs, written, is_masked)
        if func is _aten.max.default and args[0].dtype in INDEX_DTYPES and self._is_given(args[0]):
            self.ranges.maxima[result.untyped_storage()] = args[0]
        given = {id(s) for t in operands if isinstance(t, Tensor) for s in _storages(t)}
        for tensor in trees.operands([result]):
            if isinstance(tensor, Tensor):
                made = [storage for storage in _storages(tensor) if id(storage) not in given]
                self._made.update(made)
                self._scope.volatile.update(made)
                if made and func is _aten.zeros.default and tensor.is_cpu and not tensor.dim():
                    self._host_numbers.update(made)  # autograd's, after ``x[mask] = number``
                if made:
                    self._place(func, tensor)
        return result

    def _run(
        self, func: Any, args: Any, kwargs: Any, written: list[Tensor], is_masked: bool
    ) -> Any:
        if padding := self._scope.padding:
            result = padding.run(func, args, kwargs, written, self._scope)
            if result is not NotImplemented:
                return result
        if is_masked:
            with self._own_work():
                return self.masks.run(func, args)
        return (
            foreach.spread(func, args, kwargs) if self._scope.is_capture else func(*args, **kwargs)
        )

    def _obstruct(self, reason: str, func: Any) -> None:
        what = func.overloadpacket.__name__.replace("_local_scalar_dense", "item")
        self._scope.obstruct(reason.format(what=f"{what}()", where=location(sys._getframe())))

    def _check(self, func: Any, args: tuple[Any, ...], kwargs: Any, is_served: bool) -> None:
        if func.overloadpacket in _READS and not is_served:
            self._obstruct(reasons.HOST_READ, func)
        elif _has_dynamic_shape(func, args, kwargs) and not is_served:
            self._obstruct(reasons.DYNAMIC_SHAPE, func)
        elif "c10d" in func.namespace:
            self._obstruct(reasons.COLLECTIVE, func)
        elif func.namespace not in _KNOWN_OPERATORS:
            self._obstruct(reasons.UNKNOWN_CALL, func)
        elif cuda_graphs.backend.current_streams() != self.streams:
            self._obstruct(reasons.OTHER_STREAM, func)
        elif (
            func.overloadpacket in ranges.INDEXING
            and args[0].dim()
            and args[2].untyped_storage() in self._scope.unchecked
        ):
            self.check_range(args[2], args[0].shape[args[1]])

    @contextmanager
    def _own_work(self) -> Iterator[None]:
        before, self.is_checking = self.is_checking, True
        try:
            yield
        finally:
            self.is_checking = before

    def assumes(self, condition: Callable[[], Tensor], tensors: Sequence[Tensor]) -> bool:
        if not self._scope.is_capture:
            with self._own_work():
                return bool(unwatched(condition, []))
        if all(map(self._is_given, tensors)):
            self.ranges.conditions.append(condition)
            for tensor in tensors:
                self.note(tensor)
                if padding := self._scope.padding:
                    padding.note_operands([tensor], {})
        else:
            with whole_buffers():
                torch._assert_async(condition(), "an index is out of bounds")
        return True

    def sent(self, numbers: Sequence[int], device: torch.device) -> Tensor:
        with self._own_work():
            table = unwatched(partial(self.constants.sent, numbers, device), [])
        self._made.add(table.untyped_storage())
        self._scope.volatile.add(table.untyped_storage())
        return table

    def check_range(self, index: Tensor, size: int) -> None:
        with self._own_work():
            self._admit(index, size)
            if not self._scope.is_capture:
                unwatched(partial(checked_extent, index, size, "an index"), [])

    def _is_given(self, ids: Tensor) -> bool:
        """Whether they are as they were before the call."""
        if not trees.is_dense(ids) or (storage := ids.untyped_storage()) in self.written:
            return False
        return storage in self._refreshed or storage not in self._made

    def _admit(self, ids: Tensor, size: int) -> bool:
        if is_given := self._is_given(ids):
            self.note(ids)
            if (ids.data_ptr(), size) not in self._scope.valid:
                self.ranges.add(ids, size)
        return is_given

    def _lift(self, tensor: Tensor) -> None:
        """A tensor from Python data. A number on the host becomes a kernel's argument."""
        storage = tensor.untyped_storage()
        self._made.add(storage)
        self._scope.volatile.add(storage)
        if tensor.is_cpu and tensor.dim() == 0 and storage.resizable():
            self._host_numbers.add(storage)
            self.trace.append(repr(tensor.item()))

    def _place(self, func: Any, tensor: Tensor) -> None:
        if cuda_graphs.backend.holds(tensor):
            self.devices.add(tensor.device)
        elif tensor.numel() and not tensor.is_meta:
            is_constant = all(storage in self._host_numbers for storage in _storages(tensor))
            if not is_constant or func.overloadpacket in (_aten._to_copy, _aten.to):
                self._obstruct(reasons.HOST_TENSOR, func)

    def _describe(self, func: Any, operand: Any) -> Any:
        if isinstance(operand, torch.Generator):
            self._obstruct(reasons.GENERATOR, func)
        if not isinstance(operand, Tensor):
            return repr(operand) if trees.is_value(operand) else type(operand)
        self._place(func, operand)
        touched = self._tail.addresses
        if touched and any(s.nbytes() and s.data_ptr() in touched for s in _storages(operand)):
            self._tail.refuse()
        return operand.dtype, None if operand.is_nested else operand.shape, self.note(operand)

    def note(self, tensor: Tensor) -> list[int]:
        """The addresses that it has in lasting memory."""
        addresses: list[Any] = []
        for storage in _storages(tensor):
            if storage not in self._made and storage.nbytes() and not tensor.is_meta:
                self.external[storage.data_ptr()] = storage
                offset = tensor.storage_offset() if tensor.layout is torch.strided else 0
                addresses += [storage.data_ptr(), offset]
        if addresses and tensor.requires_grad and tensor.is_leaf:
            self._reach.objects[id(tensor)] = tensor
        return addresses

    def _write(self, tensor: Tensor) -> None:
        for storage in _storages(tensor):
            self.written.add(storage)
            self._host_numbers.discard(storage)
            self.ranges.maxima.pop(storage, None)
            self._scope.refillable.pop(storage, None)
            self._scope.volatile.add(storage)
            if storage not in self._made:
                self.edited[storage.data_ptr()] = tensor if tensor._base is None else tensor._base

    def has_made(self, storage: Any) -> bool:
        return storage in self._made

    def has_used(self, tensor: Tensor) -> bool:
        return any(storage.data_ptr() in self.external for storage in _storages(tensor))
