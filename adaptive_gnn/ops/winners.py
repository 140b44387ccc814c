"""Passes over the result of a max or min and its winners: the first edge that attains each element.

A winner that is no edge's id means that none did.
"""

from __future__ import annotations

import math

import torch
from torch import Tensor

from adaptive_gnn.device import devices, launcher
from adaptive_gnn.device.launcher import address_of, readable
from adaptive_gnn.graph import Graph
from adaptive_gnn.ir.operator import accumulator
from adaptive_gnn.ops.autograd import needs_general_route
from adaptive_gnn.planning import policy
from cupy_kernels.geometry import winners_blocks
from cupy_kernels.source import winners_source

NO_EDGE = -1


def _launch(
    name: str, graph: Graph, values: Tensor, winners: Tensor | None, totals: Tensor | None = None
) -> None:
    if count := values.numel():
        device, ends = graph.device_index, None if totals is None else graph.ids("u").values
        words = [*map(address_of, (values, winners, ends, totals))]
        words += count, count // values.shape[0], graph.num_edges
        kernel = launcher.load(winners_source, device, name, values.dtype, graph.index_dtype)
        launcher.launch(kernel, winners_blocks(name, count), words)


def drop_infinite(graph: Graph, out: Tensor, winners: Tensor | None) -> None:
    """In place: infinite elements become zeros that no edge won."""
    if not devices.is_on_host(out):
        _launch("drop_infinite", graph, out, winners)
    elif not (out.is_cpu and math.isfinite(out.sum())):  # far faster than masking
        infinite = out.isinf()
        out.masked_fill_(infinite, 0)
        if winners is not None:
            winners.masked_fill_(infinite, NO_EDGE)


def can_route(graph: Graph, grad: Tensor) -> bool:
    """Whether :func:`route` may, and should, stand in for an operator that visits every edge."""
    return (
        not needs_general_route(grad)
        and not torch.are_deterministic_algorithms_enabled()
        and grad.numel() > 0
        and (
            graph.num_edges >= policy.ROUTED_DEGREE * graph.num_dst or not devices.is_on_host(grad)
        )
    )


def route(graph: Graph, grad: Tensor, winners: Tensor) -> Tensor:
    """Adds each element of ``grad`` to the row of its winner's source. Not differentiable."""
    real, winners = accumulator(grad.dtype), winners.contiguous()
    if devices.is_on_host(grad):
        from adaptive_gnn.backends.cpu import routing

        values, ends = readable(grad.to(real), 1), graph.ids("u").values
        return routing.route(values, winners, ends, graph.num_src).to(grad.dtype)
    totals = grad.new_zeros((graph.num_src, *grad.shape[1:]), dtype=real)
    _launch("route", graph, readable(grad, 1), winners, totals)
    return totals.to(grad.dtype)
