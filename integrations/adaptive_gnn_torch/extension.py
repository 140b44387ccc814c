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
        self._seams: dict[str, Seam] = {}
        """They outlast the patch, since a model may hold a replacement until the next one."""
        self._is_ours = False

    def install(self) -> None:
        ours = importlib.import_module(EXTENSIONS[self._name])
        package = sys.modules.get(self._name, ours)
        skipped = reporting.skipped_seams[self._name] = {}
        earlier, self._seams, self._is_ours = self._seams, {}, package is ours
        for name, serve in self._served.items():
            function, seam = getattr(package, name, None), earlier.get(name)
            if seam and (function is seam.original or function is seam.replacement):
                self._seams[name] = seam
            elif _parameters(function) == _parameters(getattr(ours, name)):
                self._seams[name] = _seam(package, name, serve)
            else:
                skipped[name] = "it is missing, or takes other arguments"
        Bindings([*self._seams.values()]).switch(True)

    def uninstall(self) -> None:
        """A stand-in keeps the replacements, idle: only what its name leads to can be pickled."""
        if self._is_ours:
            for seam in self._seams.values():
                seam.active = False
        elif any(seam.active for seam in self._seams.values()):
            Bindings([*self._seams.values()]).switch(False)
