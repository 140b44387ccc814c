"""The one record of each index tensor: its ids, their range, and how often it has been used.

An index is found by its storage and view, for as long as the storage lives, and is then checked by
its content. No version counter would do: ``.data``, DLPack, other libraries' kernels, collectives
and CUDA graphs all write without raising it.

Nothing can be waited for in a capture. There an index that changes gives refillable ids, to a
caller that can take them. ``replay`` checks the others, which are pinned here, before each launch,
and the user's own capture gets a comparison that runs on the device.
"""

from __future__ import annotations

import math
import threading
import weakref
from collections.abc import Hashable, Sequence
from contextlib import suppress
from functools import cached_property
from typing import Any

import torch
from torch import Tensor

from adaptive_gnn import reporting
from adaptive_gnn.device import devices, mode, scope, streams
from adaptive_gnn.device.mode import Mode
from adaptive_gnn.graph.bounds import row_bounds
from adaptive_gnn.graph.content import Reading
from adaptive_gnn.graph.frozen import freeze
from adaptive_gnn.graph.graph import Graph
from adaptive_gnn.graph.ids import Ids, building
from adaptive_gnn.graph.refillable import Refillable
from adaptive_gnn.graph.survey import expand_offsets, survey
from adaptive_gnn.graph.usage import Usage
from adaptive_gnn.graph.written import Written
from adaptive_gnn.reporting import Unsupported

_MAX_STORAGES = 2048
_MAX_DERIVED = 8
_CHECKS_THAT_RESTORE_TRUST = 64


def _drop_oldest(entries: dict[Any, Any]) -> Any:
    with suppress(RuntimeError, StopIteration):  # a storage may die at any moment
        return entries.pop(next(iter(entries)), None)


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
        key = (src and src.ids, self.ids, num_src, num_dst)
        owner = src if src is not None and src.ids.is_refillable else self
        graph: Graph | None = owner.derived.get(key)
        if graph is None:
            graph = Graph.of_ids(src.ids if src else None, self.ids, num_src, num_dst)
            owner.keep(key, graph)
        return graph


class _Announced(Known):
    """Of an index that we have just written. Its digest is waited for when it is first needed."""

    _lock = threading.Lock()

    def __init__(self, ids: Ids, reading: Reading, row: int) -> None:
        super().__init__(ids)
        del self.digest
        self._reading, self._row = reading, row

    @cached_property
    def digest(self) -> Hashable:  # type: ignore[override]
        with self._lock:  # both rows share the reading
            return self._reading.digests()[self._row]


class Record:
    """Of the storage of an index."""

    __slots__ = ("alive", "bounds", "doubts", "glanced", "usage", "version", "views", "written")

    def __init__(self, storage: Any) -> None:
        records, with_ids, key = _records, _with_ids, id(storage)
        self.alive = weakref.ref(storage, lambda _: (records.pop(key, 0), with_ids.pop(key, 0)))
        self.views: dict[Any, Known] = {}
        self.usage = Usage()
        self.version: int | None = None
        """At the last check. Another one shows an edit, but the same one shows nothing."""
        self.doubts = 0
        """The checks that have to pass before the content is presumed unchanged again."""
        self.bounds: Sequence[float] = ()
        """The ids of each row lie in ``[0, bound)``; infinite if that is not known. They only keep
        stock code from faulting on a GPU, so unlike ``views`` they may be stale."""
        self.glanced: int | None = None
        """The version at which ``bounds`` were found."""
        self.written: Written | None = None
        """What was promised, until an edit shows."""

    @property
    def own_usage(self) -> Usage:
        """That of the index which was glanced at. Many slices are no index that comes back."""
        return Usage() if self.bounds == (math.inf,) else self.usage

    def bound(self, index: Tensor) -> float:
        """That of the row which ``index`` is."""
        row = -1 if index.storage_offset() else 0
        if (written := self.written) and (prefix := written.prefix(index)):
            return prefix[1:][row] + 1
        return self.bounds[row]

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


_records: dict[int, Record] = {}
_with_ids: dict[int, Record] = {}
"""Those that hold memory on the device, oldest first."""

dependants: weakref.WeakSet[Any] = weakref.WeakSet()
"""Each has ``forget()``, which :func:`invalidate` calls."""


def record_of(index: Tensor) -> Record:
    storage = index.untyped_storage()
    record = _records.get(id(storage))
    if record is None:
        record = _records[id(storage)] = Record(storage)
    return record


def _hold_ids(index: Tensor, record: Record) -> None:
    if len(_with_ids) >= _MAX_STORAGES and (oldest := _drop_oldest(_with_ids)):
        oldest.views = {}
    _with_ids[id(index.untyped_storage())] = record


def _rows_in_storage(index: Tensor) -> int:
    """1 or 2 if the storage is just this index, or its ``edge_index``; 0 for any other slice."""
    rows = index.untyped_storage().nbytes() / (index.shape[-1] * index.itemsize or math.inf)
    return int(rows) if rows in (1, 2) and 1 <= index.stride(-1) <= rows else 0


def _keys(index: Tensor) -> tuple[Any, ...]:
    """One for an index, and one for each row of an ``edge_index``."""
    address, shape, strides = index.data_ptr(), index.shape, index.stride()
    form = shape[-1], strides[-1], index.dtype
    if len(shape) == 1:
        return ((address, *form),)
    return (address, *form), (address + strides[0] * index.itemsize, *form)


def version_of(index: Tensor) -> int | None:
    return None if index.is_inference() else index._version


def identify(index: Tensor, usage: Usage | None, reading: Reading | None = None) -> list[Known]:
    """What an index, or each row of an ``edge_index``, holds now. It is not remembered."""
    reading = reading or Reading(index)
    rows = survey(index if index.dim() == 2 else index[None], usage)
    return [Known(*row) for row in zip(rows, reading.digests(), strict=True)]


def _expected(index: Tensor, record: Record) -> list[Any]:
    """What each row held last, or was promised to hold; None for one that is new."""
    found = [*map(record.views.get, _keys(index))]
    if (written := record.written) is None or all(found):
        return found
    if record.version != version_of(index):
        record.written = None
    elif prefix := written.prefix(index):
        with building(index):
            pair, rows = written.rows(prefix, record.usage, index.device)
        reading, address = Reading(pair), index.untyped_storage().data_ptr()
        for row, ids in enumerate(rows):
            start = address + row * written.prefixes[-1][0] * index.itemsize
            record.views.setdefault(
                (start, ids.count, 1, index.dtype), _Announced(ids, reading, row)
            )
        _hold_ids(index, record)
        found = [*map(record.views.get, _keys(index))]
    return found


def _recognised(index: Tensor, reading: Reading) -> list[Known]:
    record, keys = record_of(index), _keys(index)
    found = _expected(index, record)
    for known in filter(None, found):
        known.visit()
    record.version = version_of(index)
    if all(found) and [known.digest for known in found] == reading.digests():
        record.doubts -= record.doubts > 0
        return found
    if any(found) and any(  # a new index is surveyed before anything is waited for
        known and known.digest != now for known, now in zip(found, reading.digests(), strict=True)
    ):
        record.doubts, record.usage, record.written = _CHECKS_THAT_RESTORE_TRUST, Usage(), None
    usage = record.usage if _rows_in_storage(index) else None
    for row, now in enumerate(identify(index, usage, reading)):
        if found[row] is None or found[row].digest != now.digest:
            found[row] = now
            record.remember(index, keys[row], now)
    _hold_ids(index, record)
    return found


def _rows(index: Tensor) -> Sequence[Tensor]:
    return index.unbind() if index.dim() == 2 else (index,)


def _refillable(step: scope.Scope, index: Tensor) -> list[Known]:
    """The same for each use until the step writes to the index."""
    views, keys = step.refillable.setdefault(index.untyped_storage(), {}), _keys(index)
    for key, row in zip(keys, _rows(index), strict=True):
        if key not in views:
            views[key] = Known(Refillable(row, True))
    return [views[key] for key in keys]


def _in_step(step: scope.Scope, index: Tensor) -> list[Known]:
    is_static = step.is_static(index)
    if not is_static:
        step.obstruct(scope.VOLATILE_INDEX)
    if step.is_capture:
        found: list[Any] = [*map(record_of(index).views.get, _keys(index))]
        if not all(found):
            step.prepare()
    else:
        streams.share(index.get_device())  # a replay may run on any stream
        found = _recognised(index, Reading(index))
    if is_static:
        step.pin(index, _keys(index), found)
        for known in found:
            known.ids.usage.is_familiar = True
    return found


def _frozen(index: Tensor) -> list[Known]:
    """Nothing may be built or waited for, so the index has to be known as it is."""
    record = record_of(index)
    found: list[Any] = [*map(record.views.get, _keys(index))]
    if not all(found) or record.version != version_of(index):
        raise Unsupported(
            "an index that is new or edited cannot be prepared while a CUDA graph is being "
            "captured: run the same step once before the capture, or use adaptive_gnn.replay"
        )
    for row, known in zip(_rows(index), found, strict=True):
        freeze(row, known.ids.values, known)
    return found


def _lookup(index: Tensor, may_refill: bool = False) -> list[Known]:
    if step := mode.replayed_step():
        if may_refill and not step.is_static(index) and not devices.is_on_host(index):
            return _refillable(step, index)
        return _in_step(step, index)
    if mode.of(index) is Mode.CAPTURED:
        return _frozen(index)
    return _recognised(index, Reading(index))


def lookup_pair(edge_index: Tensor) -> tuple[Known, Known]:
    """Both rows of a ``[2, E]`` tensor. On a GPU it waits for their check."""
    src, dst = _lookup(edge_index)
    return src, dst


def lookup(index: Tensor, may_refill: bool = False) -> Known:
    """A one-dimensional index. A new row of an ``edge_index`` brings the other row with it.

    A caller that ``may_refill`` asks nothing of the ids but to ``check`` them against a size.
    """
    base = index._base
    if (
        type(base) is Tensor
        and _keys(index)[0] not in record_of(index).views
        and base.layout is torch.strided
        and base.shape == (2, index.shape[0])
        and (key := _keys(index)[0]) in (rows := _keys(base))
    ):
        return _lookup(base, may_refill)[rows.index(key)]
    return _lookup(index, may_refill)[0]


def is_refilled_by_user(where: str, index: Tensor) -> bool:
    """Whether the user's own capture is to read the index afresh, which the report is then told.

    Not where every bit has to repeat, which takes our sorted kernels.
    """
    if mode.of(index) is not Mode.CAPTURED or mode.is_deterministic():
        return False
    reporting.fallback_calls[where, "CUDA graph capture"] += 1
    return True


def as_captured(index: Tensor) -> Known:
    """For the user's own capture, in which operators run as plain PyTorch."""
    return Known(Refillable(index, False))


def glanced(index: Tensor) -> Record | None:
    """The record of an index whose ``bounds`` are known."""
    record = _records.get(id(index.untyped_storage()))
    return record if record and record.bounds and record.glanced == version_of(index) else None


def glance(index: Tensor) -> Record:
    """Finds the bounds of an index as it is now, and nothing else. On a GPU that costs one wait."""
    record, rows, version = record_of(index), _rows_in_storage(index), version_of(index)
    if record.bounds and record.glanced != version:
        record.usage, record.written = Usage(), None
    if not rows:
        record.bounds = (math.inf,)
    elif devices.is_on_host(index):
        record.bounds = (0,)  # stock code raises by itself
    else:
        address = index.untyped_storage().data_ptr()
        record.bounds = row_bounds(index, address, rows, index.shape[-1], index.stride(-1))
    record.glanced = version
    return record


def extent(index: Tensor) -> int | None:
    """One more than the largest id of an index on a GPU. None for a slice or a negative id."""
    bounds = glance(index).bounds
    return int(bounds[0]) if len(bounds) == 1 and bounds[0] < math.inf else None


def vouch(edge_index: Tensor, bounds: Sequence[float], loops: float) -> None:
    """Spares a new ``edge_index`` the glance: it has edges within ``bounds``, and so many loops."""
    record = record_of(edge_index)
    record.bounds = (max(bounds[0], loops), max(bounds[-1], loops))
    record.glanced = version_of(edge_index)


def rows_of_offsets(offsets: Known, count: int, name: str) -> Known:
    """The row of each of ``count`` items, for the offsets at which the rows start."""
    rows: Known | None = offsets.derived.get(("rows", count))
    if rows is None:
        rows = Known(expand_offsets(offsets.ids, count, name))
        offsets.keep(("rows", count), rows)
    return rows


def lookup_offsets(offsets: Tensor, count: int, name: str) -> Known:
    return rows_of_offsets(lookup(offsets), count, name)


def presume(index: Tensor) -> tuple[Sequence[Known], Reading] | None:
    """Its rows, at once, where they are likely to be as they were; with what :func:`confirm`
    needs."""
    if scope.active is None and not devices.is_on_host(index):
        record = record_of(index)
        if (
            not record.doubts
            and record.version == version_of(index)
            and not mode.is_capturing(index.get_device())
            and all(found := _expected(index, record))
        ):
            return found, Reading(index)
    return None


def presume_pair(edge_index: Tensor) -> tuple[Sequence[Known], Reading | None]:
    """As :func:`presume`, or else as :func:`lookup_pair`."""
    return presume(edge_index) or (_lookup(edge_index, True), None)


def confirm(index: Tensor, presumed: Sequence[Known], reading: Reading) -> Sequence[Known]:
    """The rows as they really are, which is ``presumed`` itself if that was right."""
    if [known.digest for known in presumed] == reading.digests():
        return presumed
    return _recognised(index, reading)


def remember_pair(edge_index: Tensor, pair: Sequence[Known]) -> None:
    """Declares what a new ``edge_index`` holds, which spares it a survey."""
    record = record_of(edge_index)
    record.version, record.usage = version_of(edge_index), pair[1].ids.usage
    record.views.update(zip(_keys(edge_index), pair, strict=True))
    _hold_ids(edge_index, record)


def announce_pair(edge_index: Tensor, rows: Sequence[Ids]) -> None:
    """As :func:`remember_pair` and :func:`vouch`, for one that a queued kernel fills. No wait."""
    reading = Reading(edge_index)
    remember_pair(edge_index, [_Announced(ids, reading, row) for row, ids in enumerate(rows)])
    vouch(edge_index, [ids.highest + 1 for ids in rows], 0)


def promise(edge_index: Tensor, written: Written) -> None:
    """As :func:`announce_pair`, also for its prefixes, but with no work until one is looked up."""
    record, (_, sources, destinations) = record_of(edge_index), written.prefixes[-1]
    record.written, record.bounds = written, (sources + 1, destinations + 1)
    record.version = record.glanced = version_of(edge_index)


def invalidate() -> None:
    """Forgets all cached graph structure, and frees its memory."""
    _records.clear()
    _with_ids.clear()
    for dependant in list(dependants):
        dependant.forget()
