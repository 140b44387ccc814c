"""``torch_scatter``'s functions under the patch, against the real package where that imports.

``python -m benchmarks.scatters --device cuda`` prints a JSON record for each case.
"""

from __future__ import annotations

import argparse
import json
import statistics
from collections.abc import Callable
from functools import partial
from importlib import import_module
from typing import Any

import torch
from torch import Tensor

import adaptive_gnn as ag
from adaptive_gnn.tools.datasets import load_graph
from benchmarks import environment
from benchmarks.search import milliseconds


def _cases(index: Tensor, nodes: int, width: int) -> dict[str, Callable[[Any], Tensor]]:
    src = torch.randn(len(index), width, device=index.device)
    offsets = torch.searchsorted(index.sort().values, torch.arange(nodes + 1, device=index.device))
    return {
        "scatter sum": lambda side: side.scatter(src, index, 0, dim_size=nodes),
        "scatter max": lambda side: side.scatter(src, index, 0, dim_size=nodes, reduce="max"),
        "segment_csr": lambda side: side.segment_csr(src, offsets),
    }


def main(arguments: list[str] | None = None) -> None:
    parser = argparse.ArgumentParser(prog="python -m benchmarks.scatters", description=__doc__)
    parser.add_argument("--device", type=torch.device, default="cuda:0")
    parser.add_argument("--graph", default="artist")
    parser.add_argument("--width", type=int, default=128)
    options = parser.parse_args(arguments)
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
            out, before = ours(), ag.report().accelerated
            record["ours_ms"] = round(statistics.median(milliseconds(ours, device)), 3)
            record["is_ours"] = ag.report().accelerated > before
        if real:
            torch.testing.assert_close(out, call(real), rtol=1e-3, atol=1e-3)
            times = milliseconds(partial(call, real), device)
            record["torch_scatter_ms"] = round(statistics.median(times), 3)
        print(json.dumps(record), flush=True)


if __name__ == "__main__":
    main()
