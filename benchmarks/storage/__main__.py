"""``python -m benchmarks.storage FOLDER --out FILE [STEP ...]``; see benchmarks/README.md."""

from __future__ import annotations

import argparse
import json
import shutil
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ProcessPoolExecutor
from functools import partial
from multiprocessing import get_context
from pathlib import Path

import adaptive_gnn as ag
from adaptive_gnn.storage.sizes import parse_size
from adaptive_gnn.tools.cli.arguments import device, positive_float
from benchmarks.storage import report, steps
from benchmarks.storage.dataset import Dataset

_ON_HOST: dict[str, Callable[[steps.Setting], dict]] = {
    "convert": steps.convert,
    "loader": steps.loader,
    **{name: partial(steps.peer, name=name) for name in ("direct_rows", "memmap")},
    "with all parts": steps.loader,
    **{
        f"without {part}": partial(steps.loader, without=(part,))
        for part in ("blocks", "hyperbatch", "cache")
    },
    "convert without layout": partial(steps.convert, reorder=False),
    "without layout": steps.loader,
}
_STEPS = {name.replace(" ", "-"): name for name in ("generate", *_ON_HOST, "epochs")}


def _run(step: str, setting: steps.Setting) -> Iterator[dict]:
    if step == "epochs":
        from benchmarks.storage import training

        yield from training.epochs(setting)
        return
    if step.startswith("convert"):
        shutil.rmtree(setting.store, ignore_errors=True)  # two would need 20 GB more
    elif step not in ("direct_rows", "memmap"):
        is_reordered = ag.storage.open(setting.store).describe()["notes"]["reorder"]
        if is_reordered == (step == "without layout"):
            raise ValueError(f"the step {step!r} needs the store of the other conversion")
    setting.make_cold()
    with ProcessPoolExecutor(1, get_context("spawn")) as process:
        yield {"step": step, **process.submit(_ON_HOST[step], setting).result()}


def _parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(prog="python -m benchmarks.storage")
    add = parser.add_argument
    add("folder", type=Path, help="on the disk to measure; the full size needs 65 GB")
    add("--out", type=Path, required=True, metavar="FILE", help="results are appended to it")
    add("--steps", nargs="*", choices=_STEPS, default=list(_STEPS)[:-1], help="none only prints")
    add("--scale", type=positive_float, default=1.0, help="of the graph; 1 is 20 GB")
    add("--budget", help="of memory (default: a fifth of the graph)")
    add("--seconds", type=positive_float, default=60, help="for a step without hyperbatches")
    add("--device", type=device, default="auto", help="for generating and training")
    add("--commit", metavar="SHA", help="the commit to record (default: ask git)")
    return parser


def main(arguments: Sequence[str] | None = None) -> None:
    from benchmarks import environment, results  # which the new processes need not import

    options = _parser().parse_args(arguments)
    data = Dataset(options.folder, options.scale)
    for step in map(_STEPS.__getitem__, options.steps):
        if step == "generate":
            data.generate(options.device)
            continue
        if len(data.mapped("labels")) != data.num_nodes:
            raise ValueError(f"{data.folder} was generated at another --scale")
        budget = parse_size(options.budget, "--budget") if options.budget else data.nbytes // 5
        header: dict = {"scale": data.scale, "input_bytes": data.nbytes, "budget": budget}
        header |= environment.describe(options.device)
        header["commit"] = options.commit or environment.current_commit()
        for record in _run(step, steps.Setting(data, budget, options.seconds, options.device)):
            results.append(options.out, record | header)
            print(json.dumps(record), flush=True)
    if options.out.exists():
        print(report.tables(list(map(json.loads, options.out.read_text().splitlines()))))


if __name__ == "__main__":
    main()
