"""The structure of each edge type of a DGL graph, converted once.

It lives on DGL's graph index, which never changes: adding or removing nodes or edges gives a graph
a new index. DGL makes a view of the index for every call, so views share their parent's store.
"""

from __future__ import annotations

import weakref
from collections.abc import Callable, Hashable, Sequence
from functools import cached_property
from typing import TYPE_CHECKING, Any, NamedTuple, TypeVar

import torch
from dgl import DGLError
from dgl import backend as F
from dgl import heterograph_index as indices
from torch import Tensor

from adaptive_gnn.capture.eligibility import device_obstacle
from adaptive_gnn.capture.lazy.message import End
from adaptive_gnn.capture.seams import Override
from adaptive_gnn.device import devices, scope
from adaptive_gnn.device.streams import publish, share
from adaptive_gnn.graph import Graph
from adaptive_gnn.graph.ids import NARROW_LIMIT, Ids, building
from adaptive_gnn.graph.presumed import Presumed
from adaptive_gnn.graph.records import Known
from adaptive_gnn.graph.refillable import Refillable
from adaptive_gnn.graph.survey import survey
from adaptive_gnn.graph.usage import Usage
from adaptive_gnn.ops.edges import Edges
from adaptive_gnn_dgl.build import HAS_CUDA
from adaptive_gnn_dgl.replacing import opaque

if TYPE_CHECKING:
    from adaptive_gnn_dgl.scores import Site

T = TypeVar("T")
GraphIndex = Any
"""DGL's ``HeteroGraphIndex``."""

_KEY, _NUM_ETYPES = "adaptive_gnn", "adaptive_gnn_etypes"
_IS_PART, _GIVEN = "adaptive_gnn_view", "given"


class _Store:
    def __init__(self) -> None:
        self.entries: dict[Hashable, Any] = {}
        _stores.add(self)


class _Home(NamedTuple):
    store: _Store
    first_etype: int
    reversed: bool


class Ends(NamedTuple):
    """Edges that we made ourselves, and so know to be in range."""

    src: Tensor
    dst: Tensor
    ascending: str = ""
    """The side, ``u`` or ``v``, whose ids never decrease, if there is one."""

    def reversed(self) -> Ends:
        return Ends(self.dst, self.src, {"u": "v", "v": "u", "": ""}[self.ascending])


class Given(NamedTuple):
    """The edges of each type, in the order of their ids, for a step that is given a new graph."""

    edges: Sequence[Ends]
    are_valid: bool
    dtype: str

    @property
    def form(self) -> tuple[bool, str]:
        return self.are_valid, self.dtype


_stores: weakref.WeakSet[_Store] = weakref.WeakSet()


def check_range(ids: Ids, size: int, name: str) -> None:
    ids.check(size, name, DGLError)


class Relation:
    """One edge type. Everything but its sizes is worked out on first use."""

    def __init__(
        self, gidx: GraphIndex, etype: int, reverse: Relation | None, ends: Ends | None
    ) -> None:
        self._index = self._view_of(gidx, etype)
        self._reverse, self._ends = reverse, ends
        self._flipped: Graph | None = None
        src_type, dst_type = gidx.metagraph.find_edge(etype)
        self.rows: dict[str, int] = {
            "u": int(gidx.num_nodes(src_type)),
            "v": int(gidx.num_nodes(dst_type)),
            "e": int(gidx.num_edges(etype)),
        }
        self.device: torch.device = F.to_backend_ctx(gidx.ctx)
        self.device_index: int = self.device.index if self.device.type == "cuda" else -1
        share(self.device_index)
        self.degrees: dict[str, Tensor] = {}
        self.reaches_every_node: bool | None = None
        self.scored_by: Site | None = None
        """The latest ``apply_edges`` that read the nodes, until a softmax follows."""
        self.normalised_for: Site | None = None
        """The same from then on, until a sum follows."""
        self.usage: Usage = reverse.usage if reverse else Usage()

    def _view_of(self, gidx: GraphIndex, etype: int) -> GraphIndex:
        """One that has no store, since one that had would form a cycle with this object."""
        return _RELATION_GRAPH.original(gidx, etype)

    @property
    def is_vouched_for(self) -> bool:
        return self._ends is not None

    @property
    def is_converted(self) -> bool:
        return "graph" in vars(self)

    @cached_property
    def graph(self) -> Graph:
        if self._reverse is not None:
            return self._reverse.reversed_graph
        if self._ends is not None:
            return self._trusted_graph(self._ends)
        formats = self._index.formats()["created"]
        # Asking for the order of ids would make DGL build and keep a COO form.
        ends = indices._CAPI_DGLHeteroEdges(self._index, 0, "eid" if "coo" in formats else "")
        with torch.inference_mode(False):
            src, dst = F.from_dgl_nd(ends(0)), F.from_dgl_nd(ends(1))
            pair = torch.stack([src, dst])
            if "coo" not in formats and len(eids := F.from_dgl_nd(ends(2))):
                pair = torch.empty_like(pair).index_copy_(1, eids.long(), pair)
        sources, destinations = survey(pair, self.usage)
        check_range(sources, self.rows["u"], "the graph's list of sources")
        check_range(destinations, self.rows["v"], "the graph's list of destinations")
        if "coo" in formats and src.is_cuda and src.dtype == destinations.values.dtype:
            sources.values, destinations.values = src, dst
        self.usage.is_familiar |= len(formats) == 3
        return Graph.of_ids(sources, destinations, self.rows["u"], self.rows["v"])

    def _trusted_graph(self, ends: Ends) -> Graph:
        dtype = torch.int32 if max(self.rows.values()) < NARROW_LIMIT else torch.int64
        with building(ends.src):
            sources, destinations = (
                Ids(
                    ids.to(dtype, copy=ids.is_inference()),
                    0,
                    self.rows[side] - 1 if self.rows["e"] else -1,
                    side == ends.ascending,
                    self.usage,
                )
                for side, ids in (("u", ends.src), ("v", ends.dst))
            )
        return Graph.of_ids(sources, destinations, self.rows["u"], self.rows["v"])

    @cached_property
    def edges(self) -> Edges:
        """For a whole layer."""
        return Edges(Presumed.of(self.graph), takes_none_as_zeros=True)

    @property
    def ends(self) -> Ends:
        """The edges in the order of their ids. The tensors must not be edited."""
        return self._ends or Ends(self.graph.ids("u").values, self.graph.dst.values)

    def unchecked_ends(self) -> Ends:
        """In any order, without the wait that converting them takes. They must not be edited."""
        if self._ends is not None or self.is_converted:
            return self.ends
        ends = indices._CAPI_DGLHeteroEdges(self._index, 0, "")
        return Ends(F.from_dgl_nd(ends(0)), F.from_dgl_nd(ends(1)))

    @property
    def reversed_graph(self) -> Graph:
        # No cached_property: before Python 3.12, its lock and that of `graph` could deadlock.
        if self._reverse is not None:
            return self._reverse.graph
        if self._flipped is None:
            graph = self.graph
            self._flipped = Graph.of_ids(graph.dst, graph.ids("u"), graph.num_dst, graph.num_src)
        return self._flipped

    @cached_property
    def lazy_ends(self) -> tuple[End, End]:
        """The sources and destinations, as lazy tensors gather by them."""
        src, dst = (Known(self.graph.ids(side)) for side in "uv")
        dst.keep(
            (src.ids, dst.ids, self.rows["u"], self.rows["v"]), self.graph
        )  # with its sorted forms
        return (src, self.rows["u"]), (dst, self.rows["v"])

    @cached_property
    def empty_rows(self) -> Tensor:
        """The destinations that no edge reaches."""
        degrees = self.graph.dst.degrees(self.rows["v"])
        with building(degrees):
            return publish((degrees == 0).nonzero().view(-1))

    @cached_property
    def in_tie_order(self) -> tuple[Graph, Tensor | None]:
        """The graph with each row's edges as in DGL's CSC form, where the first of a tie wins.

        That is the order of their ids, unless the tensor lists another.
        """
        graph, formats = self.graph, self._index.formats()
        created, allowed = formats["created"], formats["created"] + formats["not created"]
        if "csc" not in allowed or ("coo" in created and "csc" not in created):
            return graph, None
        ours = graph.dst.order()
        with building(graph.dst.values):
            theirs = self._index.adjacency_matrix_tensors(0, True, "csr")[4]
            if ours is None:
                ours = torch.arange(graph.num_edges, device=graph.device)
            if len(theirs) == 0 or bool((theirs == ours).all()):
                return graph, None
            pair = torch.stack([graph.ids(side).values.index_select(0, theirs) for side in "uv"])
        sources, destinations = survey(pair, self.usage)
        return Graph.of_ids(sources, destinations, graph.num_src, graph.num_dst), publish(theirs)


class Refilled(Relation):
    """Of a graph that is new on each call of a replayed step. It belongs to that call."""

    is_converted = True

    def __init__(self, gidx: GraphIndex, etype: int, ends: Ends, are_valid: bool) -> None:
        super().__init__(gidx, etype, None, ends)
        self._are_valid = are_valid

    def _view_of(self, gidx: GraphIndex, etype: int) -> None:
        return None

    @cached_property
    def graph(self) -> Graph:
        step, ends = scope.current(), []
        assert step is not None
        if step.padding:  # DGL has other results for a graph without edges
            step.padding.require_rows(self.rows["e"], step)
        for side, index in zip("uv", self.ends[:2], strict=True):
            if self._are_valid:
                step.valid.add((index.data_ptr(), self.rows[side]))
            ends.append(ids := Refillable(index, True))
            ids.may_drop = True
            check_range(ids, self.rows[side], "the graph")
        return Graph.of_ids(ends[0], ends[1], self.rows["u"], self.rows["v"])

    @cached_property
    def empty_rows(self) -> Tensor:
        return self.graph.dst.degrees(self.rows["v"]) == 0

    @cached_property
    def in_tie_order(self) -> tuple[Graph, Tensor | None]:
        return self.graph, None

    def is_taken_to_reach_every_node(self) -> bool:
        dst, count, step = self.ends.dst, self.rows["v"], scope.current()
        assert step is not None

        def reaches() -> Tensor:
            rows = step.filled(dst, count).long().clamp(0, count)
            is_missed = dst.new_ones(count + 1).index_fill_(0, rows, 0)[:count]
            return ~step.filled(is_missed, 0).any()

        return step.assumes(reaches, [dst])


def _home(gidx: GraphIndex) -> _Home:
    home: _Home | None = gidx._cache.get(_KEY)
    if home is None:
        home = gidx._cache[_KEY] = _Home(_Store(), 0, False)
    return home


def relation_of(gidx: GraphIndex, etype: int = 0) -> Relation:
    if scope.active is not None and (refilled := _refilled(gidx, etype)):
        return refilled
    store, first, reverse = _home(gidx)
    relation: Relation | None = store.entries.get((first + etype, reverse))
    if relation is None:
        ends: Ends | None = store.entries.get(first + etype)
        other = store.entries.get((first + etype, not reverse))
        relation = Relation(gidx, etype, other, ends.reversed() if ends and reverse else ends)
        store.entries[first + etype, reverse] = relation
    devices.current_stream(relation.device_index)
    if scope.active is not None and (step := scope.current()):
        step.keep(store)
        relation.usage.is_familiar = True
    return relation


def _refilled(gidx: GraphIndex, etype: int) -> Refilled | None:
    (store, first, reverse), step = _home(gidx), scope.current()
    found: Given | None = store.entries.get(_GIVEN)
    if step is None or found is None:
        return None
    ends = found.edges[first + etype].reversed() if reverse else found.edges[first + etype]
    if step.is_static(ends.src):
        return None
    relations = step.refillable.setdefault(ends.src.untyped_storage(), {})
    key = store, first + etype, reverse
    if key not in relations:
        relations[key] = Refilled(gidx, etype, ends, found.are_valid)
    relation: Refilled = relations[key]
    return relation


def _find_given(gidx: GraphIndex) -> Given | None:
    """Without a wait or a copy, where DGL has the edges on the device."""
    types, entries = range(gidx.number_of_etypes()), _home(gidx).store.entries
    device = F.to_backend_ctx(gidx.ctx)
    if device.type != devices.KERNEL_DEVICE or device_obstacle(device):
        return None
    if all(etype in entries for etype in types):
        return Given([entries[etype] for etype in types], True, gidx.dtype)
    if gidx.formats()["created"] != ["coo"]:  # any other form may have its own order of ties
        return None
    if device.type == "cuda" and not HAS_CUDA:
        return Given([relation_of(gidx, etype).ends for etype in types], True, gidx.dtype)
    listed = [indices._CAPI_DGLHeteroEdges(gidx, etype, "eid") for etype in types]
    edges = [Ends(F.from_dgl_nd(ends(0)), F.from_dgl_nd(ends(1))) for ends in listed]
    return Given(edges, False, gidx.dtype)


def given(gidx: GraphIndex) -> Given | None:
    """None for a graph that cannot be refilled, and for a view of another."""
    store = _home(gidx).store
    if not _RELATION_GRAPH.active or _IS_PART in gidx._cache:
        return None
    if _GIVEN not in store.entries:
        store.entries[_GIVEN] = _find_given(gidx)
    found: Given | None = store.entries[_GIVEN]
    return found


def give(gidx: GraphIndex, edges: Given) -> None:
    _home(gidx).store.entries[_GIVEN] = edges


def listed_edges(gidx: GraphIndex, etype: int, order: str | None) -> tuple[Tensor, ...] | None:
    """DGL's ``edges``, if the graph is refilled."""
    if scope.active is None or order not in (None, "eid"):
        return None
    if (relation := _refilled(gidx, int(etype))) is None:
        return None
    dtype, (src, dst, _) = getattr(torch, gidx.dtype), relation.ends
    ids = torch.arange(len(src), dtype=dtype, device=src.device)
    return src.to(dtype, copy=True), dst.to(dtype, copy=True), ids


def vouch_for(gidx: GraphIndex, edges: Sequence[Ends]) -> None:
    """Gives a new index the edges of each type, which are then neither read back nor checked."""
    for ends in edges:
        share(ends.src.get_device())
        publish(ends.src)
        publish(ends.dst)
    _home(gidx).store.entries.update(enumerate(edges))


def kept(gidx: GraphIndex, name: str, make: Callable[[], T]) -> T:
    """Something else that depends only on the structure of this index."""
    store, *view = _home(gidx)
    key = (name, gidx.number_of_etypes(), *view)
    value: T | None = store.entries.get(key)
    step = scope.current()
    if step and _refilled(gidx, 0):
        step.obstruct(scope.NEW_STRUCTURE)
        return make()
    if step:
        step.keep(store)
    if value is None:
        if step:
            step.prepare()
        value = store.entries[key] = make()
    return value


def all_relations(gidx: GraphIndex) -> list[tuple[Relation, dict[str, int]]]:
    """Every edge type, with the number of the type of each side: ``u``, ``v`` and ``e``."""
    metagraph = gidx.metagraph
    return [
        (
            relation_of(gidx, etype),
            dict(zip("uve", (*metagraph.find_edge(etype), etype), strict=True)),
        )
        for etype in range(metagraph.num_edges())
    ]


def invalidate() -> None:
    for store in list(_stores):
        store.entries.clear()


def relation_graph(original: Callable[..., Any], gidx: GraphIndex, etype: int) -> GraphIndex:
    view, (store, first, reverse) = original(gidx, etype), _home(gidx)
    view._cache[_KEY] = _Home(store, first + int(etype), reverse)
    view._cache[_NUM_ETYPES] = view._cache[_IS_PART] = 1
    return view


def _reverse(original: Callable[..., Any], gidx: GraphIndex) -> GraphIndex:
    view, (store, first, reverse) = original(gidx), _home(gidx)
    view._cache[_KEY] = _Home(store, first, not reverse)
    view._cache[_IS_PART] = 1
    return view


def _number_of_etypes(gidx: GraphIndex) -> int:
    """DGL asks a dozen times a layer. Remembering pays for the host time that the seams take."""
    count: int | None = gidx._cache.get(_NUM_ETYPES)
    if count is None:
        count = gidx._cache[_NUM_ETYPES] = gidx.metagraph.num_edges()
    return count


_RELATION_GRAPH = opaque(indices.HeteroGraphIndex, "get_relation_graph", relation_graph)
SEAMS = [
    _RELATION_GRAPH,
    opaque(indices.HeteroGraphIndex, "reverse", _reverse),
    Override(indices.HeteroGraphIndex, "number_of_etypes", _number_of_etypes),
]
