"""Plans that run on the CPU kernels."""

from __future__ import annotations

import struct
import time
from array import array
from collections.abc import Sequence
from functools import lru_cache, partial
from itertools import pairwise
from typing import TYPE_CHECKING

import torch
from torch import Tensor

from adaptive_gnn import reporting
from adaptive_gnn.backends.cpu import stepwise
from adaptive_gnn.backends.cpu.compile_budget import slot_of
from adaptive_gnn.backends.cpu.kernels import Variant
from adaptive_gnn.backends.plan import Plan, Result, result_shapes
from adaptive_gnn.backends.slices import in_place, sliceable
from adaptive_gnn.device.host.compiler import Kernel
from adaptive_gnn.device.host.memory import empty
from adaptive_gnn.device.host.pool import run_ranges
from adaptive_gnn.device.launcher import address_of, readable
from adaptive_gnn.graph.graph import other_side
from adaptive_gnn.ir.lowering import Lowered, lowered
from adaptive_gnn.ir.operator import Operator, accumulator, dtype_name
from cupy_kernels.computation import Computation, Input

if TYPE_CHECKING:
    from adaptive_gnn.graph import Graph

_WORK_PER_RANGE = 2**21
"""Edges x features that repay waking a thread."""
MOST_STEPWISE_WORK = 2**25
"""Edges x features whose messages take longer to build than a kernel to compile."""


@lru_cache(maxsize=1024)
def _widened(computation: Computation) -> Computation:
    """16-bit floats are converted on the way in and out."""
    wide = {"float16": "float32", "bfloat16": "float32"}
    return computation._replace(
        inputs=tuple(i._replace(dtype=wide.get(i.dtype, i.dtype)) for i in computation.inputs),
        out_dtype=wide.get(computation.out_dtype, computation.out_dtype),
    )


class CpuPlan(Plan):
    """Runs the kernel for the operator's shape; until that repays compiling, the one for any shape;
    and until that does, builds the messages stepwise, except in strict mode.

    Results depend neither on the way nor, as a row belongs to one thread, on the number of threads.
    """

    def __init__(self, op: Operator, graph: Graph) -> None:
        computation, heads, depth = lowered(op)
        side = "v" if computation.per_edge else op.target
        ids, count = graph.ids(side), graph.num_edges
        parts = min(count * max(heads * depth, 16) // _WORK_PER_RANGE, 4 * torch.get_num_threads())
        cuts = [count * part // parts for part in range(1, parts)]
        offsets = order = cols = None
        if computation.per_edge:
            if computation.reads("col"):
                cols = graph.ids("u").values
        else:
            offsets = ids.offsets(graph.rows(side))
            order = ids.order() if computation.needs_edge_ids else None
            if computation.reads("col"):
                cols = graph.sorted_neighbours(side)
            if cuts:
                cuts = torch.searchsorted(offsets, offsets.new_tensor(cuts)).tolist()
        self._ranges = list(pairwise([0, *cuts, graph.rows(op.target)]))
        self._arrays: tuple[Tensor | None, ...] = (offsets, ids.values, cols, order)
        self._words = [*map(address_of, self._arrays), count, heads, depth, graph.rows(side)]
        self._rows = ids
        self._ends = {"row": ids.values}
        if cols is not None:
            self._ends["col"] = graph.ids(other_side(side)).values
        if computation.reads("third"):
            thirds = graph.thirds(None if computation.per_edge else side)
            self._arrays, self._ends["third"] = (*self._arrays, thirds), graph.thirds(None)
            self._words.append(thirds.data_ptr())

        index = dtype_name(graph.index_dtype)
        permuted = not ids.ascending if computation.per_edge else order is not None
        self._slot = slot_of(Variant(_widened(computation), heads, depth, index, permuted))
        self._slot.compile_on_trust()
        self._op, self._sliceable = op, sliceable(op)
        self._shape, self._ties_shape = result_shapes(op, graph.rows(op.target))
        self._dtype = op.dtype
        self._ties_dtype = None if op.ties == "none" else graph.index_dtype
        self.label = (op.name, "cpu")

    def run(self, tensors: Sequence[Tensor], constants: tuple[float, ...]) -> Result:
        inputs, slot = [t.float() if t.itemsize == 2 else t for t in tensors], self._slot
        pitches: Sequence[int] = ()
        is_strided = self._sliceable and not all(inputs[i].is_contiguous() for i in self._sliceable)
        if is_strided and (sliced := in_place(self._op, inputs, 1, 1)):
            (inputs, pitches), slot = sliced, slot_of(slot.variant._replace(pitched=True))
            slot.compile_on_trust()
        else:
            inputs = [readable(t, 1) for t in inputs]
        if kernel := slot.kernel or slot.if_earned():
            return self._launch(kernel, self._words, inputs, constants, pitches)
        variant = slot.variant
        general = slot_of(variant.for_any_shape())
        general.compile_on_trust()
        is_large = self._rows.count * variant.heads * variant.depth > MOST_STEPWISE_WORK
        kernel = general.compiled() if is_large or reporting.strict else general.if_earned()
        start = time.perf_counter()
        if kernel:
            result = self._launch(kernel, self._words, inputs, constants, pitches)
            slot.seconds_without += time.perf_counter() - start
        else:
            result = self._run_stepwise(inputs, constants)
            general.seconds_without += time.perf_counter() - start
        return result

    def _run_stepwise(self, inputs: list[Tensor], constants: tuple[float, ...]) -> Result:
        """A kernel that all expressions share reduces the messages."""
        variant = self._slot.variant
        computation = variant.computation
        grid = Lowered(computation, variant.heads, variant.depth)
        messages = stepwise.messages(grid, self._ends, inputs, constants)
        copy = computation._replace(
            expr=("load", 0), inputs=(Input("edge", "full", computation.real),), num_constants=0
        )
        order = None if computation.per_edge else self._rows.order()
        reducer = variant._replace(computation=copy, permuted=order is not None).for_any_shape()
        words = [*self._words[:3], address_of(order), *self._words[4:8]]
        return self._launch(slot_of(reducer).compiled(), words, [messages], ())

    def _launch(
        self,
        kernel: Kernel,
        fixed: list[int],
        inputs: list[Tensor],
        constants: tuple[float, ...],
        pitches: Sequence[int] = (),
    ) -> Result:
        out = empty(self._shape, accumulator(self._dtype))
        ties = None if self._ties_dtype is None else empty(self._ties_shape, self._ties_dtype)
        words = array("q", [out.data_ptr(), address_of(ties), *fixed])
        words.extend([tensor.data_ptr() for tensor in inputs])
        words.extend(pitches)
        words.frombytes(struct.pack(f"{len(constants)}d", *constants))
        address = words.buffer_info()[0]
        if len(self._ranges) == 1:
            kernel(address, *self._ranges[0])
        else:
            run_ranges(partial(kernel, address), self._ranges)
        return out.to(self._dtype), ties
