"""A smooth maximum of each row."""

import torch
from torch import Tensor

from ..scatter import scatter_sum
from ..utils import shape_of_result
from .steps import floats, less_peaks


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
    centred, peak = less_peaks(floats(src, "scatter_logsumexp"), index, dim, rows)
    powers = centred.masked_fill(centred.isnan(), float("-inf")).exp()
    result = (scatter_sum(powers, index, dim, None, rows) + eps).log() + peak
    if out is None:
        return result.nan_to_num(neginf=0.0).to(src.dtype)
    return out.copy_(torch.logaddexp(result, out.to(result.dtype, copy=True)))
