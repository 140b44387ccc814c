"""GraphSAINT (Zeng et al., 2020): induced subgraphs, with weights that undo the sampler's bias."""

from __future__ import annotations

from collections.abc import Iterator
from typing import NamedTuple

import torch
from torch import Tensor

from adaptive_gnn import checks
from adaptive_gnn.device.streams import publish
from adaptive_gnn.graph import Graph
from adaptive_gnn.graph.ids import building
from adaptive_gnn.sampling import arguments
from adaptive_gnn.sampling.adjacency import Adjacency
from adaptive_gnn.sampling.epochs import Epochs
from adaptive_gnn.sampling.one_hop import Edges
from adaptive_gnn.sampling.randomness import Key, integers, make_key, variates
from adaptive_gnn.sampling.sharing import InTurn
from adaptive_gnn.sampling.subgraphs import induced
from adaptive_gnn.sampling.walks import walk

_COVERAGE = 50
"""Presampling goes on until a node has been in so many subgraphs, on average."""


class Subgraph(NamedTuple):
    node_ids: Tensor
    """Ascending."""
    edge_index: Tensor
    """``[2, edges]``: places in ``node_ids``, sorted by destination."""
    edge_ids: Tensor
    node_weights: Tensor
    """``1 / (num_nodes * P(node))``: summing losses times these estimates the mean loss."""
    edge_weights: Tensor
    """``P(destination) / P(edge)``: multiplies the edge's weight in the full graph."""


class SaintSampler(Epochs[Subgraph]):
    """Iterates over ``num_batches`` subgraphs, each induced by ``budget`` independent draws.

    ``"node"`` draws nodes by the squared norm of their column of the mean-aggregation matrix, as
    in the paper, and ``"degree"`` by their out-degree, as in the authors' code. ``"edge"`` draws
    edges by ``1 / degree(src) + 1 / degree(dst)``, and ``"walk"`` uniform roots of walks of
    ``walk_length`` steps. The probabilities behind the weights are counted over ``presamples``
    subgraphs for walks, by default until a node has been in 50 on average, and else exact.

    The first two never draw a node without out-edges. Unlike in the authors' code, a loop is drawn
    as one edge and an undirected edge as two, and what presampling missed counts as seen once.
    """

    def __init__(
        self,
        g: Graph,
        kind: str,
        budget: int,
        num_batches: int,
        *,
        walk_length: int = 2,
        presamples: int | None = None,
        seed: int | None = None,
    ) -> None:
        super().__init__(seed)
        self._lists = lists = Adjacency.of(g, "in")
        lists.check_square("GraphSAINT")
        checks.choice(kind, "kind", ("node", "degree", "edge", "walk"))
        self._kind, self._budget = kind, arguments.positive(budget, "budget")
        self._num_batches = checks.size(num_batches, "num_batches")
        if not (lists.num_rows if kind == "walk" else lists.num_edges):
            raise ValueError(f"GraphSAINT has nothing to draw from {g}")
        src, dst = g.ids("u").values, g.ids("v").values
        with building(src):
            if kind == "walk":
                self._out = Adjacency.of(g, "out")
                self._length = checks.size(walk_length, "walk_length")
                if presamples is not None:
                    presamples = arguments.positive(presamples, "presamples")
                nodes, edges = self._counted(presamples, make_key(seed).derive("presamples"))
            else:
                self._ends = src, dst
                chances, touched, both = _edge_draws(g) if kind == "edge" else _node_draws(g, kind)
                self._running = publish((chances * 2.0**50).ceil_().long().cumsum_(0))
                nodes, edges = _inclusions(touched, both, src, dst, self._budget)
            self._node_weights = publish((1 / (nodes * g.num_dst)).float())
            self._edge_weights = publish((nodes[dst] / edges).float())

    def __iter__(self) -> Iterator[Subgraph]:
        return InTurn(super().__iter__(), self._lists.device)

    def __len__(self) -> int:
        return self._num_batches

    def _draw(self, key: Key) -> tuple[Tensor, Edges]:
        lists = self._lists
        if self._kind == "walk":
            roots = integers(self._budget, lists.num_rows, key.derive("roots"), lists.device)
            drawn = walk(self._out, roots, self._length, key, dead_end="stay").nodes
        else:
            units = variates(torch.arange(self._budget, device=lists.device), key)
            drawn = torch.searchsorted(self._running, units.mul_(self._running[-1]).ceil_().long())
            if self._kind == "edge":
                drawn = torch.cat([end[drawn] for end in self._ends]).long()
        nodes = drawn.unique()
        return nodes, induced(lists, nodes)

    def _counted(self, presamples: int | None, key: Key) -> tuple[Tensor, Tensor]:
        """The frequencies of nodes and edges. What was never seen counts as seen once."""
        lists = self._lists
        nodes = lists.offsets.new_zeros(lists.num_rows, dtype=torch.int32)
        edges = nodes.new_zeros(lists.num_edges)
        drawn = visits = 0
        while drawn < presamples if presamples else visits <= _COVERAGE * lists.num_rows:
            node_ids, subgraph = self._draw(key._replace(batch=drawn))
            nodes[node_ids] += 1
            edges[subgraph.edge_ids] += 1
            drawn, visits = drawn + 1, visits + len(node_ids)
        return nodes.clamp_(min=1) / drawn, edges.clamp_(min=1) / drawn

    def _batches(self, key: Key) -> Iterator[Subgraph]:
        for batch in range(self._num_batches):
            nodes, (src, dst, edge_ids) = self._draw(key._replace(batch=batch))
            weights = self._node_weights[nodes], self._edge_weights[edge_ids]
            yield Subgraph(nodes, torch.stack([src, dst]), edge_ids, *weights)


def _sums(values: Tensor, index: Tensor, count: int) -> Tensor:
    return values.new_zeros(count).index_add_(0, index, values)


def _node_draws(g: Graph, kind: str) -> tuple[Tensor, Tensor, Tensor]:
    """The chance of each item; that one draw touches each node; and both ends of each edge."""
    src, dst = g.ids("u").values, g.ids("v").values
    if kind == "degree":
        chances = g.ids("u").degrees(g.num_src).double() / g.num_edges
    else:
        squares = g.ids("v").degrees(g.num_dst).double()[dst] ** -2
        chances = _sums(squares, src, g.num_src) / squares.sum()
    return chances, chances, chances[src] * (src == dst)


def _edge_draws(g: Graph) -> tuple[Tensor, Tensor, Tensor]:
    src, dst, count = g.ids("u").values, g.ids("v").values, g.num_dst
    chances = 1 / g.ids("u").degrees(count).double()[src]
    chances += 1 / g.ids("v").degrees(count).double()[dst]
    chances /= chances.sum()
    touched = _sums(chances, src, count) + _sums(chances * (src != dst), dst, count)
    pairs = torch.minimum(src, dst).long().mul_(count).add_(torch.maximum(src, dst))
    distinct, places = pairs.unique(return_inverse=True)
    both = _sums(chances, places, len(distinct))[places]
    return chances, touched, torch.where(src == dst, touched[src], both)


def _inclusions(
    touched: Tensor, both: Tensor, src: Tensor, dst: Tensor, draws: int
) -> tuple[Tensor, Tensor]:
    """The probabilities that some draw touches each node, and both ends of each edge.

    The second is written as a product plus a covariance, since inclusion-exclusion would cancel.
    """
    touched = touched.clamp(max=1)
    logs = (-touched).log1p() * draws
    nodes, first, second = -logs.expm1(), touched[src], touched[dst]
    excess = ((both - first * second) / ((1 - first) * (1 - second))).nan_to_num_(0, 0, 0)
    # (1 + excess) ** draws - 1 could overflow, so the larger term is taken out of the bracket.
    growth = excess.clamp_(min=-1).log1p_().mul_(draws)
    larger = (logs[src] + logs[dst] + growth.clamp(min=0)).exp_()
    covariance = larger * -(-growth.abs()).expm1() * growth.sign()
    return nodes, nodes[src] * nodes[dst] + covariance
