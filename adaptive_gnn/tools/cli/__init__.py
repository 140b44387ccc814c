"""The `adaptive-gnn` command. A subcommand adds its arguments, and the `execute` to call."""

from __future__ import annotations

import argparse
import sys
from collections.abc import Sequence

from adaptive_gnn.tools.cli import bench, compare, demo, doctor, run, stores, tune
from adaptive_gnn.tools.cli.errors import CommandError
from adaptive_gnn.tools.cli.installation import version_of

_COMMANDS = {
    "demo": (demo.add_arguments, "train stock PyG or DGL models with and without the patch"),
    "run": (run.add_arguments, "run a Python script with the patch on, without editing it"),
    "compare": (
        compare.add_arguments,
        "run a script stock and patched: is it faster, and the same?",
    ),
    "doctor": (doctor.add_arguments, "check the installation and say how to fix what is missing"),
    "bench": (bench.add_arguments, "time training and inference steps with and without the patch"),
    "tune": (tune.add_arguments, "time schedules on this GPU, and train the model that picks them"),
    "convert": (stores.add_convert, "turn a graph's files into a store, to train on from disk"),
    "inspect": (stores.add_inspect, "say what a store holds"),
    "verify": (stores.add_verify, "read a whole store and check it"),
}


def main(argv: Sequence[str] | None = None) -> int:
    parser = argparse.ArgumentParser(
        prog="adaptive-gnn",
        description="Make existing graph neural networks train faster.",
        allow_abbrev=False,
    )
    parser.add_argument("--version", action="version", version=version_of("adaptive-gnn") or "?")
    commands = parser.add_subparsers(dest="command", metavar="COMMAND")
    for name, (declare, summary) in _COMMANDS.items():
        declare(commands.add_parser(name, help=summary, description=summary, allow_abbrev=False))
    options = parser.parse_args(argv)
    if options.command is None:
        parser.print_help(sys.stderr)
        return 2
    try:
        return options.execute(options)
    except CommandError as error:
        print(f"adaptive-gnn {options.command}: error: {error}", file=sys.stderr)
        return 2
    except KeyboardInterrupt:
        if options.command == "run":
            raise
        return 130
