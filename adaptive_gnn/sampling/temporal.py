"""Sampling among the edges that are no later than a seed's time."""

from __future__ import annotations

from collections.abc import Sequence

import torch
from torch import Tensor

from adaptive_gnn import checks
from adaptive_gnn.graph import Graph
from adaptive_gnn.graph.ids import building
from adaptive_gnn.sampling import arguments
from adaptive_gnn.sampling.adjacency import Adjacency
from adaptive_gnn.sampling.api import SampledEdges
from adaptive_gnn.sampling.one_hop import sample_hop
from adaptive_gnn.sampling.randomness import make_key
from adaptive_gnn.sampling.sharing import admit_stream, publish_all


class Timeline:
    """``adjacency`` has the same edges and ids as ``lists``, each row sorted stably by time.

    ``times`` has an entry for each edge id or, with ``per_node``, for each neighbour. It is copied.
    """

    def __init__(self, lists: Adjacency, times: Tensor, per_node: bool = False) -> None:
        count = lists.num_cols if per_node else lists.num_edges
        if times.shape != (count,):
            raise ValueError(f"times must have the shape [{count}], got {list(times.shape)}")
        if times.device != lists.device:
            raise ValueError(f"times is on {times.device}, but the graph is on {lists.device}")
        if times.is_floating_point() and times.isnan().any():
            raise ValueError("times must not be NaN")
        with building(times):
            self._times, ranks = times.detach().unique(return_inverse=True)
            ranks = ranks[lists.neighbours] if per_node else lists.by_position(ranks)
            # One ascending key for all rows lets a single search find any row's window.
            keys, order = ranks.add_(lists.rows, alpha=len(self._times)).sort(stable=True)
            self._keys: Tensor = keys
            ids = order if lists.edge_ids is None else lists.edge_ids[order]
            neighbours = lists.neighbours[order]
            self.adjacency = Adjacency(lists.offsets, neighbours, ids, lists.num_cols).published()
            publish_all(self._times, keys)
        self.dtype = times.dtype

    @classmethod
    def stacked(cls, whole: Adjacency, parts: Sequence[Timeline | Adjacency]) -> Timeline:
        """For lists that are those of ``parts`` in turn. Where a part has no times, windows mean
        nothing."""
        timeline = object.__new__(cls)
        times = torch.cat([part._times for part in parts if isinstance(part, Timeline)]).unique()
        keys, first_row, first = whole.offsets.new_empty(whole.num_edges, dtype=torch.int64), 0, 0
        for part in parts:
            lists = part.adjacency if isinstance(part, Timeline) else part
            own = keys[first : first + lists.num_edges].fill_(first_row * len(times))
            if isinstance(part, Timeline) and lists.num_edges:
                own.add_(part._keys // len(part._times), alpha=len(times))
                own.add_(torch.searchsorted(times, part._times)[part._keys % len(part._times)])
            first_row, first = first_row + lists.num_rows, first + lists.num_edges
        publish_all(times, keys)
        timeline.adjacency, timeline.dtype = whole, times.dtype
        timeline._times, timeline._keys = times, keys
        return timeline

    def window(self, frontier: Tensor, until: Tensor, last: int = -1) -> tuple[Tensor, Tensor]:
        """For ``sample_hop``: each entry's edges with ``time <= until``, or their ``last``."""
        if until.shape != frontier.shape or until.dtype != self._times.dtype:
            raise ValueError(
                f"until must be {self._times.dtype} of the shape {list(frontier.shape)}, "
                f"got {until.dtype} of the shape {list(until.shape)}"
            )
        admit_stream(self.adjacency.device)
        passed = torch.searchsorted(self._times, until.contiguous(), right=True)
        if until.is_floating_point():
            passed.masked_fill_(until.isnan(), 0)
        end = torch.searchsorted(self._keys, passed.add_(frontier, alpha=len(self._times)))
        return (torch.zeros_like(end) if last < 0 else end - last), end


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
