"""Matrix products."""

from __future__ import annotations

from collections.abc import Callable
from functools import partial
from typing import Any

import torch
from torch import Tensor

from adaptive_gnn import checks
from adaptive_gnn.capture.seams import Bypassed, Declined, count
from adaptive_gnn.device import availability
from adaptive_gnn_torch.stand_ins.scatter import segment_csr, segment_max_csr, segment_min_csr
from adaptive_gnn_torch.stand_ins.sparse import products, utils
from adaptive_gnn_torch.stand_ins.sparse.reduce import REDUCTIONS
from adaptive_gnn_torch.stand_ins.sparse.tensor import (
    SparseTensor,
    as_sparse_tensor,
    build,
    method,
)
from cupy_kernels.errors import KernelError


def on_kernels(product: Callable[..., Tensor], *args: Any) -> Tensor | None:
    """None for what is left to :func:`messages`, which a compiler or tracer can follow."""
    if not (torch.compiler.is_compiling() or torch._C._is_tracing()):
        try:
            return product(*args)
        except Declined as refusal:
            count(Bypassed(*refusal.args), "torch_sparse")
        except KernelError as error:
            availability.give_way("torch_sparse", error)
    return None


def messages(col: Tensor, value: Tensor | None, dense: Tensor) -> Tensor:
    """The product for each entry."""
    utils.check_on_gpu(col, dense.shape[-2], "col")
    gathered = dense.index_select(-2, col)
    return gathered if value is None else gathered * value.unsqueeze(-1)


def _segments(src: SparseTensor, dense: Tensor) -> tuple[Tensor, Tensor]:
    rowptr, col, value = src.type(dense.dtype).csr()
    return messages(col, value, dense), rowptr.expand(*dense.shape[:-2], -1)


def check_product(sizes: list[int], device: torch.device, dense: Tensor) -> None:
    if len(sizes) != 2 or dense.dim() < 2 or dense.shape[-2] != sizes[1]:
        raise utils.BadShape(f"a sparse {sizes} cannot multiply a dense {list(dense.shape)}")
    if dense.device != device:
        raise utils.BadShape(f"the sparse matrix is on {device}, and the other on {dense.device}")


@method()
def spmm(src: SparseTensor, other: Tensor, reduce: str = "sum") -> Tensor:
    checks.choice(reduce, "reduce", REDUCTIONS)
    check_product(src.sizes(), src.device(), other)
    if (out := on_kernels(products.with_matrix, src, other, reduce)) is not None:
        return out
    return segment_csr(*_segments(src, other), reduce=reduce)


spmm_sum = spmm_add = partial(spmm, reduce="sum")
spmm_mean = partial(spmm, reduce="mean")


def spmm_min(src: SparseTensor, other: Tensor) -> tuple[Tensor, Tensor]:
    """As :func:`spmm_max`."""
    check_product(src.sizes(), src.device(), other)
    return segment_min_csr(*_segments(src, other))


def spmm_max(src: SparseTensor, other: Tensor) -> tuple[Tensor, Tensor]:
    """Also the entry that has won each element, or ``nnz``. It builds every product."""
    check_product(src.sizes(), src.device(), other)
    return segment_max_csr(*_segments(src, other))


@method()
def spspmm(src: SparseTensor, other: SparseTensor, reduce: str = "sum") -> SparseTensor:
    """As in the original, no gradient reaches the factors."""
    checks.choice(reduce, "reduce", REDUCTIONS)
    if reduce not in ("sum", "add"):
        raise NotImplementedError(f"a product of two sparse matrices has no {reduce!r}")
    factors = src, as_sparse_tensor(other)
    left, right = (factor.sizes() for factor in factors)
    if len(left + right) != 4 or left[1] != right[0]:
        raise utils.BadShape(f"a sparse {left} cannot multiply a sparse {right}")
    given = [factor.dtype() for factor in factors if factor.has_value()] or [torch.float32]
    dtype = torch.promote_types(given[0], given[-1])
    wide = torch.promote_types(dtype, torch.float32) if dtype.is_floating_point else torch.float64
    wide = dtype if dtype.is_complex else wide
    for factor in factors:  # PyTorch would read out of bounds
        utils.extent(factor.storage.row(), factor.size(0), "row")
        utils.extent(factor.storage.col(), factor.size(1), "col")
    a, b = (factor.detach().type(wide).to_torch_sparse_coo_tensor(wide) for factor in factors)
    with torch.autocast(a.device.type, enabled=False):
        out = torch.sparse.mm(a, b).coalesce()
    row, col = out.indices().contiguous()
    value = out.values().to(dtype) if any(factor.has_value() for factor in factors) else None
    return build(out.shape, row=row, col=col, value=value)


spspmm_sum = spspmm_add = spspmm


@method("__matmul__")
def matmul(src: SparseTensor, other: Any, reduce: str = "sum") -> Any:
    """``reduce`` joins the products along a row. An empty row gives zeros."""
    is_dense = isinstance(other, Tensor) and other.layout == torch.strided
    return (spmm if is_dense else spspmm)(src, other, reduce)
