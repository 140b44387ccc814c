"""Stands in for ``torch_spline_conv``."""

from __future__ import annotations

from torch import Tensor

import adaptive_gnn as ag
from adaptive_gnn import checks
from adaptive_gnn.capture.lazy import functions
from adaptive_gnn.capture.lazy import tensor as lazy
from adaptive_gnn.capture.lazy.message import Message
from adaptive_gnn.graph import frameworks, records
from adaptive_gnn.layers import splines
from adaptive_gnn.ops.api import untraced

__version__ = "1.2.2"
__all__ = ["spline_basis", "spline_conv", "spline_weighting"]

functions.register()


def spline_basis(
    pseudo: Tensor, kernel_size: Tensor, is_open_spline: Tensor, degree: int
) -> tuple[Tensor, Tensor]:
    """The B-splines that reach each edge, and the numbers of their matrices."""
    return splines.basis(pseudo, kernel_size, is_open_spline, degree)


def spline_weighting(x: Tensor, weight: Tensor, basis: Tensor, weight_index: Tensor) -> Tensor:
    """Each row of ``x`` times its mixture of the matrices in ``weight``."""
    return splines.weighted(x, weight, basis, weight_index)


@untraced
def spline_conv(
    x: Tensor,
    edge_index: Tensor,
    pseudo: Tensor,
    weight: Tensor,
    kernel_size: Tensor,
    is_open_spline: Tensor,
    degree: int = 1,
    norm: bool = True,
    root_weight: Tensor | None = None,
    bias: Tensor | None = None,
) -> Tensor:
    """Messages go from ``edge_index[1]`` to ``edge_index[0]``. ``norm`` takes their mean."""
    x, pseudo = (t.unsqueeze(1) if t.dim() == 1 else t for t in (x, pseudo))
    edge_index = frameworks.plain_index(edge_index)
    sources = records.lookup(checks.index(edge_index[1], "edge_index"))
    sources.ids.check(len(x), "edge_index")
    gathered = Message.of_rows(x, 0, (sources, len(x)), "spline_conv", is_shown=False)
    shares = spline_basis(pseudo, kernel_size, is_open_spline, degree)
    messages = splines.weighted(lazy.defer(gathered), weight, *shares)
    out = ag.scatter_reduce(messages, edge_index[0], "mean" if norm else "sum", len(x))
    out = out if root_weight is None else out + x @ root_weight
    return out if bias is None else out + bias
