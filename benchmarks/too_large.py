"""Which peers a case need not try: running out of memory takes seconds each time."""

from __future__ import annotations

from collections.abc import Iterable, Iterator

from benchmarks.case import Record
from benchmarks.sides import SIDES

_SAME = ("suite", "subject", "device")
_SIZES = ("nodes", "edges", "width")
_STEPS = ("train", "infer")


def known(header: Record, records: Iterable[Record]) -> frozenset[tuple[str, str]]:
    """The peers' steps that ran out of memory at no greater size, with this model and software."""
    return frozenset(
        failure
        for record in records
        if "train" in record
        and all(record[key] == header[key] for key in _SAME)
        and header["versions"].items() <= record["versions"].items()
        and all(record[key] <= header[key] for key in _SIZES)
        for failure in _failures(record)
    )


def _failures(record: Record) -> Iterator[tuple[str, str]]:
    yield from (("stock", step) for step in _STEPS if record[step]["stock"] is None)
    for name, side in record.get("sides", {}).items():
        if name in SIDES and not SIDES[name].ours:
            yield from ((name, step) for step in _STEPS if step in side and side[step] is None)
