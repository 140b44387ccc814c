"""The file of measured times. It holds facts and no features, so any later model can use it."""

from __future__ import annotations

import lzma
import sys
from collections.abc import Iterator
from pathlib import Path
from typing import Any, NamedTuple

from adaptive_gnn.device.devices import Gpu
from adaptive_gnn.planning.selector import records
from adaptive_gnn.sampling.methods import Method, Problem
from adaptive_gnn.sampling.selection.features import MOST_USES
from adaptive_gnn.sampling.weights import WeightProfile

_FORMAT = 1
_USES = (1, 4, 16, 128, MOST_USES)


class Measurement(NamedTuple):
    gpu: Gpu
    versions: dict[str, str]
    case: str
    family: str
    weights: str
    problem: Problem
    building: dict[str, float]
    """Seconds for the table of each algorithm that has one."""
    drawing: dict[Method, float]
    cut_short: list[Method]
    """Those that had lost after a part of the work. Their time is that of the part."""
    wrong: list[Method]
    """Those whose result failed the check, and that have no time."""

    def reuses(self) -> Iterator[tuple[Problem, dict[Method, float]]]:
        """The problem at several numbers of uses, with what a use costs by each method."""
        for uses in _USES if self.problem.weighted else _USES[:1]:
            shares = {algorithm: seconds / uses for algorithm, seconds in self.building.items()}
            costs = {m: seconds + shares.get(m.algorithm, 0) for m, seconds in self.drawing.items()}
            yield self.problem._replace(uses=uses), costs


def append(path: Path, measurement: Measurement) -> None:
    drawing = [[*method, float(f"{t:.4g}")] for method, t in measurement.drawing.items()]
    fields = measurement._asdict() | {"problem": measurement.problem._asdict(), "drawing": drawing}
    records.Log(path).append({"sampling": _FORMAT, **fields})


def _measurement(record: dict[str, Any]) -> Measurement:
    problem = Problem(**record["problem"])
    return Measurement(
        Gpu(*record["gpu"]),
        *(record["versions"], record["case"], record["family"], record["weights"]),
        problem._replace(profile=problem.profile and WeightProfile(*problem.profile)),
        record["building"],
        {Method(*entry[:-1]): entry[-1] for entry in record["drawing"]},
        [Method(*entry) for entry in record["cut_short"]],
        [Method(*entry) for entry in record["wrong"]],
    )


def read(path: Path, may_be_new: bool = False) -> list[Measurement]:
    """Damaged lines are skipped with a warning. A name that ends in ``.xz`` is decompressed."""
    text = b"" if may_be_new and not path.exists() else path.read_bytes()
    values, damaged = records.decode_all(lzma.decompress(text) if path.suffix == ".xz" else text)
    ours = [v for v in values if isinstance(v, dict) and v.get("sampling") == _FORMAT]
    if skipped := damaged + len(values) - len(ours):
        print(f"{path}: skipped {skipped} lines that are no whole measurement", file=sys.stderr)
    if not ours and (skipped or not may_be_new):
        raise ValueError(f"{path} holds no sampling timings")
    return list(map(_measurement, ours))
