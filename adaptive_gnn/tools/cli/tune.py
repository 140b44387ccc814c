"""`adaptive-gnn tune`: fits the selector to this GPU, and perhaps to one script."""

from __future__ import annotations

import argparse
import importlib
import importlib.util
import sys
import tempfile
import time
from pathlib import Path

import torch
from tqdm import tqdm

import adaptive_gnn as ag
from adaptive_gnn.device import availability, devices
from adaptive_gnn.planning.selector import locations
from adaptive_gnn.planning.selector.break_even import BreakEven
from adaptive_gnn.planning.selector.choice import for_gpu
from adaptive_gnn.planning.selector.problem import KINDS
from adaptive_gnn.tables import format_table
from adaptive_gnn.tools.cli import arguments, installation
from adaptive_gnn.tools.cli.errors import CommandError, mistakes
from adaptive_gnn.tools.cli.program import Program, read_program
from adaptive_gnn.tools.datasets import DatasetError
from adaptive_gnn.tools.tuning import corpus, stock
from adaptive_gnn.tools.tuning.case import Case
from adaptive_gnn.tools.tuning.laboratory import Laboratory
from adaptive_gnn.tools.tuning.recording import OWN_FAMILY, recording
from adaptive_gnn.tools.tuning.stopwatch import Stopwatch
from adaptive_gnn.tools.tuning.tune import Outcome, Tuner
from cupy_kernels import disk_cache

_STOCK_SHARE = 0.15
_TITLES = (
    "aggregation",
    "aggregation, new graph",
    "layer, new graph",
    "value per edge",
    "dot product per edge",
)


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.set_defaults(execute=_execute)
    parser.usage = "%(prog)s [--seconds N] [--device DEVICE] [--reset] [script.py [args ...]]"
    add = parser.add_argument
    add("--seconds", type=arguments.positive_float, default=300, metavar="N", help="default: 300")
    add("--device", type=arguments.device, default="auto", help="cuda or cuda:N")
    add("--reset", action="store_true", help="delete this GPU's tuned model and timings, and stop")
    add("script", nargs=argparse.REMAINDER, help="run this first, and tune for its operators too")


def _execute(options: argparse.Namespace) -> int:
    script, device = read_program(options.script), options.device
    if script and options.reset:
        raise CommandError("--reset takes no script")
    if device.type != devices.KERNEL_DEVICE:
        raise CommandError("tuning needs an NVIDIA GPU; the CPU back end has no schedules")
    gpu = devices.describe(device.index)
    model = locations.tuned_model(gpu)
    try:
        if options.reset:
            model.unlink(missing_ok=True)
            locations.tuned_timings(gpu).unlink(missing_ok=True)
            print(f"Nothing is tuned for {gpu.name} now.")
            return 0
        model.parent.mkdir(parents=True, exist_ok=True)
        tempfile.TemporaryFile(dir=model.parent).close()
    except OSError as error:
        hint = "set ADAPTIVE_GNN_CACHE to a folder of yours"
        raise CommandError(f"cannot write to {model.parent}: {error.strerror}; {hint}") from error

    _check_requirements(device)
    with mistakes(DatasetError):
        real = corpus.real()
    own = _operators_of(script, device) if script else []
    try:
        outcome, sizes = _tune(Laboratory(Stopwatch(device)), options.seconds, own, real)
    except OSError as error:
        raise CommandError(f"{error}. The timings so far are kept") from error
    return _summarise(outcome, len(own), sizes, model)


def _check_requirements(device: torch.device) -> None:
    if missing := availability.obstacle(device):
        raise CommandError(f"{missing}; run {installation.cupy_fix()}")
    try:
        importlib.import_module("lightgbm")
    except (ImportError, OSError) as error:
        fix = installation.pip("install", "lightgbm")
        hint = f"run {fix}; on Linux it also needs the system's libgomp"
        raise CommandError(f"LightGBM does not import ({error}); {hint}") from error


def _operators_of(script: Program, device: torch.device) -> list[Case]:
    with ag.patch(), recording(device) as cases:
        try:
            script.run()
        except SystemExit as exit:
            if exit.code not in (None, 0):
                raise
    torch.use_deterministic_algorithms(False)
    if not cases:
        raise CommandError(
            f"no operator of {script.argv[0]} reached the selector on {device}. Small inputs, "
            "deterministic mode and child processes do not; see `adaptive-gnn run --report`"
        )
    return cases


def _tune(
    laboratory: Laboratory, seconds: float, own: list[Case], real: list[corpus.Recipe]
) -> tuple[Outcome, BreakEven]:
    began, layout = time.monotonic(), "{desc:<18} {percentage:3.0f}%|{bar}| {elapsed}"
    with tqdm(total=seconds, bar_format=layout) as bar, tempfile.TemporaryDirectory() as folder:

        def progress(stage: str) -> None:
            bar.set_description_str(stage, refresh=stage != bar.desc)
            bar.update(min(time.monotonic() - began, seconds) - bar.n)

        selector = for_gpu(laboratory.gpu)
        sizes = selector.break_even
        if importlib.util.find_spec("torch_geometric"):
            progress("against stock")
            steps = importlib.import_module("adaptive_gnn_pyg.probes").make_steps
            deadline = began + _STOCK_SHARE * seconds
            with ag.patch():
                sizes = stock.measure_break_even(steps, selector, laboratory.stopwatch, deadline)
        left = max(began + seconds - time.monotonic(), seconds / 2)
        with disk_cache.kernels_in(Path(folder)):
            outcome = Tuner(laboratory, left, progress).run(own, real, sizes)
        bar.update(seconds - bar.n)
    return outcome, sizes


def _summarise(outcome: Outcome, num_own: int, sizes: BreakEven, model: Path) -> int:
    measured, timed = outcome.measured, sum(len(m.seconds) for m in outcome.measured)
    print(f"Timed {timed:,} schedules in {len(measured):,} cases; {outcome.total:,} are stored.")
    if outcome.skipped_lines:
        print(f"Skipped {outcome.skipped_lines} damaged lines among the stored timings.")
    if num_own:
        done = sum(m.family == OWN_FAMILY for m in measured)
        print(f"Searched {done} of the script's {num_own} operators for their fastest schedule.")
    rows = []
    for kind, title in zip(KINDS, _TITLES, strict=True):
        check = outcome.checks.get(kind)
        verdict = "new model" if check and check.passed else "unchanged"
        gain = f"{1 / check.ratio:.2f}x" if check else "-"
        cases = str(check.cases if check else 0)
        rows.append({"Operators": title, "Fresh cases": cases, "Speed-up": gain, "Now": verdict})
    print(f"\n{format_table(rows)}\n")
    if not all(row["Now"] == "new model" for row in rows):
        print("A new model is taken only where it was seen to win. Running again adds timings.")
    print(
        f"Kernels take a new graph from {sizes.new_edges:,} edges or {sizes.new_work:,} edges x "
        f"features, and a familiar one from {sizes.familiar_edges:,} or {sizes.familiar_work:,}."
    )
    print(f"Stored in {model}")
    wrong = [f"{m.subject} on {m.graph}: {schedule}" for m in measured for schedule in m.wrong]
    if wrong:
        print(f"{len(wrong)} results failed their check; please report:", file=sys.stderr)
        print(*wrong[:10], sep="\n", file=sys.stderr)
    return 1 if wrong else 0
