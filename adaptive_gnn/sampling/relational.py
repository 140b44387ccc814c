"""Multi-hop sampling over several node and edge types, in time, or with a subgraph per seed.

Nodes are deduplicated within a *set*: a mini-batch or, if disjoint, a seed. A node is known by the
key ``set * num_nodes + node``, so the sets of many mini-batches share every launch.
"""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Hashable, Mapping, Sequence
from itertools import accumulate, pairwise
from typing import Any, NamedTuple

import torch
from torch import Tensor

from adaptive_gnn.sampling import arguments
from adaptive_gnn.sampling.adjacency import Adjacency
from adaptive_gnn.sampling.numbering import relabel
from adaptive_gnn.sampling.one_hop import Picks, sample_hop
from adaptive_gnn.sampling.randomness import MAX_HOPS, Key
from adaptive_gnn.sampling.sharing import admit_stream, publish_all
from adaptive_gnn.sampling.temporal import Timeline
from adaptive_gnn.sampling.weights import Weights


class Relation(NamedTuple):
    """The edges of one type. Each node of the type ``target`` has a list of ``source`` nodes."""

    source: Hashable
    target: Hashable
    lists: Adjacency
    fanouts: Sequence[int]
    weights: Weights | None = None
    """A fan-out of -1 ignores them, and takes edges of weight 0 too."""
    timeline: Timeline | None = None


class Seeds(NamedTuple):
    """Of one mini-batch, on the host. The ids are int64 and must be in range."""

    nodes: Mapping[Any, Tensor]
    times: Mapping[Any, Tensor] | None = None
    """For timelines: each seed's subgraph has no edge later than this."""


class Neighbourhood(NamedTuple):
    """One mini-batch, by node type or relation. Its tensors may be views of a group's memory."""

    nodes: dict[Any, Tensor]
    """The seeds, and then the other nodes in the order in which they were reached."""
    roots: dict[Any, Tensor] | None
    """If disjoint, the seed that each node belongs to, counted across the types as given."""
    edges: dict[Any, Any]
    """Three rows: the places of the sources and of the targets, and the edges' ids."""
    node_counts: dict[Any, list[int]]
    edge_counts: dict[Any, list[int]]


class RelationalSampler:
    """Each hop samples from the nodes that the one before reached first.

    ``last`` draws only among the latest edges that are allowed, as many as the fan-out.
    """

    def __init__(
        self,
        relations: Mapping[Any, Relation],
        num_nodes: Mapping[Any, int],
        device: torch.device,
        *,
        replace: bool = False,
        disjoint: bool = False,
        last: bool = False,
    ) -> None:
        lengths = {len(relation.fanouts) for relation in relations.values()}
        if len(lengths) > 1 or max(lengths, default=0) > MAX_HOPS:
            raise ValueError(f"relations need one number of hops, up to {MAX_HOPS}, got {lengths}")
        for relation in relations.values():
            for fanout in relation.fanouts:
                arguments.fanout(fanout, "each number of neighbours")
            if relation.timeline is not None and (relation.weights is not None or not disjoint):
                raise ValueError("temporal sampling must be disjoint and unweighted")
        self.relations, self.device, self.hops = relations, device, max(lengths, default=0)
        self.sizes = {kind: max(count, 1) for kind, count in num_nodes.items()}
        self.replace, self.disjoint, self.last = replace, disjoint, last

    def sample(self, group: Sequence[Seeds], key: Key) -> list[Neighbourhood]:
        """A neighbourhood for each of ``group``. A hop waits once a relation and node type."""
        admit_stream(self.device)
        keys, until, set_counts = self._seed_keys(group)
        whole = self._expand(keys, until, sum(set_counts), key)
        if len(group) > 1:
            return self._split(whole, set_counts)
        if not self.disjoint:
            return [whole]
        nodes = {kind: ids % self.sizes[kind] for kind, ids in whole.nodes.items()}
        roots = {kind: ids // self.sizes[kind] for kind, ids in whole.nodes.items()}
        return [whole._replace(nodes=nodes, roots=roots)]

    def _upload(self, parts: Sequence[Tensor]) -> Tensor:
        if not parts:
            return torch.empty(0, dtype=torch.int64, device=self.device)
        return torch.cat(list(parts)).to(self.device, non_blocking=True)

    def _seed_keys(self, group: Sequence[Seeds]) -> tuple[dict[Any, Tensor], Tensor, list[int]]:
        """The keys by type, the time of each set, and the number of sets in each mini-batch."""
        parts: dict[Any, list[Tensor]] = {kind: [] for kind in self.sizes}
        times, set_counts, sets = [], [], 0
        for number, seeds in enumerate(group):
            first = sets
            for kind, ids in seeds.nodes.items():
                owners = torch.arange(sets, sets + len(ids), device="cpu")
                parts[kind].append((owners if self.disjoint else number) * self.sizes[kind] + ids)
                sets += len(ids)
                if seeds.times is not None:
                    times.append(seeds.times[kind])
            set_counts.append(sets - first if self.disjoint else 1)
        keys = {kind: self._upload(found) for kind, found in parts.items()}
        return keys, self._upload(times), set_counts

    def _pick(self, relation: Relation, keys: Tensor, until: Tensor, sets: int, key: Key) -> Picks:
        """One hop along one relation. Its frontier and its neighbours are keys."""
        fanout, lists, window = relation.fanouts[key.hop], relation.lists, None
        frontier = owners = keys
        if sets > 1 or relation.timeline is not None:
            size = self.sizes[relation.target]
            frontier, owners = keys % size, keys // size
        if relation.timeline is not None:
            lists, last = relation.timeline.adjacency, fanout if self.last else -1
            window = relation.timeline.window(frontier, until.index_select(0, owners), last)
        weights = None if fanout < 0 else relation.weights
        picks = sample_hop(
            lists, frontier, fanout, key, weights=weights, replace=self.replace, window=window
        )
        if sets > 1:
            bases = owners.index_select(0, picks.owners)
            picks.neighbours.add_(bases, alpha=self.sizes[relation.source])
        return picks

    def _expand(self, keys: dict[Any, Tensor], until: Tensor, sets: int, key: Key) -> Neighbourhood:
        """All sets as one mini-batch, whose nodes are keys."""
        node_counts = {kind: [len(known)] for kind, known in keys.items()}
        edge_counts = {name: [0] * self.hops for name in self.relations}
        nothing = torch.empty(3, 0, dtype=torch.int64, device=self.device)
        edges = {name: [nothing] for name in self.relations}
        for hop in range(self.hops):
            reached = defaultdict(list)
            for number, (name, relation) in enumerate(self.relations.items()):
                *earlier, newest = node_counts[relation.target]
                if newest and relation.fanouts[hop] and relation.lists.num_edges:
                    frontier, own = keys[relation.target][-newest:], key.derive(number)
                    picks = self._pick(relation, frontier, until, sets, own._replace(hop=hop))
                    picks.owners.add_(sum(earlier))
                    edge_counts[name][hop] = len(picks.owners)
                    reached[relation.source].append((name, picks))
            for kind, known in keys.items():
                if found := reached[kind]:
                    candidates = torch.cat([picks.neighbours for _, picks in found])
                    keys[kind], places = relabel(candidates, known, sets * self.sizes[kind])
                    pieces = places.split([len(picks.owners) for _, picks in found])
                    for (name, picks), piece in zip(found, pieces, strict=True):
                        edges[name].append(torch.stack([piece, picks.owners, picks.edge_ids]))
                node_counts[kind].append(len(keys[kind]) - len(known))
        joined = {name: torch.cat(hops, dim=1) for name, hops in edges.items()}
        return Neighbourhood(keys, None, joined, node_counts, edge_counts)

    def _split(self, whole: Neighbourhood, set_counts: list[int]) -> list[Neighbourhood]:
        """Sorts nodes and edges by mini-batch and numbers them within it, with one wait."""
        batches, stages = len(set_counts), self.hops + 1
        first_sets = self._upload([torch.tensor([0, *accumulate(set_counts)], device="cpu")])
        marks = torch.arange(batches * stages + 1, device=self.device)
        ends = []

        def sort(batch: Tensor, counts: list[int]) -> Tensor:
            codes = batch * stages
            for begin in accumulate(counts[:-1]):
                codes[begin:] += 1
            codes, order = codes.sort(stable=True)
            ends.append(torch.searchsorted(codes, marks))
            return order

        nodes, edges, batch_of, place_of = {}, {}, {}, {}
        for kind, keys in whole.nodes.items():
            sets = keys // self.sizes[kind]
            batch = batch_of[kind] = torch.searchsorted(first_sets, sets, right=True) - 1
            order = sort(batch, whole.node_counts[kind])
            ranks = torch.arange(len(keys), device=self.device)
            ranks = torch.empty_like(ranks).scatter_(0, order, ranks)
            place_of[kind] = ranks - ends[-1][batch * stages]
            nodes[kind] = torch.stack([keys % self.sizes[kind], sets - first_sets[batch]])[:, order]
        for name, (sources, targets, ids) in whole.edges.items():
            source, target = self.relations[name][:2]
            order = sort(batch_of[target][targets], whole.edge_counts[name])
            local = place_of[source][sources], place_of[target][targets], ids
            edges[name] = torch.stack(local)[:, order]

        publish_all(*nodes.values(), *edges.values())
        rows = torch.stack(ends).tolist()
        group = [Neighbourhood({}, {} if self.disjoint else None, {}, {}, {}) for _ in set_counts]
        for b, out in enumerate(group):
            spans = [row[b * stages : (b + 1) * stages + 1] for row in rows]
            for (kind, pairs), span in zip(nodes.items(), spans, strict=False):
                out.nodes[kind] = pairs[0, span[0] : span[-1]]
                out.node_counts[kind] = [end - begin for begin, end in pairwise(span)]
                if out.roots is not None:
                    out.roots[kind] = pairs[1, span[0] : span[-1]]
            for (name, triples), span in zip(edges.items(), spans[len(nodes) :], strict=True):
                out.edges[name] = triples[:, span[0] : span[-1]]
                out.edge_counts[name] = [end - begin for begin, end in pairwise(span[:-1])]
        return group
