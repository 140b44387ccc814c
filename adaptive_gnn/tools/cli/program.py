"""Runs a user's program in this process, as `python script.py` or `python -m module` would."""

from __future__ import annotations

import argparse
import builtins
import os
import runpy
import sys
from importlib.machinery import SourceFileLoader
from pathlib import Path
from types import ModuleType
from typing import NamedTuple

import adaptive_gnn as ag
from adaptive_gnn.tools.cli.errors import CommandError


def add_program(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("-m", action="store_true", dest="is_module", help="run a module, as python -m does")
    add("script", nargs=argparse.REMAINDER, help="the script or module, then its own arguments")


def read_program(arguments: list[str], is_module: bool = False) -> Program | None:
    """The script or module that the rest of a command line names, or None if that is empty."""
    argv = arguments[1:] if arguments[:1] == ["--"] and not is_module else arguments
    if not argv:
        return None
    if is_module:
        return Program(["-m", *argv[1:]], argv[0], None)
    path = os.path.join(os.getcwd(), argv[0])
    try:
        return Program(argv, path, Path(path).read_bytes())
    except OSError as error:
        hint = "; leave out the word python" if argv[0].startswith("python") else ""
        raise CommandError(f"cannot open {argv[0]!r}: {error.strerror}{hint}") from error


class Program(NamedTuple):
    """A script's path and source, or a module's name and None."""

    argv: list[str]
    name: str
    source: bytes | None

    def run(self) -> None:
        """Its `__main__` and `sys.argv` stay afterwards, for threads and exit handlers."""
        main = sys.modules["__main__"] = sys.modules["__mp_main__"] = ModuleType("__main__")
        vars(main).update(__builtins__=builtins)
        sys.argv = self.argv
        try:
            if self.source is None:
                _search_first(os.getcwd())
                # What the interpreter calls; `run_module` would take `__main__` away on return.
                runpy._run_module_as_main(self.name)  # type: ignore[attr-defined]
            else:
                _search_first(os.path.dirname(os.path.realpath(self.name)))
                loader = SourceFileLoader("__main__", self.name)
                vars(main).update(__file__=self.name, __loader__=loader, __cached__=None)
                exec(compile(self.source, self.name, "exec", dont_inherit=True), vars(main))
        except SystemExit:
            raise
        except BaseException as error:
            # The interpreter reports the error and picks the exit status; only our frame is cut.
            hook, frames = sys.excepthook, error.__traceback__ and error.__traceback__.tb_next
            sys.excepthook = lambda kind, value, _: hook(kind, value.with_traceback(frames), frames)
            raise


def _search_first(folder: str) -> None:
    """Put the program's folder on `sys.path` in the place of our own launcher's."""
    if sys.flags.isolated or getattr(sys.flags, "safe_path", False):
        return
    ours, sys.path[0] = sys.path[0], folder
    # In a checkout that was never installed, this is how the rest of the package is found.
    if Path(ours) == Path(ag.__file__).parent.parent and ours not in sys.path:
        sys.path.append(ours)
