"""`adaptive-gnn run script.py`: what `python script.py` does, with the patch on."""

from __future__ import annotations

import argparse
import shutil
import sys
import tempfile
from multiprocessing.util import Finalize
from pathlib import Path

import adaptive_gnn as ag
from adaptive_gnn.tools.cli.child_processes import add_up, patch_children
from adaptive_gnn.tools.cli.errors import CommandError
from adaptive_gnn.tools.cli.program import add_program, read_program


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.set_defaults(execute=_execute)
    parser.usage = "%(prog)s [--report] [--details] [--strict] (script.py | -m module) [args ...]"
    add = parser.add_argument
    add("--report", action="store_true", help="at exit, print what was accelerated to stderr")
    add("--details", action="store_true", help="as --report, with formulas and schedules")
    add("--strict", action="store_true", help="raise an error where a call would run as stock")
    add_program(parser)


def _execute(options: argparse.Namespace) -> int:
    program = read_program(options.script, options.is_module)
    if program is None:
        raise CommandError("name the script to run: adaptive-gnn run script.py [args ...]")
    ag.patch(strict=options.strict)
    reports = options.report or options.details
    counts = Path(tempfile.mkdtemp(prefix="adaptive-gnn-")) if reports else None
    patch_children(strict=options.strict, counts=counts)
    if counts:
        # Run at exit once multiprocessing has waited for its children, and in this process alone.
        Finalize(None, _print_report, (counts, options.details), exitpriority=-1)
    program.run()
    return 0


def _print_report(counts: Path, details: bool) -> None:
    children = add_up(counts)
    shutil.rmtree(counts, ignore_errors=True)
    print(ag.report(details=details), file=sys.stderr)
    if children:
        print(f"\nChild processes counted too: {children}", file=sys.stderr)
