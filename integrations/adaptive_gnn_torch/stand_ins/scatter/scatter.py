"""Reduces the elements of ``src`` onto the rows that ``index`` names along ``dim``."""

from torch import Tensor

from .utils import broadcast, extreme, mean, onto, shape_of_result, total


def scatter_sum(
    src: Tensor,
    index: Tensor,
    dim: int = -1,
    out: Tensor | None = None,
    dim_size: int | None = None,
) -> Tensor:
    """The sum, added to ``out`` if that is given."""
    shape = shape_of_result(src, index, dim, out, dim_size)
    if out is not None and out.dtype == src.dtype and src.element_size() != 2:
        return out.scatter_add_(dim, broadcast(index.long(), src, dim), src)
    sums = total(src, index, dim, shape)
    return sums.to(src.dtype) if out is None else out.add_(sums)


def scatter_add(
    src: Tensor,
    index: Tensor,
    dim: int = -1,
    out: Tensor | None = None,
    dim_size: int | None = None,
) -> Tensor:
    """Another name for :func:`scatter_sum`."""
    return scatter_sum(src, index, dim, out, dim_size)


def scatter_mul(
    src: Tensor,
    index: Tensor,
    dim: int = -1,
    out: Tensor | None = None,
    dim_size: int | None = None,
) -> Tensor:
    """The product, times ``out`` if that is given. An empty row gives 1, an empty ``src`` 0."""
    shape = shape_of_result(src, index, dim, out, dim_size)
    start = src.new_full(shape, 0 if out is None and src.numel() == 0 else 1)
    product = start.scatter_reduce(dim, broadcast(index.long(), src, dim), src, "prod")
    return product.clone() if out is None else out.mul_(product)


def scatter_mean(
    src: Tensor,
    index: Tensor,
    dim: int = -1,
    out: Tensor | None = None,
    dim_size: int | None = None,
) -> Tensor:
    """The sum, ``out`` included, over the number of elements. Integers are rounded down."""
    return mean(src, index, dim, out, dim_size, "floor")


def _extreme(
    src: Tensor, index: Tensor, dim: int, out: Tensor | None, dim_size: int | None, is_max: bool
) -> tuple[Tensor, Tensor]:
    shape = shape_of_result(src, index, dim, out, dim_size)
    best, positions = extreme(src, index, dim, shape, is_max, out is None)
    return (best, positions) if out is None else onto(out, best, positions, src.shape[dim], is_max)


def scatter_min(
    src: Tensor,
    index: Tensor,
    dim: int = -1,
    out: Tensor | None = None,
    dim_size: int | None = None,
) -> tuple[Tensor, Tensor]:
    """As :func:`scatter_max`."""
    return _extreme(src, index, dim, out, dim_size, False)


def scatter_max(
    src: Tensor,
    index: Tensor,
    dim: int = -1,
    out: Tensor | None = None,
    dim_size: int | None = None,
) -> tuple[Tensor, Tensor]:
    """The maximum and its first position. A row that nothing wins has 0, or what ``out`` had, and
    the position ``src.size(dim)``. NaN never wins."""
    return _extreme(src, index, dim, out, dim_size, True)


def scatter(
    src: Tensor,
    index: Tensor,
    dim: int = -1,
    out: Tensor | None = None,
    dim_size: int | None = None,
    reduce: str = "sum",
) -> Tensor:
    """``reduce`` is ``sum`` (or ``add``), ``mul``, ``mean``, ``min`` or ``max``."""
    if reduce == "sum" or reduce == "add":
        return scatter_sum(src, index, dim, out, dim_size)
    if reduce == "mul":
        return scatter_mul(src, index, dim, out, dim_size)
    if reduce == "mean":
        return scatter_mean(src, index, dim, out, dim_size)
    if reduce == "min":
        return scatter_min(src, index, dim, out, dim_size)[0]
    if reduce == "max":
        return scatter_max(src, index, dim, out, dim_size)[0]
    raise ValueError(f"reduce must be sum, add, mul, mean, min or max, got '{reduce}'")
