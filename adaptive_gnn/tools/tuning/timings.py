"""The file of measured times. It holds facts and no features, so any later model can use it."""

from __future__ import annotations

import lzma
import platform
import sys
from functools import cache
from pathlib import Path
from typing import Any, NamedTuple

import torch

from adaptive_gnn.device.devices import Gpu
from adaptive_gnn.graph.profile import Profile
from adaptive_gnn.planning.selector import records
from adaptive_gnn.planning.selector.menu import menu_for
from adaptive_gnn.planning.selector.problem import Problem
from cupy_kernels.computation import Computation, Input
from cupy_kernels.schedule import Schedule

_FORMAT = 1


class Measurement(NamedTuple):
    gpu: Gpu
    versions: dict[str, str]
    graph: str
    family: str
    subject: str
    problem: Problem
    seconds: dict[Schedule, float]
    wrong: list[Schedule]
    """Those whose result failed the check, and that have no time."""
    roles: dict[str, Schedule]
    """The ``best`` that a search found, and in a comparison each contender's choice."""
    searched: int = 0
    """The number of schedules that the best was the best of."""

    def on_menu(self) -> dict[Schedule, float]:
        """The times of the schedules that a model can choose."""
        cells = menu_for(self.problem).cells
        return {s: seconds for s, seconds in self.seconds.items() if s in cells}

    def ratio(self, role: str, other: str) -> float | None:
        a, b = (self.seconds.get(self.roles[r]) if r in self.roles else None for r in (role, other))
        return a / b if a and b else None


@cache
def versions() -> dict[str, str]:
    cupy = getattr(sys.modules.get("cupy"), "__version__", "none")
    return {
        "python": platform.python_version(),
        "torch": str(torch.__version__),
        "cuda": str(torch.version.cuda),
        "cupy": cupy,
    }


def append(path: Path, measurement: Measurement) -> None:
    fields = measurement._asdict()
    seconds = [[*s, float(f"{1e6 * t:.4g}")] for s, t in fields.pop("seconds").items()]
    fields.update(problem=measurement.problem._asdict(), microseconds=seconds)
    records.Log(path).append({"timings": _FORMAT, **fields})


def _tuples(value: Any) -> Any:
    return tuple(map(_tuples, value)) if isinstance(value, list) else value


def _measurement(record: dict[str, Any]) -> Measurement:
    fields = record["problem"]
    expr, inputs, *rest = _tuples(fields["computation"])
    fields["computation"] = Computation(expr, tuple(Input(*i) for i in inputs), *rest)
    fields["profile"] = fields["profile"] and Profile(*fields["profile"])
    return Measurement(
        Gpu(*record["gpu"]),
        *(record["versions"], record["graph"], record["family"], record["subject"]),
        Problem(**fields),
        {Schedule(*entry[:-1]): entry[-1] / 1e6 for entry in record["microseconds"]},
        [Schedule(*entry) for entry in record["wrong"]],
        {role: Schedule(*entry) for role, entry in record["roles"].items()},
        record["searched"],
    )


def read(path: Path) -> tuple[list[Measurement], int]:
    """The measurements, and the number of lines that are damaged or hold something else. The file
    may be compressed, if its name ends in ``.xz``."""
    text = path.read_bytes()
    if path.suffix == ".xz":
        try:
            text = lzma.decompress(text)
        except lzma.LZMAError as error:
            raise OSError(f"{path} is damaged: {error}") from error
    values, damaged = records.decode_all(text)
    ours = [v for v in values if isinstance(v, dict) and v.get("timings") == _FORMAT]
    return list(map(_measurement, ours)), damaged + len(values) - len(ours)
