"""Indexing by a boolean mask that is the same on every call, as indexing by its positions."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor

from adaptive_gnn.device.scope import Pin, Scope
from adaptive_gnn.graph.content import Reading

_aten = torch.ops.aten
_GET = _aten.index.Tensor
_PUTS = (_aten.index_put.default, _aten.index_put_.default, _aten._index_put_impl_.default)
_TYPES = (torch.bool, torch.uint8)


def is_among(indices: Sequence[Tensor | None]) -> bool:
    return any(index is not None and index.dtype in _TYPES for index in indices)


class Masks:
    """A rehearsal finds the positions, and pins the mask. Its capture takes both over."""

    def __init__(self, scope: Scope, rehearsed: Masks | None) -> None:
        self._scope = scope
        self._found: dict[Any, tuple[Pin, Tensor]] = dict(rehearsed._found) if rehearsed else {}

    def serves(self, func: Any, args: tuple[Any, ...]) -> bool:
        """Whether it indexes by masks of one dimension that fit, and that last."""
        if (func is not _GET and func not in _PUTS) or not is_among(args[1]):
            return False
        table, indices = args[:2]
        if func is not _GET and (args[2].device, args[2].dtype) != (table.device, table.dtype):
            return False  # a number on the host, which needs no wait
        return all(
            index.dtype is torch.bool
            and (index.shape, index.device) == (table.shape[dim : dim + 1], table.device)
            and index.dim() == 1
            and self._scope.is_static(index)
            and (not self._scope.is_capture or _key(index) in self._found)
            for dim, index in enumerate(indices)
            if is_among([index])
        )

    def run(self, func: Any, args: tuple[Any, ...]) -> Tensor:
        """For a call that it serves."""
        table, indices, *rest = args
        ids = [self._positions(index) if is_among([index]) else index for index in indices]
        given = [(dim, index) for dim, index in enumerate(ids) if index is not None]
        if func is not _GET and rest[1:2] == [True] and len(given) == 1:
            (dim, index), values = given[0], rest[0]
            shape = (*table.shape[:dim], len(index), *table.shape[dim + 1 :])
            if values.shape == shape:
                add = table.index_add if func is _PUTS[0] else table.index_add_
                added: Tensor = add(dim, index, values)  # which need not sort distinct ids
                return added
        result: Tensor = func(table, ids, *rest)
        return result

    def _positions(self, mask: Tensor) -> Tensor:
        key = _key(mask)
        if key not in self._found:
            held = mask.view(torch.uint8)
            pin = Pin(held, held.data_ptr(), (key,), list(Reading(held).digests()))
            self._found[key] = pin, mask.nonzero().view(-1)
        pin, positions = self._found[key]
        self._scope.pins[pin.rows] = pin
        self._scope.keep(positions)
        return positions


def _key(mask: Tensor) -> tuple[Any, ...]:
    return mask.data_ptr(), len(mask), mask.stride(0), mask.dtype
