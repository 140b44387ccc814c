"""The arrays of a ``NeighborSampler``, validated and prepared on one device."""

from __future__ import annotations

from collections.abc import Iterable
from functools import cached_property
from typing import Any, NamedTuple

import torch
from torch import Tensor

from adaptive_gnn.device.streams import publish
from adaptive_gnn.graph.ids import NARROW_LIMIT
from adaptive_gnn.sampling.adjacency import Adjacency
from adaptive_gnn.sampling.gathering import as_dtype, copied, gather, owned
from adaptive_gnn.sampling.neighbourhood import Neighbourhood
from adaptive_gnn.sampling.programs.given_graphs import GivenGraph, TypedEdges, join
from adaptive_gnn.sampling.stacked import Relation, Stacked
from adaptive_gnn.sampling.temporal import Timeline
from adaptive_gnn.sampling.weights import Weights, without_zeros
from adaptive_gnn_pyg.indices import unwrap
from adaptive_gnn_pyg.sampling.validation import BadArgument, check_ids


def by_type(value: Any) -> dict[Any, Any]:
    """A homogeneous graph has one node type and one edge type, both named None."""
    return value if isinstance(value, dict) else {} if value is None else {None: value}


def _by_relation(value: Any, names: Iterable[Any]) -> dict[Any, Any]:
    """PyG joins the three parts of an edge type, but not for the times of a ``FeatureStore``."""
    given = by_type(value)
    spellings = ((name, key) for name in names for key in (name, name and "__".join(name)))
    return {name: given[key] for name, key in spellings if key in given}


def _widened(times: Any, name: str) -> Tensor:
    times = torch.as_tensor(times).detach()
    if times.dim() != 1:
        raise BadArgument(f"{name} must have one dimension, got the shape {list(times.shape)}")
    return times.double() if times.is_floating_point() else times.long()


def _weights(lists: Adjacency, given: Tensor, replace: bool) -> Weights:
    """Without replacement, PyG fills the fan-out with edges of weight 0 once others run out."""
    values = given.detach().to(lists.device)
    values = values if values.is_floating_point() else values.double()
    weights = Weights(lists, values, uses=lists.num_rows, name="weight_attr")
    if replace or not (weights.values == 0).any():
        return weights
    return Weights(lists, without_zeros(weights.values.double()), uses=lists.num_rows)


class Ids(NamedTuple):
    """Of a mini-batch, by type. Each tensor owns its memory."""

    nodes: list[Tensor]
    roots: list[Tensor]
    """Empty unless it is disjoint."""
    edges: list[Tensor]


class Topology:
    """An edge's id is its position in the sampler's CSC arrays, as in PyG."""

    def __init__(self, sampler: Any, device: torch.device) -> None:
        self.device, self.hetero = device, sampler.is_hetero
        arrays = self._arrays(sampler)
        self.dtype = next((row.dtype for *_, row in arrays.values()), torch.int64)
        self.num_nodes = self._sizes(sampler, arrays)
        self.node_time = {
            kind: _widened(times, "time_attr").cpu()
            for kind, times in by_type(sampler.node_time).items()
        }
        for kind, times in self.node_time.items():
            if (size := self.num_nodes.get(kind, len(times))) != len(times):
                nodes = "nodes" if kind is None else f"nodes of type '{kind}'"
                raise BadArgument(f"time_attr has {len(times)} times for {size} {nodes}")
        edge_time = {
            name: _widened(times, "time_attr")
            for name, times in _by_relation(sampler.edge_time, arrays).items()
        }
        dtypes = {times.dtype for times in (*self.node_time.values(), *edge_time.values())}
        if sampler.is_temporal and not dtypes:
            raise BadArgument("time_attr is not an attribute of any node type or edge type")
        if len(dtypes) > 1:
            timed = (*self.node_time.items(), *edge_time.items())
            floats = [name for name, times in timed if times.is_floating_point()]
            raise BadArgument(
                "time_attr must be an integer for all types, or a float for all, "
                f"got floats only for {floats}"
            )
        self.time_dtype = dtypes.pop() if dtypes else None
        edge_weight = _by_relation(sampler.edge_weight, arrays)
        if edge_weight and self.time_dtype:
            raise BadArgument("weight_attr cannot be combined with time_attr")

        self.relations: dict[Any, Relation] = {}
        timelines = {}
        for name, (source, target, colptr, row) in arrays.items():
            lists, weights = self._lists(source, target, colptr, row), None
            if name in edge_weight:
                weights = _weights(lists, edge_weight[name], sampler.replace)
            elif name in edge_time:
                timelines[name] = Timeline(lists, edge_time[name].to(device))
            elif source in self.node_time:
                timelines[name] = Timeline(lists, self.node_time[source].to(device), per_node=True)
            self.relations[name] = Relation(source, target, lists, weights)
        if timelines:
            self.stacked = Stacked(self.relations, self.num_nodes, timelines, device)
        self._stack_permutations(sampler)

    def _stack_permutations(self, sampler: Any) -> None:
        given = by_type(sampler.perm)
        is_turned = self.hetero and getattr(sampler, "sample_direction", None) == "backward"
        sizes = {k[::-1] if is_turned else k: r.lists.num_edges for k, r in self.relations.items()}
        self.perm: dict[Any, Tensor] = {}
        """The id of the edge at each position, by the data's types, unless all are the same."""
        self._permutation: Tensor | None = None
        self.has_all_ids = all(len(v) == sizes.get(k) for k, v in given.items() if v is not None)
        """False once a user has given the sampler other edges, but no other permutation."""
        if any(given.get(name) is not None for name in sizes):
            dtype = torch.int32 if self.hetero and max(sizes.values()) < NARROW_LIMIT else None
            parts = [
                (torch.arange(size) if given.get(name) is None else given[name]).to(
                    self.device, dtype
                )
                for name, size in sizes.items()
            ]
            whole = self._permutation = publish(torch.cat(parts) if len(parts) > 1 else parts[0])
            self.perm = dict(zip(sizes, whole.split_with_sizes([*map(len, parts)]), strict=True))

    def ids(self, sample: Neighbourhood, roots: Tensor | None) -> Ids:
        """The edges' are those of the data. With several types, all share one copying launch."""
        edges, firsts = sample.edge_ids, []
        if self._permutation is not None:
            edges = as_dtype(gather(self._permutation, 0, edges), torch.int64)
        elif self.hetero:
            firsts = [*sample.first_edges.values()]
        else:
            edges = copied(edges, torch.int64)
        per_node = [sample.node_ids] if roots is None else [sample.node_ids, roots]
        if not self.hetero:
            parts = [*(copied(ids, self.dtype) for ids in per_node), edges]
        else:
            sizes = sample.num_nodes
            views = [
                v for ids in per_node for v in as_dtype(ids, self.dtype).split_with_sizes(sizes)
            ]
            firsts = firsts and [0] * len(views) + firsts
            parts = owned([*views, *edges.split_with_sizes(sample.num_edges)], firsts)
        kinds = len(sample.node_counts)
        end = kinds * len(per_node)
        return Ids(parts[:kinds], parts[kinds:end], parts[end:])

    @cached_property
    def stacked(self) -> Stacked:
        return Stacked(self.relations, self.num_nodes, {}, self.device)

    @cached_property
    def joined(self) -> GivenGraph:
        """All relations as the graph of a sampler program."""
        ends = {}
        for name, (_, _, lists, *_) in self.relations.items():
            targets = torch.repeat_interleave(lists.offsets.diff(), output_size=lists.num_edges)
            ends[name] = lists.neighbours, targets
        return join(TypedEdges(self.num_nodes, ends))

    def _arrays(self, sampler: Any) -> dict[Any, tuple[Any, Any, Tensor, Tensor]]:
        if not self.hetero:
            return {None: (None, None, unwrap(sampler.colptr), unwrap(sampler.row))}
        names = sampler.edge_types
        if sampler.data_type.value == "remote":
            names = sorted(names)  # they come from a set, whose order differs between runs
        labels = {name: sampler.to_rel_type[name] for name in names}
        return {
            name: (name[0], name[-1], unwrap(sampler.colptr_dict[k]), unwrap(sampler.row_dict[k]))
            for name, k in labels.items()
        }

    def _sizes(self, sampler: Any, arrays: dict[Any, Any]) -> dict[Any, int]:
        """A type whose size PyG does not know has as many nodes as its edges show."""
        declared = {k: n for k, n in by_type(sampler.num_nodes).items() if n is not None}
        sizes = dict.fromkeys(sampler.node_types if self.hetero else [None], 0) | declared
        for source, target, colptr, row in arrays.values():
            sizes[target] = max(sizes.get(target, 0), len(colptr) - 1)
            if source not in declared:
                sizes[source] = max(sizes.get(source, 0), int(row.max()) + 1 if len(row) else 0)
        return sizes

    def _lists(self, source: Any, target: Any, colptr: Tensor, row: Tensor) -> Adjacency:
        colptr, row = colptr.to(self.device, row.dtype), row.to(self.device)
        check_ids(row, self.num_nodes[source], "edge_index")
        padding = colptr[-1:].expand(self.num_nodes[target] + 1 - len(colptr))
        return Adjacency.from_compressed(torch.cat([colptr, padding]), row, self.num_nodes[source])

    def seed_times(self, seeds: dict[Any, Tensor], given: Any) -> dict[Any, Tensor] | None:
        if self.time_dtype is None:
            return None
        times = {}
        for kind, ids in seeds.items():
            if given is not None:
                found = _widened(by_type(given)[kind], "the seeds' time").cpu()
            elif kind in self.node_time:
                found = self.node_time[kind].take(ids)
            else:
                raise BadArgument("the seeds have no time of their own: give input_time")
            if found.shape != ids.shape:
                raise BadArgument(f"{len(ids)} seeds need as many times, got {len(found)}")
            if found.is_floating_point() and not self.time_dtype.is_floating_point:
                raise BadArgument("the seeds' time is a float, but time_attr holds integers")
            times[kind] = found.to(self.time_dtype)
        return times
