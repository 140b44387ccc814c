"""Stock DGL as the peer. It is imported only once one of its suites runs."""

from __future__ import annotations

import importlib
from collections.abc import Callable
from dataclasses import asdict, replace
from functools import partial
from typing import Any

import torch
from torch import Tensor

import adaptive_gnn as ag
from adaptive_gnn.tools.datasets import GraphData
from adaptive_gnn.tools.workloads.agreement import row_error
from adaptive_gnn.tools.workloads.meters import time_once
from benchmarks.case import Case, Record, Workbench
from benchmarks.dgl_build import framework, peer, versions

from . import accuracy, operators

_FUNCTIONS = {
    "sum": "copy_u_sum",
    "weighted-sum": "u_mul_e_sum",
    "mean": "copy_u_mean",
    "max": "copy_u_max",
    "8-head-sum": "u_mul_e_sum",
    "dot": "u_dot_v",
    "edge-softmax": "edge_softmax",
}
_CALLS_TO_SETTLE = 16


def timed(measure: Callable[..., Record]) -> Callable[[Case, Workbench, float], Record]:
    def with_dgl(case: Case, bench: Workbench, effort: float) -> Record:
        device = bench.graph.device
        return measure(peer(device), case, bench, effort) | versions(device)

    return with_dgl


def measure_accuracy(case: Case, bench: Workbench, effort: float) -> Record:
    """A DGL without CUDA trains on the CPU, so both sides draw their dropout there."""
    stock = framework()
    portable = replace(stock, model=partial(stock.model, portable=True))  # type: ignore[call-arg]
    return accuracy.measure(portable, case, bench, effort) | versions(bench.graph.device)


def _graph(data: GraphData) -> Any:
    edges = tuple(data.edge_index.int())
    graph = importlib.import_module("dgl").graph(edges, num_nodes=data.num_nodes)
    graph.create_formats_()
    return graph


def measure_operator(case: Case, bench: Workbench, effort: float) -> Record:
    """The same call to ``dgl.ops`` on the same graph, stock and then patched."""
    device, seconds = bench.graph.device, 0.03 * effort
    peer(device)
    torch.manual_seed(0)
    problem = operators.pose(case.subject, case.width, bench.derived(operators.Structure))
    ops, graph = importlib.import_module("dgl.ops"), bench.derived(_graph)

    def run(inputs: tuple[Tensor, ...] = problem.inputs) -> Tensor:
        return getattr(ops, _FUNCTIONS[case.subject])(graph, *inputs)

    def finite(out: Tensor) -> Tensor:
        return out.nan_to_num_(nan=torch.nan, neginf=0) if case.subject == "max" else out

    stock = operators.throughput(run, device, seconds)
    expected, outputs, record = finite(run()), [], {}
    with ag.patch(strict=True):
        first_call = time_once(lambda: outputs.append(run()), device)
        out = finite(outputs.pop())
        error = max(row_error(out, expected), problem.error(out))
        del out, expected
        for _ in range(_CALLS_TO_SETTLE):
            run()
        ours = operators.throughput(run, device, seconds)
        if device.type == "cuda" and case.subject == "8-head-sum":
            halves = tuple(tensor.half() for tensor in problem.inputs)
            record["half"] = asdict(operators.throughput(partial(run, halves), device, seconds))
    return record | {
        "status": "ok" if error <= operators.TOLERANCE else "mismatch",
        "output_error": error,
        "dgl": asdict(stock),
        "ours": asdict(ours),
        "speedup": stock.ms / ours.ms,
        "first_call_ms": first_call * 1e3,
        **versions(device),
    }
