"""Which peers a case need not try: running out of memory takes seconds, and a restart longer."""

from __future__ import annotations

from collections.abc import Iterable, Iterator

import torch

from benchmarks.case import Record
from benchmarks.sides import SIDES

_SAME = ("suite", "subject", "device")
_SIZES = ("nodes", "edges", "width")
_STEPS = ("train", "infer")


def is_out_of_memory(error: Exception) -> bool:
    """DGL and cuSPARSE have errors of their own for it."""
    signs = ("out of memory", "ALLOC_FAILED")
    return isinstance(error, torch.cuda.OutOfMemoryError) or any(s in str(error) for s in signs)


def known(header: Record, records: Iterable[Record]) -> frozenset[tuple[str, str]]:
    """The peers' steps that ran out of memory at no greater size, with this model and software."""
    return frozenset(step for record in _no_greater(header, records) for step in _failures(record))


def fatal(header: Record, records: Iterable[Record]) -> frozenset[str]:
    """Likewise, the peers that ended the process or its CUDA context, at this commit."""
    return frozenset(
        name
        for record in _no_greater(header, records)
        for name, side in record.get("sides", {}).items()
        if side.get("fatal") and record["commit"] == header["commit"]
    )


def _no_greater(header: Record, records: Iterable[Record]) -> Iterator[Record]:
    return (
        record
        for record in records
        if "train" in record
        and all(record[key] == header[key] for key in _SAME)
        and header["versions"].items() <= record["versions"].items()
        and all(record[key] <= header[key] for key in _SIZES)
    )


def _failures(record: Record) -> Iterator[tuple[str, str]]:
    yield from (("stock", step) for step in _STEPS if step in record and not record[step]["stock"])
    for name, side in record.get("sides", {}).items():
        if name in SIDES and not SIDES[name].ours:
            yield from ((name, step) for step in _STEPS if step in side and side[step] is None)
