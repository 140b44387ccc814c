"""Speed-ups read from one record, and summed up over many. A `Gap` says why there is none."""

from __future__ import annotations

from collections import Counter
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from enum import Enum
from statistics import geometric_mean

from benchmarks.case import Record
from benchmarks.sides import SIDES

PEERS = {
    "stock": "stock PyG",
    "pyg-compile": "compiled PyG",
    "pyg-csr": "PyG with CSR",
    "dgl": "DGL",
}
_DENSE_DEGREE = 20


class Gap(Enum):
    OUT_OF_MEMORY = "left out: out of memory"
    UNCOMPILED = "left out: does not compile"
    FAILED = "failed"
    MISSING = "not measured"
    INAPPLICABLE = "does not apply"


Figure = float | Gap
Ratio = Callable[[Record], Figure]


def is_dense(record: Record) -> bool:
    return bool(record["edges"] >= _DENSE_DEGREE * record["nodes"])


def speedup(record: Record) -> Figure:
    """Of an operator or a sampling job."""
    return record.get("speedup", Gap.INAPPLICABLE)


def over_stock(step: str) -> Ratio:
    return lambda record: record[step]["speedup"] or Gap.OUT_OF_MEMORY


def memory_share(record: Record) -> Figure:
    stock, patched = record["train"]["stock"], record["train"]["patched"]
    if not stock or not patched:
        return Gap.OUT_OF_MEMORY
    return patched["peak_bytes"] / stock["peak_bytes"] if stock["peak_bytes"] else Gap.INAPPLICABLE


def over_float32(key: str) -> Ratio:
    return lambda record: record["ours"]["ms"] / record[key]["ms"] if key in record else Gap.MISSING


def measurement(record: Record, side: str, step: str) -> Record | Gap:
    if side in ("stock", "patched"):
        return record[step][side] or Gap.OUT_OF_MEMORY
    if record["subject"] not in SIDES[side].models or step not in SIDES[side].steps:
        return Gap.INAPPLICABLE
    found = record.get("sides", {}).get(side)
    if found is None:
        return Gap.MISSING
    if "uncompiled" in found:
        return Gap.UNCOMPILED
    return (found[step] or Gap.OUT_OF_MEMORY) if found["status"] == "ok" else Gap.FAILED


def milliseconds(record: Record, side: str, step: str) -> Figure:
    """`side` may also be "fastest", among the peers, or "best", of our eager and compiled modes."""
    if side == "fastest":
        return _fastest_peer(record, step)
    if side == "best":
        return _best_mode(record, step)
    found = measurement(record, side, step)
    return found if isinstance(found, Gap) else found["time"]["ms"]


def _fastest_peer(record: Record, step: str) -> Figure:
    """It is not known unless every peer was tried."""
    times = [milliseconds(record, peer, step) for peer in PEERS]
    for gap in (Gap.FAILED, Gap.MISSING):
        if gap in times:
            return gap
    times.append(milliseconds(record, "pyg-compile-static", step))
    return min((ms for ms in times if not isinstance(ms, Gap)), default=Gap.OUT_OF_MEMORY)


def _best_mode(record: Record, step: str) -> Figure:
    """Compiled code counts only if it ran our kernels. If its result is wrong, the case fails."""
    if record.get("sides", {}).get("compiled", {}).get("status") == "mismatch":
        return Gap.FAILED
    eager, compiled = milliseconds(record, "patched", step), measurement(record, "compiled", step)
    if isinstance(eager, Gap) or isinstance(compiled, Gap) or not compiled["our_kernels"]:
        return eager
    return min(eager, compiled["time"]["ms"])


def over(peer: str, step: str = "train", mode: str = "patched") -> Ratio:
    """Running out of memory where the peer does not is a failure."""

    def ratio(record: Record) -> Figure:
        theirs, ours = milliseconds(record, peer, step), milliseconds(record, mode, step)
        if isinstance(theirs, Gap):
            return ours if ours in (Gap.FAILED, Gap.MISSING) else theirs
        if isinstance(ours, Gap):
            return Gap.FAILED if ours is Gap.OUT_OF_MEMORY else ours
        return theirs / ours

    return over_stock(step) if (peer, mode) == ("stock", "patched") else ratio


@dataclass(frozen=True)
class Summary:
    """`cases` pairs each figure with its record, from the least to the greatest."""

    cases: list[tuple[float, Record]]
    gaps: Counter[Gap]

    @classmethod
    def of(cls, records: Iterable[Record], ratio: Ratio) -> Summary:
        cases, gaps = [], Counter[Gap]()
        for record in records:
            if record["status"] != "ok":
                gaps[Gap.MISSING if record["status"] == Gap.MISSING.value else Gap.FAILED] += 1
            elif isinstance(figure := ratio(record), Gap):
                gaps[figure] += 1
            else:
                cases.append((figure, record))
        return cls(sorted(cases, key=lambda case: case[0]), gaps)

    @property
    def values(self) -> list[float]:
        return [value for value, _ in self.cases]

    @property
    def mean(self) -> float:
        return geometric_mean(self.values)

    @property
    def absence(self) -> str:
        """What to show in place of a mean, where there is no case."""
        if self.gaps[Gap.FAILED]:
            return Gap.FAILED.value
        if self.gaps[Gap.MISSING] or not self.gaps:
            return Gap.MISSING.value
        return "out of memory" if self.gaps[Gap.OUT_OF_MEMORY] else ""

    @property
    def counts(self) -> str:
        gaps = (gap for gap in Gap if self.gaps[gap] and gap is not Gap.INAPPLICABLE)
        return "; ".join([str(len(self.cases)), *(f"{self.gaps[g]} {g.value}" for g in gaps)])
