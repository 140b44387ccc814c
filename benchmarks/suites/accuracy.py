"""Test accuracy over several seeds, a stock framework against `patch(strict=True)`."""

from __future__ import annotations

import adaptive_gnn as ag
from adaptive_gnn.tools.datasets import GraphData
from adaptive_gnn.tools.workloads.framework import Framework
from adaptive_gnn.tools.workloads.training import fit
from benchmarks.case import Case, Record, Workbench

_EPOCHS = 100


def measure(framework: Framework, case: Case, bench: Workbench, effort: float) -> Record:
    if bench.graph.y is None or bench.graph.test_mask is None:
        raise ValueError(f"{case.graph} has no labelled test nodes")
    seeds = range(max(3, round(5 * effort)))

    def accuracies(graph: GraphData) -> list[float | None]:
        return [
            fit(
                framework, case.subject, graph, epochs=_EPOCHS, width=case.width, seed=seed
            ).accuracy
            for seed in seeds
        ]

    stock = accuracies(bench.graph.to(framework.stock_device(bench.graph.device)))
    with ag.patch(strict=True):
        ag.reset_report()
        patched = accuracies(bench.graph)
        accelerated = ag.report().accelerated
    return {
        "status": "ok" if accelerated else "not accelerated",
        "epochs": _EPOCHS,
        "stock_accuracy": stock,
        "patched_accuracy": patched,
        "accelerated_calls": accelerated,
    }
