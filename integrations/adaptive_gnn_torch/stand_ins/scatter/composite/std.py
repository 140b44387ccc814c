"""The spread of each row."""

from torch import Tensor

from ..scatter import scatter_sum
from ..utils import counts, deliver, shape_of_result, widened
from .steps import row_of_each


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
    deviations = values - row_of_each(sums / count.clamp(min=1), index, src, dim)
    squares = scatter_sum(deviations * deviations, index, dim, out, rows)
    freedom = (count - int(unbiased)).clamp(min=1).to(deviations.dtype)
    result = (squares / (freedom + 1e-6)).sqrt()
    return deliver(result, src if src.is_floating_point() else result, None)
