"""How a compiled program names a graph, and the cached structure that this stands for."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any, NamedTuple

import torch
from torch import Tensor

from adaptive_gnn.graph import Graph
from adaptive_gnn.ops.custom import provenance
from adaptive_gnn.reporting import Unsupported
from adaptive_gnn.structure import cache, handles
from adaptive_gnn.structure.ids import building
from adaptive_gnn.structure.survey import survey


class Structure(NamedTuple):
    graph: Graph
    num_slots: int
    """The rows of a per-edge tensor in the program."""
    slots: Tensor | None = None
    """The row of each of the graph's edges; None if they are the same."""

    def operands(self, tensors: Sequence[Tensor], sides: Sequence[str]) -> Sequence[Tensor]:
        if self.slots is None:
            return tensors
        pairs = zip(tensors, sides, strict=True)
        return [t.index_select(0, self.slots) if side == "e" else t for t, side in pairs]

    def result(self, tensor: Tensor, side: str) -> Tensor:
        if self.slots is None or side != "e":
            return tensor.contiguous()
        rows = tensor.new_zeros((self.num_slots, *tensor.shape[1:]))
        return rows.index_copy_(0, self.slots, tensor)


class Edges(NamedTuple):
    """The user's own edges. All sizes follow from shapes, and none from the ids.

    With self loops, a per-edge tensor has a row for each given edge and then one for each new
    loop. The rows of given loops, which are dropped, are not read, and are zero in results.
    """

    ids: Tensor
    sizes: list[Any]
    """Sources, destinations, rows of a per-edge tensor, and new loops."""
    form: str
    """``graph``: the ids are a graph's handle. ``plain``: they are an ``edge_index``.
    ``looped``: likewise, with its self loops replaced. A leading ``-`` reverses the edges."""

    def rows(self, side: str) -> Any:
        return self.sizes["uve".index(side)]

    def resolve(self, origin: str) -> Structure:
        num_src, num_dst, num_slots, num_loops = self.sizes
        if self.form == "graph":
            return Structure(handles.redeem(self.ids), num_slots)
        src, dst = _look_up(self.ids, origin)
        if self.form.startswith("-"):
            src, dst = dst, src
        src.ids.check(num_src, "edge_index")
        dst.ids.check(num_dst, "edge_index")
        slots = None
        if self.form.endswith("looped"):
            if num_loops > min(num_src, num_dst):
                raise ValueError(f"{num_loops} self loops need as many sources and destinations")
            src, dst, slots = _looped(src, dst, num_loops)
        return Structure(dst.graph(src, num_src, num_dst), num_slots, slots)


def _look_up(index: Tensor, origin: str) -> tuple[cache.Known, cache.Known]:
    if index.is_cuda and torch.cuda.is_current_stream_capturing():
        raise Unsupported(
            "a compiled model cannot be captured by hand, since the capture would freeze its "
            "edge_index: compile it with mode='reduce-overhead' instead"
        )
    return cache.lookup_pair(index, provenance.owner(index, origin))


_Looped = tuple[cache.Known, cache.Known, Tensor | None]


def _looped(src: cache.Known, dst: cache.Known, count: int) -> _Looped:
    key = (src.ids, "looped", count)
    looped: _Looped | None = dst.derived.get(key)
    if looped is None:
        with building(dst.ids.values):
            given = torch.stack([src.ids.values, dst.ids.values])
            loops = torch.arange(count, dtype=given.dtype, device=given.device)
            keeps = torch.cat([given[0] != given[1], torch.ones_like(loops, dtype=torch.bool)])
            edges = torch.cat([given, loops.expand(2, -1)], 1)
            slots = None if keeps.all() else keeps.nonzero().squeeze(1)
            sources, destinations = survey(edges if slots is None else edges[:, slots])
        looped = (cache.Known(sources), cache.Known(destinations), slots)
        dst.keep(key, looped)
    return looped
