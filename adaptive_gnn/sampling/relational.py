"""Multi-hop sampling over several node and edge types, in time, or with a subgraph per seed.

Nodes are deduplicated within a *set*: a mini-batch or, if disjoint, a seed. A node is known by the
key ``set * num_nodes + node``, so all types, and the sets of many mini-batches, share every launch.
An *entry* is a frontier's node with a relation that leads to it. Arrays are sized by bounds, and
only the device knows where their padding starts, which holds valid ids too.
"""

from __future__ import annotations

from collections import Counter
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import torch
from torch import Tensor

from adaptive_gnn import checks
from adaptive_gnn.device import devices
from adaptive_gnn.planning import sampling_policy as policy
from adaptive_gnn.sampling import arguments
from adaptive_gnn.sampling.backends import backend_for
from adaptive_gnn.sampling.methods import choose_method, describe
from adaptive_gnn.sampling.neighbourhood import Neighbourhood
from adaptive_gnn.sampling.numbering import Numbering
from adaptive_gnn.sampling.randomness import MAX_HOPS, Key
from adaptive_gnn.sampling.sharing import admit_stream, publish_all
from adaptive_gnn.sampling.stacked import Stacked
from adaptive_gnn.sampling.work import Hop, Spans

_FAR = 2**60
"""Beyond the end of any list."""
_UNIFORM = object()
"""Stands for all relations that draw without weights."""


class Seeds(NamedTuple):
    """Of one mini-batch, on the host. The ids are int64 and must be in range."""

    nodes: Mapping[Any, Tensor]
    times: Mapping[Any, Tensor] | None = None
    """For timelines: each seed's subgraph has no edge later than this."""


class RelationalSampler:
    """Each hop samples from the nodes that the one before reached first or, if ``expand`` is
    ``"all"``, from every node so far.

    ``last`` draws only among the latest edges that are allowed, as many as the fan-out.
    """

    def __init__(
        self,
        graph: Stacked,
        fanouts: Mapping[Any, Sequence[int]],
        *,
        replace: bool = False,
        disjoint: bool = False,
        last: bool = False,
        expand: str = "new",
    ) -> None:
        checks.choice(expand, "expand", ("new", "all"))
        lengths = {len(fanouts[name]) for name in graph.relations}
        if len(lengths) > 1 or max(lengths, default=0) > MAX_HOPS:
            raise ValueError(f"relations need one number of hops, up to {MAX_HOPS}, got {lengths}")
        self.fanouts = {
            name: [arguments.fanout(k, "each number of neighbours") for k in fanouts[name]]
            for name in graph.relations
        }
        if any(graph.relations[name].weights is not None or not disjoint for name in graph.timed):
            raise ValueError("temporal sampling must be disjoint and unweighted")
        self.graph, self.hops = graph, max(lengths, default=0)
        self.replace, self.disjoint, self.last = replace, disjoint, last
        self.expands_all = expand == "all"

    def sample(self, group: Sequence[Seeds], key: Key) -> list[Neighbourhood]:
        """One for each of ``group``, with one wait. Loose bounds and weights add some."""
        admit_stream(self.graph.device)
        search = _Search(self, group, key)
        for hop in range(self.hops):
            search.expand(hop)
        return search.split()


class _Entries(NamedTuple):
    """Relation by relation, and within each in the order of the frontier."""

    total: Tensor
    counts: Tensor
    """Of each relation."""
    rows: Tensor
    """In the stacked lists."""
    sets: Tensor
    owners: Tensor
    """The numbers of their nodes."""
    places: Tensor
    """Among those of their relation."""
    of_relation: _Settings


class _Settings(NamedTuple):
    """Of a relation in one hop: integers, or a tensor of each."""

    number: Any
    seed: Any
    uniform_fanout: Any
    to_row: Any
    first_source: Any
    beyond_end: Any
    """How far its window reaches beyond what the timeline allows."""
    length: Any
    """That of its window."""


class _Search:
    """All sets of a group as one mini-batch, whose nodes are numbered as they are reached."""

    def __init__(self, sampler: RelationalSampler, group: Sequence[Seeds], key: Key) -> None:
        self._sampler, self._graph, self._key = sampler, sampler.graph, key
        self._kinds = {kind: number for number, kind in enumerate(self._graph.sizes)}
        self._batches = len(group)
        self._frontier: Counter[Any] = Counter()
        """A bound on the frontier's nodes of each type."""
        self._plant(group)
        self._width = len(self._keys)
        """A bound on the whole frontier."""
        self._is_on_host = devices.is_on_host(self._keys) and self._keys.is_cpu
        self._ledger = self._upload([0] + [self._width] * (sampler.hops + 1))
        self._ends = self._ledger.split(1)
        """0, and the number of nodes after the seeds and after each hop."""
        self._edges: list[tuple[Tensor, ...]] = []
        """For each hop: the numbers of both ends, the ids, and the segments of ``split``."""

    def _upload(self, values: Any) -> Tensor:
        if not isinstance(values, Tensor):
            values = torch.tensor(values, dtype=torch.int64, device="cpu")
        return values.to(self._graph.device, non_blocking=True)

    def _range(self, count: int) -> Tensor:
        return torch.arange(count, device=self._graph.device)

    def _plant(self, group: Sequence[Seeds]) -> None:
        graph, nothing = self._graph, torch.empty(0, dtype=torch.int64, device="cpu")
        ids, times, runs, planted = [nothing], [], [], 0
        for number, seeds in enumerate(group):
            first = planted
            for kind, nodes in seeds.nodes.items():
                count = nodes.shape[0]
                ids.append(nodes)
                runs.append((count, number, first, graph.first_nodes[kind]))
                self._frontier[kind] += count
                planted += count
                if seeds.times is not None:
                    times.append(seeds.times[kind])
        table = torch.tensor(runs, dtype=torch.int64, device="cpu").view(-1, 4)
        _, batches, firsts, shifts = table.repeat_interleave(table[:, 0], 0).unbind(1)
        sets = torch.arange(planted if self._sampler.disjoint else len(group), device="cpu")
        keys = (sets if self._sampler.disjoint else batches) * graph.num_nodes + shifts
        self._keys = self._upload(keys.add_(torch.cat(ids)))
        self._until = self._upload(torch.cat(times or [nothing]))
        self._batch_of_set = self._upload(batches.contiguous() if self._sampler.disjoint else sets)
        self._root_of_set = self._upload(sets - firsts) if self._sampler.disjoint else None

    def _room(self, bound: int, count: Tensor) -> int:
        return int(count) if self._is_on_host or policy.is_worth_counting(bound) else bound

    def _kinds_of(self, nodes: Tensor) -> Tensor:
        return torch.searchsorted(self._graph.type_starts[1:], nodes, right=True)

    def _runs(self, ends: Tensor, places: Tensor) -> Tensor:
        """The run in which each of ``range(len(places))`` lies. Padding joins the last."""
        if self._is_on_host:
            return torch.repeat_interleave(ends.diff(prepend=self._ends[0]))
        return torch.searchsorted(ends[:-1], places, right=True)

    def _settings(self, number: int, name: Any, hop: int) -> _Settings:
        graph, fanout = self._graph, self._sampler.fanouts[name][hop]
        (source, target, _, weights), is_timed = graph.relations[name], name in graph.timed
        return _Settings(
            number,
            self._key.derive(number).seed,
            fanout if weights is None or fanout < 0 else 0,
            graph.first_rows[name] - graph.first_nodes[target],
            graph.first_nodes[source],
            0 if is_timed else _FAR,
            fanout if is_timed and self._sampler.last and fanout >= 0 else 2 * _FAR,
        )

    def _entries(self, hop: int, settings: Mapping[Any, _Settings]) -> _Entries | None:
        graph, end = self._graph, self._ends[hop + 1]
        begin = self._ends[0 if self._sampler.expands_all else hop]
        targets = [graph.relations[name].target for name in settings]
        columns = zip(targets, settings.values(), strict=True)
        table = self._upload([[self._kinds[kind], *own] for kind, own in columns]).t()
        numbers = self._range(self._width).add_(begin)
        is_padding = numbers >= end
        keys = self._keys.index_select(0, numbers.masked_fill_(is_padding, 0))
        kinds = self._kinds_of(keys % graph.num_nodes).masked_fill_(is_padding, len(self._kinds))
        order, starts = self._sorted(kinds, len(self._kinds))
        counts = starts.diff().index_select(0, table[0])
        ends = counts.cumsum(0)
        if not (room := self._room(sum(self._frontier[kind] for kind in targets), ends[-1:])):
            return None
        places = self._range(room)
        relations = self._runs(ends, places)
        firsts = torch.stack([ends - counts, starts.index_select(0, table[0])])
        first_entry, first_node, *own = torch.cat([firsts, table[1:]]).index_select(1, relations)
        of_relation = _Settings(*own)
        at = (places.sub_(first_entry) + first_node).clamp_(max=len(keys) - 1)
        at = order.index_select(0, at)
        keys = keys.index_select(0, at)
        rows, sets = (keys % graph.num_nodes).add_(of_relation.to_row), keys // graph.num_nodes
        owners = numbers.index_select(0, at)
        return _Entries(ends[-1:], counts, rows, sets, owners, places, of_relation)

    def _most_edges(self, name: Any, hop: int, entries: int) -> int:
        _, target, lists, _ = self._graph.relations[name]
        fanout = self._sampler.fanouts[name][hop]
        if fanout < 0 or not self._sampler.replace:
            fanout = lists.max_degree if fanout < 0 else min(fanout, lists.max_degree)
        return min(self._frontier[target], entries) * fanout

    def _pick(
        self, hop: int, entries: _Entries, name: Any, fanout: int, count: int, bound: int
    ) -> tuple[Tensor, Tensor]:
        """Neighbours, entries and ids, and their number: for ``count`` entries of a weighted
        relation, or for all ``_UNIFORM`` ones, of which ``fanout`` is typical."""
        graph, own, replace = self._graph, entries.of_relation, self._sampler.replace
        lists, weights, rows, window = graph.lists, None, entries.rows, None
        if name is not _UNIFORM:
            *_, lists, weights = graph.relations[name]
            rows = rows - graph.first_rows[name]  # out of range for the other relations
        elif graph.timeline is not None:
            _, end = graph.timeline.window(rows, self._until.index_select(0, entries.sets))
            window = (end.add_(own.beyond_end) - own.length)[None], end[None]
        key, zero = self._key._replace(hop=hop), self._ends[0]
        method = choose_method(describe(lists, weights, key, count, fanout, replace))
        frontier = Spans(rows[None], zero, entries.total, len(rows))
        fanouts = own.uniform_fanout[None] if name is _UNIFORM else fanout
        streams = own.seed[None], entries.places[None]
        work = Hop(lists, weights, method, key, frontier, fanouts, replace, window, streams)
        backend = backend_for(rows)
        starts = backend.count_picks(work)
        room, total = self._room(bound, starts[-1:]), torch.zeros_like(zero)
        picks = rows.new_zeros(3, room)
        if room:
            neighbours, owners, ids = picks.split(1)
            backend.pick_edges(work, starts, Spans(neighbours, zero, total, room), owners, ids)
            if name is not _UNIFORM:
                ids.add_(graph.first_edges[name])
        return picks, total

    def _picks(
        self, hop: int, entries: _Entries, settings: Mapping[Any, _Settings], most: dict[Any, int]
    ) -> tuple[Tensor, Tensor]:
        """As ``_pick``, for all relations. Weights cost a wait, as their algorithm needs counts."""
        uniform = {name: s.uniform_fanout for name, s in settings.items() if s.uniform_fanout}
        found = []
        if uniform:
            fanout = -1 if -1 in uniform.values() else max(uniform.values())
            bound = sum(most[name] for name in uniform)
            found.append(self._pick(hop, entries, _UNIFORM, fanout, len(entries.rows), bound))
        if len(uniform) < len(settings):
            for name, count in zip(settings, entries.counts.tolist(), strict=True):
                if count and name not in uniform:
                    fanout = self._sampler.fanouts[name][hop]
                    bound = self._most_edges(name, hop, count)
                    found.append(self._pick(hop, entries, name, fanout, count, bound))
        if not found:
            return entries.rows.new_empty(3, 0), self._ends[0]
        if len(found) == 1:
            return found[0]
        picks, counts = zip(*found, strict=True)
        is_padding = torch.cat([self._range(part.shape[1]) >= count for part, count in found])
        joined = torch.cat(picks, 1)
        order = joined[1].masked_fill(is_padding, _FAR).argsort(stable=True)
        return joined.index_select(1, order), torch.cat(counts).sum(0, keepdim=True)

    def expand(self, hop: int) -> None:
        graph, fanouts = self._graph, self._sampler.fanouts
        zero, known, reached = self._ends[0], self._ends[hop + 1], self._ends[hop + 2]
        settings = {
            name: self._settings(number, name, hop)
            for number, (name, (_, target, lists, _)) in enumerate(graph.relations.items())
            if self._frontier[target] and fanouts[name][hop] and lists.num_edges
        }
        if not settings or (entries := self._entries(hop, settings)) is None:
            if not self._sampler.expands_all:
                self._frontier.clear()
            reached.copy_(known)
            return
        most = {name: self._most_edges(name, hop, len(entries.rows)) for name in settings}
        picks, count = self._picks(hop, entries, settings, most)
        (neighbours, owners, ids), room, own = picks, picks.shape[1], entries.of_relation

        bases = torch.add(own.first_source, entries.sets, alpha=graph.num_nodes)
        keys = bases.index_select(0, owners).add_(neighbours)
        key_range = len(self._batch_of_set) * graph.num_nodes
        before = Spans(self._keys[None], zero, known, len(self._keys))
        numbering = Numbering(before, before.bound + min(room, key_range), key_range)
        numbering.label(Spans(keys[None], zero, count, room), reached)
        self._keys = numbering.nodes[0]

        segments = self._batch_of_set.index_select(0, entries.sets).mul_(len(graph.relations))
        segments = segments.add_(own.number).mul_(self._sampler.hops).add_(hop)
        segments = segments.index_select(0, owners)
        if not self._is_on_host:
            segments.masked_fill_(is_padding := self._range(room) >= count, self._edge_segments)
            keys.masked_fill_(is_padding, 0)
        self._edges.append((keys, entries.owners.index_select(0, owners), ids, segments))

        if self._is_on_host:
            self._keys = self._keys[: int(reached)]
        self._width = len(self._keys)
        if not self._sampler.expands_all:
            self._frontier.clear()
            self._width -= before.bound
        for name, bound in most.items():
            source = graph.relations[name].source
            self._frontier[source] = min(self._frontier[source] + bound, self._width)

    @property
    def _edge_segments(self) -> int:
        return self._batches * len(self._graph.relations) * self._sampler.hops

    def _sorted(self, segments: Tensor, count: int) -> tuple[Tensor, Tensor]:
        """A stable order by segment, and where each starts in it. The padding's is ``count``."""
        if self._is_on_host:
            from adaptive_gnn.graph.sorting import counting_order

            sizes = segments.bincount(minlength=count + 1)
            return counting_order(segments), sizes.cumsum(0).sub_(sizes)
        segments, order = segments.sort(stable=True)
        return order, torch.searchsorted(segments, self._range(count + 1))

    def _split_nodes(self) -> tuple[Tensor, Tensor | None, Tensor, Tensor]:
        """The ids and roots in order, each number's place in its mini-batch, and the counts."""
        graph, stages, numbers = self._graph, self._sampler.hops + 1, self._range(len(self._keys))
        count, is_padding = self._batches * len(self._kinds) * stages, numbers >= self._ends[-1]
        stage, keys = self._runs(self._ledger[1:], numbers), self._keys.masked_fill(is_padding, 0)
        sets, nodes = keys // graph.num_nodes, keys % graph.num_nodes
        kinds = self._kinds_of(nodes)
        first = self._batch_of_set.index_select(0, sets).mul_(len(self._kinds))
        first.add_(kinds).mul_(stages)
        order, starts = self._sorted((first + stage).masked_fill_(is_padding, count), count)
        places = torch.empty_like(numbers).scatter_(0, order, numbers)
        ids = nodes.sub_(graph.type_starts.index_select(0, kinds)).index_select(0, order)
        roots = self._root_of_set
        if roots is not None:
            roots = roots.index_select(0, sets.index_select(0, order))
        return ids, roots, places.sub_(starts.index_select(0, first)), starts.diff()

    def _split_edges(self, places: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        """Both ends and the ids in order, and the count and highest ends of each segment."""
        hops = self._edges or [(places[:0],) * 4]
        *numbers, ids, segments = map(torch.cat, zip(*hops, strict=True))
        order, starts = self._sorted(segments, self._edge_segments)
        ends = places.new_empty(2, len(order))
        for row, out in zip(numbers, ends.unbind(), strict=True):
            torch.index_select(places, 0, row.index_select(0, order), out=out)
        counts = starts.diff()
        if self._is_on_host or self._sampler.expands_all or not len(order):
            found = counts[None]
        else:
            lasts = (starts[1:] - 1).clamp_(min=0)
            sources = ends[0].add(segments.index_select(0, order), alpha=2**31).sort().values
            highest = sources.index_select(0, lasts) % 2**31, ends[1].index_select(0, lasts)
            found = torch.stack([counts, *highest])
        return ends, ids.index_select(0, order), found

    def split(self) -> list[Neighbourhood]:
        """Sorts nodes and edges into segments by mini-batch, type and hop, with one wait."""
        graph, batches, hops = self._graph, self._batches, self._sampler.hops
        node_ids, roots, places, node_counts = self._split_nodes()
        edge_index, edge_ids, found = self._split_edges(places)
        if batches > 1:  # the later mini-batches may be asked for on another stream
            publish_all(node_ids, roots, edge_index, edge_ids)
        fetched = torch.cat([node_counts, found.flatten()]).cpu()
        node_counts = fetched[: len(node_counts)].view(batches, len(self._kinds), hops + 1)
        found = fetched[node_counts.numel() :].view(len(found), batches, len(graph.relations), hops)
        prefixes: list[Any] = [None] * batches
        if len(found) > 1:
            highest = found[1:].masked_fill(found[0] == 0, -1).cummax(3).values
            prefixes = torch.stack([found[0].cumsum(2), *highest], 3).tolist()

        def cut(values: Tensor, counts: Tensor) -> Sequence[Tensor]:
            sizes = counts.sum((1, 2)).tolist()
            return values.split_with_sizes([*sizes, values.shape[-1] - sum(sizes)], -1)

        nodes = cut(node_ids, node_counts), None if roots is None else cut(roots, node_counts)
        edges = cut(edge_index, found[0]), cut(edge_ids, found[0])
        counts = zip(node_counts.tolist(), found[0].tolist(), strict=True)
        return [
            Neighbourhood(
                nodes[0][b],
                None if nodes[1] is None else nodes[1][b],
                edges[0][b],
                edges[1][b],
                graph.first_edges,
                dict(zip(self._kinds, per_type, strict=True)),
                dict(zip(graph.relations, per_relation, strict=True)),
                prefixes[b],
            )
            for b, (per_type, per_relation) in enumerate(counts)
        ]
