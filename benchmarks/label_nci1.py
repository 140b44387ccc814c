"""Write NCI1 with its atom types and classes, from the text file that DGCNN publishes."""

from __future__ import annotations

import argparse
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np


def arrays_of(text: str) -> dict[str, Any]:
    """A line has a molecule's size and class, or an atom's type, degree and neighbours."""
    lines = (map(int, line.split()) for line in text.splitlines()[1:])
    types, classes, starts, indptr, indices = [], [], [0], [0], list[int]()
    for size, label in lines:
        for _ in range(size):
            kind, _, *neighbours = next(lines)
            indices += sorted(starts[-1] + neighbour for neighbour in neighbours)
            indptr.append(len(indices))
            types.append(kind)
            classes.append(label)
        starts.append(starts[-1] + size)
    columns, y = (np.unique(each, return_inverse=True)[1] for each in (types, classes))
    x = np.eye(columns.max() + 1, dtype=np.float32)[columns]
    return {"indptr": indptr, "indices": indices, "graph_ptr": starts, "x": x, "y": y}


def main(argv: Sequence[str] | None = None) -> None:
    parser = argparse.ArgumentParser(prog="python -m benchmarks.label_nci1", description=__doc__)
    parser.add_argument("text", type=Path, help="NCI1.txt")
    parser.add_argument("out", type=Path, help="graphs/NCI1-labelled.npz")
    options = parser.parse_args(argv)
    np.savez_compressed(options.out, **arrays_of(options.text.read_text()))


if __name__ == "__main__":
    main()
