"""Single operators: against their floor and, for the two sums, against cuSPARSE."""

from __future__ import annotations

import functools
from collections.abc import Callable
from dataclasses import asdict, dataclass

import torch
from torch import Tensor

import adaptive_gnn as ag
from adaptive_gnn.tools.datasets import GraphData
from adaptive_gnn.tools.workloads.agreement import row_error
from adaptive_gnn.tools.workloads.meters import Timing, repeat_for, time_once
from benchmarks import cusparse, environment
from benchmarks.case import Case, Record, Workbench
from benchmarks.oracle import SampledRows

HEADS = 8
_AGGREGATIONS = {
    "sum": "sum",
    "weighted-sum": "sum",
    "mean": "mean",
    "max": "max",
    "8-head-sum": "sum",
}
OPERATORS = (*_AGGREGATIONS, "dot", "edge-softmax")
TOLERANCE = 1e-3
_BFLOAT16_TOLERANCE, BFLOAT16_WIDTH = 1e-2, 256


class Structure:
    """The graph as each party wants it, with int32 ids for both."""

    def __init__(self, data: GraphData) -> None:
        self.data, indptr = data, data.indptr()
        self.indptr, self.sources = indptr.int(), data.edge_index[0].int()
        nodes = data.num_nodes
        self.graph = ag.Graph.from_edges(self.sources, data.edge_index[1].int(), nodes, nodes)
        self.sample = SampledRows(indptr, data.edge_index[0])


@dataclass(frozen=True)
class Problem:
    run: Callable[[], Tensor]
    error: Callable[[Tensor], float]
    inputs: tuple[Tensor, ...]
    gathers: bool = True


def measure(case: Case, bench: Workbench, effort: float) -> Record:
    structure, device = bench.derived(Structure), bench.graph.device
    seconds = 0.03 * effort
    torch.manual_seed(0)
    problem = pose(case.subject, case.width, structure)
    outputs: list[Tensor] = []
    ag.reset_report()
    first_call = time_once(lambda: outputs.append(problem.run()), device)
    (out,) = outputs
    error = problem.error(out)

    record: Record = {}
    if device.type == "cuda" and case.subject in ("sum", "weighted-sum"):
        record, peer_error = _measure_cusparse(structure, problem, out, seconds)
        error = max(error, peer_error)
    environment.as_after_many_steps()
    ours = throughput(problem.run, device, seconds)
    if record:
        record["speedup"] = min(peer["ms"] for peer in record["cusparse"].values()) / ours.ms

    agrees = error <= TOLERANCE
    if (case.subject, case.width) == ("sum", BFLOAT16_WIDTH):
        record |= _measure_bfloat16(structure, problem.inputs[0].bfloat16(), seconds)
        agrees &= record["bfloat16_error"] <= _BFLOAT16_TOLERANCE

    bandwidth = _copy_bandwidth(device)
    index = (structure.indptr, structure.sources) if problem.gathers else (structure.indptr,)
    floor_bytes = sum(tensor.nbytes for tensor in (*index, *problem.inputs, out))
    gather_bytes = bench.graph.num_edges * case.width * out.element_size()
    return record | {
        "status": "ok" if agrees else "mismatch",
        "output_error": error,
        "ours": asdict(ours),
        "schedules": [entry["schedule"] for entry in ag.report().to_dict()["operators"]],
        "first_call_ms": first_call * 1e3,
        "copy_bytes_per_second": bandwidth,
        "floor_ms": floor_bytes / bandwidth * 1e3,
        "gather_ms": gather_bytes / bandwidth * 1e3 if problem.gathers else None,
    }


def pose(operator: str, width: int, structure: Structure) -> Problem:
    graph, sample = structure.graph, structure.sample
    nodes, edges = structure.data.num_nodes, structure.data.num_edges
    random = functools.partial(torch.randn, device=structure.data.device)
    if operator == "edge-softmax":
        scores = random(edges, width)
        return Problem(
            lambda: ag.edge_softmax(graph, scores),
            lambda out: sample.softmax_error(out, scores),
            (scores,),
            gathers=False,
        )
    x = random(nodes, width)
    if operator == "dot":
        y = random(nodes, width)
        return Problem(
            lambda: ag.gsddmm(graph, "dot", x, y), lambda out: sample.dot_error(out, x, y), (x, y)
        )
    reduce, weight = _AGGREGATIONS[operator], None
    if operator == "weighted-sum":
        weight = random(edges, 1)
    elif operator == "8-head-sum":
        if width % HEADS:
            raise ValueError(f"{operator} needs a width that {HEADS} divides, got {width}")
        x, weight = x.view(nodes, HEADS, -1), random(edges, HEADS, 1)
    op = "copy" if weight is None else "mul"
    return Problem(
        lambda: ag.gspmm(graph, op, reduce, x, weight),
        lambda out: sample.aggregation_error(out, reduce, x, weight),
        (x,) if weight is None else (x, weight),
    )


def _measure_bfloat16(structure: Structure, x: Tensor, seconds: float) -> Record:
    run = functools.partial(ag.gspmm, structure.graph, "copy", "sum", x, None)
    error = structure.sample.aggregation_error(run().double(), "sum", x, None)
    return {"bfloat16_error": error, "bfloat16": asdict(throughput(run, x.device, seconds))}


def _measure_cusparse(
    structure: Structure, problem: Problem, ours: Tensor, seconds: float
) -> tuple[Record, float]:
    """The time of each algorithm that accepts the problem, and our distance from their output."""
    x, *weight = problem.inputs
    values = weight[0].view(-1) if weight else x.new_ones(len(structure.sources))
    times, refusals, error = {}, {}, 0.0
    for algorithm in cusparse.ALGORITHMS:
        try:
            with cusparse.prepared_spmm(
                structure.indptr, structure.sources, values, x, algorithm
            ) as multiply:
                error = max(error, row_error(ours, multiply()))
                times[algorithm] = asdict(throughput(multiply, x.device, seconds))
        except cusparse.CusparseError as refusal:
            refusals[algorithm] = str(refusal)
    if not times:
        raise cusparse.CusparseError(f"no algorithm ran: {refusals}")
    details = {"cusparse_refusals": refusals, "cusparse_version": cusparse.version()}
    return {"cusparse": times, **details}, error


def throughput(run: Callable[[], object], device: torch.device, seconds: float) -> Timing:
    """Time per call, over bursts of about 2 ms, so that the final wait does not weigh in."""
    run()
    calls = max(1, min(50, int(2e-3 / time_once(run, device))))

    def burst() -> None:
        for _ in range(calls):
            run()

    return Timing.of(repeat_for(seconds, lambda: time_once(burst, device) / calls))


@functools.cache
def _copy_bandwidth(device: torch.device) -> float:
    """Bytes read plus bytes written per second, in a copy far larger than any cache."""
    source = torch.ones(2**28 if device.type == "cuda" else 2**25, device=device)
    target = torch.empty_like(source)
    timing = throughput(lambda: target.copy_(source), device, 0.05)
    return 2 * source.nbytes / (timing.ms * 1e-3)
