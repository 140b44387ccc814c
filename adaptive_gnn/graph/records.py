"""The one record of each index tensor: its ids, their range, and how often it has been used.

An index is found by its storage and view, for as long as the storage lives, and is then checked by
its content. No version counter would do: ``.data``, DLPack, other libraries' kernels, collectives
and CUDA graphs all write without raising it. Only an index whose seal still holds needs no check.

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
from adaptive_gnn.graph.ids import Ids
from adaptive_gnn.graph.refillable import Refillable
from adaptive_gnn.graph.seals import Seal, sealed
from adaptive_gnn.graph.survey import expand_offsets, survey
from adaptive_gnn.graph.usage import Usage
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


class _Sealed(Known):
    """Of an index under a seal. Its digest is first needed once that has been broken."""

    def __init__(self, ids: Ids, dtype: torch.dtype) -> None:
        super().__init__(ids)
        del self.digest
        self._dtype = dtype

    @cached_property
    def digest(self) -> Hashable:  # type: ignore[override]
        self.visit()
        return Reading(self.ids.values.to(self._dtype)).digests()[0]


class Record:
    """Of the storage of an index."""

    __slots__ = ("alive", "bounds", "doubts", "glanced", "seal", "usage", "version", "views")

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
        self.seal: Seal | None = None

    def seal_on(self, index: Tensor) -> Seal | None:
        """None once anybody may have written to the storage. Its bounds are then found anew.

        A replayed step breaks the seal, since its capture must do just as its rehearsal did.
        """
        seal = self.seal
        if seal is None or (seal.holds(index, _version(index)) and not mode.replayed_step()):
            return seal
        unseal(index.untyped_storage())
        self.seal, self.glanced = None, -1
        return None

    @property
    def own_usage(self) -> Usage:
        """That of the index which was glanced at. Many slices are no index that comes back."""
        return Usage() if self.bounds == (math.inf,) else self.usage

    def bound(self, index: Tensor) -> float:
        """That of the row which ``index`` is."""
        if self.seal and self.seal.rows_in(index) is None:
            return max(self.bounds)
        return self.bounds[-1 if index.storage_offset() else 0]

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


def _version(index: Tensor) -> int | None:
    return None if index.is_inference() else index._version


def identify(index: Tensor, usage: Usage | None, reading: Reading | None = None) -> list[Known]:
    """What an index, or each row of an ``edge_index``, holds now. It is not remembered."""
    reading = reading or Reading(index)
    rows = survey(index if index.dim() == 2 else index[None], usage)
    return [Known(*row) for row in zip(rows, reading.digests(), strict=True)]


def _recognised(index: Tensor, reading: Reading) -> list[Known]:
    record, keys = record_of(index), _keys(index)
    found: list[Any] = [record.views.get(key) for key in keys]
    for known in filter(None, found):
        known.visit()
    record.version = _version(index)
    if all(found) and [known.digest for known in found] == reading.digests():
        record.doubts -= record.doubts > 0
        return found
    if any(found) and any(  # a new index is surveyed before anything is waited for
        known and known.digest != now for known, now in zip(found, reading.digests(), strict=True)
    ):
        record.doubts, record.usage = _CHECKS_THAT_RESTORE_TRUST, Usage()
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
    if not all(found) or record.version != _version(index):
        raise Unsupported(
            "an index that is new or edited cannot be prepared while a CUDA graph is being "
            "captured: run the same step once before the capture, or use adaptive_gnn.replay"
        )
    for row, known in zip(_rows(index), found, strict=True):
        freeze(row, known.ids.values, known)
    return found


def _under_seal(index: Tensor) -> list[Known] | None:
    """The rows of a sealed index, with no check and no wait."""
    record = _records.get(id(index.untyped_storage()))
    if record is None or (seal := record.seal_on(index)) is None:
        return None
    if (rows := seal.rows_in(index)) is None or mode.of(index) is not Mode.EAGER:
        return None
    keys = seal.keys()
    found: list[Any] = [*map(record.views.get, keys)]
    if not all(found):
        found = [_Sealed(ids, seal.dtype) for ids in seal.ids(index, record.usage)]
        record.version = seal.version
        record.views.update(zip(keys, found, strict=True))
        _hold_ids(index, record)
    for known in found:
        known.visit()
    return found[rows.start : rows.stop]


def _lookup(index: Tensor, may_refill: bool = False) -> list[Known]:
    if found := _under_seal(index):
        return found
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
    if found := _under_seal(index):
        return found[0]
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
    if record is None or (record.seal and record.seal_on(index)):
        return record
    return record if record.bounds and record.glanced == _version(index) else None


def glance(index: Tensor) -> Record:
    """Finds the bounds of an index as it is now, and nothing else. On a GPU that costs one wait."""
    record, rows, version = record_of(index), _rows_in_storage(index), _version(index)
    if record.seal_on(index):
        return record
    if record.bounds and record.glanced != version:
        record.usage = Usage()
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
    record = glance(index)
    if record.seal and record.seal.rows_in(index) is None:
        return None
    bounds = record.bounds
    return int(bounds[0]) if len(bounds) == 1 and bounds[0] < math.inf else None


def total(index: Tensor) -> int:
    """The sum of its ids. On a GPU that is waited for, unless the index is sealed."""
    seal = record_of(index).seal_on(index)
    is_whole = seal and seal.rows_in(index) == range(len(seal.highest))
    return seal.total if seal and is_whole else int(index.sum())


def vouch(edge_index: Tensor, bounds: Sequence[float], loops: float) -> None:
    """Spares a new ``edge_index`` the glance: it has edges within ``bounds``, and so many loops."""
    record = record_of(edge_index)
    record.bounds = (max(bounds[0], loops), max(bounds[-1], loops))
    record.glanced = _version(edge_index)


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
        if record.seal_on(index):
            return None  # a lookup is as quick, and certain
        found: list[Any] = [*map(record.views.get, _keys(index))]
        if (
            all(found)
            and not record.doubts
            and record.version == _version(index)
            and not mode.is_capturing(index.get_device())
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
    record.version, record.usage = _version(edge_index), pair[1].ids.usage
    record.views.update(zip(_keys(edge_index), pair, strict=True))
    _hold_ids(edge_index, record)


def announce_pair(edge_index: Tensor, rows: Sequence[Ids]) -> None:
    """As :func:`remember_pair` and :func:`vouch`, for one that a queued kernel fills. No wait."""
    reading = Reading(edge_index)
    remember_pair(edge_index, [_Announced(ids, reading, row) for row, ids in enumerate(rows)])
    vouch(edge_index, [ids.highest + 1 for ids in rows], 0)


def seal(index: Tensor, ids: Any) -> Tensor:
    """What to hand out for a new, contiguous index or ``edge_index``, which the caller then drops.

    It is a copy of the NumPy array ``ids``, and is neither checked nor waited for while unedited.
    """
    if (made := sealed(index, ids)) is None:
        return index
    marked, facts = made
    record = record_of(marked)
    record.seal, record.bounds = facts, [highest + 1 for highest in facts.highest]
    return marked


def unseal(storage: Any) -> None:
    """Makes that of a sealed index an ordinary one again, and leaves any other alone."""
    if (record := _records.get(id(storage))) and record.seal:
        with suppress(RuntimeError):  # it has been resized behind our back
            storage.data_ptr()


def invalidate() -> None:
    """Forgets all cached graph structure, and frees its memory."""
    for record in _records.copy().values():
        unseal(record.alive())
    _records.clear()
    _with_ids.clear()
    for dependant in list(dependants):
        dependant.forget()
