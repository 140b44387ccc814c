"""Registers the operators under ``torch.ops.adaptive_gnn_geometry``.

The dispatcher hands them plain tensors, whatever records or transforms the caller.
"""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor

from adaptive_gnn.device import devices
from adaptive_gnn.geometry import clustering, farthest, search

_NAMESPACE = "adaptive_gnn_geometry"
_library = torch.library.Library(_NAMESPACE, "DEF")
_TAGS = [getattr(torch.Tag, tag, None) for tag in ("pt2_compliant_tag", "cudagraph_unsafe")]
calls = 0
"""Of all operators. Unlike the report's counts, it is never reset."""


def define(schema: str, run: Callable[..., Any], fake: Callable[..., Any], *tags: Any) -> None:
    """An operator that waits for the device, and whose results take no gradients."""
    name = schema.partition("(")[0]

    def uncaptured(first: Tensor, *rest: Any) -> Any:
        global calls
        calls += 1
        devices.begin_building(first.get_device())  # ends a capture, which a wait would ruin
        return run(first, *rest)

    _library.define(schema, tags=(*(tag for tag in _TAGS if tag is not None), *tags))
    _library.impl(name, uncaptured, "CompositeExplicitAutograd")
    _library.impl(name, torch.library.fallthrough_kernel, "Autograd")
    torch.library.register_fake(f"{_NAMESPACE}::{name}", fake, lib=_library)


def unknown_ids(like: Tensor, *rows: int) -> Tensor:
    """For a fake kernel: ids whose number depends on the data."""
    return like.new_empty((*rows, torch.library.get_ctx().new_dynamic_size()), dtype=torch.int64)


def _id_per_point(points: Tensor, *_: Any) -> Tensor:
    return points.new_empty(points.shape[0], dtype=torch.int64)


def _id_per_node(row: Tensor, _: Tensor, __: Any = None, num_nodes: Any = None) -> Tensor:
    return unknown_ids(row) if num_nodes is None else row.new_empty(num_nodes, dtype=torch.int64)


RANDOM, _SIZED_BY_DATA = torch.Tag.nondeterministic_seeded, torch.Tag.dynamic_output_shape

define(
    "neighbours(Tensor x, Tensor y, Tensor? clouds_x, Tensor? clouds_y, SymInt limit, float? r, "
    'bool cosine=False, str loops="kept", int query_row=0, bool are_offsets=False) -> Tensor',
    search.neighbours,
    lambda x, *_: unknown_ids(x, 2),
    _SIZED_BY_DATA,
)
define(
    "nearest(Tensor x, Tensor y, Tensor? clouds_x, Tensor? clouds_y, bool are_offsets=False)"
    " -> Tensor",
    search.nearest,
    _id_per_point,
)
define(
    "farthest(Tensor x, Tensor? clouds, float ratio, bool random_start, bool are_offsets=False, "
    "Tensor? ratios=None) -> Tensor",
    farthest.by_ratio,
    lambda x, *_: unknown_ids(x),
    _SIZED_BY_DATA,
    RANDOM,
)
define(
    "voxels(Tensor pos, Tensor size, Tensor? start, Tensor? end) -> Tensor",
    clustering.voxels,
    _id_per_point,
)
define(
    "matching(Tensor row, Tensor col, Tensor? weight, SymInt? num_nodes) -> Tensor",
    clustering.matching,
    _id_per_node,
    _SIZED_BY_DATA,
    RANDOM,
)
