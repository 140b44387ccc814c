"""How a compiled program names a graph, and the cached structure that this stands for."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import torch
from torch import Tensor

from adaptive_gnn import reporting
from adaptive_gnn.device import devices, mode
from adaptive_gnn.graph import Graph, handles, records
from adaptive_gnn.graph.loops import slots_of_fresh_loops, values_on_loops, with_fresh_loops
from adaptive_gnn.graph.presumed import Presumed
from adaptive_gnn.ir.attention import Form
from adaptive_gnn.ir.operator import Shape
from adaptive_gnn.ir.reducers import NONE, Reducer
from adaptive_gnn.ops.custom import ends
from cupy_kernels.formulas import formula


def is_captured(index: Tensor) -> bool:
    """Inductor keeps our ops out of its own CUDA graphs, but anyone may capture its program."""
    return mode.of(index) is mode.Mode.CAPTURED


@mode.while_tracing
def spell(*constants: Any) -> str:
    """As an op's argument."""
    return repr(constants if len(constants) > 1 else constants[0])


@mode.while_tracing
def _spell_formula(text: str) -> str:
    return repr(formula(text, "a b c"))


class Structure(NamedTuple):
    graph: Graph
    num_slots: int
    """The rows of a per-edge tensor in the program."""
    given: Graph | None = None
    """The user's graph, if ``graph`` has fresh loops."""

    def _slots(self, side: str) -> Tensor | None:
        """The row of each of the graph's edges; None if they are the same."""
        return slots_of_fresh_loops(self.given) if side == "e" and self.given else None

    def operands(self, tensors: Sequence[Tensor], sides: str) -> list[Tensor]:
        """As the kernels take them. These trust the sizes, which no caller has checked."""
        graph, operands = self.graph, []
        for tensor, side in zip(tensors, sides, strict=True):
            rows = self.num_slots if side == "e" else 1 if side == "g" else graph.rows(side)
            if tensor.shape[0] != rows or tensor.device != graph.device:
                raise ValueError(
                    f"expected an operand with {rows} rows on {graph.device}, "
                    f"got the shape {list(tensor.shape)} on {tensor.device}"
                )
            slots = self._slots(side)
            operands.append(tensor if slots is None else tensor.index_select(0, slots))
        return operands

    def result(self, tensor: Tensor, side: str) -> Tensor:
        if (slots := self._slots(side)) is None:
            return tensor.contiguous()
        rows = tensor.new_zeros((self.num_slots, *tensor.shape[1:]))
        return rows.index_copy_(0, slots, tensor)


class Recorded(NamedTuple):
    """The user's own edges, with the methods of :class:`adaptive_gnn.ops.edges.Edges`.

    All sizes follow from shapes, and none from the ids. So with fresh loops, a per-edge tensor has
    a row for each given edge and then one for each new loop. The rows of given loops, which are
    dropped, are not read, and are zero in results.
    """

    ids: Tensor
    """An ``edge_index`` may have its rows joined."""
    sizes: list[Any]
    """Sources, destinations, and rows of a per-edge tensor; then any rows of the side ``w``."""
    form: str
    """``graph``: the ids are a graph's handle. ``plain``: they are an ``edge_index``.
    ``looped``: likewise, with its self loops replaced. A leading ``-`` reverses the edges.
    Or a list of places among these and the ``more`` ids, as :mod:`.ends` spells it."""
    more: tuple[Tensor, ...] = ()

    def rows(self, side: str) -> Any:
        return self.sizes["uvew".index(side)]

    def run(self, work: Callable[..., Any], *args: Any) -> Any:
        """``work(structure, *args)``, on the structure that these edges have now."""
        num_src, num_dst, num_slots = self.sizes[:3]
        if self.form.startswith("["):
            given = (self.form, (self.ids, *self.more), self.sizes)
            return ends.run(*given, lambda graph: work(Structure(graph, num_slots), *args))
        if self.form == "graph":
            graph = handles.redeem(self.ids)
            devices.current_stream(graph.device_index)
            return work(Structure(graph, num_slots), *args)

        def on_graph(graph: Graph) -> Any:
            if not self.form.endswith("looped"):
                return work(Structure(graph, num_slots), *args)
            return work(Structure(with_fresh_loops(graph), num_slots, graph), *args)

        index = self.ids if self.ids.dim() == 2 else self.ids.view(2, len(self.ids) // 2)
        if not is_captured(index):
            return Presumed(index, num_src, num_dst, self.form.startswith("-")).run(on_graph)
        reporting.fall_back("torch.compile", "CUDA graph capture")
        src, dst = map(records.as_captured, self._replace(ids=index).ends())
        src.ids.check(num_src, "edge_index")
        dst.ids.check(num_dst, "edge_index")
        return on_graph(dst.graph(src, num_src, num_dst))

    # The rest is traced.

    def _kept_for_backward(self) -> Recorded:
        from adaptive_gnn.ops.custom.snapshot import snapshot

        return Recorded(snapshot(self.ids), self.sizes, self.form)

    def looped(self) -> Recorded:
        ids, (num_src, num_dst, count), form, _ = self._kept_for_backward()
        sizes = [num_src, num_dst, count + min(num_src, num_dst)]
        return Recorded(ids, sizes, form.replace("plain", "looped"))

    def ends(self) -> tuple[Tensor, Tensor]:
        first, second = self.ids[0], self.ids[1]
        return (second, first) if self.form.startswith("-") else (first, second)

    def on_loops(self, values: Tensor, fill: float) -> Tensor:
        return values_on_loops(*self.ends(), values, fill, self.rows("v"))

    def joined(self, of_given: Tensor, of_loops: Tensor) -> Tensor:
        return torch.cat([of_given, of_loops])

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
        from adaptive_gnn.ops.custom.operator import apply

        shape, out = shapes or (tensors[0].shape[1:],) * 2
        fields = (shape, "e" if reduce is NONE else onto, reduce, dtype)
        expr = _spell_formula(text)
        return apply(self, expr, tensors, sides, *fields, out_shape=out, ties="share")

    def convolve(self, reduce: Reducer, x: Tensor, *terms: Any, **named: Any) -> Tensor:
        from adaptive_gnn.ops.custom.convolution import convolve

        edges = self._kept_for_backward() if reduce.replaces_loops else self
        return convolve(edges, reduce, x, *terms, **named)

    def attend(
        self,
        form: Form,
        operands: Any,
        dtype: torch.dtype,
        options: tuple[float, float, tuple[float, ...]],
        make_addend: Callable[[], Tensor | None],
        is_flat: bool,
    ) -> Tensor:
        from adaptive_gnn.ops.custom.attention import attend

        out, addend = attend(self, form, operands, dtype, *options), make_addend()
        out = out.flatten(1) if is_flat else out
        return out if addend is None else out + addend

    def watch_silent_nodes(self, x: Tensor) -> Callable[[], bool]:
        """A compiled program cannot wait, and takes their rows to be finite."""
        return lambda: True
