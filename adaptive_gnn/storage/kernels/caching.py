"""Counts the uses of rows, and sends them to the cache or to disk.

No table has an entry for every node. The sorted lists of all mini-batches are swept together,
one range of nodes at a time, with counters for that range alone.
"""

from __future__ import annotations

from typing import Any

import numpy as np

from adaptive_gnn.sampling.host.draws import Array
from adaptive_gnn.sampling.host.jit import helper, kernel

Wanted = tuple[Array, Array, Array]
"""Rows, and a cursor and an end for each mini-batch's sorted list in them."""
Held = tuple[Array, int]
"""The cache's sorted keys, and the bits of the slot below each row."""

MOST_USES = 2047
_NONE = 2**62


@helper
def _count_range(wanted: Wanted, counts: Array) -> tuple[int, int]:
    """Counts the next range that any list reaches. Returns its first row and its used length."""
    rows, cursors, ends = wanted
    low, used = _NONE, 0
    for b in range(len(ends)):
        if cursors[b] < ends[b]:
            low = min(low, rows[cursors[b]])
    for b in range(len(ends)):
        i = cursors[b]
        while i < ends[b] and rows[i] - low < len(counts):
            counts[rows[i] - low] += 1
            i += 1
        if i > cursors[b]:
            used = max(used, rows[i - 1] - low + 1)
        cursors[b] = i
    return low, used


@helper
def _skip_below(held: Held, k: Any, row: int) -> Any:
    keys, shift = held
    while k < len(keys) and keys[k] >> shift < row:
        k += 1
    return k


@kernel
def count_uses(wanted: Wanted, held: Held, counts: Array, uses: Array, newcomers: Array) -> None:
    """Fills in ``uses`` by slot, and in ``newcomers`` how many other rows have each count."""
    (keys, shift), k = held, np.int64(0)
    while True:
        low, used = _count_range(wanted, counts)
        if not used:
            return
        first = _skip_below(held, k, low)
        k = _skip_below(held, first, low + used)
        for i in range(first, k):
            at = (keys[i] >> shift) - low
            uses[keys[i] & (1 << shift) - 1], counts[at] = min(counts[at], MOST_USES), 0
        for at in range(used):
            if counts[at]:
                newcomers[min(counts[at], MOST_USES)] += 1
                counts[at] = 0


@kernel
def evict(held: Held, ranks: Array, quotas: Array, taken: Array) -> int:
    """Keeps ``quotas[r]`` keys of each rank ``r``, marks their slots, and returns their number."""
    (keys, shift), kept = held, 0
    for key in keys:
        slot = key & (1 << shift) - 1
        if quotas[ranks[slot]] > 0:
            quotas[ranks[slot]] -= 1
            keys[kept], taken[slot] = key, 1
            kept += 1
    return kept


@kernel
def admit(
    wanted: Wanted,
    held: Held,
    counts: Array,
    behind: Array,
    quotas: Array,
    taken: Array,
    tiers: Array,
    added: Array,
) -> None:
    """Replaces each row that is or will be cached by the complement of its slot.

    Tier ``t`` takes ``quotas[t, c]`` newcomers of count ``c``. ``tiers[t]`` is the first slot that
    may be free, and the next place in ``added`` for a key. ``behind`` is a copy of the cursors.
    """
    (rows, cursors, _), (keys, shift), k = wanted, held, np.int64(0)
    while True:
        low, used = _count_range(wanted, counts)
        if not used:
            return
        first = _skip_below(held, k, low)
        k = _skip_below(held, first, low + used)
        for i in range(first, k):
            counts[(keys[i] >> shift) - low] = ~(keys[i] & (1 << shift) - 1)
        for at in range(used):
            if counts[at] <= 0:
                continue
            count = min(counts[at], MOST_USES)
            tier = 0 if quotas[0, count] else 1
            if quotas[tier, count]:
                slot = tiers[tier, 0]
                while taken[slot]:
                    slot += 1
                added[tiers[tier, 1]], counts[at] = np.int64(low + at) << shift | slot, ~slot
                quotas[tier, count] -= 1
                tiers[tier, 0], tiers[tier, 1], taken[slot] = slot + 1, tiers[tier, 1] + 1, 2
        for b in range(len(cursors)):
            for i in range(behind[b], cursors[b]):
                code = counts[rows[i] - low]
                rows[i] = code if code < 0 else rows[i]
            behind[b] = cursors[b]
        for at in range(used):
            counts[at] = 0


@kernel
def keep_misses(rows: Array, codes: Array) -> int:
    """Moves the rows that are not cached to the front. ``codes`` gets each row's slot, or -1."""
    kept = 0
    for i in range(len(rows)):
        row = rows[i]
        codes[i], rows[kept] = ~row if row < 0 else -1, row
        kept += row >= 0
    return kept


@kernel
def select(codes: Array, order: Array, low: int, high: int, slots: Array, places: Array) -> int:
    """The codes in ``[low, high)``, less ``low``, and their places. Outputs need a spare end."""
    count = 0
    for i in range(len(codes)):
        slots[count], places[count] = codes[i] - low, order[i]
        count += (low <= codes[i]) & (codes[i] < high)
    return count
