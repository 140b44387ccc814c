"""An operator on a graph, before any tensor is made or kernel compiled."""

from __future__ import annotations

from math import prod
from typing import NamedTuple

from adaptive_gnn.backends.cuda.operators import row_side
from adaptive_gnn.graph import Graph
from adaptive_gnn.ir.lowering import Lowered, lowered
from adaptive_gnn.ir.operator import Operator, dtype_name
from adaptive_gnn.planning.gpu import state_problem
from adaptive_gnn.planning.selector.problem import Problem
from cupy_kernels.schedule import Schedule, vector_length
from cupy_kernels.source import Source, operator_source


class Case(NamedTuple):
    subject: str
    op: Operator
    graph_name: str
    family: str
    graph: Graph
    history: str
    """The graph is ``reused``, or ``new``, or new but ``sorted`` by an earlier operator, or new
    and ``grouped`` by a layer."""

    @property
    def is_prepared(self) -> bool:
        """If so, the GPU's time alone counts."""
        return self.history in ("reused", "grouped")

    @property
    def lowered(self) -> Lowered:
        return lowered(self.op)

    @property
    def work(self) -> int:
        return self.graph.num_edges * prod(self.op.shape)

    def as_met(self) -> Graph:
        """The graph with no more preparation than its history gives it."""
        graph = self.graph
        if self.history == "sorted":
            graph.ids(row_side(self.op)).order()
        if self.history != "new":
            return graph
        src, dst = graph.src and graph.src.anew(), graph.dst.anew()
        return Graph.of_ids(src, dst, graph.num_src, graph.num_dst)

    def problem(self, with_profile: bool = True) -> Problem:
        reused = self.history == "reused"
        problem = state_problem(self.op, self.as_met(), reused, with_profile)
        return problem.as_grouped() if self.history == "grouped" else problem

    def memory(self) -> int:
        """Roughly the bytes of the operands, of two results, and of the parts of cut rows."""
        op, rows = self.op, self.graph.rows
        operands = sum(rows(side) * prod(shape) * t.itemsize for side, shape, t in op.operands)
        parts = 0 if op.target == "e" else self.graph.num_edges // 32 * prod(op.shape)
        return operands + 8 * (2 * rows(op.target) * prod(op.out_shape) + parts)

    def source(self, schedule: Schedule) -> Source:
        computation, _, depth = self.lowered
        sorts = schedule.form == "row" and not computation.per_edge
        moved = sorts and not self.graph.ids(row_side(self.op)).ascending
        vector = vector_length(computation, depth, schedule.vector_bytes)
        index = dtype_name(self.graph.index_dtype)
        return operator_source(computation, schedule, vector, index, moved)
