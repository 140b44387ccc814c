"""The rules that tie a store's tables together, checked as it is written and by ``verify``."""

from __future__ import annotations

from collections import Counter
from collections.abc import Callable, Mapping

import numpy as np

from adaptive_gnn.storage.errors import StoreError
from adaptive_gnn.storage.format.files import drop_cached
from adaptive_gnn.storage.format.integers import Array, scrambled, unpack
from adaptive_gnn.storage.format.manifest import PAGE, PAYLOAD, Manifest
from adaptive_gnn.storage.format.tables import Table


def check_range(values: Array, limit: int, name: str) -> None:
    if len(values) and not 0 <= values.min() <= values.max() < limit:
        bad = values.min() if values.min() < 0 else values.max()
        raise ValueError(f"{name} holds {bad}, but its values must lie in [0, {limit})")


def _pair_sum(first: Array, second: Array | int = 0) -> int:
    """Summed over two streams modulo 2⁶⁴, it tells whether they are equal but for their order."""
    return int(scrambled(scrambled(first + 1) + second).sum())


class Audit:
    """Sees each table of integers in chunks, in constant memory. A fault is a ValueError."""

    def __init__(self, num_nodes: int, num_edges: int) -> None:
        self._num_nodes, self._num_edges = num_nodes, num_edges
        self._sums: Counter[str] = Counter()
        self.last: Counter[str] = Counter()
        """The latest value of each table that rises."""
        self.max_degree, self._degree_counts = 0, np.zeros(64, np.int64)

    @property
    def degree_counts(self) -> list[int]:
        return self._degree_counts[: self.max_degree.bit_length() + 1].tolist()

    def see(self, name: str, first: int, values: Array, *edge_ids: Array) -> None:
        """The rows from number ``first`` on. Those of ``edges`` are sources and edge ids."""
        rows = np.arange(first, first + len(values))
        if name == "edges":
            check_range(values, self._num_nodes, "src")
            check_range(edge_ids[0], self._num_edges, "edge_ids")
            self._sums[name] += _pair_sum(edge_ids[0]) - _pair_sum(rows)
        elif name in ("user_ids", "stored_ids"):
            check_range(values, self._num_nodes, name)
            pairs = (values, rows) if name == "user_ids" else (rows, values)
            self._sums[name] += _pair_sum(*pairs)
        else:
            steps, self.last[name] = np.diff(values, prepend=self.last[name]), int(values[-1])
            if steps.min() < 0:
                raise ValueError("its values decrease")
            if name == "offsets":
                if not first and values[0]:
                    raise ValueError("it does not start at 0")
                degrees = steps[first == 0 :]
                self.max_degree = max(self.max_degree, int(degrees.max(initial=0)))
                self._degree_counts += np.bincount(np.frexp(degrees)[1], minlength=64)

    def finish(self) -> None:
        if (self._sums["user_ids"] - self._sums["stored_ids"]) % 2**64:
            raise ValueError("user_ids and stored_ids are not inverse permutations")
        if self._sums["edges"] % 2**64:
            raise ValueError(f"edge_ids must hold each id in [0, {self._num_edges}) once")


def verify(
    manifest: Manifest, tables: Mapping[str, Table], progress: Callable[[int], object] | None
) -> None:
    """Reads a whole store: every checksum, the audit's rules, and what the manifest says."""
    audit, place = Audit(manifest.num_nodes, manifest.num_edges), tables["edges"].file
    ends = Counter(offsets=manifest.num_edges, name_ends=manifest.name_bytes)
    try:
        for name, table in tables.items():
            place, reported = table.file, 0
            drop_cached(table.fd, 0, 0)  # it is the disk that is in question
            for first, rows in table.chunks():
                if name not in ("features", "labels", "names"):
                    columns = np.hsplit(rows, [manifest.node_width] if name == "edges" else 1)
                    audit.see(name, first, *map(unpack, columns))
                done = -(-(first + len(rows)) * table.row_size // PAYLOAD) * PAGE
                drop_cached(table.fd, reported, max(done - reported, 1))
                if progress is not None:
                    progress(done - reported)
                reported = done
            if audit.last[name] != ends[name]:
                raise ValueError(f"it ends at {audit.last[name]} instead of {ends[name]}")
        place, degrees = tables["offsets"].file, (manifest.max_degree, manifest.degree_counts)
        if (audit.max_degree, audit.degree_counts) != degrees:
            raise ValueError("its degrees are not those of the manifest")
        place = place.parent
        audit.finish()
    except ValueError as error:
        raise StoreError(f"{place} is inconsistent: {error}") from None
