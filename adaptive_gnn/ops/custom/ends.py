"""The graph of up to three indices, each of which is a tensor or a row of a ``[2, E]`` one."""

from __future__ import annotations

import ast
from collections.abc import Callable, Sequence
from functools import lru_cache
from typing import Any, NamedTuple

from torch import Tensor

from adaptive_gnn import reporting
from adaptive_gnn.device import mode
from adaptive_gnn.graph import Graph, records
from adaptive_gnn.graph.ids import OutOfBounds
from adaptive_gnn.graph.records import Known


class Place(NamedTuple):
    """Where the ids of one side are."""

    side: str
    tensor: int
    row: int | None
    wraps: bool
    """Whether a negative id counts from the end, as in ``x[index]``."""


def spelled(places: Sequence[Place]) -> str:
    return repr([tuple(place) for place in places])


@lru_cache(maxsize=1024)
def _places(form: str) -> tuple[Place, ...]:
    return tuple([Place(*fields) for fields in ast.literal_eval(form)])


def _graph(ends: dict[str, Known], rows: dict[str, int]) -> Graph:
    for side, known in ends.items():
        known.visit()
        known.ids.check(rows[side], "index")
    graph = ends["v"].graph(ends.get("u"), rows["u"], rows["v"])
    return graph.with_third(ends["w"].ids, rows["w"]) if "w" in ends else graph


def _unjoined(places: Sequence[Place], given: Sequence[Tensor], count: int) -> list[Tensor]:
    tensors = list(given)
    for _, at, row, _ in places:
        if row is not None and tensors[at].dim() == 1:
            tensors[at] = tensors[at].view(2, count)
    return tensors


def _index(place: Place, tensors: Sequence[Tensor]) -> Tensor:
    return tensors[place.tensor] if place.row is None else tensors[place.tensor][place.row]


def indices(form: str, given: Sequence[Tensor], count: int) -> dict[str, Tensor]:
    """That of each side, as the program has it."""
    tensors = _unjoined(_places(form), given, count)
    return {place.side: _index(place, tensors) for place in _places(form)}


def _wrapped(place: Place, tensors: Sequence[Tensor], rows: int) -> Tensor:
    index = _index(place, tensors)
    return index.where(index >= 0, index + rows) if place.wraps else index


def run(
    form: str, given: Sequence[Tensor], sizes: Sequence[int], work: Callable[[Graph], Any]
) -> Any:
    """As ``Presumed.run``: the work starts on the cached graph while its ids are being checked."""
    places, rows = _places(form), dict(zip("uvew", sizes, strict=True))
    tensors = _unjoined(places, given, rows["e"])

    def anew(identify: Callable[[Tensor], Known]) -> Graph:
        return _graph({p.side: identify(_wrapped(p, tensors, rows[p.side])) for p in places}, rows)

    def of(found: Sequence[Sequence[Known]]) -> Graph | None:
        try:
            return _graph({p.side: found[p.tensor][p.row or 0] for p in places}, rows)
        except OutOfBounds:
            return None

    if mode.of(tensors[0]) is mode.Mode.CAPTURED:
        reporting.fall_back("torch.compile", "CUDA graph capture")
        return work(anew(records.as_captured))
    presumed = [records.presume_pair(tensor) for tensor in tensors]
    graph = of([known for known, _ in presumed])
    result = None if graph is None else work(graph)
    found = [
        known if reading is None else records.confirm(tensor, known, reading)
        for tensor, (known, reading) in zip(tensors, presumed, strict=True)
    ]
    if graph is not None and all(now is was for now, (was, _) in zip(found, presumed, strict=True)):
        return result
    del result
    graph = of(found)
    return work(anew(records.lookup) if graph is None else graph)
