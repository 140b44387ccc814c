"""Time the typed temporal loader alone under this checkout and an earlier one, in turn."""

from __future__ import annotations

import argparse
import os
import subprocess
import sys
from collections.abc import Sequence
from contextlib import ExitStack
from pathlib import Path
from statistics import median
from tempfile import TemporaryDirectory
from typing import Any

import torch

from adaptive_gnn.tools.cli.arguments import device, positive_float
from benchmarks.case import Workbench
from benchmarks.loops import LOOPS, typed

_ROUNDS = 5
_WORKER = f"""
import sys, time, torch, adaptive_gnn
from torch_geometric.loader import NeighborLoader

adaptive_gnn.patch()
data = torch.load(sys.argv[1], weights_only=False)
loader = NeighborLoader(
    data, {typed.FANOUTS}, "table0", time_attr="time", batch_size={typed.BATCH_SIZE}, shuffle=True
)
for _ in sys.stdin:
    start = time.perf_counter()
    for batch in loader:
        pass
    batch["table0"].x.sum().item()
    print(1e3 * (time.perf_counter() - start) / len(loader), flush=True)
"""
"""It times an epoch for each line that it reads, and needs only what every release has."""


def _start(checkout: Path, data: Path) -> subprocess.Popen[str]:
    path = [checkout, checkout / "integrations", *filter(None, [os.environ.get("PYTHONPATH")])]
    return subprocess.Popen(
        [sys.executable, "-c", _WORKER, data],
        cwd=checkout,
        env=os.environ | {"PYTHONPATH": os.pathsep.join(map(str, path))},
        stdin=subprocess.PIPE,
        stdout=subprocess.PIPE,
        text=True,
    )


def _epoch(worker: Any) -> float:
    print(file=worker.stdin, flush=True)
    return float(worker.stdout.readline())


def main(argv: Sequence[str] | None = None) -> None:
    add = (parser := argparse.ArgumentParser(description=__doc__)).add_argument
    add("earlier", type=Path, help="the root of the other checkout")
    add("--device", type=device, default="auto")
    add("--scale", type=positive_float, default=1.0, help="shrinks the graph")
    options, kind = parser.parse_args(argv), LOOPS["typed-loader"]
    graph = Workbench.open(kind.graph, options.device, options.scale).graph
    with TemporaryDirectory() as folder, ExitStack() as stack:
        torch.save(typed.database(graph, kind.width), data := Path(folder, "data.pt"))
        checkouts = options.earlier.resolve(), Path(__file__).resolve().parents[1]
        workers = [stack.enter_context(_start(checkout, data)) for checkout in checkouts]
        _, *rounds = [[*map(_epoch, workers)] for _ in range(1 + _ROUNDS)]
    earlier, present = map(median, zip(*rounds, strict=True))
    print(
        f"ms a batch: earlier {earlier:.2f}, present {present:.2f}; {earlier / present:.2f} times"
    )


if __name__ == "__main__":
    main()
