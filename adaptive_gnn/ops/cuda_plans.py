"""Plans that run on the CUDA kernels. PyTorch owns the memory and the stream."""

from __future__ import annotations

import struct
from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING, NamedTuple

import torch
from torch import Tensor

from adaptive_gnn.backends.plan import Plan, Result
from adaptive_gnn.device import devices, launcher
from adaptive_gnn.device.launcher import address_of, readable
from adaptive_gnn.ir.lowering import Lowered
from adaptive_gnn.ir.operator import Operator, dtype_name
from adaptive_gnn.planning import selector
from adaptive_gnn.planning.selector import rule
from cupy_kernels.computation import TOTAL, Computation, Expr
from cupy_kernels.geometry import operator_geometry
from cupy_kernels.schedule import Schedule, vector_length
from cupy_kernels.source import operator_source

if TYPE_CHECKING:
    from adaptive_gnn.graph import Graph


_CALLS_THAT_SHOW_REUSE, _REPEATS_THAT_SHOW_REUSE = 12, 6
"""Of all aggregations, and of one. A single step of a model with attention passes the first."""
_MOST_COUNTED = 512
EDGES_THAT_REPAY_AT_ONCE = 2**24

observers: list[Callable[[Operator, Graph, selector.Problem], None]] = []
"""Told of every problem that is put to the selector."""


def _is_reused(op: Operator, graph: Graph, has_model: bool) -> bool:
    """The rule prepares a large graph at once, whereas a model can weigh what a new one needs."""
    ids = graph.ids(row_side(op))
    if len(ids.calls) >= _MOST_COUNTED:
        ids.calls.clear()
    repeats = ids.calls[op] = ids.calls.get(op, 0) + 1
    ids.reused = (
        graph.dst.reused
        or (graph.src is not None and graph.src.reused)
        or (repeats > _REPEATS_THAT_SHOW_REUSE and sum(ids.calls.values()) > _CALLS_THAT_SHOW_REUSE)
        or graph.num_edges
        >= (EDGES_THAT_REPAY_AT_ONCE if has_model else rule.EDGES_WORTH_PREPARING)
    )
    return ids.reused


def row_side(op: Operator) -> str:
    """The end of the edges that the kernel calls a row."""
    return "u" if op.target == "u" else "v"


def state_problem(
    op: Operator, lowered: Lowered, graph: Graph, reused: bool, with_profile: bool
) -> selector.Problem:
    side, per_edge = row_side(op), lowered.computation.per_edge
    rows, cols = (graph.src, graph.dst) if side == "u" else (graph.dst, graph.src)
    assert rows is not None
    return selector.Problem(
        *lowered,
        graph.rows(side),
        graph.rows("v" if side == "u" else "u"),
        graph.num_edges,
        rows.ascending,
        cols is not None and cols.ascending,
        rows.ascending if per_edge else reused or rows.is_sorted,
        reused or per_edge,
        graph.profile(side) if with_profile and reused and not per_edge else None,
    )


def plan_cuda(op: Operator, lowered: Lowered, graph: Graph, schedule: Schedule | None) -> Plan:
    devices.current_stream(graph.device_index)
    per_edge = lowered.computation.per_edge
    deterministic = torch.are_deterministic_algorithms_enabled()
    lasting = True
    if schedule is None and deterministic:
        schedule = schedule_for_reuse(op, lowered, graph)
    elif schedule is None:
        has_model = "once" in selector.for_device(graph.device_index).kinds
        lasting = per_edge or _is_reused(op, graph, has_model)
        schedule = _ask_selector(op, lowered, graph, lasting)
    elif deterministic and schedule.form == "edge" and not per_edge:
        schedule = schedule._replace(form="row")
    kind = DirectPlan if per_edge or schedule.form == "row" else _AtomicPlan
    return kind(op, lowered, graph, schedule, lasting)


def schedule_for_reuse(op: Operator, lowered: Lowered, graph: Graph) -> Schedule:
    """A row form, for an aggregation on a graph that repays any preparation."""
    if torch.are_deterministic_algorithms_enabled():
        # Identical bits need one schedule from the first call on, whatever the disk holds.
        return rule.choose(state_problem(op, lowered, graph, True, False))
    return _ask_selector(op, lowered, graph, True)


def _ask_selector(op: Operator, lowered: Lowered, graph: Graph, reused: bool) -> Schedule:
    chooser = selector.for_device(graph.device_index)
    problem = state_problem(op, lowered, graph, reused, "reused" in chooser.kinds)
    schedule = chooser.choose(problem)
    for observer in observers:
        observer(op, graph, problem)
    return schedule


class Walk(NamedTuple):
    """The edges as a kernel reads them."""

    addresses: Sequence[int]
    """Of the offsets, rows, columns, edge ids and tasks; 0 for those that there are not."""
    arrays: Sequence[Tensor | None]
    """What holds that memory."""
    num_tasks: int | None = None


def _walk(op: Operator, computation: Computation, graph: Graph, schedule: Schedule) -> Walk:
    side = row_side(op)
    ids = graph.ids(side)
    offsets = order = cols = tasks = None
    if schedule.form == "row" and not computation.per_edge:
        offsets, order = ids.offsets(graph.rows(side)), ids.order()
        tasks = graph.tasks(side, schedule.chunk, schedule.window)
        if computation.reads("col"):
            cols = graph.sorted_neighbours(side)
    elif computation.reads("col"):
        cols = graph.ids("u" if side == "v" else "v").values
    arrays = (offsets, ids.values, cols, order, tasks)
    return Walk([*map(address_of, arrays)], arrays, None if tasks is None else tasks.shape[0])


class _Launcher:
    """A compiled kernel with all of its arguments that stay the same from call to call."""

    def __init__(
        self,
        op: Operator,
        lowered: Lowered,
        graph: Graph,
        schedule: Schedule,
        lasting: bool,
        walk: Walk | None = None,
        finish: Expr = TOTAL,
    ) -> None:
        computation, heads, depth = lowered
        addresses, self._arrays, num_tasks = walk or _walk(op, computation, graph, schedule)
        self._device, self._device_index = graph.device, graph.device_index
        vector = vector_length(computation, depth, schedule.vector_bytes)
        index, spelled = dtype_name(graph.index_dtype), str(schedule)
        settings = (computation, schedule, vector, index, addresses[3] != 0, finish)
        self._kernel = launcher.load(operator_source, graph.device_index, *settings)
        sizes = (graph.rows(row_side(op)), graph.num_edges, heads, depth)
        self._blocks, words, *room = operator_geometry(
            computation, schedule, vector, index, *sizes, num_tasks
        )
        self._space = launcher.Workspace(2, graph.device, *room)
        self._words = [*addresses, *words]
        self._num_constants = computation.num_constants
        self._shape = (graph.rows(op.target), *op.out_shape)
        self._dtype = op.dtype
        self._ties_dtype = None if op.ties == "none" else graph.index_dtype
        self.label = (op.name, spelled)
        self.lasting = lasting

    def _launch(
        self,
        out: Tensor,
        ties: Tensor | None,
        tensors: Sequence[Tensor],
        constants: tuple[float, ...],
        second_pass: int = 0,
    ) -> None:
        words = [out.data_ptr(), address_of(ties), 0, 0, second_pass, *self._words]
        inputs = [*map(readable, tensors)]
        words += map(Tensor.data_ptr, inputs)
        if count := self._num_constants:
            words += struct.unpack(f"{count}q", struct.pack(f"{count}d", *constants[:count]))
        else:
            words.append(0)
        launcher.launch(self._kernel, self._blocks, words, self._space)


class DirectPlan(_Launcher):
    """One launch that writes every element of the result."""

    def run(self, tensors: Sequence[Tensor], constants: tuple[float, ...]) -> Result:
        out = torch.empty(*self._shape, dtype=self._dtype, device=self._device)
        ties = None if self._ties_dtype is None else torch.empty_like(out, dtype=self._ties_dtype)
        self._launch(out, ties, tensors, constants)
        return out, ties


class _AtomicPlan(_Launcher):
    """The sort-free form: the kernel combines into a prepared buffer, which is finished here."""

    def __init__(
        self, op: Operator, lowered: Lowered, graph: Graph, schedule: Schedule, lasting: bool
    ) -> None:
        super().__init__(op, lowered, graph, schedule, lasting)
        self._op = op
        self._real = getattr(torch, lowered.computation.real)
        if op.reduce != "sum":
            degrees = graph.ids(op.target).degrees(self._shape[0])
            self._degrees = degrees.view(-1, *[1] * len(op.out_shape))

    def run(self, tensors: Sequence[Tensor], constants: tuple[float, ...]) -> Result:
        op = self._op
        start = -torch.inf if op.is_extreme else 0.0
        out = torch.full(self._shape, start, dtype=self._real, device=self._device)
        self._launch(out, None, tensors, constants)
        ties = None
        if self._ties_dtype is not None:
            first = torch.iinfo(self._ties_dtype).max if op.ties == "first" else 0
            ties = torch.full_like(out, first, dtype=self._ties_dtype)
            self._launch(out, ties, tensors, constants, second_pass=1)
        if op.reduce == "mean":
            out.div_(self._degrees.clamp(min=1))
        elif op.is_extreme:
            (out.neg_() if op.reduce == "min" else out).masked_fill_(self._degrees == 0, 0)
            if ties is not None and op.ties == "share":
                ties += out == 0
        return out.to(op.dtype), ties
