"""A small new graph on a GPU, for a layer with no loops to add.

Preparing it for our kernels would take the host longer than PyTorch's own gather and scatter, so
those run, without the Python that ``propagate`` puts around them.
"""

from __future__ import annotations

from typing import Any, NamedTuple

import torch
from torch import Tensor

from adaptive_gnn.device import devices
from adaptive_gnn.graph.presumed import Presumed
from adaptive_gnn.ops import convolution
from adaptive_gnn_pyg import bypass, shortcuts, sightings

WORK_WORTH_PREPARING = 2**25
"""In edges x features."""


class Unprepared(NamedTuple):
    src: Tensor
    dst: Tensor
    num_dst: int


def unprepared(layer: Any, x: Tensor, edge_index: Tensor, num_dst: int) -> Unprepared | None:
    """None for a graph that is for our kernels, or whose ids may be out of range."""
    (num_src, width), count = x.shape, edge_index.shape[1]
    if (
        count * width >= WORK_WORTH_PREPARING
        or edge_index.device.type != devices.KERNEL_DEVICE
        or edge_index.dtype is not torch.int64
        or x.itemsize == 2
        or layer.flow != "source_to_target"
        or bypass.is_large(x, count, count * width)
    ):
        return None
    seen = sightings.sight(edge_index, 2)
    if seen is None or bypass.is_familiar(seen):
        return None
    src, dst = edge_index.unbind()
    if seen.bound(src) > num_src or seen.bound(dst) > num_dst:
        return None
    seen.count += 1
    return Unprepared(src, dst, num_dst)


def convolve(
    graph: Presumed | Unprepared,
    reduce: str,
    x: Tensor,
    weight: Tensor | None = None,
    eps: Tensor | None = None,
) -> Tensor:
    """As :func:`adaptive_gnn.ops.convolution.convolve`, for either kind of graph."""
    if isinstance(graph, Presumed):
        return graph.run(convolution.convolve, reduce, x, weight, eps)
    bypass.note("whole layer")
    src, dst, num_dst = graph
    messages = x.index_select(0, src)
    if weight is not None:
        messages = weight.unsqueeze(1) * messages
    if eps is not None and reduce == "sum" and eps.dtype is messages.dtype and x.is_contiguous():
        spread = dst.as_strided(messages.shape, (dst.stride(0), 0))
        return (x * eps.add(1)).scatter_add_(0, spread, messages)
    out = shortcuts.scatter(messages, dst, num_dst, reduce)
    return out if eps is None else out.addcmul(x, eps.add(1))
