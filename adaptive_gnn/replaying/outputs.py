"""Hands out the results of a replay, which share memory just where the step's own results do.

What the step made lies in the graph's memory, which the next replay overwrites, so it is copied.
A view of an argument, of a lasting tensor, of a gradient or of another result is made again.
"""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch import Tensor

from adaptive_gnn.device.scope import Obstructed
from adaptive_gnn.replaying import reasons, results, trees
from adaptive_gnn.replaying.call import Call
from adaptive_gnn.replaying.padding.padded import Padded
from adaptive_gnn.replaying.padding.symbols import Size
from adaptive_gnn.replaying.state import State
from adaptive_gnn.replaying.watch import Watch

_Source = Callable[[Call], Tensor]
_Views = list[tuple[int, Callable[[Tensor], Tensor], bool]]
"""For each: its key, how it is made from what the source gives, and whether it requires grad."""


def _extent(tensor: Tensor) -> tuple[int, int]:
    """Where it begins and ends in its storage, in elements."""
    start = int(tensor.storage_offset())
    steps = zip(tensor.shape, tensor.stride(), strict=True)
    return start, start + 1 + sum((length - 1) * stride for length, stride in steps)


class _View:
    """How a result lies in another tensor, whose twin is known after a replay."""

    def __init__(self, result: Tensor, whole: Tensor) -> None:
        (start, end), (first, last) = _extent(result), _extent(whole)
        is_plain = not (result.is_conj() or result.is_neg()) and result.dtype == whole.dtype
        if not is_plain or (result.numel() and (start < first or end > last)):
            raise Obstructed(reasons.ODD_VIEW)
        self._form, self._offset = (result.shape, result.stride()), max(start - first, 0)
        self._is_detached = result._base is None

    def of(self, twin: Tensor) -> Tensor:
        view = twin.as_strided(*self._form, twin.storage_offset() + self._offset)
        return view.detach() if self._is_detached or view.requires_grad else view


def _check_padded_views(padded: Padded, views: list[Tensor], buffers: list[Tensor]) -> None:
    """Those of one storage have to lie where they do without padding."""
    storage, dims = views[0].untyped_storage(), padded.rows.dims
    viewed = [buffer for buffer in buffers if buffer.untyped_storage() is storage]
    if any(map(dims, views)) or any(not b.is_contiguous() or any(dims(b)) for b in viewed):
        raise Obstructed(reasons.ODD_VIEW)


class Outputs:
    """Makes each replay's result. ``staged`` was captured, and ``filled`` got a new gradient."""

    def __init__(
        self,
        result: Any,
        staged: Call,
        refreshed: Sequence[int],
        filled: Sequence[Tensor],
        state: State,
        watch: Watch,
        padded: Padded | None,
    ) -> None:
        flat = trees.Flat(result)
        parts = [*flat.tensors, *flat.containers]
        self._kept = {id(part): part for part in parts if state.reaches(part)}
        places = {id(part): i for i, part in enumerate((*staged.tensors, *staged.containers))}
        self._arguments = [(id(part), places[id(part)]) for part in parts if id(part) in places]
        self._gradients: list[tuple[int, Tensor]] = []
        self._copies: list[tuple[int, Tensor, bool]] = []
        self._views: list[tuple[_Source, _Views]] = []
        self._numbers = watch.returned.marks_in(result)
        self._sizes = [size for size in flat.objects if type(size) is Size]
        self._padded = padded

        owners: dict[int, list[tuple[Tensor, _Source]]] = defaultdict(list)
        for i in refreshed:
            buffer = staged.tensors[i]
            owners[id(buffer.untyped_storage())].append((buffer, _argument(i)))
        leaves = {id(leaf.grad): leaf for leaf in filled}
        for leaf in filled:
            if leaf.grad is not None and trees.is_dense(leaf.grad):
                owners[id(leaf.grad.untyped_storage())].append((leaf.grad, _gradient(leaf)))
        groups: dict[Any, list[Tensor]] = defaultdict(list)
        for tensor in flat.tensors:
            if id(tensor) in places or id(tensor) in self._kept:
                continue
            if id(tensor) in leaves:
                self._gradients.append((id(tensor), leaves[id(tensor)]))
            elif any(id(tensor) == id(leaf.grad) for leaf in state.leaves):
                self._kept[id(tensor)] = tensor
            else:
                groups[tensor.untyped_storage()].append(tensor)

        twins = {id(tensor): tensor.detach() for tensor in flat.tensors} | self._kept
        self._result, self._place_holders = trees.rebuilt(result, twins), twins
        self._keys = {key: id(twin) for key, twin in twins.items()}
        """By the id of each part of the result, that of its place holder in ``_result``."""
        self._arguments = [(self._keys[k], i) for k, i in self._arguments if k in self._keys]
        self._gradients = [(self._keys[key], leaf) for key, leaf in self._gradients]
        for storage, group in groups.items():
            if padded and (id(storage) in owners or len(group) > 1 or not watch.has_made(storage)):
                _check_padded_views(padded, group, [staged.tensors[i] for i in refreshed])
            if id(storage) in owners:
                self._add_owned(group, owners[id(storage)])
            elif storage.nbytes() and not watch.has_made(storage):
                self._add_lasting(group)
            elif len(group) > 1 and storage.nbytes():
                self._add_shared(group)
            else:
                self._copies += [(id(twins[id(t)]), twins[id(t)], t.requires_grad) for t in group]

    def _add_views(self, group: list[Tensor], whole: Tensor, source: _Source) -> None:
        views: _Views = [(self._keys[id(t)], _View(t, whole).of, t.requires_grad) for t in group]
        self._views.append((source, views))

    def _add_owned(self, group: list[Tensor], owners: list[tuple[Tensor, _Source]]) -> None:
        if len(owners) > 1:
            raise Obstructed(reasons.ODD_VIEW)
        self._add_views(group, *owners[0])

    def _add_lasting(self, group: list[Tensor]) -> None:
        for tensor in group:
            is_view = tensor._base is not None and not tensor.requires_grad
            again = torch.ops.aten.alias.default if is_view else Tensor.detach
            source = _constant(tensor if is_view else tensor.detach())
            self._views.append((source, [(self._keys[id(tensor)], again, tensor.requires_grad)]))

    def _add_shared(self, group: list[Tensor]) -> None:
        starts, ends = zip(*map(_extent, [t for t in group if t.numel()] or group), strict=True)
        length = max(ends) - min(starts) if any(map(Tensor.numel, group)) else 0
        whole = group[0].detach().as_strided((length,), (1,), min(starts))
        self._add_views(group, whole, lambda call: whole.clone())

    def of(self, call: Call) -> Any:
        """The result of this call, after its replay and once the gradients are in place."""
        twins = self._kept.copy()
        for key, output, needs_grad in self._copies:
            output = self._padded.real_part(output) if self._padded else output
            twins[key] = results.spent(output, True) if needs_grad else output.clone()
        if self._arguments:
            arguments = (*call.tensors, *call.containers)
            twins.update((key, arguments[i]) for key, i in self._arguments)
        for key, leaf in self._gradients:
            twins[key] = leaf.grad
        for source, views in self._views:
            whole = source(call)
            for key, view_of, needs_grad in views:
                twins[key] = results.spent(view_of(whole), False) if needs_grad else view_of(whole)
        if self._padded:
            twins.update((id(size), self._padded.value_of(size)) for size in self._sizes)
        for mark, tensor in self._numbers:
            twins[id(mark)] = type(mark)(tensor.item())
        return trees.rebuilt(self._result, twins)


def _argument(i: int) -> _Source:
    return lambda call: call.tensors[i]


def _gradient(leaf: Any) -> _Source:
    return lambda call: leaf.grad


def _constant(tensor: Tensor) -> _Source:
    return lambda call: tensor
