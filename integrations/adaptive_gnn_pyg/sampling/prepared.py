"""Keeps a ``NeighborSampler``'s topology in step with its arrays, which stock code reads anew."""

from __future__ import annotations

from typing import Any

import torch
from torch import Tensor
from torch_geometric.data import Data, HeteroData

from adaptive_gnn.graph.ids import building
from adaptive_gnn.ir.operator import PLAIN_TYPES
from adaptive_gnn.sampling.derived import Derived, is_quickly_read
from adaptive_gnn.sampling.neighbourhood import Sample
from adaptive_gnn_pyg.indices import unwrap
from adaptive_gnn_pyg.sampling.features import Features
from adaptive_gnn_pyg.sampling.topology import Topology, by_type
from adaptive_gnn_pyg.sampling.workers import PatchCarrier, is_spawning

_LISTS = ("colptr", "row", "colptr_dict", "row_dict")
_ARRAYS = (*_LISTS, "node_time", "edge_time", "edge_weight")


def _plain(array: Any) -> Tensor:
    return unwrap(array) if isinstance(array, Tensor) else torch.as_tensor(array)


def _arrays(sampler: Any, names: tuple[str, ...] = _ARRAYS) -> list[Tensor]:
    found = [by_type(getattr(sampler, name, None)).values() for name in names]
    return [a if type(a) is Tensor else _plain(a) for arrays in found for a in arrays]


def _memory(value: Any) -> int | None:
    is_dense = type(value) in PLAIN_TYPES and value.layout is torch.strided
    return value.untyped_storage().data_ptr() if is_dense else None


class Prepared:
    """What we have prepared from a sampler's arrays, kept on that sampler.

    Arrays that are small, or that the user holds too, are checked by content for each mini-batch.
    The large copies that PyG sorted for the sampler are checked by version, and by content when an
    epoch begins.
    """

    def __init__(self) -> None:
        self.carrier = PatchCarrier()
        self.features: Features | None = None
        self._topologies = Derived[Topology]()
        self._copies: list[Tensor] = []

    @classmethod
    def of(cls, sampler: Any) -> Prepared:
        return vars(sampler).get("_adaptive_gnn") or vars(sampler).setdefault(
            "_adaptive_gnn", cls()
        )

    def note_copies(self, sampler: Any, data: Any) -> None:
        """For a new sampler: finds the arrays that PyG made for it alone."""
        if isinstance(data, (Data, HeteroData)):
            if all("edge_index" in store for store in data.edge_stores):  # and no sparse matrix
                held = {_memory(unwrap(value)) for store in data.stores for value in store.values()}
                self._copies = [a for a in _arrays(sampler) if _memory(a) not in held | {None}]
        elif all(perm is not None for perm in by_type(sampler.perm).values()):
            self._copies = _arrays(sampler, _LISTS)  # a GraphStore's edges had to be sorted

    def _own_addresses(self) -> set[int]:
        return {copy.data_ptr() for copy in self._copies}

    def _spot_checked(self, sampler: Any) -> dict[Any, Tensor]:
        """The large shared lists of sources, where a sample depends only on those that it took."""
        if sampler.node_time is not None or sampler.subgraph_type.value == "induced":
            return {}
        if sampler.is_hetero:
            rows = {name: unwrap(sampler.row_dict[k]) for name, k in sampler.to_rel_type.items()}
        else:
            rows = {None: unwrap(sampler.row)}
        own = self._own_addresses()
        return {k: r for k, r in rows.items() if r.data_ptr() not in own and not is_quickly_read(r)}

    def review(self, sampler: Any) -> None:
        """Reads every array."""
        self._topologies.current(_arrays(sampler), lambda _: True)

    def topology(self, sampler: Any, device: torch.device) -> Topology:
        """The current lists on a device. What is drawn from them must also pass `confirms`."""
        spared = {(row.data_ptr(), row.numel()) for row in self._spot_checked(sampler).values()}
        own = self._own_addresses()

        def is_suspect(array: Tensor) -> bool:
            address = array.data_ptr()
            return address not in own and (address, array.numel()) not in spared

        kept = self._topologies.current(_arrays(sampler), is_suspect)
        if (key := (device, bool(sampler.replace))) not in kept:
            with building(torch.empty(0, device=device)):
                kept.setdefault(key, Topology(sampler, device))
        return kept[key]

    def confirms(self, sampler: Any, sample: Sample) -> bool:
        """Whether the sample's edges still have their sources. If not, the topology is dropped."""
        for name, row in self._spot_checked(sampler).items():
            places, _, positions = sample.edges[name]
            sources = sample.nodes[name and name[0]].take(places)
            if sources.device != row.device:
                positions, sources = torch.stack([positions, sources]).to(row.device)
            if not torch.equal(row.take(positions).long(), sources):
                self._topologies = Derived[Topology]()
                return False
        return True

    def __getstate__(self) -> dict[str, Any]:
        """A spawned worker shares what is on the host. Any other copy prepares its own."""
        kept = self._topologies.only(lambda known: is_spawning() and known.device.type == "cpu")
        return vars(self) | {"features": None, "_topologies": kept}
