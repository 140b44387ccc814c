"""Calls back when a module has been imported, or has failed to, without importing it."""

from __future__ import annotations

import sys
from collections.abc import Callable, Sequence
from importlib.abc import Loader, MetaPathFinder
from importlib.machinery import ModuleSpec
from types import ModuleType
from typing import Any

_callbacks: dict[str, Callable[[str], None]] = {}
_rescues: dict[str, Callable[[ModuleType, Exception], None]] = {}


class _NotifyingLoader(Loader):
    def __init__(self, loader: Loader) -> None:
        self._loader = loader

    def __getattr__(self, name: str) -> Any:
        return getattr(self._loader, name)

    def create_module(self, spec: ModuleSpec) -> ModuleType | None:
        return self._loader.create_module(spec)

    def exec_module(self, module: ModuleType) -> None:
        assert module.__spec__ is not None
        module.__loader__ = module.__spec__.loader = self._loader
        try:
            self._loader.exec_module(module)
        except Exception as error:
            if module.__name__ not in _rescues:
                raise
            _rescues[module.__name__](module, error)
        if callback := _callbacks.pop(module.__name__, None):
            callback(module.__name__)


class _Finder(MetaPathFinder):
    def find_spec(
        self, name: str, path: Sequence[str] | None, target: ModuleType | None = None
    ) -> ModuleSpec | None:
        if name not in _callbacks and name not in _rescues:
            return None
        finders = sys.meta_path.copy()  # another thread may take this one out
        for finder in finders[finders.index(self) + 1 :] if self in finders else ():
            spec = finder.find_spec(name, path, target) if hasattr(finder, "find_spec") else None
            if spec is not None:
                if spec.loader is not None:
                    spec.loader = _NotifyingLoader(spec.loader)
                return spec
        return None


_finder = _Finder()


def _watch() -> None:
    if _finder not in sys.meta_path:
        sys.meta_path.insert(0, _finder)


def after_import(name: str, callback: Callable[[str], None]) -> None:
    _callbacks[name] = callback
    _watch()


def on_failure(name: str, rescue: Callable[[ModuleType, Exception], None]) -> None:
    """``rescue`` gets the half-run module and the error. The import succeeds unless it raises."""
    _rescues[name] = rescue
    _watch()


def cancel_all() -> None:
    _callbacks.clear()
    _rescues.clear()
    if _finder in sys.meta_path:
        sys.meta_path.remove(_finder)
