"""GraphSAGE's sampling among the edges that are no later than a seed's time."""

from __future__ import annotations

from torch import Tensor

from adaptive_gnn import checks
from adaptive_gnn.graph import Graph
from adaptive_gnn.sampling import arguments
from adaptive_gnn.sampling.adjacency import Adjacency
from adaptive_gnn.sampling.api import SampledEdges
from adaptive_gnn.sampling.one_hop import sample_hop
from adaptive_gnn.sampling.randomness import make_key
from adaptive_gnn.sampling.temporal import Timeline


class TemporalSampler:
    """Sorts the in-edges by ``times``, ``[num_edges]``, once. The times are copied."""

    def __init__(self, g: Graph, times: Tensor) -> None:
        if not isinstance(times, Tensor):
            raise TypeError(f"times must be a tensor, got {type(times).__name__}")
        self._timeline = Timeline(Adjacency.of(g, "in"), times)

    def sample(
        self,
        seeds: Tensor,
        until: Tensor,
        fanout: int,
        *,
        strategy: str = "uniform",
        replace: bool = False,
        seed: int | None = None,
    ) -> SampledEdges:
        """As ``sample_neighbors``, among the edges of ``seeds[i]`` with a time ``<= until[i]``.

        The strategy ``"last"`` takes the latest ``fanout``; among equal times, the later edge.
        """
        lists, fanout = self._timeline.adjacency, arguments.fanout(fanout)
        seeds = lists.checked_ids(seeds, lists.num_rows, "seeds")
        checks.choice(strategy, "strategy", ("uniform", "last"))
        if not isinstance(until, Tensor):
            raise TypeError(f"until must be a tensor, got {type(until).__name__}")
        if until.device != lists.device:
            raise ValueError(f"until is on {until.device}, but the graph is on {lists.device}")
        if strategy == "last" and replace:
            raise ValueError("the strategy 'last' draws nothing, so it cannot replace")
        last, fanout = (fanout, -1) if strategy == "last" else (-1, fanout)
        window = self._timeline.window(seeds, until, last)
        picks = sample_hop(lists, seeds, fanout, make_key(seed), replace=replace, window=window)
        return SampledEdges(picks.neighbours, seeds[picks.owners], picks.edge_ids, picks.offsets)
