"""Draws what ``HGTSampler`` returns, for one mini-batch or for many, with the program "hgt"."""

from __future__ import annotations

from collections.abc import Sequence
from itertools import accumulate, chain
from typing import Any
from weakref import WeakKeyDictionary

import torch
from torch_geometric import typing
from torch_geometric.sampler import HeteroSamplerOutput, HGTSampler
from torch_geometric.sampler.base import DataType, SubgraphType

from adaptive_gnn import checks
from adaptive_gnn.sampling import ProgramSampler
from adaptive_gnn.sampling.neighbourhood import Parts
from adaptive_gnn.sampling.programs.blocks import Block
from adaptive_gnn.sampling.randomness import Key
from adaptive_gnn.sampling.relational import Seeds
from adaptive_gnn.sampling.sharing import publish_all
from adaptive_gnn.sampling.work import Frontier
from adaptive_gnn_pyg.sampling.neighborhoods import Draws
from adaptive_gnn_pyg.sampling.placement import Place, leaves_to, moved
from adaptive_gnn_pyg.sampling.prepared import Prepared
from adaptive_gnn_pyg.sampling.topology import Topology
from adaptive_gnn_pyg.sampling.validation import BadArgument

_programs: WeakKeyDictionary[Topology, tuple[Any, ProgramSampler]] = WeakKeyDictionary()
"""With the sizes that each was traced for. A plan cannot be pickled, so no topology holds one."""


class _AsNeighborSampler:
    """An ``HGTSampler`` with the further settings that a ``Topology`` is made from."""

    is_hetero, is_temporal, replace = True, False, False
    subgraph_type, data_type = SubgraphType.directional, DataType.heterogeneous
    node_time = edge_time = edge_weight = None

    def __init__(self, sampler: Any) -> None:
        self._sampler, self.num_nodes = sampler, sampler._num_nodes
        self._adaptive_gnn = Prepared.of(sampler)

    def __getattr__(self, name: str) -> Any:
        return getattr(self._sampler, name)


def is_ours(sampler: Any) -> bool:
    """A sampler that stock code has made stays with it."""
    return isinstance(sampler, HGTSampler) and hasattr(sampler, "_num_nodes")


def is_left_to_torch_sparse(place: Place) -> bool:
    return leaves_to(typing.WITH_TORCH_SPARSE, place)


def _sizes(sampler: Any) -> list[dict[Any, int]]:
    """For each layer, the new nodes of each type."""
    given, hops = sampler.num_samples, checks.size(sampler.num_hops, "num_hops")
    sources = {name[0] for name in sampler.edge_types}
    layers: list[dict[Any, int]] = [{} for _ in range(hops)]
    for kind in dict.fromkeys([*sampler.node_types, *sources]):
        numbers = given.get(kind, () if kind in sources else [0] * hops)
        if len(numbers) < hops:
            raise BadArgument(f"num_samples needs {hops} numbers for '{kind}', got {len(numbers)}")
        for layer, number in zip(layers, numbers, strict=False):
            layer[kind] = min(checks.size(number, "each of num_samples"), 2**31 - 1)
    return layers


class Budgets(Draws[Parts]):
    operator, gains_by_groups = "HGT subgraph", True

    def __init__(self, sampler: Any, device: torch.device) -> None:
        super().__init__(_AsNeighborSampler(sampler), device)
        self._sizes, self._last = _sizes(sampler), list[Block]()
        sizes, program = _programs.get(self.topology, (None, None))
        if program is None or sizes != self._sizes:
            kinds = self.topology.num_nodes
            layers = [{kind: layer.get(kind, 0) for kind in kinds} for layer in self._sizes]
            program = ProgramSampler(self.topology.joined, {}, "hgt", [*layers, 0])
            _programs[self.topology] = self._sizes, program
        self._program = program

    def is_current(self) -> bool:
        return super().is_current() and _sizes(self._sampler) == self._sizes

    def group_size(self, seeds: Seeds, threads: int | None) -> int:
        return self._program.fitting_group_size(self._last)

    def draw(self, group: Sequence[Seeds], key: Key) -> list[Parts]:
        types = self.topology.joined.types
        assert types is not None
        rows = [
            torch.cat([ids + types.nodes.starts[kind] for kind, ids in seeds.nodes.items()])
            for seeds in group
        ]
        counts = list(map(len, rows))
        batches = torch.repeat_interleave(torch.tensor(counts, device="cpu"))
        offsets = torch.tensor([0, *accumulate(counts)], device="cpu")
        arrays = torch.cat(rows), batches, offsets, torch.arange(len(batches), device="cpu")
        ids, batches, offsets, places = (moved(array, self.topology.device) for array in arrays)
        drawn = self._program.draw_group(Frontier(ids, batches, offsets, counts), places, key)
        self._last, found = drawn[0], []
        for blocks in drawn:
            nodes, edges = blocks[0].split()
            by_type = {kind: part.ids for kind, part in nodes.items()}
            triples = {name: (*part.edge_index, part.ids) for name, part in edges.items()}
            if len(group) > 1:
                publish_all(*by_type.values(), *chain(*triples.values()))
            found.append(Parts(by_type, triples))
        return found

    def output(self, sample: Parts, own_edges: bool = True) -> Any:
        row, col, edge = ({name: rows[i] for name, rows in sample.edges.items()} for i in range(3))
        return HeteroSamplerOutput(dict(sample.nodes), row, col, edge, None)
