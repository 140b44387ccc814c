"""`adaptive-gnn run script.py`: what `python script.py` does, with the patch on."""

from __future__ import annotations

import argparse
import atexit
import os
import sys

import adaptive_gnn as ag
from adaptive_gnn.cli.child_processes import patch_spawned_children
from adaptive_gnn.cli.errors import CommandError
from adaptive_gnn.cli.script import read_script


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.usage = "%(prog)s [--report] [--strict] script.py [args ...]"
    add = parser.add_argument
    add("--report", action="store_true", help="at exit, print what was accelerated to stderr")
    add("--strict", action="store_true", help="raise an error where a call would run as stock")
    add("script", nargs=argparse.REMAINDER, help="the script, then its own arguments")


def execute(options: argparse.Namespace) -> int:
    script = read_script(options.script)
    if script is None:
        raise CommandError("name the script to run: adaptive-gnn run script.py [args ...]")
    ag.patch(strict=options.strict)
    patch_spawned_children(strict=options.strict)
    if options.report:
        atexit.register(_print_report, os.getpid())
    script.run()
    return 0


def _print_report(pid: int) -> None:
    if os.getpid() == pid:
        print(ag.report(), file=sys.stderr)
