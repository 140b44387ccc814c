"""`adaptive-gnn demo`: the same stock models, trained with and without the patch."""

from __future__ import annotations

import argparse
import contextlib
from collections.abc import Callable
from typing import Any

import torch
from tqdm import tqdm

import adaptive_gnn as ag
from adaptive_gnn.tables import format_table
from adaptive_gnn.tools.cli import workload
from adaptive_gnn.tools.cli.arguments import positive_int
from adaptive_gnn.tools.datasets import GraphData

_MODELS = ("gcn", "sage-mean", "gat")
_SIDES: dict[str, Callable] = {"stock": contextlib.nullcontext, "patched": ag.patch}


def add_arguments(parser: argparse.ArgumentParser) -> None:
    workload.add_arguments(parser)
    parser.add_argument("--width", type=positive_int, default=64, help="hidden width (default: 64)")
    parser.add_argument(
        "--epochs", type=positive_int, help="default: 100 where stock runs on a GPU, else 15"
    )


def execute(options: argparse.Namespace) -> int:
    models = options.models or _MODELS
    workloads = workload.load_workloads(options.framework)
    stock_device = workloads.FRAMEWORK.stock_device(options.device)
    epochs = options.epochs or (100 if stock_device.type == "cuda" else 15)
    workload.check_models(models, [options.width])
    graph = workload.open_graph(workloads, options.graph, options.device)
    workload.prepare(workloads, options.device, models)
    print(workload.describe(graph))
    if graph.y is None or graph.test_mask is None:
        print("It has no labelled test nodes, so there is no accuracy to report.")
    if graph.x is None:
        print("It has no features, so random ones are used.")
    print(f"Two layers of width {options.width}, {epochs} epochs, the same seed.\n", flush=True)

    ag.reset_report()
    rows, graphs = [], {"stock": graph.to(stock_device), "patched": graph}
    for model in models:
        fits = {
            side: _train(workloads.fit, model, side, graphs[side], options.width, epochs)
            for side in _SIDES
        }
        rows += [_row(model, side, fit, fits["stock"]) for side, fit in fits.items()]
    print(format_table(rows))
    print("\nThe total includes the first step, which compiles kernels and sorts the edges.")
    print(f"\nWhat the patch did:\n{ag.report()}")
    print("\nTry it on your own code: adaptive-gnn run --report train.py")
    return 0


def _train(fit: Callable, model: str, side: str, graph: GraphData, width: int, epochs: int) -> Any:
    """A `Fit`, or None if the GPU's memory ran out."""
    progress = tqdm(total=epochs, desc=f"{model}, {side}", unit="epoch", leave=False)
    with _SIDES[side](), progress, contextlib.suppress(torch.cuda.OutOfMemoryError):
        return fit(model, graph, epochs=epochs, width=width, after_epoch=progress.update)
    return None


def _row(model: str, side: str, fit: Any, stock: Any) -> dict[str, str]:
    compared = fit and stock and fit is not stock
    return {
        "Model": f"{model}, {side}",
        "Total": f"{fit.seconds:.2f} s" if fit else "out of memory",
        "Step": f"{fit.step_ms:.1f} ms" if fit else "",
        "Step speed-up": f"{stock.step_ms / fit.step_ms:.1f}x" if compared else "",
        "Peak memory": workload.mebibytes(fit and fit.peak_bytes),
        "Test accuracy": f"{fit.accuracy:.1%}" if fit and fit.accuracy is not None else "",
    }
