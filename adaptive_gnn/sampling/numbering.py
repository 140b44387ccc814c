"""Deduplicates keys and numbers them in the order of their first occurrence."""

from __future__ import annotations

from collections.abc import Sequence

import torch
from torch import Tensor

from adaptive_gnn.planning import sampling_policy as policy
from adaptive_gnn.reporting import Unsupported
from adaptive_gnn.sampling import arguments
from adaptive_gnn.sampling.backends import backend_for
from adaptive_gnn.sampling.work import Spans

MAX_KEYS = 2**30 - 1
"""Known nodes, and keys in one call, for each mini-batch. Their sum must fit a 32-bit rank."""

_EMPTY = 2**31 - 1


def _check_count(count: int) -> None:
    if count > MAX_KEYS:
        raise Unsupported(f"a mini-batch may hold {MAX_KEYS} nodes or edges a hop, got {count}")


class Numbering:
    """The distinct keys of several mini-batches. It never waits for the device.

    Each row of ``known``, which begins at 0, keeps its places; a key that repeats there is numbered
    by its first. No row may outgrow ``capacity``. ``key_range`` promises that all keys lie in
    ``[0, key_range)``, which can spare the hashing.
    """

    def __init__(self, known: Spans, capacity: int, key_range: int | None = None) -> None:
        _check_count(capacity)
        batches = len(known.values)
        self.nodes = known.values.new_empty(batches, capacity)
        """The keys by number, as far as ``counts``."""
        self.nodes[:, : known.bound] = known.values[:, : known.bound]
        self.counts = known.end
        self._direct = key_range is not None and policy.numbers_directly(key_range, capacity)
        size = key_range if key_range and self._direct else 2 * capacity + 1
        self._table = self.nodes.new_full((batches, size), _EMPTY, dtype=torch.int32)
        self._backend = backend_for(self.nodes)
        self._backend.insert_keys(self._table, self._direct, known._replace(values=self.nodes))

    def label(self, keys: Spans, counts: Tensor) -> None:
        """Replaces the keys by their numbers. ``counts``, another tensor, gets the new counts."""
        _check_count(keys.bound)
        if keys.bound:
            added = Spans(self.nodes, self.counts, counts, keys.bound)
            self._backend.label_keys(self._table, self._direct, added, keys)
        else:
            counts.copy_(self.counts)
        self.counts = counts


def label_in_place(keys: Tensor, known: Tensor, key_range: int | None) -> Numbering:
    """Replaces the keys of one mini-batch by their numbers, with no wait. Both are int64."""
    most = len(keys) if key_range is None else min(len(keys), key_range)
    numbering = Numbering(Spans.whole(known), len(known) + most, key_range)
    numbering.label(Spans.whole(keys), keys.new_empty(1))
    return numbering


def relabel(
    keys: Tensor, known: Tensor | None = None, key_range: int | None = None
) -> tuple[Tensor, Tensor]:
    """``nodes``, which is ``known`` and then the new keys, and ``numbers``, with one wait.

    ``nodes[numbers] == keys``. Any int64 is a key: for a subgraph per seed, use
    ``seed * num_nodes + node``.
    """
    numbers = arguments.vector(keys, "keys", keys.device).clone()
    known = numbers[:0] if known is None else arguments.vector(known, "known", keys.device)
    numbering = label_in_place(numbers, known, key_range)
    return numbering.nodes[0, : int(numbering.counts)], numbers


def relabel_by_type(
    known: Sequence[Tensor], ids: Sequence[Tensor], types: Sequence[int], sizes: Sequence[int]
) -> tuple[list[Tensor], list[Tensor]]:
    """The nodes of each type, ``known`` ones first, and the places among them of all ``ids``.

    ``ids[i]`` are nodes of the type ``types[i]``. No result is a view of a larger buffer.
    """
    nodes, places = [], list(ids)
    for own, first in enumerate(known):
        parts = [i for i, of in enumerate(types) if of == own and ids[i].shape[0]]
        if not parts:
            nodes.append(first.clone())
            continue
        keys = torch.cat([ids[i] for i in parts]) if len(parts) > 1 else ids[parts[0]]
        reached, numbers = relabel(keys, first, sizes[own])
        nodes.append(reached.to(first.dtype, copy=True))
        for i, part in zip(parts, numbers.split([ids[i].shape[0] for i in parts]), strict=True):
            places[i] = part.clone() if len(parts) > 1 else numbers
    return nodes, places
