"""How a compiled program names a graph, and the cached structure that this stands for."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import torch
from torch import Tensor

from adaptive_gnn import reporting
from adaptive_gnn.device import devices
from adaptive_gnn.device.streams import publish
from adaptive_gnn.graph import Graph, handles
from adaptive_gnn.graph.ids import building
from adaptive_gnn.graph.loops import with_fresh_loops
from adaptive_gnn.graph.presumed import Presumed
from adaptive_gnn.ops.raw import RawGraph


def is_captured(index: Tensor) -> bool:
    """Inductor keeps our ops out of its own CUDA graphs, but anyone may capture its program."""
    return index.is_cuda and torch.cuda.is_current_stream_capturing()


class Structure(NamedTuple):
    graph: Graph
    given: Graph | None
    """The user's graph, if ``graph`` has other loops."""
    num_slots: int
    """The rows of a per-edge tensor in the program."""

    def _slots(self) -> Tensor | None:
        """The row of each of the graph's edges; None if they are the same."""
        given = self.given
        if given is None or self.num_slots == self.graph.num_edges:
            return None
        slots: Tensor | None = given.derived.get("slots")
        if slots is None:
            with building(given.dst.values):
                others = (given.ids("u").values != given.dst.values).nonzero().squeeze(1)
                loops = torch.arange(given.num_edges, self.num_slots, device=given.device)
                slots = given.derived["slots"] = publish(torch.cat([others, loops]))
        return slots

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
            slots = self._slots() if side == "e" else None
            operands.append(tensor if slots is None else tensor.index_select(0, slots))
        return operands

    def result(self, tensor: Tensor, side: str) -> Tensor:
        slots = self._slots() if side == "e" else None
        if slots is None:
            return tensor.contiguous()
        rows = tensor.new_zeros((self.num_slots, *tensor.shape[1:]))
        return rows.index_copy_(0, slots, tensor)


class Edges(NamedTuple):
    """The user's own edges. All sizes follow from shapes, and none from the ids.

    With self loops, a per-edge tensor has a row for each given edge and then one for each new
    loop. The rows of given loops, which are dropped, are not read, and are zero in results.
    """

    ids: Tensor
    """An ``edge_index`` may have its rows joined."""
    sizes: list[Any]
    """Sources, destinations, and rows of a per-edge tensor."""
    form: str
    """``graph``: the ids are a graph's handle. ``plain``: they are an ``edge_index``.
    ``looped``: likewise, with its self loops replaced. A leading ``-`` reverses the edges."""

    def rows(self, side: str) -> Any:
        return self.sizes["uve".index(side)]

    def _raw(self, index: Tensor) -> RawGraph:
        reporting.fall_back("torch.compile", "CUDA graph capture")
        src, dst = index.unbind()[:: -1 if self.form.startswith("-") else 1]
        graph = RawGraph(src, dst, self.rows("u"), self.rows("v"))
        return graph.with_fresh_loops() if self.form.endswith("looped") else graph

    def run(self, work: Callable[..., Any], *args: Any) -> Any:
        """``work(structure, *args)``, on the structure that these edges have now."""
        num_src, num_dst, num_slots = self.sizes
        if self.form == "graph":
            graph = handles.redeem(self.ids)
            devices.current_stream(graph.device_index)
            return work(Structure(graph, None, num_slots), *args)
        index = self.ids if self.ids.dim() == 2 else self.ids.view(2, len(self.ids) // 2)
        if is_captured(index):
            return work(Structure(self._raw(index), None, num_slots), *args)

        def on_graph(graph: Graph) -> Any:
            if self.form.endswith("looped"):
                return work(Structure(with_fresh_loops(graph), graph, num_slots), *args)
            return work(Structure(graph, None, num_slots), *args)

        return Presumed(index, num_src, num_dst, self.form.startswith("-")).run(on_graph)
