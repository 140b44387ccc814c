"""Reads the neighbour lists of a frontier where they lie: the twin of scan_columns.cu."""

from __future__ import annotations

from adaptive_gnn.sampling.host.draws import Array
from adaptive_gnn.sampling.host.jit import kernel

Columns = tuple[Array, Array, Array, Array, int]
"""Offsets and neighbours; the row and mini-batch of each entry; the slots of a mini-batch."""


@kernel
def mark_neighbours(
    columns: Columns, marks: Array, values: Array, sums: Array, first: int, last: int
) -> None:
    offsets, neighbours, rows, batches, num_cols = columns
    for entry in range(first, last):
        base = batches[entry] * num_cols
        for position in range(offsets[rows[entry]], offsets[rows[entry] + 1]):
            marks[base + neighbours[position]] = True
            if len(values):
                sums[base + neighbours[position]] += values[position]


@kernel
def find_marked(
    columns: Columns, marks: Array, starts: Array, out: Array, first: int, last: int
) -> None:
    """Lists each entry's edges to marked neighbours, or counts them if ``out`` has no rows."""
    offsets, neighbours, rows, batches, num_cols = columns
    for entry in range(first, last):
        base, found = batches[entry] * num_cols, starts[entry] if len(out) else 0
        for position in range(offsets[rows[entry]], offsets[rows[entry] + 1]):
            if marks[base + neighbours[position]]:
                if len(out):
                    out[0, found], out[1, found] = neighbours[position], entry
                    out[2, found] = position
                found += 1
        if not len(out):
            starts[entry + 1] = found
