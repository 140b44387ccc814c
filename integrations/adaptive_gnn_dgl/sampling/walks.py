"""``random_walk`` and ``node2vec_random_walk``."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from itertools import pairwise
from typing import Any

import torch
from dgl import DGLError, sampling, utils
from torch import Tensor

from adaptive_gnn import checks
from adaptive_gnn.sampling.arguments import node2vec, real
from adaptive_gnn.sampling.walks import Relation, walk
from adaptive_gnn_dgl.guards import check_ids
from adaptive_gnn_dgl.replacing import module, opaque
from adaptive_gnn_dgl.sampling import (
    arguments,
    cuda_build,
    hops,
    routing,
    stock_kernels,
    stock_walks,
    stray_walks,
)
from adaptive_gnn_dgl.sampling.layout import layout_of, lists_of
from adaptive_gnn_dgl.sampling.seeding import draw_key

_STEPS, _EDGES_PER_STEP = 2**11, 32


def edge_types(g: Any, metapath: Any, length: Any) -> list[int]:
    """Of each step."""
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
        relations[etype] = lists if values is None else hops.prepare(lists, values)
    return [relations[etype] for etype in (etypes if len(relations) > 1 else etypes[:1])]


def stops_of(restart_prob: Any, length: int) -> float | Tensor:
    """What DGL calls a restart ends the walk."""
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


def _slower(g: Any, prob: Any, steps: int) -> str | None:
    """We prepare every weight of the graph on each call; DGL reads those that it comes across."""
    fewest = 0 if prob is None else layout_of(g).total_edges // _EDGES_PER_STEP
    return routing.if_few(steps, max(fewest, _STEPS))


def _are_positive(weights: list[Tensor | None]) -> bool:
    return all(lowest > 0 for lowest, _ in arguments.check_values(weights))


def _random_walk(original: Callable[..., Any], g: Any, nodes: Any, **options: Any) -> Any:
    if options.keys() - {"metapath", "length", "prob", "restart_prob", "return_eids"}:
        return original(g, nodes, **options)  # which refuses it
    etypes, prob = (
        edge_types(g, options.get("metapath"), options.get("length")),
        options.get("prob"),
    )
    starts, weights = starts_of(g, nodes, (etypes or [0])[0]), _weights(g, prob)
    stops = stops_of(options.get("restart_prob"), len(etypes))
    layout, steps = layout_of(g), len(starts) * len(etypes)
    if layout.is_on_host:
        slower = _slower(g, prob, steps)
    else:
        slower = cuda_build.for_walk(g, steps, prob, stops)
    if not routing.takes(g, "random_walk", slower, must=not etypes):
        if prob is None and not routing.obstacle(g):
            traces, eids, types = stock_kernels.walk(g, starts, etypes, stops)
            return (traces, eids, types) if options.get("return_eids") else (traces, types)
        if prob is not None and stray_walks.stay_in_bounds(g, weights):
            arguments.check_values_once(g, weights)
            traces, eids, types = original(g, starts, **options | {"return_eids": True})
            stray_walks.cut(g, etypes, traces, eids)
            return (traces, eids, types) if options.get("return_eids") else (traces, types)
        if _are_positive(weights):
            return original(g, starts, **options)
        return stock_walks.random_walk(original, g, starts, **options)
    relations = path(g, etypes or [0], weights)
    wants_ids = bool(options.get("return_eids"))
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
    layout = layout_of(g)
    if not layout.is_homogeneous:
        raise DGLError(f"node2vec needs a homogeneous graph, got the types {g.canonical_etypes}")
    nodes = nodes.to(layout.device) if isinstance(nodes, Tensor) else nodes
    starts, weights = starts_of(g, nodes, 0), _weights(g, prob)
    with arguments.dgl_errors():
        length = checks.size(walk_length, "walk_length")
        p, q = node2vec(p, q)
    slower = _slower(g, prob, len(starts) * length)
    if not routing.takes(g, "node2vec_random_walk", slower, must=not layout.is_on_host):
        if prob is not None and stray_walks.stay_in_bounds(g, weights):
            arguments.check_values_once(g, weights)
            traces, eids = original(g, starts, p, q, length, prob, True)
            stray_walks.cut(g, [0] * length, traces, eids)
            return (traces, eids) if return_eids else traces
        if _are_positive(weights) and layout.is_on_host:
            return original(g, starts, p, q, length, prob, return_eids)
        return stock_walks.node2vec(original, g, starts, p, q, length, prob, return_eids)
    traces, edge_ids = walk(
        path(g, [0], weights),
        starts,
        length,
        draw_key(),
        p=p,
        q=q,
        reverse_test=True,
        edge_ids=bool(return_eids),
    )
    traces = traces.to(layout.dtype)
    return traces if edge_ids is None else (traces, edge_ids.to(layout.dtype))


_USERS = sampling, module("sampling.pinsage"), module("dataloading.graphsaint")
SEAMS = [
    opaque(module("sampling.randomwalks"), "random_walk", _random_walk, also=_USERS),
    opaque(module("sampling.node2vec_randomwalk"), "node2vec_random_walk", _node2vec, (sampling,)),
]
