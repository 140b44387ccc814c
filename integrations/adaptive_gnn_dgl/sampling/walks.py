"""``random_walk`` and ``node2vec_random_walk``."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from functools import partial
from itertools import pairwise
from typing import Any

import torch
from dgl import DGLError, sampling, utils
from torch import Tensor

from adaptive_gnn import checks
from adaptive_gnn.capture.seams import Declined
from adaptive_gnn.sampling.arguments import node2vec, real
from adaptive_gnn.sampling.walks import Relation, walk
from adaptive_gnn_dgl import pinning
from adaptive_gnn_dgl.guards import check_ids
from adaptive_gnn_dgl.replacing import module, opaque
from adaptive_gnn_dgl.sampling import arguments, routing, stock_kernels, stock_walks
from adaptive_gnn_dgl.sampling.layout import layout_of, lists_of
from adaptive_gnn_dgl.sampling.seeding import draw_key


def edge_types(g: Any, metapath: Any, length: Any) -> list[int]:
    """The edge type of each step."""
    layout = layout_of(g)
    if metapath is None:
        if not layout.is_homogeneous:
            raise DGLError(f"a graph with the types {g.canonical_etypes} needs a metapath")
        if length is None:
            raise ValueError("a random walk needs a metapath or a length")
        with arguments.dgl_errors():
            return [0] * checks.size(length, "length")
    etypes = [g.get_etype_id(etype) for etype in metapath]
    for step, (before, after) in enumerate(pairwise(etypes)):
        if layout.types[before][1] != layout.types[after][0]:
            raise DGLError(f"step {step + 1} of the metapath does not start where the last ends")
    return etypes


def starts_of(g: Any, nodes: Any, etype: int) -> Tensor:
    layout, starts = layout_of(g), utils.prepare_tensor(g, nodes, "nodes")
    check_ids(starts, layout.num_nodes[layout.types[etype][0]], "nodes")
    return starts


def _weights(g: Any, prob: Any) -> list[Tensor | None]:
    weights = arguments.weights(g, prob)
    for values in (frame[prob] for frame in g._edge_frames if prob in frame):
        if values.dim() != 1 or not values.is_floating_point():
            shape = list(values.shape)
            raise DGLError(f"a walk's prob must be 1-D floats, got {values.dtype} {shape}")
    return weights


def path(g: Any, etypes: Sequence[int], weights: Sequence[Tensor | None]) -> list[Relation]:
    """One relation for each step, or a single one for all."""
    relations: dict[int, Relation] = {}
    for etype in set(etypes):
        lists, values = lists_of(g, etype, "out"), weights[etype]
        relations[etype] = lists if values is None else arguments.prepared(lists, values)
    return [relations[etype] for etype in (etypes if len(relations) > 1 else etypes[:1])]


def stops_of(restart_prob: Any, length: int) -> float | Tensor:
    """The chance to end before each step, which DGL calls a restart."""
    if restart_prob is None:
        return 0.0
    if isinstance(restart_prob, float):
        with arguments.dgl_errors():
            return real(restart_prob, "restart_prob", 0, 1)
    if not isinstance(restart_prob, Tensor):
        raise TypeError(f"restart_prob must be a float or a tensor, got {restart_prob!r}")
    if restart_prob.dim() != 1 or len(restart_prob) < length:
        shape = list(restart_prob.shape)
        raise DGLError(f"restart_prob must cover {length} steps, got the shape {shape}")
    return restart_prob[:length]


def _random_walk(original: Callable[..., Any], g: Any, nodes: Any, **options: Any) -> Any:
    if options.keys() - {"metapath", "length", "prob", "restart_prob", "return_eids"}:
        raise Declined  # DGL refuses it
    g = pinning.beside(g, nodes)
    etypes = edge_types(g, options.get("metapath"), options.get("length"))
    prob, wants_ids = options.get("prob"), bool(options.pop("return_eids", False))
    starts, weights = starts_of(g, nodes, (etypes or [0])[0]), _weights(g, prob)
    stops = stops_of(options.get("restart_prob"), len(etypes))
    layout, slower = layout_of(g), routing.for_walk(g, len(starts) * len(etypes), prob, stops)
    if not routing.takes(g, "random_walk", slower, must=not etypes):
        if prob is None and not routing.obstacle(g):
            traces, eids, types = stock_kernels.walk(g, starts, etypes, stops)
        else:
            run = partial(original, nodes=starts, return_eids=True, **options)
            traces, eids, types = stock_walks.guarded(run, g, etypes, prob, weights)
        return (traces, eids, types) if wants_ids else (traces, types)
    relations = path(g, etypes or [0], weights)
    with arguments.dgl_errors():
        walks = walk(
            relations, starts, len(etypes), draw_key(), stop_prob=stops, edge_ids=wants_ids
        )
    ntypes = [layout.types[(etypes or [0])[0]][0], *(layout.types[e][1] for e in etypes)]
    types = torch.tensor(ntypes, dtype=layout.dtype, device="cpu")
    return *(ids.to(layout.dtype) for ids in walks if ids is not None), types


def _node2vec(
    original: Callable[..., Any],
    g: Any,
    nodes: Any,
    p: float,
    q: float,
    walk_length: int,
    prob: Any = None,
    return_eids: bool = False,
) -> Any:
    g = pinning.beside(g, nodes)
    layout = layout_of(g)
    if not layout.is_homogeneous:
        raise DGLError(f"node2vec needs a homogeneous graph, got the types {g.canonical_etypes}")
    nodes = nodes.to(layout.device) if isinstance(nodes, Tensor) else nodes
    starts, weights = starts_of(g, nodes, 0), _weights(g, prob)
    with arguments.dgl_errors():
        length = checks.size(walk_length, "walk_length")
        p, q = node2vec(p, q)

    def on_host(graph: Any) -> Any:
        """DGL walks only on the CPU, so a graph on a GPU goes there and the walks come back."""
        if layout.is_on_host:
            return original(graph, starts, p, q, length, prob, True)
        found = original(graph.cpu(), starts.cpu(), p, q, length, prob, True)
        return [ids.to(layout.device) for ids in found]

    slower = routing.for_walk(g, len(starts) * length, prob)
    if not routing.takes(g, "node2vec_random_walk", slower, must=not layout.is_on_host):
        traces, eids = stock_walks.guarded(on_host, g, [0] * length, prob, weights)
        return (traces, eids) if return_eids else traces
    relations, key, wants_ids = path(g, [0], weights), draw_key(), bool(return_eids)
    traces, eids = walk(
        relations, starts, length, key, p=p, q=q, reverse_test=True, edge_ids=wants_ids
    )
    traces = traces.to(layout.dtype)
    return traces if eids is None else (traces, eids.to(layout.dtype))


_USERS = sampling, module("sampling.pinsage"), module("dataloading.graphsaint")
SEAMS = [
    opaque(module("sampling.randomwalks"), "random_walk", _random_walk, also=_USERS),
    opaque(module("sampling.node2vec_randomwalk"), "node2vec_random_walk", _node2vec, (sampling,)),
]
