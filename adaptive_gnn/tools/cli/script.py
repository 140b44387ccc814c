"""Runs a user's program in this process, as `python script.py` or `python -m module` would."""

from __future__ import annotations

import builtins
import os
import runpy
import sys
from collections.abc import Callable
from functools import partial
from importlib.machinery import SourceFileLoader
from pathlib import Path
from types import ModuleType
from typing import NamedTuple

import adaptive_gnn as ag
from adaptive_gnn.tools.cli.errors import CommandError


class Script(NamedTuple):
    argv: list[str]
    path: str
    source: bytes

    def run(self) -> None:
        sys.argv = self.argv
        _search_first(os.path.dirname(os.path.realpath(self.path)))
        main = _new_main()
        main.__file__, main.__loader__ = self.path, SourceFileLoader("__main__", self.path)
        vars(main).update(__cached__=None)
        _show_failure_as_python(partial(self._execute, main))

    def _execute(self, main: ModuleType) -> None:
        exec(compile(self.source, self.path, "exec", dont_inherit=True), vars(main))


class Module(NamedTuple):
    name: str
    arguments: list[str]

    def run(self) -> None:
        sys.argv = ["-m", *self.arguments]
        _search_first(os.getcwd())
        _new_main()
        # What the interpreter itself calls; `run_module` would take `__main__` away on return.
        _show_failure_as_python(partial(runpy._run_module_as_main, self.name))  # type: ignore[attr-defined]


def name_module(arguments: list[str]) -> Module | None:
    """The module that the rest of a command line names, or None if that is empty."""
    return Module(arguments[0], arguments[1:]) if arguments else None


def read_script(arguments: list[str]) -> Script | None:
    """The script that the rest of a command line names, or None if that is empty."""
    argv = arguments[1:] if arguments[:1] == ["--"] else arguments
    if not argv:
        return None
    path = os.path.join(os.getcwd(), argv[0])
    try:
        return Script(argv, path, Path(path).read_bytes())
    except OSError as error:
        hint = "; leave out the word python" if argv[0].startswith("python") else ""
        raise CommandError(f"cannot open {argv[0]!r}: {error.strerror}{hint}") from error


def _search_first(folder: str) -> None:
    """Put the program's folder on `sys.path` in the place of our own launcher's."""
    if sys.flags.isolated or getattr(sys.flags, "safe_path", False):
        return
    ours, sys.path[0] = sys.path[0], folder
    # In a checkout that was never installed, this is how the rest of the package is found.
    if Path(ours) == Path(ag.__file__).parent.parent and ours not in sys.path:
        sys.path.append(ours)


def _new_main() -> ModuleType:
    """Installs a fresh `__main__`. It stays, as does `sys.argv`, for threads and exit handlers."""
    main = ModuleType("__main__")
    vars(main).update(__builtins__=builtins)
    sys.modules["__main__"] = sys.modules["__mp_main__"] = main
    return main


def _show_failure_as_python(run: Callable[[], object]) -> None:
    try:
        run()
    except SystemExit:
        raise
    except BaseException as error:
        # The interpreter reports the error and picks the exit status; only our frames are cut.
        hook, frames = sys.excepthook, error.__traceback__
        while frames and frames.tb_frame.f_globals is globals():
            frames = frames.tb_next
        sys.excepthook = lambda kind, value, _: hook(kind, value.with_traceback(frames), frames)
        raise
