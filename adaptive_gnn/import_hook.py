"""Calls back when a module has been imported, or has failed to, without importing it.

A package of ours may then stand in for it.
"""

from __future__ import annotations

import builtins
import importlib
import sys
import threading
from collections.abc import Callable, Collection, Iterator, Sequence
from contextlib import contextmanager, nullcontext
from functools import partial
from importlib.abc import Loader, MetaPathFinder
from importlib.machinery import ModuleSpec, PathFinder
from importlib.metadata import Distribution
from pathlib import Path
from types import FrameType, ModuleType
from typing import Any

_callbacks: dict[str, Callable[[str], None]] = {}
_rescues: dict[str, Callable[[ModuleType, Exception], None]] = {}
_advisers: dict[str, str] = {}
_preparers: dict[str, Callable[[ModuleType], None]] = {}
"""These two outlast :func:`cancel_all`."""
_stand_ins: dict[str, str] = {}
_unaware: set[str] = set()
_aliases: dict[str, ModuleType] = {}
"""What we have put into ``sys.modules`` under other names."""
_loading: set[str] = set()
"""Whoever imports these expects to find them in ``sys.modules`` afterwards."""
failures: dict[str, str | None] = {}
"""Why each package that has had a stand-in did not load; None if it is absent."""


class _Hiding(threading.local):
    is_on = False


_hiding = _Hiding()


class _Absent(Loader):
    def exec_module(self, module: ModuleType) -> None:
        raise ModuleNotFoundError(f"No module named {module.__name__!r}", name=module.__name__)


class _Release(Distribution):
    """For code that asks which release is installed before it imports a package."""

    def __init__(self, name: str) -> None:
        self._name = name

    def read_text(self, filename: str) -> str | None:
        version = importlib.import_module(_stand_ins[self._name]).__version__
        return f"Name: {self._name}\nVersion: {version}\n" if filename == "METADATA" else None

    def locate_file(self, path: Any) -> Any:
        return Path(path)


class _NotifyingLoader(Loader):
    def __init__(self, loader: Loader) -> None:
        self._loader = loader

    def __getattr__(self, name: str) -> Any:
        return getattr(self._loader, name)

    def create_module(self, spec: ModuleSpec) -> ModuleType | None:
        return self._loader.create_module(spec)

    def exec_module(self, module: ModuleType) -> None:
        _loading.add(name := module.__name__)
        try:
            self._execute(name, module)
        finally:
            _loading.discard(name)

    def _execute(self, name: str, module: ModuleType) -> None:
        assert module.__spec__ is not None
        module.__loader__ = module.__spec__.loader = self._loader
        try:
            with _without_stand_ins(module) if name in _unaware else nullcontext():
                self._loader.exec_module(module)
        except Exception as error:
            if name in _rescues:
                _rescues[name](module, error)
            elif package := _has_stand_in(name) and _stand_ins.get(name):
                is_absent = isinstance(self._loader, _Absent)
                failures[name] = None if is_absent else f"{type(error).__name__}: {error}"
                put_in_place(name, package)
                _forward(module, package)
            else:
                _advise(name, error)
                raise
        if callback := _callbacks.pop(name, None):
            callback(name)
        if prepare := _preparers.pop(name, None):
            prepare(module)


class _Finder(MetaPathFinder):
    def find_spec(
        self, name: str, path: Sequence[str] | None, target: ModuleType | None = None
    ) -> ModuleSpec | None:
        watched = _callbacks, _rescues, _advisers, _preparers, _stand_ins, _unaware
        if not any(name in names for names in watched):
            return None
        spec, finders = None, sys.meta_path.copy()  # another thread may move this one
        for finder in finders[finders.index(self) + 1 :] if self in finders else ():
            spec = finder.find_spec(name, path, target) if hasattr(finder, "find_spec") else None
            if spec is not None:
                break
        if _has_stand_in(name) and (spec is None or spec.origin is None):  # or an empty folder
            spec = ModuleSpec(name, _Absent(), is_package=True)
        if spec is None and _is_importing(sys._getframe(1)):
            _advise(name, None)
        if spec is not None and spec.loader is not None:
            spec.loader = _NotifyingLoader(spec.loader)
        return spec

    def find_distributions(self, context: Any = None) -> Iterator[Distribution]:
        """Only when asked by name, so that no list of what is installed shows a stand-in."""
        name = (getattr(context, "name", None) or "").lower().replace("-", "_")
        if _has_stand_in(name) and not any(PathFinder.find_distributions(context)):
            yield _Release(name)


_finder = _Finder()


def _watch() -> None:
    """A finder that has been put before ours might answer without asking it."""
    if sys.meta_path[0] is not _finder:
        sys.meta_path[:] = [_finder, *(other for other in sys.meta_path if other is not _finder)]


def _is_importing(caller: FrameType) -> bool:
    """``importlib.util.find_spec`` asks the finders too, and expects None for what is absent."""
    return caller.f_back is not None and caller.f_back.f_code.co_name == "_find_and_load_unlocked"


def _advise(name: str, error: Exception | None) -> None:
    adviser = _advisers.get(name)
    if adviser and (better := importlib.import_module(adviser).advice(name, error)):
        raise better from error


def advise_on_failure(name: str, adviser: str) -> None:
    """That module's ``advice(name, error)`` gives an error to raise instead, or None.

    Its ``error`` is None where ``name`` is not installed.
    """
    _advisers[name] = adviser
    _watch()


def after_import(name: str, callback: Callable[[str], None]) -> None:
    _callbacks[name] = callback
    _watch()


def prepare_on_import(name: str, prepare: Callable[[ModuleType], None]) -> None:
    """As :func:`after_import`, but after the patch, and whether or not that is on."""
    _preparers[name] = prepare
    _watch()


def on_failure(name: str, rescue: Callable[[ModuleType, Exception], None]) -> None:
    """``rescue`` gets the half-run module and the error. The import succeeds unless it raises."""
    _rescues[name] = rescue
    _watch()


def stand_in(name: str, package: str) -> None:
    """``import name`` is to give ``package``, where it is absent or fails to load."""
    _stand_ins[name] = package
    _watch()


def hide_stand_ins_from(name: str) -> None:
    """While this module loads, imports fail as they would without us."""
    _unaware.add(name)
    _watch()


def _has_stand_in(name: str) -> bool:
    return name in _stand_ins and not _hiding.is_on


def put_in_place(name: str, package: str) -> None:
    """Gives ``package`` that name too, with the submodules that it has imported."""
    importlib.import_module(package)
    modules = sys.modules.copy()
    for left in [key for key in modules if key.startswith(f"{name}.")]:  # by a failed import
        del sys.modules[left]
    for key, module in modules.items():
        if f"{key}.".startswith(f"{package}."):
            alias = name + key.removeprefix(package)
            sys.modules[alias] = _aliases[alias] = module


def _forward(module: ModuleType, package: str) -> None:
    """A thread that has waited for the import gets the module that failed, not its successor."""
    names = vars(module)
    for key in [key for key in names if key not in ("__name__", "__spec__")]:
        del names[key]
    names["__getattr__"] = partial(getattr, sys.modules[package])


def is_stand_in(name: str) -> bool:
    """Whether ``name`` has been imported, and is ours."""
    return name in _aliases and sys.modules.get(name) is _aliases[name]


def has_stood_in(name: str) -> bool:
    return name in failures


def _withdrawn(spared: Collection[str] = ()) -> dict[str, ModuleType]:
    names = [name for name in _aliases.copy() if name.partition(".")[0] not in spared]
    return {name: sys.modules.pop(name, _aliases[name]) for name in names if is_stand_in(name)}


def _import_if_real(name: str, *args: Any, **kwargs: Any) -> ModuleType:
    module = builtins.__import__(name, *args, **kwargs)
    if is_stand_in(name):
        raise ModuleNotFoundError(f"No module named {name!r}", name=name)
    return module


@contextmanager
def _without_stand_ins(module: ModuleType) -> Iterator[None]:
    """Another thread may bring one in meanwhile, so the module's own imports are checked too."""
    own = vars(module)["__builtins__"] = vars(builtins) | {"__import__": _import_if_real}
    withdrawn, _hiding.is_on = _withdrawn(_loading), True
    try:
        yield
    finally:
        _hiding.is_on = False
        sys.modules.update(withdrawn)
        own["__import__"], vars(module)["__builtins__"] = builtins.__import__, vars(builtins)


def cancel_all() -> None:
    _withdrawn()
    for watched in (_callbacks, _rescues, _stand_ins, _unaware):
        watched.clear()
