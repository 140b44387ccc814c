"""Normalises the elements that share an id."""

from torch import Tensor

from ..scatter import scatter_sum
from .steps import floats, less_peaks, row_of_each


def scatter_softmax(
    src: Tensor, index: Tensor, dim: int = -1, dim_size: int | None = None
) -> Tensor:
    """The softmax of the elements that share an id."""
    centred, peak = less_peaks(floats(src, "scatter_softmax"), index, dim, dim_size)
    powers = centred.exp()
    sums = scatter_sum(powers, index, dim, None, peak.shape[dim])
    return (powers / row_of_each(sums, index, src, dim)).to(src.dtype)


def scatter_log_softmax(
    src: Tensor, index: Tensor, dim: int = -1, eps: float = 1e-12, dim_size: int | None = None
) -> Tensor:
    """The logarithm of :func:`scatter_softmax`, with ``eps`` added to each sum."""
    centred, peak = less_peaks(floats(src, "scatter_log_softmax"), index, dim, dim_size)
    sums = scatter_sum(centred.exp(), index, dim, None, peak.shape[dim])
    return (centred - row_of_each((sums + eps).log(), index, src, dim)).to(src.dtype)
