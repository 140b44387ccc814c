"""``torch_scatter``'s functions under the patch, against the real package where that imports.

``python -m benchmarks.scatters --device cuda`` prints a JSON record for each case.
"""

from __future__ import annotations

import argparse
import json
from collections.abc import Callable
from functools import partial
from importlib import import_module
from typing import Any

import torch
from torch import Tensor

import adaptive_gnn as ag
from adaptive_gnn.tools.cli import arguments
from adaptive_gnn.tools.datasets import load_graph
from adaptive_gnn.tools.workloads.comparison import STEPS_TO_SETTLE
from benchmarks import environment
from benchmarks.suites.operators import throughput

_SECONDS = 1.0


def _cases(index: Tensor, nodes: int, width: int) -> dict[str, Callable[[Any], Tensor]]:
    src = torch.randn(len(index), width, device=index.device)
    offsets = torch.searchsorted(index.sort().values, torch.arange(nodes + 1, device=index.device))
    return {
        "scatter sum": lambda side: side.scatter(src, index, 0, dim_size=nodes),
        "scatter max": lambda side: side.scatter(src, index, 0, dim_size=nodes, reduce="max"),
        "segment_csr": lambda side: side.segment_csr(src, offsets),
    }


def main(argv: list[str] | None = None) -> None:
    parser = argparse.ArgumentParser(prog="python -m benchmarks.scatters", description=__doc__)
    parser.add_argument("--device", type=arguments.device, default="auto")
    parser.add_argument("--graph", default="artist")
    parser.add_argument("--width", type=int, default=128)
    options = parser.parse_args(argv)
    device, real = options.device, None
    try:
        real = import_module("torch_scatter")
    except (ImportError, OSError):
        print(json.dumps({"torch_scatter": "it does not import, so only ours is timed"}))
    environment.prepare(device)
    print(json.dumps({**environment.describe(device), "commit": environment.current_commit()}))
    graph = load_graph(options.graph).to(device)
    for name, call in _cases(graph.edge_index[1], graph.num_nodes, options.width).items():
        record: dict[str, Any] = {"case": name, "graph": options.graph, "width": options.width}
        with ag.patch():
            ours = partial(call, import_module("torch_scatter"))
            for _ in range(STEPS_TO_SETTLE):
                ours()
            out, before = ours(), ag.report().accelerated
            record["ours_ms"] = round(throughput(ours, device, _SECONDS).ms, 3)
            record["is_ours"] = ag.report().accelerated > before
        if real:
            torch.testing.assert_close(out, call(real), rtol=1e-3, atol=1e-3)
            timing = throughput(partial(call, real), device, _SECONDS)
            record["torch_scatter_ms"] = round(timing.ms, 3)
        print(json.dumps(record), flush=True)


if __name__ == "__main__":
    main()
