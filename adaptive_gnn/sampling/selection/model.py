"""A trained model, and its file of one checksummed line."""

from __future__ import annotations

import threading
from collections.abc import Mapping, Sequence
from pathlib import Path

from adaptive_gnn.device.devices import Gpu
from adaptive_gnn.planning.selector import records
from adaptive_gnn.planning.selector.forest import Forest, Tree
from adaptive_gnn.planning.selector.table import Table
from adaptive_gnn.sampling.methods import Method
from adaptive_gnn.sampling.selection.features import LAYOUT, NAMES, Likeness, fill
from cupy_kernels.disk_cache import publish

VERSION = 1
"""Raise it when features change meaning, or the kernels change enough to mislead a model."""


class Model:
    def __init__(self, trees: Mapping[str, Sequence[Tree]]) -> None:
        self.trees = dict(trees)
        self._forests = {kind: Forest(trees[kind], len(NAMES)) for kind in trees}
        self._table, self._lock = Table(LAYOUT), threading.Lock()

    def best(self, like: Likeness, gpu: Gpu, methods: Sequence[Method]) -> Method | None:
        """The method with the lowest score, or None for a kind of problem that has no trees."""
        if (forest := self._forests.get(like.kind)) is None:
            return None
        with self._lock:
            fill(self._table, like, gpu, methods)
            return methods[int(forest.scores(self._table, len(methods)).argmin())]


def write_model(path: Path, model: Model, gpus: Sequence[str]) -> None:
    fields = {"version": VERSION, "features": NAMES, "gpus": sorted(gpus), "trees": model.trees}
    publish(path, records.encode(fields))


def read_model(path: Path) -> Model:
    """The model in a file. One that is damaged or of another version raises ``ValueError``."""
    fields = records.decode(path.read_bytes())
    try:
        if fields["version"] != VERSION or tuple(fields["features"]) != NAMES:
            raise ValueError("it was made by another version")
        return Model({kind: [Tree(*t) for t in trees] for kind, trees in fields["trees"].items()})
    except (KeyError, TypeError) as error:
        raise ValueError("the file holds no model") from error
