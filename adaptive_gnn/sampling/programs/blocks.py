"""One layer of a mini-batch, as users get it."""

from __future__ import annotations

from typing import Any, NamedTuple

import torch
from torch import Tensor

from adaptive_gnn.graph import Graph, frameworks
from adaptive_gnn.sampling.programs.type_ranges import Ranges, Types


class Origin:
    """The graph that a block was drawn from. A copy or a pickle leaves the framework's out."""

    def __init__(self, types: Types | None = None, graph: Any = None) -> None:
        self.types, self._graph = types, graph if frameworks.framework_of(graph) else None

    def __reduce__(self) -> tuple[Any, ...]:
        return Origin, (self.types,)

    def graph_of(self, framework: str) -> Any:
        return self._graph if frameworks.framework_of(self._graph) == framework else None


class NodesOfType(NamedTuple):
    ids: Tensor
    """Within the type. The seeds come first, and then the other destinations."""
    num_dst: int
    input_ids: Tensor
    seed_index: Tensor | None
    inputs: dict[str, Tensor]


class EdgesOfType(NamedTuple):
    edge_index: Tensor
    """Places among the nodes of the two ends' types."""
    ids: Tensor
    weights: Tensor


class _Arrays(NamedTuple):
    node_ids: Tensor
    """The destinations, and then the other sources in the order of their first edges."""
    num_dst: int
    edge_index: Tensor
    """``[2, edges]``: places in ``node_ids``, sorted by destination."""
    edge_ids: Tensor
    weights: Tensor
    """The values of the matrix that the program returned."""


def _sorted_by_type(ranges: Ranges, ids: Tensor) -> tuple[Tensor, Tensor, Tensor]:
    """The type of each id, the order by type, and where each type starts in it."""
    types = ranges.of(ids)
    ascending, order = types.sort(stable=True)
    marks = torch.arange(len(ranges) + 1, device=ids.device)
    return types, order, torch.searchsorted(ascending, marks)


class Block(_Arrays):
    """The tensors are views of memory that a whole group shares."""

    input_ids: Tensor
    """The places of the mini-batch's seeds, which are the first nodes, among the sampler's."""
    seed_index: Tensor | None
    """With inputs per seed: the place in ``node_ids`` of the seed that each node belongs to."""
    inputs: dict[str, Tensor]
    """Those inputs, with a row for each node."""
    origin: Origin

    def _replace(self, **fields: Any) -> Block:
        block = super()._replace(**fields)
        vars(block).update(vars(self))
        return block

    def graph(self) -> Graph:
        """For the operators: from all of ``node_ids`` to the first ``num_dst``."""
        src, dst = self.edge_index
        return Graph.from_edges(src, dst, len(self.node_ids), self.num_dst)

    def to_pyg(self) -> Any:
        """A ``Data`` or ``HeteroData``, with the attributes of the sampler's graph if it is one."""
        parts, graph = self.split(), self.origin.graph_of("torch_geometric")
        return frameworks.integration("torch_geometric", "programs").to_data(*parts, graph)

    def to_dgl(self) -> Any:
        """A ``DGLBlock``, with the features of the sampler's graph if that is DGL's."""
        parts, graph = self.split(), self.origin.graph_of("dgl")
        return frameworks.integration("dgl", "programs").to_block(*parts, graph)

    def split(self) -> tuple[dict[Any, NodesOfType], dict[Any, EdgesOfType]]:
        """By type, with one wait. A graph without types has one of each, named None."""
        if not hasattr(self, "origin"):
            raise ValueError(
                "this block was rebuilt from its five fields, as tree_map and pin_memory do, which "
                "loses its graph and inputs: call to_pyg() or to_dgl() first, and move the result"
            )
        if self.origin.types is None:
            own = self.node_ids, self.num_dst, self.input_ids, self.seed_index, self.inputs
            arrays = self.edge_index, self.edge_ids, self.weights
            return {None: NodesOfType(*own)}, {None: EdgesOfType(*arrays)}
        node_ranges, edge_ranges = self.origin.types
        types, order, starts = _sorted_by_type(node_ranges, self.node_ids)
        _, edge_order, edge_starts = _sorted_by_type(edge_ranges, self.edge_ids)
        ranks = torch.arange(len(order), device=order.device)
        ranks = torch.empty_like(ranks).index_copy_(0, order, ranks)
        ranks -= starts.index_select(0, types)
        leading = [
            torch.zeros_like(starts[1:]).index_add_(0, part, torch.ones_like(part))
            for part in (types[: self.num_dst], types[: len(self.input_ids)])
        ]
        numbers = torch.cat([starts.diff(), *leading, edge_starts.diff()]).tolist()
        kinds, nodes, edges = len(node_ranges), {}, {}
        for i, ((kind, start), places) in enumerate(
            zip(node_ranges.starts.items(), order.split(numbers[:kinds]), strict=True)
        ):
            num_dst, num_seeds = numbers[kinds + i], numbers[2 * kinds + i]
            nodes[kind] = NodesOfType(
                self.node_ids[places] - start,
                num_dst,
                self.input_ids[places[:num_seeds]],
                None if self.seed_index is None else self.seed_index[places],
                {name: values[places] for name, values in self.inputs.items()},
            )
        for (name, start), places in zip(
            edge_ranges.starts.items(), edge_order.split(numbers[3 * kinds :]), strict=True
        ):
            ends = ranks[self.edge_index.index_select(1, places)]
            edges[name] = EdgesOfType(ends, self.edge_ids[places] - start, self.weights[places])
        return nodes, edges
