"""Training and inference steps, a stock framework against patched."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import asdict, replace

from adaptive_gnn.tools.workloads.comparison import Comparison, compare
from adaptive_gnn.tools.workloads.framework import Framework
from adaptive_gnn.tools.workloads.task import Task, node_task
from adaptive_gnn_pyg.workloads import FRAMEWORK as PYG
from benchmarks import results
from benchmarks.case import Case, Record, Workbench
from benchmarks.minibatches import minibatches
from benchmarks.sides import measuring as sides


def measure_large(framework: Framework, case: Case, bench: Workbench, effort: float) -> Record:
    tasks, seconds = [bench.derived(node_task)], 0.12 * effort
    too_large = [step for side, step in case.too_large if side == "stock"]
    return _record(
        compare(framework, case.subject, case.width, tasks, seconds=seconds, too_large=too_large)
    )


def measure_cpu(framework: Framework, case: Case, bench: Workbench, effort: float) -> Record:
    tasks = [bench.derived(node_task)]
    return _record(compare(framework, case.subject, case.width, tasks, seconds=4 * effort))


def measure_small(framework: Framework, case: Case, bench: Workbench, effort: float) -> Record:
    return _interleaved(framework, case, [bench.derived(node_task)], effort, unseen=False)


def measure_minibatch(framework: Framework, case: Case, bench: Workbench, effort: float) -> Record:
    tasks = bench.derived(minibatches)
    return _interleaved(framework, case, tasks, effort, unseen=True) | {
        "batch_nodes": sum(len(task.x) for task in tasks) // len(tasks),
        "batch_edges": sum(task.edge_index.size(1) for task in tasks) // len(tasks),
    }


def with_sides(measure: Callable[..., Record]) -> Callable[[Case, Workbench, float], Record]:
    """For PyG: after stock and patched come the case's further sides, which patched checks."""

    def measure_all(case: Case, bench: Workbench, effort: float) -> Record:
        record = measure(PYG, case, bench, effort)
        if record["train"]["patched"] is None:
            return record | {"sides": dict.fromkeys(case.sides, results.NOT_TRIED)}
        of_sides = replace(case, announce=lambda more: case.announce(record | more))
        return record | sides.measure(of_sides, bench, 0.12 * effort)

    return measure_all


def _interleaved(
    framework: Framework, case: Case, tasks: list[Task], effort: float, *, unseen: bool
) -> Record:
    """Many short rounds, so that a drift in the machine's speed reaches both sides alike."""
    rounds = max(3, round(16 * effort))
    return _record(
        compare(
            framework, case.subject, case.width, tasks, seconds=0.005, rounds=rounds, unseen=unseen
        )
    )


def _record(comparison: Comparison) -> Record:
    status = "ok" if comparison.agrees else "mismatch"
    if comparison.train.patched is None and comparison.train.stock is not None:
        status = "out of memory"
    return {"status": status, **asdict(comparison)}
