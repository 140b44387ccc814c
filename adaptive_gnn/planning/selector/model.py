"""A trained model and its file: a short header line, then a line with the trees."""

from __future__ import annotations

import threading
from collections.abc import Iterable, Iterator, Mapping, Sequence
from functools import cache
from pathlib import Path
from typing import BinaryIO, NamedTuple

import numpy as np

from adaptive_gnn.device.devices import Gpu
from adaptive_gnn.planning.selector import records, rule
from adaptive_gnn.planning.selector.break_even import BreakEven
from adaptive_gnn.planning.selector.descent import descend, forms_of
from adaptive_gnn.planning.selector.features import NAMES, Candidates
from adaptive_gnn.planning.selector.forest import Forest, Tree
from adaptive_gnn.planning.selector.menu import Shape, menu_for, menus
from adaptive_gnn.planning.selector.problem import Problem
from cupy_kernels.disk_cache import publish
from cupy_kernels.schedule import Schedule

VERSION = 2
"""Of models and decisions. Raise it when features, menus or ``Problem.likeness`` change meaning,
or the kernels change enough to mislead a model."""

_scoring = threading.Lock()
_candidates = cache(Candidates)


class Stale(Exception):
    """A whole file, but of another version."""


class Header(NamedTuple):
    gpus: tuple[str, ...]
    """Those that it was trained on."""
    kinds: tuple[str, ...]
    """The kinds of problem for which it has trees or measured schedules."""
    break_even: BreakEven
    body: str
    """The checksum of the second line, which names the model."""


class Model:
    """Near the best schedule, a difference of scores is the logarithm of a ratio of times."""

    def __init__(
        self,
        trees: Mapping[str, Sequence[Tree]],
        measured: Mapping[str, Mapping[str, Schedule]] | None = None,
    ) -> None:
        self.trees = dict(trees)
        self.measured = dict(measured or {})
        """Schedules that won on a user's own problems, by kind and the digest of likeness."""
        self._forests = {kind: Forest(trees[kind], len(NAMES)) for kind in trees}
        for kind in trees:  # so that no decision pays for it
            list(map(forms_of, menus(kind)))

    def over(self, other: Model) -> Model:
        """Answers as ``other`` does where this model has nothing."""
        both = Model({}, other.measured | self.measured)
        both.trees, both._forests = other.trees | self.trees, other._forests | self._forests
        return both

    def scores(self, problem: Problem, gpu: Gpu, schedules: Iterable[Schedule]) -> np.ndarray:
        """Of schedules on the problem's menu."""
        forest, candidates = self._forests[problem.kind], _candidates()
        with _scoring:
            candidates.pose(problem, gpu)
            counts = candidates.batches(menu_for(problem), schedules)
            return np.concatenate([forest.scores(candidates, count) for count in counts])

    def best(
        self, problem: Problem, gpu: Gpu, favoured: Iterable[Shape] = (), bonus: float = 0.0
    ) -> Schedule:
        """``bonus`` is taken off the scores of the ``favoured``. The rule answers a kind of problem
        that has no trees."""
        start, forest = rule.choose(problem), self._forests.get(problem.kind)
        if forest is None:
            return start
        menu, candidates = menu_for(problem), _candidates()
        bonuses = None
        if bonus:
            bonuses = np.zeros(len(menu.shapes), np.float32)
            for shape in filter(menu.shape_numbers.__contains__, favoured):
                bonuses[menu.shape_numbers[shape]] = bonus

        def score(shapes: np.ndarray, settings: np.ndarray, count: int) -> np.ndarray:
            candidates.offer(shapes, settings)
            return forest.scores(candidates, count)

        with _scoring:
            candidates.pose(problem, gpu)
            return descend(menu, start, score, bonuses)


def write_model(path: Path, model: Model, gpus: Sequence[str], break_even: BreakEven) -> None:
    body = records.encode({"trees": model.trees, "measured": model.measured})
    header = {
        "version": VERSION,
        "features": NAMES,
        "gpus": sorted(gpus),
        "kinds": sorted({*model.trees, *model.measured}),
        "break_even": break_even._asdict(),
        "body": records.checksum(body),
    }
    publish(path, records.encode(header) + body)


def _lines(file: BinaryIO) -> Iterator[bytes]:
    yield from filter(bytes.strip, file)
    raise ValueError("the file ends too soon")


def _header(line: bytes) -> Header:
    fields = records.decode(line)
    if not isinstance(fields, dict) or "features" not in fields:
        raise ValueError("the file holds no model")
    if fields["version"] != VERSION or tuple(fields["features"]) != NAMES:
        raise Stale("it was made by another version")
    sizes = BreakEven(**fields["break_even"])
    return Header(tuple(fields["gpus"]), tuple(fields["kinds"]), sizes, fields["body"])


def read_header(path: Path) -> Header:
    """Raises ``OSError``, ``ValueError`` for a damaged file, or :class:`Stale`."""
    with path.open("rb") as file:
        return _header(next(_lines(file)))


def read_model(path: Path) -> tuple[Header, Model]:
    """Raises as :func:`read_header` does."""
    with path.open("rb") as file:
        lines = _lines(file)
        header, line = _header(next(lines)), next(lines)
    body = records.decode(line)
    if records.checksum(line) != header.body:
        raise ValueError("the trees do not belong to the header")
    trees = {kind: [Tree(*tree) for tree in stored] for kind, stored in body["trees"].items()}
    measured = {
        kind: {key: Schedule(*fields) for key, fields in stored.items()}
        for kind, stored in body["measured"].items()
    }
    return header, Model(trees, measured)
