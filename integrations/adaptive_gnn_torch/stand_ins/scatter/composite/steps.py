"""What the composite functions share."""

from torch import Tensor

from ..scatter import scatter_max
from ..utils import broadcast, shape_of_result, widened


def row_of_each(rows: Tensor, index: Tensor, like: Tensor, dim: int) -> Tensor:
    """Each element's row."""
    return rows.gather(dim, broadcast(index.long(), like, dim))


def floats(src: Tensor, name: str) -> Tensor:
    if not src.is_floating_point():
        raise ValueError(f"{name} needs floating-point numbers")
    return widened(src)


def less_peaks(src: Tensor, index: Tensor, dim: int, dim_size: int | None) -> tuple[Tensor, Tensor]:
    """Less its row's maximum, on which no result depends; and those maxima."""
    peak = src.new_full(shape_of_result(src, index, dim, None, dim_size), float("-inf"))
    scatter_max(src.detach(), index, dim, peak)
    return src - row_of_each(peak, index, src, dim), peak
