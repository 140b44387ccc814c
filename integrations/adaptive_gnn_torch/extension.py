"""Puts seams into the public functions of ``torch_scatter`` or one of its kin."""

from __future__ import annotations

import importlib
import inspect
import sys
from collections.abc import Callable, Mapping
from typing import Any

import torch

from adaptive_gnn import reporting
from adaptive_gnn.capture.bindings import Bindings
from adaptive_gnn.capture.seams import Seam
from adaptive_gnn.patching import EXTENSIONS


def _parameters(function: Any) -> list[str] | None:
    if isinstance(function, torch.jit.ScriptFunction):
        return [argument.name for argument in function.schema.arguments]  # type: ignore[attr-defined]
    return list(inspect.signature(function).parameters) if inspect.isfunction(function) else None


def _seam(package: Any, name: str, serve: Callable[..., Any]) -> Seam:
    original = getattr(package, name)
    seam = Seam(package, name, serve, is_scriptable=inspect.isfunction(original))
    if isinstance(original, torch.jit.ScriptFunction):  # which scripts then go on calling
        torch.jit._state._set_jit_function_cache(seam.replacement, original)
    return seam


class Extension:
    """A function is recognised by its parameters, which are those of our stand-in's."""

    def __init__(self, name: str, served: Mapping[str, Callable[..., Any]]) -> None:
        """``served`` has the ``serve`` of a seam for each function of the package."""
        self._name, self._served = name, served
        self._seams: list[Seam] = []

    def install(self) -> None:
        ours = importlib.import_module(EXTENSIONS[self._name])
        package = sys.modules.get(self._name, ours)
        skipped = reporting.skipped_seams[self._name] = {}
        for name, serve in self._served.items():
            if _parameters(getattr(package, name, None)) == _parameters(getattr(ours, name)):
                self._seams.append(_seam(package, name, serve))
            else:
                skipped[name] = "it is missing, or takes other arguments"
        Bindings(self._seams).switch(True)

    def uninstall(self) -> None:
        if self._seams:
            Bindings(self._seams).switch(False)
            self._seams = []
