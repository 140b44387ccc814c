"""What a graph has for its structure while a step is captured, if each replay brings other edges.

DGL's library never sees it, and so cannot freeze one graph's edges or sizes in the capture.
"""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any, NoReturn

from dgl.heterograph_index import HeteroGraphIndex

from adaptive_gnn.device import scope
from adaptive_gnn_dgl import relations
from adaptive_gnn_dgl.relations import Given, GraphIndex

_OF_THE_FORM = frozenset(
    {
        *("metagraph", "is_metagraph_unibipartite", "number_of_ntypes", "number_of_etypes"),
        *("ctx", "dtype", "is_pinned"),
    }
)
"""What all the graphs of one capture answer alike."""
_NEEDS_DGL = (
    "the graph is new on every call, and the step needs DGL's own {}() of it; "
    "call that before the step"
)


class RefilledIndex:
    """``like`` is a real index of the same form, and ``sizes`` count the nodes of each type."""

    def __init__(self, like: GraphIndex, sizes: Sequence[Any], given: Given) -> None:
        self._like, self._sizes, self._given = like, sizes, given
        self._cache: dict[str, Any] = {}
        relations.give(self, given)

    @property  # type: ignore[misc]
    def __class__(self) -> Any:
        """A real subclass would reach the library, with no graph behind it."""
        return HeteroGraphIndex

    def __getattr__(self, name: str) -> Any:
        if name in _OF_THE_FORM:
            return getattr(self._like, name)
        _refuse(name)

    def num_nodes(self, ntype: int) -> Any:
        return self._sizes[ntype]

    def num_edges(self, etype: int) -> Any:
        count, step = self._given.edges[etype].src.shape[0], scope.padded()
        return step.padding.symbols.lifted(count) if step else count

    number_of_nodes, number_of_edges = num_nodes, num_edges

    def edges(self, etype: int, order: str | None = None) -> Any:
        return relations.listed_edges(self, etype, order) or _refuse("edges")

    def copy_to(self, ctx: Any) -> RefilledIndex:
        return self if ctx == self.ctx else _refuse("to")

    def get_relation_graph(self, etype: int) -> Any:
        return relations.relation_graph(RefilledIndex._of_one_type, self, etype)

    def _of_one_type(self, etype: int) -> RefilledIndex:
        sizes = [self._sizes[ntype] for ntype in dict.fromkeys(self.metagraph.find_edge(etype))]
        given = self._given._replace(edges=[self._given.edges[etype]])
        return RefilledIndex(self._like.get_relation_graph(etype), sizes, given)


def _refuse(name: str) -> NoReturn:
    reason = _NEEDS_DGL.format(name)
    if step := scope.current():
        step.note(reason)
    raise scope.Obstructed(reason)
