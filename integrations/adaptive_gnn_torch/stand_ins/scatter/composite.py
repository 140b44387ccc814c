"""Functions that are made of several scatters."""

import torch
from torch import Tensor

from .scatter import scatter_max, scatter_sum
from .utils import broadcast, counts, deliver, shape_of_result, widened


def _at(rows: Tensor, index: Tensor, like: Tensor, dim: int) -> Tensor:
    """Each element's row."""
    return rows.gather(dim, broadcast(index.long(), like, dim))


def _floats(src: Tensor, name: str) -> Tensor:
    if not src.is_floating_point():
        raise ValueError(f"{name} needs floating-point numbers")
    return widened(src)


def _centred(src: Tensor, index: Tensor, dim: int, dim_size: int | None) -> tuple[Tensor, Tensor]:
    """Less its row's maximum, on which no result depends; and those maxima."""
    peak = src.new_full(shape_of_result(src, index, dim, None, dim_size), float("-inf"))
    scatter_max(src.detach(), index, dim, peak)
    return src - _at(peak, index, src, dim), peak


def scatter_softmax(
    src: Tensor, index: Tensor, dim: int = -1, dim_size: int | None = None
) -> Tensor:
    """The softmax of the elements that share an id."""
    centred, peak = _centred(_floats(src, "scatter_softmax"), index, dim, dim_size)
    powers = centred.exp()
    sums = scatter_sum(powers, index, dim, None, peak.shape[dim])
    return (powers / _at(sums, index, src, dim)).to(src.dtype)


def scatter_log_softmax(
    src: Tensor, index: Tensor, dim: int = -1, eps: float = 1e-12, dim_size: int | None = None
) -> Tensor:
    """The logarithm of :func:`scatter_softmax`, with ``eps`` added to each sum."""
    centred, peak = _centred(_floats(src, "scatter_log_softmax"), index, dim, dim_size)
    sums = scatter_sum(centred.exp(), index, dim, None, peak.shape[dim])
    return (centred - _at((sums + eps).log(), index, src, dim)).to(src.dtype)


def scatter_logsumexp(
    src: Tensor,
    index: Tensor,
    dim: int = -1,
    out: Tensor | None = None,
    dim_size: int | None = None,
    eps: float = 1e-12,
) -> Tensor:
    """The logarithm of the sum of exponentials, ``out``'s included. An empty row keeps ``out``'s
    value, or is 0."""
    rows = shape_of_result(src, index, dim, out, dim_size)[dim]
    centred, peak = _centred(_floats(src, "scatter_logsumexp"), index, dim, rows)
    powers = centred.masked_fill(centred.isnan(), float("-inf")).exp()
    result = (scatter_sum(powers, index, dim, None, rows) + eps).log() + peak
    if out is None:
        return result.nan_to_num(neginf=0.0).to(src.dtype)
    return out.copy_(torch.logaddexp(result, out.to(result.dtype, copy=True)))


def scatter_std(
    src: Tensor,
    index: Tensor,
    dim: int = -1,
    out: Tensor | None = None,
    dim_size: int | None = None,
    unbiased: bool = True,
) -> Tensor:
    """The standard deviation. ``out`` takes the sum of squares, on top of what it holds."""
    rows, values = shape_of_result(src, index, dim, out, dim_size)[dim], widened(src)
    sums, count = scatter_sum(values, index, dim, None, rows), counts(src, index, dim, rows)
    deviations = values - _at(sums / count.clamp(min=1), index, src, dim)
    squares = scatter_sum(deviations * deviations, index, dim, out, rows)
    freedom = (count - int(unbiased)).clamp(min=1).to(deviations.dtype)
    result = (squares / (freedom + 1e-6)).sqrt()
    return deliver(result, src if src.is_floating_point() else result, None)
