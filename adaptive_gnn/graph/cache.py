"""Recognises index tensors from one call to the next.

An index is found by its storage and view, for as long as the storage lives, and is then checked by
its content. No version counter would do: ``.data``, DLPack, other libraries' kernels, collectives
and CUDA graphs all write without raising it.

Nothing can be waited for in a capture. ``replay`` checks the indices that are pinned here before
each launch. The user's own capture gets a comparison that runs on the device.
"""

from __future__ import annotations

import weakref
from collections.abc import Hashable, Sequence
from contextlib import suppress
from typing import Any

import torch
from torch import Tensor

from adaptive_gnn.device import devices, mode, scope, streams
from adaptive_gnn.device.mode import Mode
from adaptive_gnn.graph.content import Reading
from adaptive_gnn.graph.frozen import freeze
from adaptive_gnn.graph.graph import Graph
from adaptive_gnn.graph.ids import Ids
from adaptive_gnn.graph.survey import expand_offsets, survey
from adaptive_gnn.reporting import Unsupported

_MAX_STORAGES = 2048
_MAX_DERIVED = 8
_CHECKS_THAT_RESTORE_TRUST = 64


def _drop_oldest(entries: dict[Any, Any]) -> None:
    with suppress(RuntimeError, StopIteration):  # a storage may die at any moment
        entries.pop(next(iter(entries)), None)


class Known:
    """The ids of one index, and everything that has been derived from them."""

    def __init__(self, ids: Ids, digest: Hashable = None) -> None:
        self.ids, self.digest = ids, digest
        self.derived: dict[Any, Any] = {}
        self._device = ids.values.get_device()
        self._stream = devices.current_stream(self._device)

    def visit(self) -> None:
        """Call before reading any of its arrays."""
        if devices.current_stream(self._device) != self._stream:
            streams.share(self._device)

    def keep(self, key: Any, value: Any) -> None:
        if len(self.derived) >= _MAX_DERIVED:
            _drop_oldest(self.derived)
        self.derived[key] = value

    def graph(self, src: Known | None, num_src: int, num_dst: int) -> Graph:
        """The graph with these ids as destinations. The caller has checked the ranges."""
        self.visit()
        if src is not None:
            src.visit()
        key = (src and src.ids, num_src, num_dst)
        graph: Graph | None = self.derived.get(key)
        if graph is None:
            graph = Graph.of_ids(src.ids if src else None, self.ids, num_src, num_dst)
            self.keep(key, graph)
        return graph


class _Storage:
    __slots__ = ("alive", "doubts", "version", "views")

    def __init__(self, storage: Any) -> None:
        storages, key = _storages, id(storage)
        self.alive = weakref.ref(storage, lambda _: storages.pop(key, None))
        self.views: dict[Any, Known] = {}
        self.version: int | None = None
        """At the last check. Another one shows an edit, but the same one shows nothing."""
        self.doubts = 0
        """The checks that have to pass before the content is presumed unchanged again."""

    def remember(self, index: Tensor, key: Any, known: Known) -> None:
        """Disjoint slices all stay, but a stream of overlapping windows does not pile up."""
        self.views.pop(key, None)
        room = 2 * index.untyped_storage().nbytes() // index.itemsize - known.ids.count
        held = sum(other.ids.count for other in self.views.copy().values())
        for old in list(self.views):
            if held <= room and len(self.views) < _MAX_STORAGES:
                break
            if dropped := self.views.pop(old, None):
                held -= dropped.ids.count
        self.views[key] = known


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


def _keys(index: Tensor) -> tuple[Any, ...]:
    """One for an index, and one for each row of an ``edge_index``."""
    address, shape, strides = index.data_ptr(), index.shape, index.stride()
    form = shape[-1], strides[-1], index.dtype
    if len(shape) == 1:
        return ((address, *form),)
    return (address, *form), (address + strides[0] * index.itemsize, *form)


def _version(index: Tensor) -> int | None:
    return None if index.is_inference() else index._version


def identify(index: Tensor, reading: Reading | None = None) -> list[Known]:
    """What an index, or each row of an ``edge_index``, holds now. It is not remembered."""
    reading = reading or Reading(index)
    rows = survey(index if index.dim() == 2 else index[None])
    return [Known(*row) for row in zip(rows, reading.digests(), strict=True)]


def _recognised(index: Tensor, reading: Reading) -> list[Known]:
    record, keys = _record(index), _keys(index)
    found: list[Any] = [record.views.get(key) for key in keys]
    for known in filter(None, found):
        known.visit()
    record.version = _version(index)
    if all(found) and [known.digest for known in found] == reading.digests():
        record.doubts -= record.doubts > 0
        return found
    for row, now in enumerate(identify(index, reading)):
        if found[row] is None or found[row].digest != now.digest:
            if found[row] is not None:
                record.doubts = _CHECKS_THAT_RESTORE_TRUST
            found[row] = now
            record.remember(index, keys[row], now)
    return found


def _in_step(step: scope.Scope, index: Tensor) -> list[Known]:
    is_static = step.is_static(index)
    if not is_static:
        step.obstruct(scope.VOLATILE_INDEX)
    if step.is_capture:
        found: list[Any] = [*map(_record(index).views.get, _keys(index))]
        if not all(found):
            step.prepare()
    else:
        streams.share(index.get_device())  # a replay may run on any stream
        found = _recognised(index, Reading(index))
    if is_static:
        step.pin(index, _keys(index), found)
        for known in found:
            known.ids.reused = True
    return found


def _frozen(index: Tensor) -> list[Known]:
    """Nothing may be built or waited for, so the index has to be known as it is."""
    record = _record(index)
    found: list[Any] = [*map(record.views.get, _keys(index))]
    if not all(found) or record.version != _version(index):
        raise Unsupported(
            "an index that is new or edited cannot be prepared while a CUDA graph is being "
            "captured: run the same step once before the capture, or use adaptive_gnn.replay"
        )
    for row, known in zip(index.unbind() if index.dim() == 2 else (index,), found, strict=True):
        freeze(row, known.ids.values, known)
    return found


def _lookup(index: Tensor) -> list[Known]:
    if scope.active is not None and (step := scope.current()):
        return _in_step(step, index)
    if mode.of(index) is Mode.CAPTURED:
        return _frozen(index)
    return _recognised(index, Reading(index))


def lookup_pair(edge_index: Tensor) -> tuple[Known, Known]:
    """Both rows of a ``[2, E]`` tensor. On a GPU it waits for their check."""
    src, dst = _lookup(edge_index)
    return src, dst


def lookup(index: Tensor) -> Known:
    """A one-dimensional index. A new row of an ``edge_index`` brings the other row with it."""
    base = index._base
    if (
        type(base) is Tensor
        and _keys(index)[0] not in _record(index).views
        and base.layout is torch.strided
        and base.shape == (2, index.shape[0])
        and (key := _keys(index)[0]) in (rows := _keys(base))
    ):
        return _lookup(base)[rows.index(key)]
    return _lookup(index)[0]


def lookup_offsets(offsets: Tensor, count: int, name: str) -> Known:
    """The row of each of ``count`` items, for the offsets at which the rows start."""
    known = lookup(offsets)
    rows: Known | None = known.derived.get(("rows", count))
    if rows is None:
        rows = Known(expand_offsets(offsets, count, name))
        known.keep(("rows", count), rows)
    return rows


def presume_pair(edge_index: Tensor) -> tuple[Sequence[Known], Reading | None]:
    """As :func:`lookup_pair`. But where the rows are likely to be as they were, they come at once,
    with the reading that :func:`confirm_pair` needs."""
    if scope.active is None and not devices.is_on_host(edge_index):
        record = _record(edge_index)
        found: list[Any] = [*map(record.views.get, _keys(edge_index))]
        if (
            all(found)
            and not record.doubts
            and record.version == _version(edge_index)
            and mode.of(edge_index) is not Mode.CAPTURED
        ):
            return found, Reading(edge_index)
    return _lookup(edge_index), None


def confirm_pair(
    edge_index: Tensor, presumed: Sequence[Known], reading: Reading
) -> Sequence[Known]:
    """The rows as they really are, which is ``presumed`` itself if that was right."""
    if [known.digest for known in presumed] == reading.digests():
        return presumed
    return _recognised(edge_index, reading)


def remember_pair(edge_index: Tensor, pair: Sequence[Known]) -> None:
    """Declares what a new ``edge_index`` holds, which spares it a survey."""
    record = _record(edge_index)
    record.version = _version(edge_index)
    record.views.update(zip(_keys(edge_index), pair, strict=True))


def invalidate() -> None:
    """Forgets all cached graph structure, and frees its memory."""
    _storages.clear()
    for dependant in list(dependants):
        dependant.forget()
