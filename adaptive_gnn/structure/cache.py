"""Recognises index tensors from one call to the next.

An index is known by its storage and view, for as long as the storage lives. On the CPU its content
is hashed on every look-up. On a GPU that would mean a wait, so version counters are trusted: those
of all tensors through which the storage has been seen. Where they prove nothing, as in inference
mode or for a tensor not met before, the content is compared. For edits that no counter sees, it is
also compared now and then without waiting.

A CUDA graph may be replayed after its index has been refilled. ``replay`` watches the versions of
the indices that it is told of. The user's own capture gets a comparison that runs on the device.
"""

from __future__ import annotations

import weakref
from contextlib import suppress
from typing import Any

import torch
from torch import Tensor

from adaptive_gnn import devices
from adaptive_gnn.cpu.digest import digest
from adaptive_gnn.graph import Graph
from adaptive_gnn.replaying import reasons, scope
from adaptive_gnn.reporting import Unsupported
from adaptive_gnn.structure.frozen import freeze
from adaptive_gnn.structure.ids import Ids, building
from adaptive_gnn.structure.survey import expand_offsets, survey

_MAX_STORAGES = 2048
_MAX_DERIVED = 8
_AUDIT_INTERVAL = 64

_is_refilled = getattr(torch._C, "_is_cached_tensor", lambda _: False)
"""A result of ``mode="reduce-overhead"`` is one tensor, which each replay refills unseen."""


def _drop_oldest(entries: dict[Any, Any]) -> None:
    with suppress(RuntimeError, StopIteration):  # a storage may die at any moment
        entries.pop(next(iter(entries)), None)


class Known:
    """The ids of one index, and everything that has been derived from them."""

    def __init__(self, ids: Ids) -> None:
        self.ids = ids
        self.derived: dict[Any, Any] = {}

    def keep(self, key: Any, value: Any) -> None:
        if len(self.derived) >= _MAX_DERIVED:
            _drop_oldest(self.derived)
        self.derived[key] = value

    def graph(self, src: Known | None, num_src: int, num_dst: int) -> Graph:
        """The graph with these ids as destinations. The caller has checked the ranges."""
        key = (src and src.ids, num_src, num_dst)
        graph: Graph | None = self.derived.get(key)
        if graph is None:
            graph = Graph._from_ids(src.ids if src else None, self.ids, num_src, num_dst)
            self.keep(key, graph)
        return graph


class _View:
    __slots__ = ("digest", "edited", "epoch", "known", "lookups")

    def __init__(self, index: Tensor, known: Known, epoch: int) -> None:
        self.known, self.epoch, self.lookups = known, epoch, 0
        self.digest = digest(index) if devices.is_on_host(index) else None
        self.edited: Any = None

    def matches(self, index: Tensor, epoch: int) -> bool:
        if self.digest is not None:
            return self.digest == digest(index)
        if self.epoch == epoch:
            if scope.active is None:
                self.audit(index, _AUDIT_INTERVAL)
        elif self._differs(index):
            return False
        self.epoch = epoch
        return True

    def is_trusted(self, epoch: int) -> bool:
        """Whether it matches with no look at the index, and no audit is due or has failed."""
        return (
            self.epoch == epoch
            and self.digest is None
            and (self.lookups + 1) % _AUDIT_INTERVAL != 0
            and (self.edited is None or not self.edited[1][0])
        )

    def _differs(self, index: Tensor) -> bool:
        if step := scope.current():
            step.prepare()
        return bool((index != self.known.ids.values).any())

    def audit(self, index: Tensor, interval: int) -> None:
        if self.edited is not None and self.edited[1][0]:
            invalidate()
            raise RuntimeError(
                "an index tensor was edited in a way that PyTorch does not track, such as through "
                ".data, so recent results used its old content: call adaptive_gnn.invalidate() "
                "after such an edit"
            )
        self.lookups += 1
        if self.lookups % interval == 0:
            with building(index):
                if self.edited is None:
                    flag = torch.zeros(1, dtype=torch.bool, device="cpu", pin_memory=index.is_cuda)
                    self.edited = (flag, flag.numpy())
                differs = (index != self.known.ids.values).any(0, keepdim=True)
                self.edited[0].copy_(differs, non_blocking=True)


class _Storage:
    __slots__ = ("alive", "epoch", "views", "witnesses")

    def __init__(self, storage: Any) -> None:
        storages, key = _storages, id(storage)
        self.alive = weakref.ref(storage, lambda _: storages.pop(key, None))
        self.views: dict[Any, _View] = {}
        self.witnesses: list[tuple[weakref.ref[Tensor], int]] = []
        self.epoch = 0
        """Rises whenever the content may have changed."""

    def observe(self, tensor: Tensor) -> None:
        owner = tensor if tensor._base is None else tensor._base
        if tensor.is_inference() or _is_refilled(owner):
            self.epoch += 1
            return
        met = changed = False
        for reference, version in self.witnesses:
            witness = reference()
            met = met or witness is owner
            changed = changed or witness is None or witness._version != version
        if changed or not met:
            self.epoch += 1
            living = [w for ref, _ in self.witnesses if (w := ref()) is not None and w is not owner]
            self.witnesses = [(weakref.ref(w), w._version) for w in (*living[-7:], owner)]

    def make_room(self, index: Tensor) -> None:
        """Disjoint slices all stay, but a stream of overlapping windows does not pile up."""
        room = 2 * index.untyped_storage().nbytes() // index.itemsize - len(index)
        held = sum(view.known.ids.count for view in self.views.copy().values())
        for key in list(self.views):
            if held <= room and len(self.views) < _MAX_STORAGES:
                break
            if view := self.views.pop(key, None):
                held -= view.known.ids.count


_storages: dict[int, _Storage] = {}

dependants: weakref.WeakSet[Any] = weakref.WeakSet()
"""Each has ``forget()``, which :func:`invalidate` calls."""


def _record(index: Tensor) -> _Storage:
    storage = index.untyped_storage()
    record = _storages.get(id(storage))
    if record is None:
        if len(_storages) >= _MAX_STORAGES:
            _drop_oldest(_storages)
        record = _storages[id(storage)] = _Storage(storage)
    return record


def _key(index: Tensor) -> Any:
    return (index.data_ptr(), index.shape, index.stride(), index.dtype)


def observe(index: Tensor, wrapper: Tensor) -> None:
    """Watches the version of a tensor that holds ``index`` and counts edits by itself."""
    if not devices.is_on_host(index):
        _record(index).observe(wrapper)


def fingerprint(index: Tensor) -> int:
    """Changes when an index, made outside inference mode, is edited."""
    return digest(index) if devices.is_on_host(index) else index._version


def _frozen(index: Tensor) -> _Storage:
    """Nothing may be built or waited for, so the index has to be known as it is."""
    record = _record(index)
    is_edited = any((w := ref()) is not None and w._version != v for ref, v in record.witnesses)
    for row in index.unbind() if index.dim() == 2 else (index,):
        view = record.views.get(_key(row))
        if view is None or view.epoch != record.epoch or is_edited:
            raise Unsupported(
                "an index that is new or edited cannot be prepared while a CUDA graph is being "
                "captured: run the same step once before the capture, or use adaptive_gnn.replay"
            )
        view.lookups = 0  # which puts off the audit
        freeze(row, view.known.ids.values, view.known)
    return record


def _observed(index: Tensor, owner: Tensor | None) -> _Storage:
    if scope.active is not None and (step := scope.current()):
        if not step.is_static(index):
            step.obstruct(reasons.VOLATILE_INDEX)
    elif devices.is_captured_by_user(index):
        return _frozen(index)
    record = _record(index)
    if not devices.is_on_host(index):
        record.observe(index if owner is None else owner)
    return record


def _peek(record: _Storage, index: Tensor) -> Known | None:
    view = record.views.get(_key(index))
    if view is None or not view.matches(index, record.epoch):
        return None
    return view.known if scope.active is None else _pinned(record, view, index)


def _pinned(record: _Storage, view: _View, index: Tensor) -> Known:
    if (step := scope.current()) and step.is_static(index):
        step.pin(index, view, [w for ref, _ in record.witnesses if (w := ref()) is not None])
        view.known.ids.reused = True
    return view.known


def _remember(record: _Storage, index: Tensor, known: Known) -> Known:
    record.views.pop(_key(index), None)
    record.make_room(index)
    view = record.views[_key(index)] = _View(index, known, record.epoch)
    return _pinned(record, view, index)


def remember_pair(edge_index: Tensor, pair: tuple[Known, Known]) -> None:
    """Declares that ``edge_index`` is a copy of a known one."""
    record = _observed(edge_index, None)
    for row, known in zip(edge_index.unbind(), pair, strict=True):
        _remember(record, row, known)


def _trusted_pair(record: _Storage, edge_index: Tensor) -> tuple[Known, Known] | None:
    """Spares the views of the two rows, which take most of a look-up's time."""
    address, (gap, step) = edge_index.data_ptr(), edge_index.stride()
    form = (edge_index.shape[1],), (step,), edge_index.dtype
    src = record.views.get((address, *form))
    dst = record.views.get((address + gap * edge_index.itemsize, *form))
    if not (src and dst and src.is_trusted(record.epoch) and dst.is_trusted(record.epoch)):
        return None
    src.lookups += 1
    dst.lookups += src is not dst
    return src.known, dst.known


def lookup_pair(edge_index: Tensor, owner: Tensor | None = None) -> tuple[Known, Known]:
    """Both rows of a ``[2, E]`` tensor. See :func:`lookup` for ``owner``."""
    record = _observed(edge_index, owner)
    if record.views and scope.active is None and (pair := _trusted_pair(record, edge_index)):
        return pair
    src, dst = edge_index.unbind()
    known_src, known_dst = _peek(record, src), _peek(record, dst)
    if known_src is None or known_dst is None:
        ids = survey(edge_index)
        known_src = known_src or _remember(record, src, Known(ids[0]))
        known_dst = known_dst or _remember(record, dst, Known(ids[1]))
    return known_src, known_dst


def lookup(index: Tensor, owner: Tensor | None = None) -> Known:
    """A one-dimensional index. A row of an ``edge_index`` brings the other row with it.

    ``owner`` is the tensor whose version covers the index, if that is not its base.
    """
    record = _observed(index, owner)
    known = _peek(record, index)
    if known is not None:
        return known
    base = index._base
    if (
        type(base) is Tensor
        and base.layout is torch.strided
        and base.shape == (2, index.shape[0])
        and base.dtype == index.dtype
        and base.stride(1) == index.stride(0)
    ):
        for row in (0, 1):
            if index.data_ptr() == base.data_ptr() + row * base.stride(0) * base.itemsize:
                return lookup_pair(base, owner)[row]
    return _remember(record, index, Known(survey(index[None])[0]))


def lookup_offsets(offsets: Tensor, count: int, name: str, owner: Tensor | None = None) -> Known:
    """The row of each of ``count`` items, for the offsets at which the rows start."""
    known = lookup(offsets, owner)
    rows: Known | None = known.derived.get(("rows", count))
    if rows is None:
        rows = Known(expand_offsets(offsets, count, name))
        known.keep(("rows", count), rows)
    return rows


def invalidate() -> None:
    """Forgets all cached graph structure, and frees its memory.

    Needed only after a GPU index tensor is edited where PyTorch does not see it.
    """
    _storages.clear()
    for dependant in list(dependants):
        dependant.forget()
