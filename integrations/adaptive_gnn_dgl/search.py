"""``knn_graph``, ``segmented_knn_graph``, ``knn``, ``radius_graph`` and the farthest points."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any

import dgl
import torch
from dgl import DGLError
from dgl.base import dgl_warning
from torch import Tensor

from adaptive_gnn.capture.eligibility import device_obstacle
from adaptive_gnn.capture.seams import Bypassed, Declined
from adaptive_gnn.device import devices
from adaptive_gnn.geometry import beside, clouds, farthest, search
from adaptive_gnn.ir.operator import FLOATS, PLAIN_TYPES
from adaptive_gnn.planning import policy
from adaptive_gnn_dgl.relations import Ends
from adaptive_gnn_dgl.replacing import module, opaque
from adaptive_gnn_dgl.sampling import graphs
from adaptive_gnn_dgl.sampling.layout import layout_of

_EXACT = ("bruteforce", "bruteforce-sharemem", "kd-tree")
_NORM_OFFSET = 1e-5
"""DGL's cosine is the distance between points that are divided by their norm plus this."""


@contextmanager
def _serving(*points: Any, dims: tuple[int, ...] = (2,)) -> Iterator[None]:
    """Stock code has results of its own for points that are not finite."""
    for x in points:
        if type(x) not in PLAIN_TYPES or x.dtype not in FLOATS or x.dim() not in dims:
            raise Declined("the points are no plain matrix of floats")
        if reason := device_obstacle(x.device):
            raise Declined(reason)
        if not x.numel():
            raise Declined
    beside.check_worth(*points)
    devices.begin_building(points[0].get_device())
    try:
        yield
    except clouds.NotFinite as error:
        raise Declined("coordinates that are not finite") from error
    except ValueError as error:
        raise DGLError(str(error)) from error


def _graph(src: Tensor, dst: Tensor, ascending: str, size: int) -> Any:
    layout = layout_of(dgl.graph((src[:0], dst[:0]), num_nodes=size))
    return dgl.DGLGraph(graphs.index(layout, False, [size], [Ends(src, dst, ascending)]))


def _sizes(segments: Any) -> list[int]:
    return [*map(int, segments.tolist() if isinstance(segments, Tensor) else segments)]


def _division(x: Tensor, sizes: list[int], dist: str) -> tuple[Tensor, Tensor | None]:
    if min(sizes) < 0 or sum(sizes) != len(x):
        raise DGLError(f"the segments must add up to the {len(x)} points, got {sizes}")
    x = x.detach()
    if dist == "cosine":
        x = x / (x.square().sum(1, keepdim=True).sqrt() + _NORM_OFFSET)
    return x, None if len(sizes) == 1 else torch.tensor([0, *sizes]).cumsum(0).to(x.device)


def _nearest(k: int, x: Tensor, sizes: list[int], dist: str, *queries: Any) -> Tensor:
    """As in DGL, the smallest cloud limits ``k`` in all."""
    x, of_x = _division(x, sizes, dist)
    y, of_y = _division(queries[0], queries[1], dist) if queries else (x, of_x)
    edges = search.neighbours(x, y, of_x, of_y, min(k, *sizes), None, are_offsets=True)
    if k > min(sizes):
        dgl_warning(f"k is {k}, but a cloud has only {min(sizes)} points; using that for k")
    return edges


def _dense_graph(x: Tensor, k: int, sizes: list[int], dist: str) -> Any:
    if min(sizes, default=0) == 0:
        raise Declined
    if policy.prefers_products(x.shape[1], sum(size * size for size in sizes)):
        raise Bypassed("wide points")
    dst, src = _nearest(k, x, sizes, dist)
    return _graph(src, dst, "v", len(x))


def _knn_graph(_: Any, x: Any, k: int, dist: str = "euclidean") -> Any:
    with _serving(x, dims=(2, 3)):
        sizes = [x.shape[-2]] * (len(x) if x.dim() == 3 else 1)
        return _dense_graph(x.flatten(0, -2), k, sizes, dist)


def _segmented_knn_graph(_: Any, x: Any, k: int, segs: Any, dist: str = "euclidean") -> Any:
    with _serving(x):
        return _dense_graph(x, k, _sizes(segs), dist)


def _knn(
    _: Any,
    k: int,
    x: Any,
    x_segs: Any,
    y: Any = None,
    y_segs: Any = None,
    algorithm: str = "bruteforce",
    dist: str = "euclidean",
) -> Tensor:
    if algorithm not in _EXACT:
        raise Declined(f"the algorithm {algorithm}")
    sizes, dist = _sizes(x_segs), dist.lower()
    if min(k, min(sizes, default=0)) <= 0 or dist not in ("euclidean", "cosine"):
        raise Declined  # to DGL's own errors
    queries = () if y is None else (y, _sizes(y_segs))
    if queries and len(queries[1]) != len(sizes):
        raise DGLError(f"x has {len(sizes)} segments, but y has {len(queries[1])}")
    with _serving(x, *queries[:1]):
        is_tree = algorithm == "kd-tree" and x.is_cpu
        if is_tree and not policy.repays_knn_on_cpu(len(x), x.shape[1], k):
            raise Bypassed("few points or neighbours")
        edges = _nearest(k, x, sizes, dist, *queries)
    return edges.to(x_segs.dtype) if isinstance(x_segs, Tensor) else edges


def _radius_graph(
    _: Any,
    x: Any,
    r: float,
    p: float = 2,
    self_loop: bool = False,
    compute_mode: str = "donot_use_mm_for_euclid_dist",
    get_distances: bool = False,
) -> Any:
    if p != 2 or not 0 < r < float("inf"):
        raise Declined("a norm that is not Euclidean") if p != 2 else Declined()
    with _serving(x):
        is_product = compute_mode != "donot_use_mm_for_euclid_dist"
        if is_product and policy.prefers_products(x.shape[1], len(x) ** 2):
            raise Bypassed("wide points")
        src, dst = search.pairs_within(x, float(r), self_loop)
    g = _graph(src, dst, "u", len(x))
    if not get_distances:
        return g
    return g, torch.linalg.vector_norm(x[src] - x[dst], dim=1, keepdim=True)


def _pick_farthest(
    _: Callable[..., None],
    data: Any,
    batch_size: int,
    sample_points: int,
    dist: Tensor,
    start_idx: Tensor,
    result: Tensor,
) -> None:
    with _serving(data):
        if data.is_cpu and not policy.repays_fps_beside_loops(data.numel(), sample_points):
            raise Bypassed("few picks")
        points = data.unflatten(0, (batch_size, -1))
        result.copy_(farthest.by_count(points, sample_points, start_idx).flatten())


_FUNCTIONAL = module("transforms.functional")
_IMPORTERS = (dgl, *map(module, ("transforms", "nn.pytorch.factory")))

SEAMS = (
    opaque(_FUNCTIONAL, "_knn_graph_blas", _knn_graph),
    opaque(_FUNCTIONAL, "_segmented_knn_graph_blas", _segmented_knn_graph),
    opaque(_FUNCTIONAL, "knn", _knn, _IMPORTERS),
    opaque(_FUNCTIONAL, "radius_graph", _radius_graph, _IMPORTERS),
    opaque(module("geometry.fps"), "_farthest_point_sampler", _pick_farthest),
)
