"""Numbers the keys of one mini-batch by first occurrence: the twin of relabel.cu."""

from __future__ import annotations

import numpy as np

from adaptive_gnn.sampling.host.draws import Array
from adaptive_gnn.sampling.host.jit import helper, kernel
from adaptive_gnn.sampling.host.philox import below

_EMPTY = 2**31 - 1


@helper
def _find_slot(table: Array, direct: bool, nodes: Array, key: int) -> int:
    if direct:
        return key if 0 <= key < len(table) else len(table) - 1
    mixed = np.uint64(key) * np.uint64(0x9E3779B97F4A7C15)
    slot: int = below((mixed ^ mixed >> np.uint64(32)) * np.uint64(0xD6E8FEB86659FD93), len(table))
    while table[slot] != _EMPTY and nodes[table[slot]] != key:
        slot = slot + 1 if slot + 1 < len(table) else 0
    return slot


@kernel
def insert_keys(table: Array, direct: bool, nodes: Array) -> None:
    for number in range(len(nodes)):
        slot = _find_slot(table, direct, nodes, nodes[number])
        table[slot] = min(table[slot], number)


@kernel
def label_keys(table: Array, direct: bool, nodes: Array, known: int, keys: Array) -> int:
    """Replaces the keys by their numbers, and returns how many are known now."""
    for i in range(len(keys)):
        slot = _find_slot(table, direct, nodes, keys[i])
        if table[slot] == _EMPTY:
            table[slot], nodes[known] = known, keys[i]
            known += 1
        keys[i] = table[slot]
    return known
