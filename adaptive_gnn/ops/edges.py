"""The edges of a layer's call, with all that a layer can do on them.

Those that ``torch.compile`` records have the same methods, and ``Unprepared`` ones only convolve.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING, Any, NamedTuple, TypeAlias, TypeVar

import torch
from torch import Tensor

from adaptive_gnn.device import mode
from adaptive_gnn.graph import Graph
from adaptive_gnn.graph.loops import (
    given_loops,
    slots_of_fresh_loops,
    values_on_loops,
    with_fresh_loops,
)
from adaptive_gnn.graph.presumed import Presumed
from adaptive_gnn.ir.attention import Form, shaped
from adaptive_gnn.ir.operator import Shape, describe, operands_of
from adaptive_gnn.ir.reducers import NONE, Reducer
from adaptive_gnn.ops import autograd, convolution
from adaptive_gnn.ops.attention import Operands, attend, draw_keep, separate
from cupy_kernels.formulas import formula

if TYPE_CHECKING:
    from adaptive_gnn.ops.custom import Recorded

AnyEdges: TypeAlias = "Edges | Recorded"
_T = TypeVar("_T")


class Edges(NamedTuple):
    """For an eager call. Tensors per edge have a row for each edge that is walked."""

    source: Presumed
    has_fresh_loops: bool = False
    takes_none_as_zeros: bool = False
    """Whether a missing gradient of a result counts as zeros, as it does in DGL's operators."""

    @property
    def given(self) -> Graph:
        """The graph as presumed. Until an operation has run, only its sizes and device hold."""
        return self.source.graph

    def rows(self, side: str) -> int:
        graph = self.source.graph
        if side == "e":
            return (with_fresh_loops(graph) if self.has_fresh_loops else graph).num_edges
        return graph.num_dst if side == "v" else graph.num_src

    def _run(self, work: Callable[..., _T], *args: Any) -> _T:
        if not self.has_fresh_loops:
            return self.source.run(work, *args)
        return self.source.run(lambda graph: work(with_fresh_loops(graph), *args))

    def looped(self) -> Edges:
        """With one loop on every node in the place of the given loops."""
        return Edges(self.source, True, self.takes_none_as_zeros)

    def ends(self) -> tuple[Tensor, Tensor]:
        """The source and the destination of each given edge."""
        graph = self.source.confirmed()
        return graph.ids("u").values, graph.dst.values

    def on_loops(self, values: Tensor, fill: float) -> Tensor:
        """For each node, the value of its last given loop, or ``fill``."""
        graph = self.source.confirmed()
        if graph.is_refillable:
            return values_on_loops(*self.ends(), values, fill, graph.num_dst)
        (positions, nodes), out = given_loops(graph), values.new_full((graph.num_dst,), fill)
        return out.index_put((nodes,), values.index_select(0, positions)) if len(nodes) else out

    def joined(self, of_given: Tensor, of_loops: Tensor) -> Tensor:
        """A tensor per edge of :meth:`looped`, from the rows of the given edges and new loops."""
        rows, slots = torch.cat([of_given, of_loops]), slots_of_fresh_loops(self.source.confirmed())
        return rows if slots is None else rows.index_select(0, slots)

    def apply(
        self,
        text: str,
        tensors: Sequence[Tensor],
        sides: str,
        reduce: Reducer,
        dtype: torch.dtype,
        shapes: tuple[Shape, Shape] | None = None,
        onto: str = "v",
    ) -> Tensor:
        """Reduces a formula of the tensors ``a``, ``b`` and ``c``.

        ``shapes`` are those of a message and of a result's row, by default the first tensor's.
        Ties share a gradient. It is text, since the compiler would make its numbers symbolic.
        """
        expr, target = formula(text, "a b c"), "e" if reduce is NONE else onto
        shape, out = shapes or (tuple(tensors[0].shape[1:]),) * 2
        ties = "share" if reduce.is_extreme and autograd.wants_gradient(tensors) else "none"
        op = describe(expr, operands_of(tensors, sides), shape, target, reduce, out, dtype, ties)
        return self._run(lambda graph: autograd.apply(op, graph, tensors))

    def convolve(
        self,
        reduce: Reducer,
        x: Tensor,
        weight: Tensor | None = None,
        eps: Tensor | None = None,
        root: Tensor | None = None,
        bias: Tensor | None = None,
        dtype: torch.dtype | None = None,
    ) -> Tensor:
        """See :func:`adaptive_gnn.ops.convolution.convolve`."""
        if not (self.takes_none_as_zeros and torch.is_grad_enabled()):
            return self._run(convolution.convolve, reduce, x, weight, eps, root, bias, dtype)
        out = self._run(convolution.convolve, reduce, x, weight, eps, root, None, dtype)
        out = autograd.zeros_for_none(out)
        return out if bias is None else out + bias

    def attend(
        self,
        form: Form,
        operands: Operands | Sequence[Tensor],
        dtype: torch.dtype,
        options: tuple[float, float, tuple[float, ...]],
        make_addend: Callable[[], Tensor | None],
        is_flat: bool,
    ) -> Tensor:
        """``options`` are the scale, dropout and constants. The addend is made after the mask, as
        in stock code, since it may draw random numbers too."""
        scale, dropout, constants = options
        given = operands if isinstance(operands, Operands) else separate(operands)
        op, keep = shaped(form, given.traits, dtype, scale, dropout, False, given.packing), None
        if dropout:  # a draw cannot be taken back
            device = self.source.confirmed().device
            keep = draw_keep(self.rows("e"), op.shape[0], dropout, dtype, device)
        addend = make_addend()
        rest = (given, constants, keep, addend, is_flat, self.takes_none_as_zeros)
        return self._run(lambda graph: attend(op, graph, *rest))

    def watch_silent_nodes(self, x: Tensor) -> Callable[[], bool]:
        """Whether the rows of the nodes that send nothing are finite, to be asked after the next
        operation. It waits for nothing that is queued meanwhile. A replayed step cannot wait at
        all, and takes them to be."""
        is_checkpointed = mode.saved_tensor_hooks(False)  # which must take one route both times
        graph, total, arrived = (
            self.source.confirmed() if is_checkpointed else self.given,
            None,
            None,
        )
        if not mode.replayed_step() and len(nodes := graph.kept("silent nodes", _silent_nodes)):
            total = x.detach().index_select(0, nodes).sum().to("cpu", non_blocking=True)
            arrived = torch.cuda.current_stream(x.device).record_event() if x.is_cuda else None

        def are_finite() -> bool:
            if arrived is not None:
                arrived.synchronize()
            return graph is self.given and (total is None or math.isfinite(total.item()))

        return are_finite


def _silent_nodes(graph: Graph) -> Tensor:
    return (graph.ids("u").degrees(graph.num_src) == 0).nonzero().squeeze(1)
