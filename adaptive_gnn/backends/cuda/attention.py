"""One pass of the attention kernels on one graph."""

from __future__ import annotations

from collections.abc import Callable
from functools import lru_cache

from adaptive_gnn.backends.plan import Constants, Plan
from adaptive_gnn.device import launcher
from adaptive_gnn.device.launcher import as_words
from adaptive_gnn.graph import Graph
from adaptive_gnn.graph.layouts import sorted_order
from adaptive_gnn.ir.attention import softmax_of
from adaptive_gnn.ir.operator import Operator
from adaptive_gnn.reporting import operator_calls
from cupy_kernels.attention import Layout, Pass, pass_geometry, pass_source
from cupy_kernels.schedule import Schedule
from cupy_kernels.source import Source

_LABELS = {"forward": "{} -> v", "destination": "{} gradient -> v", "source": "{} gradient -> u"}


@lru_cache(maxsize=1024)
def _label(op: Operator, kind: str, threads: Layout) -> tuple[str, str]:
    return _LABELS[kind].format(op.name), str(threads)


class PassPlan(Plan):
    """Launches a pass on addresses, since its operands and results may be parts of matrices."""

    def __init__(self, op: Operator, walk: Pass, graph: Graph, side: str, threads: Layout) -> None:
        cuts = (threads.chunk, threads.window) if walk.walks_edges else None
        edges = sorted_order(graph, side, graph.src is not None, cuts)
        addresses = [*edges.addresses]
        addresses[2] = addresses[2] or addresses[1]  # the kernels load a column in any case
        settings = self._settings = (walk, threads, graph.index_dtype, edges.is_permuted)
        self._kernel = launcher.load(pass_source, graph.device_index, *settings)
        sizes = (graph.rows(side), graph.num_edges, edges.num_tasks)
        self.geometry = pass_geometry(walk, threads, *sizes)
        self._space = launcher.Workspace(0, graph.device, *self.geometry[2:4])
        softmax = softmax_of(op)
        factors = as_words((softmax.scale, softmax.boost, 1e-16 * softmax.masked_rows_are_zero))
        self._words = [0, 0, *addresses, *self.geometry.words, *factors]
        self._num_constants, self._arrays = walk.num_constants, edges.arrays
        self.label = _label(op, walk.kind, threads)

    def sources(self) -> Callable[[Schedule], Source]:
        walk, threads, *rest = self._settings
        return lambda schedule: launcher.source_of(
            pass_source, walk, threads.under(schedule), *rest
        )

    def launch(self, operands: list[int], constants: Constants) -> None:
        """``operands`` fill ``Args`` of attention.cuh, from ``result`` to the inputs."""
        words = [*self._words, *operands, *(as_words(constants[: self._num_constants]) or (0,))]
        operator_calls[self.label] += 1
        kernel = self._kernel if self.timing is None else self.timing.around(self._kernel)
        launcher.launch(kernel, self.geometry.blocks, words, self._space, takes_padding=True)
