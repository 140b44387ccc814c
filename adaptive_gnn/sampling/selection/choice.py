"""Finds the shipped model for a GPU, and remembers its answers."""

from __future__ import annotations

import warnings
from functools import cache
from pathlib import Path

from adaptive_gnn.device.devices import Gpu
from adaptive_gnn.sampling.methods import PINNED_ALGORITHM, Method, Problem, valid_methods
from adaptive_gnn.sampling.selection.features import Likeness, likeness
from adaptive_gnn.sampling.selection.model import Model, read_model

SHIPPED_FOLDER = Path(__file__).parent / "models"
_MAX_REMEMBERED = 2**14


class Selector:
    def __init__(self, model: Model, gpu: Gpu) -> None:
        self._model, self._gpu = model, gpu
        self._remembered: dict[Likeness, Method] = {}

    def choose(self, problem: Problem) -> Method | None:
        """The method that the model expects to be fastest, or None to leave it to the rule."""
        if (like := likeness(problem)) is None:
            return None
        if method := self._remembered.get(like):
            return method
        methods = valid_methods(problem)
        if like.pinned:
            methods = [method for method in methods if method.algorithm == PINNED_ALGORITHM]
        if method := self._model.best(like, self._gpu, methods):
            if len(self._remembered) >= _MAX_REMEMBERED:
                self._remembered.clear()
            self._remembered[like] = method
        return method


@cache
def for_gpu(gpu: Gpu) -> Selector | None:
    """A selector with the shipped model of the nearest compute capability, if that is whole."""
    paths = {p: p.stem.removeprefix("sm_") for p in sorted(SHIPPED_FOLDER.glob("sm_*.model"))}
    distances = {p: abs(int(n) - gpu.capability) for p, n in paths.items() if n.isdecimal()}
    if not distances:
        return None
    path = min(distances, key=distances.__getitem__)
    try:
        return Selector(read_model(path), gpu)
    except (OSError, ValueError) as error:
        message = f"adaptive-gnn ignores the sampling model {path}: {error}. "
        message += "Sampling may be slower until the package is installed again"
        warnings.warn(message, RuntimeWarning, stacklevel=2)
        return None
