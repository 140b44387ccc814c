"""Draws what ``NeighborSampler._sample`` returns, for one mini-batch or for many."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Sequence
from itertools import accumulate
from typing import Any, Generic, TypeVar

import torch
from torch import Tensor
from torch.nn.utils.rnn import pad_sequence
from torch_geometric.sampler import HeteroSamplerOutput, SamplerOutput

from adaptive_gnn.device import devices
from adaptive_gnn.graph.written import Prefix
from adaptive_gnn.planning import sampling_policy as policy
from adaptive_gnn.sampling.groups import GroupSampler, MiniBatch, as_neighbourhood
from adaptive_gnn.sampling.neighbourhood import Neighbourhood, Sample
from adaptive_gnn.sampling.randomness import Key, make_key
from adaptive_gnn.sampling.relational import RelationalSampler, Seeds
from adaptive_gnn.sampling.subgraphs import induced
from adaptive_gnn_pyg.sampling.placement import HOST, count, moved
from adaptive_gnn_pyg.sampling.prepared import Prepared
from adaptive_gnn_pyg.sampling.topology import by_type
from adaptive_gnn_pyg.sampling.validation import BadArgument, checked_seeds

Drawn = TypeVar("Drawn", bound=Sample)


def _fanouts(sampler: Any) -> dict[Any, Sequence[int]]:
    if not sampler.is_hetero:
        fanouts = sampler.num_neighbors.get_mapped_values()
        if isinstance(fanouts, dict):
            raise BadArgument("num_neighbors must be a list for a homogeneous graph, got a dict")
        return {None: fanouts}
    fanouts = sampler.num_neighbors.get_mapped_values(sampler.edge_types)
    return {name: fanouts[label] for name, label in sampler.to_rel_type.items()}


def _settings(sampler: Any) -> tuple[Any, ...]:
    fanouts = [tuple(hops) for hops in _fanouts(sampler).values()]
    modes = sampler.replace, sampler.disjoint, sampler.temporal_strategy, sampler.subgraph_type
    return fanouts, modes


def _prefixes(batch: MiniBatch, owners: list[int]) -> list[Prefix]:
    """The newest node is the highest source. Before there is one, the counts do not tell."""
    seeds, *nodes = accumulate(batch.num_sampled_nodes)
    hops = zip(accumulate(batch.num_sampled_edges), nodes, owners, strict=False)
    return [(edges, reached - 1, owner) for edges, reached, owner in hops if reached > seeds]


class Draws(ABC, Generic[Drawn]):
    """A sampler's settings as they are now, on one device."""

    operator: str
    """Its name in the report."""
    gains_by_groups: bool
    """Whether a group is faster on the host."""
    is_bidirectional = False
    is_as_drawn = False
    """Whether a mini-batch has just the edges of a ``Neighbourhood``, in their direction."""

    def __init__(self, sampler: Any, device: torch.device) -> None:
        self._sampler, self._prepared = sampler, Prepared.of(sampler)
        self.topology = self._prepared.topology(sampler, device)

    @classmethod
    def on_host(cls, sampler: Any, seed: Any, seed_time: Any = None) -> Any:
        """The output for one mini-batch."""
        key = make_key()
        while True:
            draws = cls(sampler, HOST)
            (found,) = draws.draw([draws.seeds(seed, seed_time)], key)
            if draws.confirms(found):
                count(cls.operator, HOST)
                return draws.output(found)

    def is_current(self) -> bool:
        """Whether the sampler's settings and arrays are still those of this object."""
        return self._prepared.topology(self._sampler, self.topology.device) is self.topology

    def confirms(self, sample: Drawn) -> bool:
        """Whether the sample's edges still exist. If not, a new object must draw it again."""
        return self._prepared.confirms(self._sampler, sample)

    def seeds(self, seed: Any, seed_time: Any) -> Seeds:
        """Checks the arguments of ``_sample``."""
        nodes, sizes = {}, self.topology.num_nodes
        for kind, ids in by_type(seed).items():
            if kind not in sizes:
                raise BadArgument(f"the seeds' node type is {kind!r}, but there are {list(sizes)}")
            name = "the input" if kind is None else f"the input of type '{kind}'"
            nodes[kind] = checked_seeds(ids.cpu(), sizes[kind], name)
        return Seeds(nodes, self.topology.seed_times(nodes, seed_time))

    @abstractmethod
    def group_size(self, seeds: Seeds, threads: int | None) -> int:
        """How many mini-batches like this one, and those drawn so far, to draw together."""

    @abstractmethod
    def draw(self, group: Sequence[Seeds], key: Key) -> list[Drawn]: ...

    @abstractmethod
    def output(self, sample: Drawn, own_edges: bool = True) -> Any:
        """PyG's form of it. The tensors own their memory; the edges only with ``own_edges``."""


class Neighborhoods(Draws[Neighbourhood]):
    operator = "sample neighbors"

    def __init__(self, sampler: Any, device: torch.device) -> None:
        strategy, disjoint = sampler.temporal_strategy, bool(sampler.disjoint)
        if strategy not in ("uniform", "last"):
            raise BadArgument(f"temporal_strategy must be 'uniform' or 'last', got {strategy!r}")
        self._kind = sampler.subgraph_type.value
        if disjoint and self._kind == "induced":
            raise BadArgument("'disjoint' sampling not supported with subgraph_type='induced'")
        self._backward = getattr(sampler, "sample_direction", "forward") == "backward"
        self.is_bidirectional = self._kind == "bidirectional"
        self.is_as_drawn = self._kind == "directional" and not self._backward
        super().__init__(sampler, device)
        topology = self.topology
        self._settings = _settings(sampler)
        fanouts, replace = _fanouts(sampler), bool(sampler.replace)
        options = {"replace": replace, "disjoint": disjoint, "last": strategy == "last"}
        self._general = RelationalSampler(topology.stacked, fanouts, **options)
        self._plain, self._largest = None, 1
        if not topology.hetero and not disjoint:
            (*_, lists, weights), hops = topology.relations[None], fanouts[None]
            if weights is None or -1 not in hops:
                self._plain = GroupSampler(lists, hops, weights=weights, replace=replace)
        self.gains_by_groups = self._plain is not None  # which gives each mini-batch a thread

    def is_current(self) -> bool:
        return super().is_current() and _settings(self._sampler) == self._settings

    def group_size(self, seeds: Seeds, threads: int | None) -> int:
        if self._plain is not None:
            return self._plain.group_size(len(seeds.nodes[None]), threads)
        return policy.group_by_largest(self._largest)

    def draw(self, group: Sequence[Seeds], key: Key) -> list[Neighbourhood]:
        if self._plain is None:
            found = self._general.sample(group, key)
            for sample in found:
                self._largest = max(self._largest, sum(sample.num_nodes) + sum(sample.num_edges))
            return found
        rows, device = [seeds.nodes[None] for seeds in group], self.topology.device
        sizes = moved(torch.tensor([row.shape[0] for row in rows], device="cpu"), device)
        seeds = moved(pad_sequence(rows, batch_first=True), device)
        return [
            as_neighbourhood(batch, _prefixes(batch, owners) if owners else None)
            for batch, owners in self._plain.draw(seeds, key, sizes, not devices.is_on_host(seeds))
        ]

    def output(self, sample: Neighbourhood, own_edges: bool = True) -> Any:
        edges: dict[Any, Any] = sample.edges
        counts: list[Any] = [sample.node_counts, sample.edge_counts]
        if self._kind == "induced":
            counts, edges = [None, None], {}
            for name, (source, target, lists, *_) in self.topology.relations.items():
                edges[name] = induced(lists, sample.nodes[target], sample.nodes[source])
        dtype = self.topology.dtype if self._kind == "directional" else torch.int64

        def cast(tensors: dict[Any, Tensor], copy: bool) -> dict[Any, Tensor]:
            return {name: ids.to(dtype, copy=copy) for name, ids in tensors.items()}

        row, col, edge = (cast({k: v[i] for k, v in edges.items()}, own_edges) for i in range(3))
        if self._backward:
            row, col = col, row
        node, roots = cast(sample.nodes, True), sample.root_ids
        batch = None if roots is None else cast(sample.by_type(roots), True)
        if not self.topology.hetero:
            return SamplerOutput(*(f and f[None] for f in (node, row, col, edge, batch, *counts)))
        if self._backward:
            row, col, edge, counts[1] = (
                field and {name[::-1]: value for name, value in field.items()}
                for field in (row, col, edge, counts[1])
            )
        return HeteroSamplerOutput(node, row, col, edge, batch, *counts)
