"""The most that one mini-batch can hold, and the memory that each stage then needs for it."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from adaptive_gnn.reporting import Unsupported
from adaptive_gnn.sampling.numbering import MAX_KEYS
from adaptive_gnn.storage.format.manifest import PAGE, Manifest
from adaptive_gnn.storage.loading.memory import whole_pages
from adaptive_gnn.storage.loading.requests import shift_for

NARROW_LIMIT = 2**31
"""Ids below it are held in 32 bits."""
LEAST_TRAY, _LARGEST_SLAB = 2**17, 2**22
COLUMNS = ("user_ids", "labels", "features")


class Hop(NamedTuple):
    known: int
    """Nodes before the hop."""
    entries: int
    picks: int


def _most_picks(manifest: Manifest, entries: int, repeats: int, fanout: int) -> int:
    """A hop's most edges: from the nodes of highest degree, repeating the very highest."""
    most = manifest.max_degree if fanout < 0 else min(fanout, manifest.max_degree)
    total, left = 0, entries
    for digits, count in reversed(list(enumerate(manifest.degree_counts))):
        total += min(count, left) * min(2**digits - 1, most)
        left -= min(count, left)
    return min(min(total, manifest.num_edges) + repeats * most, entries * most)


class Bounds:
    def __init__(
        self,
        manifest: Manifest,
        width: int,
        repeats: int,
        fanouts: Sequence[int],
        expand: str,
        max_nodes: int | None,
    ) -> None:
        self.manifest, self.fanouts, self.expand, self.width = manifest, fanouts, expand, width
        self.row_dtype = np.dtype(np.int32 if manifest.num_nodes < NARROW_LIMIT else np.int64)
        self.edge_dtype = np.dtype(np.int32 if manifest.num_edges < NARROW_LIMIT else np.int64)
        tables = manifest.tables()
        self.columns = {name: tables[name].row_size for name in COLUMNS if name in tables}
        self.edge_size = tables["edges"].row_size
        self._span_size = 2 * tables["offsets"].row_size
        self.hops: list[Hop] = []
        limit = min(manifest.num_nodes + repeats, max_nodes or 2**63)
        nodes = entries = width
        for fanout in fanouts:
            picks = _most_picks(manifest, entries, repeats, fanout)
            self.hops.append(Hop(nodes, entries, picks))
            nodes = max(min(nodes + picks, limit), width)
            entries, repeats = (nodes, repeats) if expand == "all" else (min(picks, nodes), 0)
        self.nodes, self.edges = nodes, sum(hop.picks for hop in self.hops)
        self.tray = max(LEAST_TRAY, *map(whole_pages, self.columns.values()))
        """The least memory in which a mini-batch's rows collect on their way to the spill."""
        self.slab = min(max(1 << (self._shelf_bytes() // 128).bit_length(), PAGE), _LARGEST_SLAB)
        """The spill lends its space in units of this size."""

    def check_numbering(self) -> None:
        manifest = self.manifest
        most = min(MAX_KEYS, 2 ** shift_for(max(manifest.num_nodes + 1, manifest.num_edges)))
        if (count := max([self.nodes, *(hop.picks for hop in self.hops)])) > most:
            raise Unsupported(f"a mini-batch may hold {most} nodes or edges a hop, got {count}")

    def batch_bytes(self, nodes: int, edges: int, with_features: bool = True) -> int:
        """The size of a finished mini-batch's tensors."""
        row = 8 + self.columns.get("labels", 0) + with_features * self.columns.get("features", 0)
        return nodes * row + 24 * edges + 8 * PAGE

    def record(self, hop: Hop) -> list[tuple[int, Any]]:
        """What is spilled of a hop: the picks of each entry, their places, and their edge ids."""
        return [(hop.entries, np.int32), (hop.picks, np.int32), (hop.picks, self.edge_dtype)]

    def record_bytes(self, hop: Hop) -> int:
        return whole_pages(4 * hop.entries + (4 + self.edge_dtype.itemsize) * hop.picks + 24)

    def largest_record(self) -> int:
        return max([whole_pages(4 * self.nodes), *map(self.record_bytes, self.hops)])

    def spans_bytes(self, entries: int) -> int:
        """Arena space for a key and two offsets an entry, as they are stored and then widened."""
        return ((24 + self._span_size) * entries + 15) // 8 * 8

    def picks_bytes(self, hop: Hop) -> int:
        """Arena space for a key and an edge a pick, and afterwards for the nodes."""
        size = max((8 + self.edge_size) * hop.picks + 8, 8 * (hop.known + hop.picks))
        return -(-size // 8) * 8

    def hop_bytes(self, hop: Hop) -> int:
        return 8 * hop.known + self.spans_bytes(hop.entries) + self.picks_bytes(hop)

    def arena_bytes(self) -> int:
        most = max([16 * self.width + 8, *map(self.hop_bytes, self.hops)])
        return whole_pages(most) + self.tray + PAGE

    def scratch_bytes(self) -> int:
        """What a thread needs to label a hop: its record, a hash table, the nodes and the picks."""
        needs = [16 * self.most_nodes(hop) + 8 * hop.picks + 16 for hop in self.hops]
        return self.largest_record() + whole_pages(max([8 * self.nodes, *needs]))

    def most_nodes(self, hop: Hop) -> int:
        return hop.known + min(hop.picks, self.manifest.num_nodes)

    def packed_bytes(self, size: int, lists: int = 1) -> int:
        """Spill space for rows. Each tray, at least half full, is padded to whole pages."""
        return size + size * 2 * PAGE // LEAST_TRAY + lists * PAGE

    def _shelf_bytes(self) -> int:
        rows = sum(self.packed_bytes(self.nodes * size) for size in self.columns.values())
        indices = 2 * whole_pages(4 * self.nodes)
        return sum(map(self.record_bytes, self.hops)) + indices + rows

    def spill_bytes(self) -> int:
        return -(-self._shelf_bytes() // self.slab) * self.slab
