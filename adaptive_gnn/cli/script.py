"""Runs a user's script in this process, as `python script.py` would."""

from __future__ import annotations

import builtins
import os
import sys
from importlib.machinery import SourceFileLoader
from pathlib import Path
from types import ModuleType
from typing import NamedTuple

import adaptive_gnn as ag
from adaptive_gnn.cli.errors import CommandError


class Script(NamedTuple):
    argv: list[str]
    path: str
    source: bytes

    def run(self) -> None:
        sys.argv = self.argv
        _search_beside(self.path)
        _execute_as_main(self.source, self.path)


def read_script(arguments: list[str]) -> Script | None:
    """From the rest of a command line; None if that is empty."""
    argv = arguments[1:] if arguments[:1] == ["--"] else arguments
    if not argv:
        return None
    path = os.path.join(os.getcwd(), argv[0])
    try:
        return Script(argv, path, Path(path).read_bytes())
    except OSError as error:
        hint = "; leave out the word python" if argv[0].startswith("python") else ""
        raise CommandError(f"cannot open {argv[0]!r}: {error.strerror}{hint}") from error


def _search_beside(script: str) -> None:
    """Put the script's folder on `sys.path` in the place of our own launcher's."""
    if sys.flags.isolated or getattr(sys.flags, "safe_path", False):
        return
    ours, sys.path[0] = sys.path[0], os.path.dirname(os.path.realpath(script))
    # In a checkout that was never installed, this is how the rest of the package is found.
    if Path(ours) == Path(ag.__file__).parent.parent and ours not in sys.path:
        sys.path.append(ours)


def _execute_as_main(source: bytes, path: str) -> None:
    """Unlike `runpy`, keep the module and `sys.argv` as they are for threads and exit handlers."""
    main = ModuleType("__main__")
    main.__file__, main.__loader__ = path, SourceFileLoader("__main__", path)
    vars(main).update(__builtins__=builtins, __cached__=None)
    sys.modules["__main__"] = sys.modules["__mp_main__"] = main
    try:
        exec(compile(source, path, "exec", dont_inherit=True), vars(main))
    except SystemExit:
        raise
    except BaseException as error:
        # The interpreter reports the error and picks the exit status; only our frames are cut.
        hook, frames = sys.excepthook, error.__traceback__ and error.__traceback__.tb_next
        sys.excepthook = lambda kind, value, _: hook(kind, value.with_traceback(frames), frames)
        raise
