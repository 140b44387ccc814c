"""The mini-batches that are being sampled together, and their places in the arena."""

from __future__ import annotations

from collections import deque
from collections.abc import Sequence
from dataclasses import dataclass, field

from adaptive_gnn.storage.format.integers import Array
from adaptive_gnn.storage.loading.bounds import Bounds, Hop
from adaptive_gnn.storage.loading.memory import whole_pages
from adaptive_gnn.storage.loading.spill import Piece, Shelf, Spill


@dataclass
class Sample:
    """A mini-batch on its way. Its nodes are in the arena, and everything else in the spill."""

    number: int
    num_nodes: list[int]
    at: int = 0
    """Where its stored ids start in the arena: by place as int64, and in the end sorted."""
    hops: list[tuple[Hop, Piece]] = field(default_factory=list)
    pieces: dict[str, list[Piece]] = field(default_factory=dict)
    """``order`` has the place of each sorted node, and ``codes`` its slot in the cache or -1.
    A column has the rows that are not cached, in sorted order."""
    parked: Piece | None = None
    shelf: Shelf = field(default_factory=Shelf)

    @property
    def size(self) -> int:
        return sum(self.num_nodes)


def _starts(sizes: Sequence[int], used: int, room: int) -> list[int]:
    """Where the first begins, which always gets a place, and those that fit; and their end."""
    starts = [used]
    for size in sizes:
        if len(starts) > 1 and starts[-1] + size > room:
            break
        starts.append(starts[-1] + size)
    return starts


class Group:
    """Each stage of sampling gives every member a zone of the arena.

    Early hops need little memory, so many mini-batches share their pass over the topology. Those
    that do not fit a later hop are parked in the spill, and go on from there in the next group.
    In arena and spill, room for the largest possible mini-batch is kept for the first member.
    """

    def __init__(self, bounds: Bounds, arena: Array, spill: Spill, buffer: Array) -> None:
        self.spill, self._arena, self._buffer = spill, arena, buffer
        self._arena_room = len(arena) - bounds.arena_bytes()
        self._spill_room = spill.room - bounds.spill_bytes()
        self.members: list[Sample] = []
        self._parked: deque[Sample] = deque()
        self.base = self._top = 0
        """The sorted nodes of earlier groups end at ``base``."""

    @property
    def can_go_on(self) -> bool:
        return self.base <= self._arena_room and self.spill.used <= self._spill_room

    def resume(self, most: int, needs: Sequence[int]) -> bool:
        """Takes parked mini-batches, if there are any. Hop ``h`` needs about ``needs[h]`` each."""
        self.members, self._top, parked = [], self.base, self._parked
        hop = len(parked[0].hops) if parked else 0
        while parked and len(parked[0].hops) == hop and len(self.members) < most:
            end = max(self._top + 8 * parked[0].size, self.base + len(self.members) * needs[hop])
            if self.members and end > self._arena_room:
                break
            sample = parked.popleft()
            assert sample.parked is not None
            nodes, sample.at = self.spill.read(sample.parked, self._buffer), self._top
            self._top += len(nodes)
            self._arena[sample.at : self._top] = nodes
            self.members.append(sample)
        return bool(self.members)

    def narrow(self, sizes: Sequence[int]) -> list[int]:
        """Parks the members that have no room for so many more bytes."""
        starts = _starts(sizes[: len(self.members)], self._top, self._arena_room)
        while len(self.members) >= len(starts):
            self._park(self.members.pop())
        return starts

    def zones(self, sizes: Sequence[int]) -> list[int]:
        *zones, self._top = self.narrow(sizes)
        return zones

    def first_zones(self, samples: list[Sample], sizes: Sequence[int]) -> list[int]:
        *zones, self._top = _starts(sizes, self.base, self._arena_room)
        self.members = samples[: len(zones)]
        return zones

    def _park(self, sample: Sample) -> None:
        size = 8 * sample.size
        if sample.parked is None or sample.parked.size != size:
            growth = self.spill.growth(sample.shelf, whole_pages(size))
            if self.spill.used + growth > self._spill_room:
                self.give_up([sample])
                return
            self._buffer[:size] = self._arena[sample.at : sample.at + size]
            sample.parked = self.spill.write(sample.shelf, self._buffer, size)
        self._parked.appendleft(sample)

    def fit_spill(self, sizes: Sequence[int]) -> None:
        """Gives up the members that have no room to spill so many bytes."""
        pairs = zip(self.members, sizes, strict=False)
        growths = [self.spill.growth(sample.shelf, size) for sample, size in pairs]
        count = len(_starts(growths, self.spill.used, self._spill_room)) - 1
        if count < len(self.members):
            self.give_up(self.members[count:])
            del self.members[count:]

    def give_up(self, samples: Sequence[Sample] = ()) -> None:
        """Leaves these, and the parked ones that follow them, to be sampled again."""
        self.spill.discard(sample.shelf for sample in (*samples, *self._parked))
        self._parked.clear()

    def gather_up(self, zones: Sequence[int], itemsize: int = 8) -> None:
        """Moves the nodes from the start of each zone to the base, and frees the rest."""
        self._top, arena = self.base, self._arena.data
        for sample, at in zip(self.members, zones, strict=False):
            size, sample.at = itemsize * sample.size, self._top
            arena[self._top : self._top + size] = arena[at : at + size]
            self._top += -(-size // 8) * 8

    def finish(self, itemsize: int) -> None:
        self.gather_up([sample.at for sample in self.members], itemsize)
        self.base = self._top
