"""Keeps checked blocks of the tables other than the features."""

from __future__ import annotations

from collections import OrderedDict

from adaptive_gnn.storage.format.integers import Array
from adaptive_gnn.storage.loading.memory import mapped

Block = tuple[str, int]


class BlockBuffer:
    """The least recently used block leaves first, unless it is pinned.

    A block is pinned for the round of sampling that uses it, and for the next. Plain LRU would
    never hit on tables larger than the buffer, since every round scans them in the same order.
    """

    def __init__(self, blocks: int, block_size: int) -> None:
        self._memory = mapped(blocks * block_size).reshape(blocks, block_size)
        self._free = list(range(blocks))[::-1]
        self._held: OrderedDict[Block, tuple[int, int]] = OrderedDict()
        """A block's slot, and the last round that used it."""
        self._filling: dict[Block, int] = {}
        self._round = 0

    def next_round(self) -> None:
        self._round += 1

    def find(self, block: Block) -> Array | None:
        if block not in self._held:
            return None
        slot = self._held.pop(block)[0]
        self._held[block] = slot, self._round
        return self._memory[slot]

    def reserve(self, block: Block) -> Array | None:
        """Memory to read the block into, if any can be had. It counts only after ``settle``."""
        if not self._free:
            if not self._held or next(iter(self._held.values()))[1] >= self._round - 1:
                return None
            self._free.append(self._held.popitem(last=False)[1][0])
        self._filling[block] = self._free.pop()
        return self._memory[self._filling[block]]

    def settle(self, checked: bool) -> None:
        """Keeps the reserved blocks, or else forgets them."""
        for block, slot in self._filling.items():
            if checked:
                self._held[block] = slot, self._round
            else:
                self._free.append(slot)
        self._filling.clear()
