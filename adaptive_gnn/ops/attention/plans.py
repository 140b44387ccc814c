"""The launches of the attention kernels on one graph. PyTorch owns the memory and the stream."""

from __future__ import annotations

import struct
from functools import lru_cache
from typing import TYPE_CHECKING, Any

import torch

from adaptive_gnn.backends.plan import address_of
from adaptive_gnn.device import devices
from adaptive_gnn.ir.operator import dtype_name
from adaptive_gnn.ops.attention import rule
from adaptive_gnn.ops.attention.description import Attention
from adaptive_gnn.ops.attention.lowering import lower
from adaptive_gnn.planning.selector.rule import EDGES_WORTH_PREPARING
from adaptive_gnn.reporting import operator_calls
from cupy_kernels import runtime
from cupy_kernels.attention import Layout, Pass, pass_geometry, pass_source

if TYPE_CHECKING:
    from adaptive_gnn.graph import Graph

_CALLS_THAT_SHOW_REUSE = 8
_MAX_PLANS = 512
_LABELS = {"forward": "{} -> v", "destination": "{} gradient -> v", "source": "{} gradient -> u"}

_deterministic = torch._C._get_deterministic_algorithms


@lru_cache(maxsize=256)
def as_words(numbers: tuple[float, ...]) -> tuple[int, ...]:
    count = len(numbers)
    return struct.unpack(f"{count}q", struct.pack(f"{count}d", *numbers))


@lru_cache(maxsize=1024)
def _kernel(
    walk: Pass, layout: Layout, index: str, moved: bool, device: int
) -> tuple[runtime.Launch, str]:
    return runtime.load(pass_source(walk, layout, index, moved), device), str(layout)


class PassPlan:
    """A compiled pass with the arguments that stay the same. It holds arrays, not the graph."""

    def __init__(self, op: Attention, walk: Pass, graph: Graph, reused: bool) -> None:
        side = "u" if walk.kind == "source" else "v"
        ids, rows, edges = graph.ids(side), graph.rows(side), graph.num_edges
        others = graph.rows("v" if side == "u" else "u")
        layout, tasks = rule.choose(op, rows, others, edges, reused), None
        self._device, self._device_index = graph.device, graph.device_index
        devices.current_stream(self._device_index)
        if walk.walks_edges:
            tasks = graph.tasks(side, layout.chunk, layout.window)
        else:
            layout = layout._replace(split=1, chunk=0, window=0)
        order, has_others = ids.order(), graph.src is not None
        cols = graph.sorted_neighbours(side) if has_others else ids.values
        self._arrays = (ids.offsets(rows), ids.values, cols, order, tasks)
        index, moved = dtype_name(graph.index_dtype), order is not None
        self._kernel, spelled = _kernel(walk, layout, index, moved, self._device_index)
        self.geometry = pass_geometry(
            walk, layout, rows, edges, None if tasks is None else len(tasks)
        )
        factors = as_words((op.scale, op.boost, 1e-16 * op.masked_rows_are_zero))
        self._words = [0, 0, *map(address_of, self._arrays), *self.geometry.words, *factors]
        self._num_constants = walk.num_constants
        self._label = (_LABELS[walk.kind].format(op.name), spelled)
        self.reused, self.calls = reused, 0

    def launch(self, operands: list[int], constants: tuple[float, ...]) -> None:
        """``operands`` fill ``Args`` of attention.cuh, from ``result`` to the inputs."""
        stream = devices.current_stream(self._device_index)
        blocks, _, scratch_bytes, counters, _ = self.geometry
        words = [*self._words, *operands, *(as_words(constants[: self._num_constants]) or (0,))]
        if counters:
            space = devices.workspace(self._device, stream, scratch_bytes, counters)
            words[:2] = map(address_of, space)
        operator_calls[self._label] += 1
        devices.launch(self._kernel, self._device_index, blocks, stream, words)


def plan(
    op: Attention, kind: str, wanted: tuple[bool, ...], tangents: bool, graph: Graph
) -> PassPlan:
    """A graph gets its tasks listed once it is known to come back, but never during a capture."""
    plans: dict[Any, Any] = graph.plans
    found: PassPlan | None = plans.get((op, kind, wanted, tangents))
    if found is not None and found.reused:
        return found
    reused = (
        graph.dst.reused
        or graph.num_edges >= EDGES_WORTH_PREPARING
        or _deterministic()
        or (found is not None and found.calls >= _CALLS_THAT_SHOW_REUSE)
    ) and not (graph.device.type == "cuda" and torch.cuda.is_current_stream_capturing())
    if found is None or reused:
        if len(plans) >= _MAX_PLANS:
            plans.clear()
        walk = lower(op, kind, wanted, tangents)
        found = plans[op, kind, wanted, tangents] = PassPlan(op, walk, graph, reused)
    found.calls += 1
    return found
