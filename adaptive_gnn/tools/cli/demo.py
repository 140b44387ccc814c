"""`adaptive-gnn demo`: the same stock models, trained with and without the patch."""

from __future__ import annotations

import argparse
import contextlib
from collections.abc import Callable

import torch
from tqdm import tqdm

import adaptive_gnn as ag
from adaptive_gnn.tables import format_table
from adaptive_gnn.tools.cli import workload
from adaptive_gnn.tools.cli.arguments import positive_int
from adaptive_gnn.tools.datasets import GraphData
from adaptive_gnn.tools.workloads.framework import Framework
from adaptive_gnn.tools.workloads.training import Fit, fit

_MODELS = ("gcn", "sage-mean", "gat")
_SIDES: dict[str, Callable] = {"stock": contextlib.nullcontext, "patched": ag.patch}


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.set_defaults(execute=_execute)
    workload.add_arguments(parser)
    parser.add_argument("--width", type=positive_int, default=64, help="hidden width (default: 64)")
    parser.add_argument(
        "--epochs", type=positive_int, help="default: 100 where stock runs on a GPU, else 15"
    )


def _execute(options: argparse.Namespace) -> int:
    models = options.models or _MODELS
    framework, graph = workload.set_up(options, models, [options.width])
    stock_device = framework.stock_device(options.device)
    epochs = options.epochs or (100 if stock_device.type == "cuda" else 15)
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
            side: _train(framework, model, side, graphs[side], options.width, epochs)
            for side in _SIDES
        }
        rows += [_row(model, side, fits[side], fits["stock"]) for side in _SIDES]
    print(format_table(rows))
    print("\nThe total includes the first step, which compiles kernels and sorts the edges.")
    print(f"\nWhat the patch did:\n{ag.report()}")
    print("\nTry it on your own code: adaptive-gnn run --report train.py")
    return 0


def _train(
    framework: Framework, model: str, side: str, graph: GraphData, width: int, epochs: int
) -> Fit | None:
    """One side's training, or None if the GPU's memory ran out."""
    progress = tqdm(total=epochs, desc=f"{model}, {side}", unit="epoch", leave=False)
    with _SIDES[side](), progress, contextlib.suppress(torch.cuda.OutOfMemoryError):
        return fit(framework, model, graph, epochs=epochs, width=width, after_epoch=progress.update)
    return None


def _row(model: str, side: str, result: Fit | None, stock: Fit | None) -> dict[str, str]:
    if result is None:
        return {"Model": f"{model}, {side}", "Total": "out of memory"}
    speedup = f"{stock.step_ms / result.step_ms:.1f}x" if stock and stock is not result else ""
    return {
        "Model": f"{model}, {side}",
        "Total": f"{result.seconds:.2f} s",
        "Step": f"{result.step_ms:.1f} ms",
        "Step speed-up": speedup,
        "Peak memory": workload.mebibytes(result.peak_bytes),
        "Test accuracy": "" if result.accuracy is None else f"{result.accuracy:.1%}",
    }
