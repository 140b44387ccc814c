"""The training steps on which ``tune`` races our kernels against stock code."""

from __future__ import annotations

from collections.abc import Callable

import torch
from torch_geometric.nn import GCNConv, SAGEConv

_DEGREE = 4
"""Sparse graphs gain least."""


class _Sage(SAGEConv):
    """A subclass is not served whole, so it takes the route whose break-even sizes are sought."""


class _Gcn(GCNConv):
    """As `_Sage`."""


def make_steps(
    num_edges: int, width: int, is_new: bool, device: torch.device
) -> list[Callable[[], object]]:
    """GCN's self loops count among its edges."""
    num_nodes = max(num_edges // _DEGREE, 1)
    x = torch.randn(num_nodes, width, device=device, dtype=torch.float32, requires_grad=True)

    def step_of(kind: type, count: int) -> Callable[[], object]:
        first, second = (kind(width, width).to(device, torch.float32) for _ in range(2))
        edges = torch.randint(num_nodes, (2, count), device=device)

        @torch.enable_grad()
        def step() -> object:
            edge_index = edges.clone() if is_new else edges
            out = second(first(x, edge_index).relu(), edge_index)
            return torch.autograd.grad(out.square().mean(), [x, *first.parameters()])

        return step

    return [step_of(_Sage, num_edges), step_of(_Gcn, num_edges - num_nodes)]
