"""An operator as one launch, or as the atomic form with its preparation and its ending."""

from __future__ import annotations

import struct
from collections.abc import Callable, Sequence
from contextlib import suppress
from functools import lru_cache

import torch
from torch import Tensor

from adaptive_gnn.backends.plan import Constants, Plan, Result, result_shapes
from adaptive_gnn.backends.slices import InPlace, in_place, sliceable
from adaptive_gnn.device import launcher
from adaptive_gnn.device.launcher import address_of, readable
from adaptive_gnn.graph import Graph
from adaptive_gnn.graph.layouts import Layout
from adaptive_gnn.ir.lowering import lowered
from adaptive_gnn.ir.operator import Operator, dtype_name
from adaptive_gnn.ir.reducers import MIN, SUM
from cupy_kernels import runtime
from cupy_kernels.computation import Computation
from cupy_kernels.errors import KernelError
from cupy_kernels.geometry import operator_geometry
from cupy_kernels.schedule import Schedule, vector_length
from cupy_kernels.source import Source, operator_source


def row_side(op: Operator) -> str:
    """The end of the edges that the kernel calls a row."""
    return "u" if op.target == "u" else "v"


def has_atomic_form(op: Operator) -> bool:
    return op.reduce.is_linear or op.reduce.is_extreme


@lru_cache(maxsize=4096)
def _kind_and_label(
    op: Operator, schedule: Schedule, index: torch.dtype
) -> tuple[tuple[Computation, Schedule, int, str], tuple[str, str]]:
    """The part of a plan that no size changes, which each mini-batch would work out again."""
    computation, _, depth = lowered(op)
    vector = vector_length(computation, depth, schedule.vector_bytes)
    return (computation, schedule, vector, dtype_name(index)), (op.name, str(schedule))


class DirectPlan(Plan):
    """One launch that writes every element of the result."""

    _is_pitched = False

    def __init__(self, op: Operator, graph: Graph, schedule: Schedule, layout: Layout) -> None:
        computation, heads, depth = lowered(op)
        kind, self.label = _kind_and_label(op, schedule, graph.index_dtype)
        self._settings = (graph.device_index, *kind, layout.is_permuted, op.finish)
        self._kernel = launcher.load(operator_source, *self._settings)
        self._op, self._vector, self._sliceable = op, kind[2], sliceable(op)
        sizes = (graph.rows(row_side(op)), graph.num_edges, heads, depth)
        self._blocks, words, *room = operator_geometry(*kind, *sizes, layout.num_tasks)
        self._space = launcher.Workspace(2, graph.device, *room)
        self._words, self._arrays = [*layout.addresses, *words], layout.arrays
        if graph.third is not None and computation.reads("third"):
            is_sorted = schedule.form == "row" and not computation.per_edge
            thirds = graph.thirds(op.target if is_sorted else None)
            self._words.append(thirds.data_ptr())
            self._arrays = (*self._arrays, thirds)
        self._num_constants = computation.num_constants
        self._shape, self._ties_shape = result_shapes(op, graph.rows(op.target))
        self._dtype, self._device = op.dtype, graph.device
        self._ties_dtype = None if op.ties == "none" else graph.index_dtype

    def _launch(
        self,
        out: Tensor,
        ties: Tensor | None,
        tensors: Sequence[Tensor],
        constants: Constants,
        second_pass: int = 0,
    ) -> None:
        kernel, sliced = self._kernel, None
        for slot in self._sliceable:
            if not tensors[slot].is_contiguous():
                kernel, sliced = self._for_slices(tensors)
                break
        inputs = sliced.inputs if sliced else [*map(readable, tensors)]
        words = [out.data_ptr(), address_of(ties), 0, 0, second_pass, *self._words]
        words += map(Tensor.data_ptr, inputs)
        if count := self._num_constants:
            words += struct.unpack(f"{count}q", struct.pack(f"{count}d", *constants[:count]))
        else:
            words.append(0)
        if sliced:
            words += sliced.pitches
            self._is_pitched = True
        if self.timing is not None:
            kernel = self.timing.around(kernel)
        launcher.launch(kernel, self._blocks, words, self._space, takes_padding=True)

    def sources(self) -> Callable[[Schedule], Source]:
        computation, rest = self._settings[1], (*self._settings[3:], self._is_pitched)
        return lambda schedule: launcher.source_of(operator_source, computation, schedule, *rest)

    def _for_slices(self, tensors: Sequence[Tensor]) -> tuple[launcher.Kernel, InPlace | None]:
        if not runtime.failures and (sliced := in_place(self._op, tensors, self._vector, 16)):
            with suppress(KernelError):  # the runtime keeps it, and copies will do
                return launcher.load(operator_source, *self._settings, True), sliced
        return self._kernel, None

    def run(self, tensors: Sequence[Tensor], constants: Constants) -> Result:
        out = torch.empty(*self._shape, dtype=self._dtype, device=self._device)
        ties = None
        if self._ties_dtype is not None:
            ties = torch.empty(*self._ties_shape, dtype=self._ties_dtype, device=self._device)
        self._launch(out, ties, tensors, constants)
        return out, ties


class AtomicPlan(DirectPlan):
    """The sort-free form: the kernel combines into a prepared buffer, which is finished here."""

    def __init__(self, op: Operator, graph: Graph, schedule: Schedule, layout: Layout) -> None:
        super().__init__(op, graph, schedule, layout)
        if op.reduce is not SUM:
            degrees = graph.ids(op.target).degrees(self._shape[0])
            self._degrees = degrees.view(-1, *[1] * len(op.out_shape))

    def run(self, tensors: Sequence[Tensor], constants: Constants) -> Result:
        op = self._op
        start = -torch.inf if op.reduce.is_extreme else 0.0
        out = torch.full(self._shape, start, dtype=op.real, device=self._device)
        self._launch(out, None, tensors, constants)
        ties = None
        if self._ties_dtype is not None:
            first = torch.iinfo(self._ties_dtype).max if op.ties == "first" else 0
            ties = torch.full_like(out, first, dtype=self._ties_dtype)
            self._launch(out, ties, tensors, constants, second_pass=1)
        if op.reduce.is_average:
            out.div_(self._degrees.clamp(min=1))
        elif op.reduce.is_extreme:
            (out.neg_() if op.reduce is MIN else out).masked_fill_(self._degrees == 0, 0)
            if ties is not None and op.ties == "share":
                ties += out == 0
        return out.to(op.dtype), ties
