"""Draws what ``NeighborSampler._sample`` returns, for one mini-batch or for many."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor
from torch.nn.utils.rnn import pad_sequence
from torch_geometric.sampler import HeteroSamplerOutput, SamplerOutput

from adaptive_gnn.planning import sampling_policy as policy
from adaptive_gnn.sampling.groups import GroupSampler
from adaptive_gnn.sampling.randomness import Key, make_key
from adaptive_gnn.sampling.relational import Neighbourhood, RelationalSampler, Seeds
from adaptive_gnn.sampling.subgraphs import induced
from adaptive_gnn_pyg.sampling.placement import HOST, count, moved
from adaptive_gnn_pyg.sampling.prepared import Prepared
from adaptive_gnn_pyg.sampling.topology import by_type
from adaptive_gnn_pyg.sampling.validation import BadArgument, checked_seeds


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


class Draws(ABC):
    """A sampler's settings as they are now, on one device."""

    operator: str
    """Its name in the report."""
    gains_by_groups: bool
    """Whether a group is faster on the host."""
    is_bidirectional = False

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

    def confirms(self, sample: Neighbourhood) -> bool:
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
    def draw(self, group: Sequence[Seeds], key: Key) -> list[Neighbourhood]: ...

    @abstractmethod
    def output(self, sample: Neighbourhood, own_edges: bool = True) -> Any:
        """PyG's form of it. The tensors own their memory; the edges only with ``own_edges``."""


class Neighborhoods(Draws):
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
        super().__init__(sampler, device)
        topology = self.topology
        self._settings = _settings(sampler)
        fanouts, replace = _fanouts(sampler), bool(sampler.replace)
        relations = {k: r._replace(fanouts=fanouts[k]) for k, r in topology.relations.items()}
        options = {"replace": replace, "disjoint": disjoint, "last": strategy == "last"}
        self._general = RelationalSampler(relations, topology.num_nodes, device, **options)
        self._plain, self._largest = None, 1
        if not topology.hetero and not disjoint:
            *_, lists, hops, weights, _ = relations[None]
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
                counts = *sample.node_counts.values(), *sample.edge_counts.values()
                self._largest = max(self._largest, sum(map(sum, counts)))
            return found
        rows, device = [seeds.nodes[None] for seeds in group], self.topology.device
        sizes = moved(torch.tensor([len(row) for row in rows], device="cpu"), device)
        batches = self._plain.sample(
            moved(pad_sequence(rows, batch_first=True), device), key, sizes
        )
        return [
            Neighbourhood(
                {None: batch.node_ids},
                None,
                {None: (batch.src, batch.dst, batch.edge_ids)},
                {None: batch.num_sampled_nodes},
                {None: batch.num_sampled_edges},
            )
            for batch in batches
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
        node, batch = cast(sample.nodes, True), sample.roots and cast(sample.roots, True)
        if not self.topology.hetero:
            return SamplerOutput(*(f and f[None] for f in (node, row, col, edge, batch, *counts)))
        if self._backward:
            row, col, edge, counts[1] = (
                field and {name[::-1]: value for name, value in field.items()}
                for field in (row, col, edge, counts[1])
            )
        return HeteroSamplerOutput(node, row, col, edge, batch, *counts)
