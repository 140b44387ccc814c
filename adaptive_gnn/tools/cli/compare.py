"""`adaptive-gnn compare script.py`: whether the patch makes it faster, and leaves it the same."""

from __future__ import annotations

import argparse
import os
import shlex
import signal
import subprocess
import sys
import tempfile
from dataclasses import replace
from pathlib import Path

from adaptive_gnn.tables import printable
from adaptive_gnn.tools.cli.arguments import positive_float, positive_int
from adaptive_gnn.tools.cli.errors import CommandError, mistakes
from adaptive_gnn.tools.cli.program import add_program, read_program
from adaptive_gnn.tools.comparing import records
from adaptive_gnn.tools.comparing.files import as_html, as_json
from adaptive_gnn.tools.comparing.records import Order, Run
from adaptive_gnn.tools.comparing.summary import summarise
from adaptive_gnn.tools.comparing.text import as_text

_STEPS, _SECONDS = 300, 60
_LAST_LINES, _LAST_BYTES = 15, 2**14
_NO_STEPS = (
    "the script ended without calling a torch.nn.Module or backward() in its main thread, "
    "so there is nothing to compare; other threads and child processes are not watched"
)


def _steps(text: str) -> int | None:
    return None if text == "all" else positive_int(text)


def _seed(text: str) -> int:
    if not text.isdecimal() or int(text) >= 2**32:
        raise argparse.ArgumentTypeError(f"expected a whole number below 2**32, got {text!r}")
    return int(text)


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.set_defaults(execute=_execute)
    parser.usage = "%(prog)s [options] (script.py | -m module) [args ...]"
    add = parser.add_argument
    add("--json", type=Path, metavar="FILE", help="write every figure there")
    add("--html", type=Path, metavar="FILE", help="write a page with a chart there")
    steps = f"stop the script after so many steps; 'all' lets it end (default: {_STEPS})"
    add("--steps", type=_steps, default=_STEPS, metavar="N", help=steps)
    seconds = f"or once stock's steps have taken so long (default: {_SECONDS})"
    add("--seconds", type=positive_float, default=_SECONDS, metavar="S", help=seconds)
    add("--seed", type=_seed, default=0, metavar="N", help="for both runs (default: 0)")
    tolerance = "for outputs; gradients get ten times that (default: by the precision in use)"
    add("--tolerance", type=positive_float, metavar="T", help=tolerance)
    add("--show-output", action="store_true", help="pass the script's own output to stderr")
    add_program(parser)


def _execute(options: argparse.Namespace) -> int:
    program = read_program(options.script, options.is_module)
    if program is None:
        raise CommandError("name the script to compare: adaptive-gnn compare script.py [args ...]")
    _check_destinations([path for path in (options.json, options.html) if path], program.name)
    words = ["-m", program.name, *program.argv[1:]] if options.is_module else program.argv
    command = shlex.join(words)
    extent = f"for up to {options.steps} steps" if options.steps else "to its end"
    _say(f"Running {printable(command)} twice, stock and then patched, each time {extent}.")
    _say("Whatever it writes or sends, it does so twice.")
    with mistakes(OSError), tempfile.TemporaryDirectory(prefix="adaptive-gnn-") as folder:
        stock, patched = _run_both(options, Path(folder))
    if patched.failure:
        _show_last_output(patched, "the patched run")
        if len(patched.steps) <= 1 and stock.failure:
            raise CommandError(f"the script fails stock and patched: {printable(patched.failure)}")
    result = summarise(command, stock, patched, options.tolerance)
    try:
        for path, render in ((options.json, as_json), (options.html, as_html)):
            if path:
                with mistakes(OSError, path=str(path)):
                    path.write_text(render(result), "utf-8")
    finally:  # neither a full disk nor a closed pipe is to cost the other its result
        print(f"\n{as_text(result)}")
    return 1 if result.agrees is False else 2 if patched.failure else 0


def _say(text: str) -> None:
    print(text, file=sys.stderr, flush=True)


def _check_destinations(paths: list[Path], script: str) -> None:
    """Before the runs, which may take minutes."""
    places = [Path(script).resolve(), *(path.resolve() for path in paths)]
    if len(set(places)) < len(places):
        raise CommandError("the script, --json and --html must be different files")
    for path in paths:
        if path.is_dir():
            raise CommandError(f"cannot write {str(path)!r}: it is a folder")
        if not path.parent.is_dir():
            raise CommandError(f"cannot write {str(path)!r}: its folder does not exist")
        if not os.access(path if path.exists() else path.parent, os.W_OK):
            raise CommandError(f"cannot write {str(path)!r}: permission denied")


def _run_both(options: argparse.Namespace, folder: Path) -> tuple[Run, Run]:
    """The patched run takes as many steps as stock took."""
    seconds = options.seconds if options.steps else None
    order = Order(
        folder, True, options.script, options.is_module, options.seed, options.steps, seconds
    )
    stock = _run(order, options.show_output)
    if not stock.steps and not stock.failure:
        _show_last_output(stock, "the script")
        raise CommandError(_NO_STEPS)
    order = replace(order, is_stock=False)
    if stock.was_stopped:
        order = replace(order, steps=len(stock.steps), seconds=None)
    elif not stock.failure:
        order = replace(order, seconds=None, expected_steps=len(stock.steps))
    patched = _run(order, options.show_output)
    if not patched.steps and not patched.failure:
        raise CommandError(_NO_STEPS)
    return stock, patched


def _run(order: Order, shows_output: bool) -> Run:
    _say(f"  {order.side} ...")
    records.save(order.path("order"), order)
    command = [sys.executable, "-m", f"{__package__}.compared_run", str(order.path("order"))]
    # Both runs must go through sets of strings in one order, as `to_hetero` does.
    settings = {"PYTHONHASHSEED": str(order.seed), "PYTHONUNBUFFERED": "1"}
    with order.path("log").open("w+b") as log:
        output = 2 if shows_output else log
        status = subprocess.call(
            command,
            stdin=subprocess.DEVNULL,
            stdout=output,
            stderr=output,
            env=settings | os.environ,
        )
        log.seek(max(log.seek(0, os.SEEK_END) - _LAST_BYTES, 0))
        last_output = log.read().decode(errors="replace")
    if order.path("run").exists():
        run: Run = records.load(order.path("run"))
    else:
        run = Run(failure=_sudden_end(status))
    return replace(run, last_output=last_output)


def _sudden_end(status: int) -> str:
    if status >= 0:
        return f"the process ended at once, with exit status {status}"
    hint = ", which is how the system ends one when memory runs out" * (status == -signal.SIGKILL)
    return f"the process got signal {-status} ({signal.strsignal(-status)}){hint}"


def _show_last_output(run: Run, subject: str) -> None:
    if lines := run.last_output.splitlines()[-_LAST_LINES:]:
        _say(f"\nThe last output of {subject}:")
        _say("\n".join(f"  {printable(line)}" for line in lines))
