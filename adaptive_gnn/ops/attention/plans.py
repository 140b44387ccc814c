"""The launches of the attention kernels on one graph. PyTorch owns the memory and the stream."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

import torch

from adaptive_gnn.device import devices, launcher, mode
from adaptive_gnn.device.launcher import address_of, as_words
from adaptive_gnn.ops.attention import rule
from adaptive_gnn.ops.attention.description import Attention
from adaptive_gnn.ops.attention.lowering import lower
from adaptive_gnn.planning.selector.rule import EDGES_WORTH_PREPARING
from adaptive_gnn.reporting import operator_calls
from cupy_kernels.attention import Pass, pass_geometry, pass_source

if TYPE_CHECKING:
    from adaptive_gnn.graph import Graph

_CALLS_THAT_SHOW_REUSE = 8
_MAX_PLANS = 512
_LABELS = {"forward": "{} -> v", "destination": "{} gradient -> v", "source": "{} gradient -> u"}

_deterministic = torch._C._get_deterministic_algorithms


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
        settings, spelled = (walk, layout, graph.index_dtype, order is not None), str(layout)
        self._kernel = launcher.load(pass_source, graph.device_index, *settings)
        self.geometry = pass_geometry(
            walk, layout, rows, edges, None if tasks is None else len(tasks)
        )
        factors = as_words((op.scale, op.boost, 1e-16 * op.masked_rows_are_zero))
        self._words = [0, 0, *map(address_of, self._arrays), *self.geometry.words, *factors]
        self._space = launcher.Workspace(0, graph.device, *self.geometry[2:4])
        self._num_constants = walk.num_constants
        self._label = (_LABELS[walk.kind].format(op.name), spelled)
        self.reused, self.calls = reused, 0

    def launch(self, operands: list[int], constants: tuple[float, ...]) -> None:
        """``operands`` fill ``Args`` of attention.cuh, from ``result`` to the inputs."""
        words = [*self._words, *operands, *(as_words(constants[: self._num_constants]) or (0,))]
        operator_calls[self._label] += 1
        launcher.launch(self._kernel, self.geometry.blocks, words, self._space)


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
    ) and not mode.is_capturing(graph.device_index)
    if found is None or reused:
        if len(plans) >= _MAX_PLANS:
            plans.clear()
        walk = lower(op, kind, wanted, tangents)
        found = plans[op, kind, wanted, tangents] = PassPlan(op, walk, graph, reused)
    found.calls += 1
    return found
