"""Multi-hop mini-batches. All hops of many are sampled together, in buffers sized by bounds."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from functools import partial
from itertools import pairwise
from typing import NamedTuple

import torch
from torch import Tensor

from adaptive_gnn import checks
from adaptive_gnn.graph import Graph
from adaptive_gnn.graph.ids import check_range
from adaptive_gnn.graph.written import Prefix
from adaptive_gnn.planning import sampling_policy as policy
from adaptive_gnn.sampling import ahead, arguments
from adaptive_gnn.sampling.adjacency import Adjacency
from adaptive_gnn.sampling.backends import backend_for
from adaptive_gnn.sampling.epochs import SeedEpochs, drawing
from adaptive_gnn.sampling.methods import Method, choose_method, describe
from adaptive_gnn.sampling.neighbourhood import Neighbourhood
from adaptive_gnn.sampling.numbering import Numbering
from adaptive_gnn.sampling.randomness import Key
from adaptive_gnn.sampling.sharing import admit_stream, publish_all
from adaptive_gnn.sampling.weights import Weights
from adaptive_gnn.sampling.work import Hop, Spans


class MiniBatch(NamedTuple):
    """A sampled subgraph. Its int64 tensors are views of memory that a whole group shares."""

    node_ids: Tensor
    """The seeds, and then the other nodes in the order in which they were reached."""
    edge_index: Tensor
    """``[2, edges]``: places in ``node_ids`` of each neighbour and of the node that drew it."""
    edge_ids: Tensor
    num_sampled_nodes: list[int]
    """The number of seeds, and of new nodes in each hop."""
    num_sampled_edges: list[int]
    """The number of edges in each hop. They follow each other, hop by hop."""

    @property
    def src(self) -> Tensor:
        return self.edge_index[0]

    @property
    def dst(self) -> Tensor:
        return self.edge_index[1]


def as_neighbourhood(batch: MiniBatch, prefixes: Sequence[Prefix] | None = None) -> Neighbourhood:
    """With one node type and one relation, both named None."""
    nodes, edge_index, edge_ids, num_nodes, num_edges = batch
    counts, known = ({None: num_nodes}, {None: num_edges}), None if prefixes is None else [prefixes]
    return Neighbourhood(nodes, None, edge_index, edge_ids, {None: 0}, *counts, known)


class GroupSampler:
    """Multi-hop sampling of a square adjacency. ``fanouts[0]`` is the hop next to the seeds."""

    def __init__(
        self,
        adjacency: Adjacency,
        fanouts: Sequence[int],
        *,
        weights: Weights | None = None,
        replace: bool = False,
        expand: str = "new",
        method: Method | None = None,
    ) -> None:
        adjacency.check_square("sampling several hops")
        checks.choice(expand, "expand", ("new", "all"))
        self.fanouts = arguments.fanouts(fanouts)
        self.adjacency, self.weights, self.method = adjacency, weights, method
        self.replace, self.expand = bool(replace), expand

    def _most_edges(self, entries: int, seeds: int, fanout: int) -> int:
        lists = self.adjacency
        if self.replace and fanout >= 0:
            return entries * fanout
        per_entry = lists.max_degree if fanout < 0 else min(fanout, lists.max_degree)
        return min(entries * per_entry, lists.num_edges + seeds * per_entry)  # seeds may repeat

    def _bounds(self, seeds: int) -> tuple[int, int]:
        """On the nodes and the edges of one mini-batch."""
        entries, nodes, edges, num_rows = seeds, seeds, 0, self.adjacency.num_rows
        for fanout in self.fanouts:
            picks = self._most_edges(entries, seeds, fanout)
            nodes, edges = min(nodes + picks, seeds + num_rows), edges + picks
            entries = nodes if self.expand == "all" else min(picks, num_rows)
        return nodes, edges

    def group_size(self, seeds: int, threads: int | None = None) -> int:
        """How many mini-batches of so many seeds are worth sampling together."""
        on_host = self.adjacency.device.type == "cpu"
        items, threads = max(self._bounds(seeds)), threads or torch.get_num_threads()
        return policy.group_by_bounds(items, on_host, threads)

    def sample(self, seeds: Tensor, key: Key, sizes: Tensor | None = None) -> list[MiniBatch]:
        """A mini-batch for each row of ``seeds``, or for the first ``sizes[b]`` ids of row ``b``.

        Every id, padding too, must be in range. There is one wait, at the end, which checks that.
        A fan-out of -1, or bounds too loose to allocate, add a wait for the sizes of each hop.
        """
        return [batch for batch, _ in self.draw(seeds, key, sizes, False)]

    def draw(
        self, seeds: Tensor, key: Key, sizes: Tensor | None, finds_owners: bool
    ) -> list[tuple[MiniBatch, list[int]]]:
        """As ``sample``. ``finds_owners`` adds the owner of the last edge up to each hop's end,
        which means nothing where there is no such edge."""
        lists, (batches, width) = self.adjacency, seeds.shape
        seeds = arguments.vector(seeds.flatten(), "seeds", lists.device).view(batches, width)
        hops = len(self.fanouts)
        admit_stream(lists.device)
        ledger = seeds.new_zeros(2 * hops + 5, batches)
        node_ends, edge_ends = ledger[: hops + 2].unbind(), ledger[hops + 2 : -2].unbind()
        if sizes is None:
            node_ends[1].fill_(width)
        else:
            node_ends[1].copy_(arguments.vector(sizes, "sizes", lists.device, batches))
            node_ends[1].clamp_(0, width)
        if seeds.numel():
            torch.aminmax(seeds, dim=1, out=(ledger[-2], ledger[-1]))
            nodes, edges = self._expand(seeds, key, node_ends, edge_ends)
        else:
            nodes, edges = seeds, seeds.new_empty(3, batches, 0)
        if batches > 1:  # the later mini-batches may be asked for on another stream
            publish_all(nodes, edges)
        if finds_owners and edges.numel():
            lasts = (ledger[hops + 3 : -2].t() - 1).clamp_(min=0)
            ledger = torch.cat([ledger, edges[1].gather(1, lasts).t()])

        group, rooms = [], (nodes.unbind(), edges[:2].unbind(1), edges[2].unbind())
        for row, own_nodes, index, ids in zip(ledger.t().tolist(), *rooms, strict=True):
            (*ends, lowest, highest), owners = row[: 2 * hops + 5], row[2 * hops + 5 :]
            if width:
                check_range(lowest, highest, lists.num_rows, "seeds")
            counts = [after - before for before, after in pairwise(ends)]
            views = own_nodes[: ends[hops + 1]], index.narrow(1, 0, ends[-1]), ids[: ends[-1]]
            group.append((MiniBatch(*views, counts[: hops + 1], counts[hops + 2 :]), owners))
        return group

    def epoch(
        self, seeds: Tensor, width: int, count: int, key: Key, group_size: int
    ) -> Iterator[MiniBatch]:
        """The first ``count`` mini-batches of ``width`` seeds; the last may have fewer."""
        sizes = (len(seeds) - torch.arange(count, device=seeds.device) * width).clamp_(max=width)
        padded = torch.cat([seeds, seeds.new_zeros(width)])[: count * width].view(count, width)
        publish_all(sizes, padded)

        def draw(first: int) -> list[MiniBatch]:
            rows = slice(first, first + group_size)
            with drawing(group_size):
                return self.sample(padded[rows], key._replace(batch=first), sizes[rows])

        coming: ahead.Ahead[list[MiniBatch]] | None = None
        for first in range(0, count, group_size):
            group = (coming and coming.take()) or draw(first)
            items = sum(len(batch.node_ids) + len(batch.edge_ids) for batch in group)
            yield group.pop(0)  # whoever asks for one mini-batch alone starts no thread
            if first + group_size < count and ahead.pays(seeds.device, items):
                coming = ahead.Ahead(partial(draw, first + group_size))
            while group:  # so that this group's memory is free for the next
                yield group.pop(0)

    def _expand(
        self, seeds: Tensor, key: Key, node_ends: Sequence[Tensor], edge_ends: Sequence[Tensor]
    ) -> tuple[Tensor, Tensor]:
        """Fills in the ends. Returns the nodes, and the neighbours, owners and ids of the edges."""
        lists, backend, (batches, width) = self.adjacency, backend_for(seeds), seeds.shape
        node_room, edge_room = self._bounds(width)
        measures = -1 in self.fanouts or policy.is_too_loose(edge_room)
        if measures:
            node_room, edge_room = width, 0
        zeros, entries, most_nodes, most_edges = node_ends[0], width, width, 0
        numbering = Numbering(Spans(seeds, zeros, node_ends[1], width), node_room, lists.num_rows)
        edges = seeds.new_empty(3, batches, edge_room)

        for number, fanout in enumerate(self.fanouts):
            begin = zeros if self.expand == "all" else node_ends[number]
            frontier = Spans(numbering.nodes, begin, numbering.counts, max(entries, 1))
            problem = describe(lists, self.weights, key, batches * entries, fanout, self.replace)
            method, hop_key = choose_method(problem, self.method), key._replace(hop=number)
            hop = Hop(lists, self.weights, method, hop_key, frontier, fanout, self.replace)
            starts = backend.count_picks(hop)
            if measures:
                picks = int(starts[:: frontier.bound].diff().max())
            else:
                picks = self._most_edges(entries, width, fanout)
            known = Spans(numbering.nodes, zeros, numbering.counts, most_nodes)
            most_nodes = min(most_nodes + picks, width + lists.num_rows)
            most_edges += picks
            if measures:
                numbering = Numbering(known, most_nodes, lists.num_rows)
                edges, earlier = seeds.new_empty(3, batches, most_edges), edges
                edges[:, :, : earlier.shape[2]] = earlier

            neighbours, owners, edge_ids = edges
            picked = Spans(neighbours, edge_ends[number], edge_ends[number + 1], picks)
            backend.pick_edges(hop, starts, picked, owners, edge_ids)
            numbering.label(picked, node_ends[number + 2])
            entries = most_nodes if self.expand == "all" else min(picks, lists.num_rows)
        return numbering.nodes, edges


class NeighborSampler(SeedEpochs[MiniBatch]):
    """Iterates over mini-batches of ``seeds`` with their sampled in-neighbourhoods.

    ``fanouts[0]`` is the hop next to the seeds. ``expand="new"`` samples from newly reached nodes
    only, as PyG does, and ``"all"`` from every node so far, as DGL does. Mini-batches are sampled
    ``group_size`` at a time, which does not change them. ``seeds`` and ``weights`` are copied.

    Each iteration is a new epoch. With a ``seed``, its samples depend only on that and on the
    attribute ``epoch``, which counts from 0 and may be set.
    """

    def __init__(
        self,
        g: Graph,
        seeds: Tensor,
        fanouts: Sequence[int],
        batch_size: int = 1024,
        *,
        weights: Tensor | None = None,
        replace: bool = False,
        expand: str = "new",
        shuffle: bool = False,
        drop_last: bool = False,
        seed: int | None = None,
        group_size: int | None = None,
    ) -> None:
        lists = Adjacency.of(g, "in")
        super().__init__(lists, seeds, batch_size, shuffle, drop_last, seed)
        # Tables last for all epochs, so they are always worth building.
        prepared = None if weights is None else Weights(lists, weights, uses=lists.num_rows)
        self._sampler = GroupSampler(
            lists, fanouts, weights=prepared, replace=replace, expand=expand
        )
        if group_size is None:
            group_size = self._sampler.group_size(self._width)
        self._group_size = arguments.positive(group_size, "group_size")

    def _batches(self, key: Key) -> Iterator[MiniBatch]:
        seeds = self._ordered_seeds(key)
        yield from self._sampler.epoch(seeds, self._width, len(self), key, self._group_size)
