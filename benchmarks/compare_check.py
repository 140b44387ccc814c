"""Holds `adaptive-gnn compare` to the `models` and `loops` suites, and to a planted wrong kernel.

python -m benchmarks.compare_check FOLDER [NAME ...] [--jobs N]
"""

from __future__ import annotations

import argparse
import json
import os
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from itertools import islice
from pathlib import Path

import torch

import adaptive_gnn as ag
from adaptive_gnn.tables import format_table
from adaptive_gnn.tools.cli.arguments import device, positive_float, positive_int
from benchmarks import results
from benchmarks.case import Record, Workbench
from benchmarks.loops import LOOPS
from benchmarks.models import MODELS

_ALLOWED = 0.15
_PLANTED, _PLANTED_IN = "wrong-kernel", "cgconv"
_NAMES = (*MODELS, *LOOPS, _PLANTED)
_STEPS = {"models": 50, "loops": 220}
_ROOT = Path(__file__).parents[1]

_HEAD = """\
import atexit
import fcntl
import itertools

import torch
import torch._dynamo
import torch_geometric

import benchmarks.{suite}.{module}

torch.backends.cuda.matmul.allow_tf32 = True
device = torch.device({device!r})
torch.zeros(1, device=device)

# Several of these scripts may import at once, but they take turns on the device.
turn = open({lock!r}, "w")
fcntl.flock(turn, fcntl.LOCK_EX)
atexit.register(turn.close)

"""
_PLANT = """\
from benchmarks import wrong_kernel

wrong_kernel.plant()
"""
_MODEL = """\
model, inputs, criterion = benchmarks.models.build({name!r}, {scale}, device)
for epoch in itertools.count():
    model.zero_grad()
    loss = criterion(model(*inputs))
    loss.backward()
    print(epoch, loss.item())
"""
_LOOP = """\
from benchmarks.case import Workbench

kind = benchmarks.loops.LOOPS[{name!r}]
batches, train = kind.on(Workbench.open(kind.graph, device, {scale}).graph, kind.width)
{prepared}for epoch in itertools.count():
    print(epoch, sum(train(*batch) for batch in batches()))
"""
_PREPARED = """\
prepared = torch.load({path!r}, weights_only=False)
batches = lambda: prepared
"""


def _parse(argv: list[str] | None) -> argparse.Namespace:
    parser = argparse.ArgumentParser(prog="python -m benchmarks.compare_check", description=__doc__)
    add = parser.add_argument
    add("folder", type=Path, help="for the scripts and results; a results.jsonl there is reused")
    add("names", nargs="*", metavar="NAME", help=f"only these of: {', '.join(_NAMES)}")
    add("--jobs", type=positive_int, default=1, help="comparisons at a time (default: 1)")
    add("--device", type=device, default="auto", help="cpu, cuda or cuda:N (default: any GPU)")
    add("--scale", type=positive_float, default=1.0, help="shrinks the synthetic graphs")
    options = parser.parse_intermixed_args(argv)
    if unknown := [name for name in options.names if name not in _NAMES]:
        parser.error(f"unknown workload {unknown[0]!r}; expected some of {', '.join(_NAMES)}")
    options.folder, options.names = options.folder.resolve(), options.names or _NAMES
    return options


def _suite(name: str) -> str:
    return "loops" if name in LOOPS else "models"


def _save_typed_batches(path: Path, options: argparse.Namespace) -> None:
    """Stock PyG has no sampler, and under `compare` a script cannot borrow the patch for one."""
    from benchmarks.loops.typed import BATCHES

    kind = LOOPS["typed-loader"]
    with ag.patch():
        loop = kind.on(Workbench.open(kind.graph, options.device, options.scale).graph, kind.width)
        torch.save(list(islice(loop.epoch(), BATCHES)), path)


def write_script(name: str, options: argparse.Namespace) -> Path:
    subject, folder = _PLANTED_IN if name == _PLANTED else name, options.folder
    module = (LOOPS.get(subject) or MODELS[subject]).builder.partition(".")[0]
    place = {"device": str(options.device), "lock": str(folder / "device.lock")}
    text = _HEAD.format(suite=_suite(name), module=module, **place) + _PLANT * (name == _PLANTED)
    prepared = ""
    if name == "typed":
        _save_typed_batches(folder / "typed.pt", options)
        subject, prepared = "typed-loader", _PREPARED.format(path=str(folder / "typed.pt"))
    body = _LOOP if name in LOOPS else _MODEL
    path = folder / f"train_{name.replace('-', '_')}.py"
    path.write_text(text + body.format(name=subject, scale=options.scale, prepared=prepared))
    return path


def _python(log: Path, *arguments: object) -> int:
    paths = [str(_ROOT), str(_ROOT / "integrations"), os.environ.get("PYTHONPATH")]
    settings = os.environ | {"PYTHONPATH": os.pathsep.join(filter(None, paths))}
    with log.open("w") as output:
        command = [sys.executable, "-m", *map(str, arguments)]
        return subprocess.call(command, stdout=output, stderr=output, env=settings)


def _measure_directly(options: argparse.Namespace) -> dict[str, Record]:
    """By the suites themselves, in one process with the device to itself."""
    path = options.folder / "results.jsonl"
    if names := [name for name in options.names if name != _PLANTED]:
        suites = dict.fromkeys(map(_suite, names))
        choices = ["--models", *names, "--device", options.device, "--scale", options.scale]
        _python(options.folder / "suites.txt", "benchmarks.run", *suites, "--out", path, *choices)
    found = results.read(path) if path.exists() else []
    return {record["subject"]: record for record in found if record["suite"] in _STEPS}


def _compare(script: Path, name: str) -> Record | None:
    answer, steps = script.with_suffix(".json"), _STEPS[_suite(name)]
    answer.unlink(missing_ok=True)
    files = ["--json", answer, "--html", script.with_suffix(".html")]
    _python(script.with_suffix(".txt"), "adaptive_gnn", "compare", "--steps", steps, *files, script)
    return json.loads(answer.read_text()) if answer.exists() else None


def _direct_times(record: Record) -> tuple[float | None, float | None]:
    sides = record.get("loop") or record.get("train") or {}
    stock, patched = (
        sides.get(side, {}).get("time", {}).get("ms") for side in ("stock", "patched")
    )
    return stock, patched


def judged(name: str, direct: Record, found: Record | None) -> dict[str, str]:
    """A loop that stock cannot run is held to its patched time."""
    if found is None:
        return {"Workload": name, "Verdict": "FAIL: no result"}
    stock, patched = _direct_times(direct)
    times = [found[side]["step_ms"] for side in ("stock", "patched")]
    speedup = stock and patched and direct.get("train", {}).get("speedup", stock / patched)
    pair = (found["speedup"], speedup) if stock else (times[1], patched)
    off = pair[0] / pair[1] - 1 if all(pair) else None
    first = found["agreement"]["first_difference"]
    if name == _PLANTED:
        verdict = f"ok: flagged at {first['module']}" if first else "FAIL: not flagged"
    elif found["agrees"] is False:
        verdict = "FAIL: results differ"
    elif off is None:
        verdict = "FAIL: not measured"
    else:
        verdict = "ok" if abs(off) <= _ALLOWED else "FAIL"
    return {
        "Workload": name,
        "Verdict": verdict,
        "compare": f"{found['speedup']:.2f}x" if found["speedup"] else "",
        "Suite": f"{speedup:.2f}x" if speedup else "",
        "Off by": "" if off is None else f"{off:+.0%}",
        "compare, ms": " / ".join(f"{ms:.2f}" if ms else "-" for ms in times),
        "Suite, ms": " / ".join(f"{ms:.2f}" if ms else "-" for ms in (stock, patched)),
        "Agrees": {True: "yes", False: "no", None: "not compared"}[found["agrees"]],
    }


def _check(direct: dict[str, Record], script: Path, name: str) -> dict[str, str]:
    row = judged(name, direct.get(name, {}), _compare(script, name))
    print("  ".join(filter(None, row.values())), file=sys.stderr, flush=True)
    return row


def main(argv: list[str] | None = None) -> int:
    options = _parse(argv)
    options.folder.mkdir(parents=True, exist_ok=True)
    scripts = [write_script(name, options) for name in options.names]
    direct = _measure_directly(options)
    with ThreadPoolExecutor(options.jobs) as pool:
        rows = list(pool.map(partial(_check, direct), scripts, options.names))
    print(format_table(rows, left=2))
    print(f"\nEach script, with its table, JSON and page, is in {options.folder}")
    return int(any(row["Verdict"].startswith("FAIL") for row in rows))


if __name__ == "__main__":
    sys.exit(main())
