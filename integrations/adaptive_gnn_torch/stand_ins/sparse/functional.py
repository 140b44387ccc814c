"""The functions of a matrix that is given as a ``[2, entries]`` index, values and sizes."""

from __future__ import annotations

from typing import Any

import torch
from torch import Tensor

from adaptive_gnn_torch.stand_ins.scatter import scatter
from adaptive_gnn_torch.stand_ins.sparse import products, utils
from adaptive_gnn_torch.stand_ins.sparse.matmul import (
    check_product,
    matmul,
    messages,
    on_kernels,
)
from adaptive_gnn_torch.stand_ins.sparse.tensor import SparseTensor

_Pair = tuple[Tensor, Tensor | None]


def _pair(matrix: SparseTensor) -> _Pair:
    row, col, value = matrix.coo()
    return torch.stack([row, col]), value


def coalesce(index: Tensor, value: Tensor | None, m: int, n: int, op: str = "add") -> _Pair:
    return _pair(SparseTensor.from_edge_index(index, value, (m, n)).coalesce(op))


def transpose(index: Tensor, value: Tensor | None, m: int, n: int, coalesced: bool = True) -> _Pair:
    row, col = index
    flipped = torch.stack([col, row])
    return coalesce(flipped, value, n, m) if coalesced else (flipped, value)


def eye(m: int, dtype: torch.dtype | None = None, device: Any = None) -> _Pair:
    return _pair(SparseTensor.eye(m, dtype=dtype, device=device))


def spadd(indexA: Tensor, valueA: Tensor, indexB: Tensor, valueB: Tensor, m: int, n: int) -> _Pair:
    return coalesce(torch.cat([indexA, indexB], 1), torch.cat([valueA, valueB]), m, n)


def spmm(index: Tensor, value: Tensor, m: int, n: int, matrix: Tensor) -> Tensor:
    matrix = matrix.unsqueeze(-1) if matrix.dim() == 1 else matrix
    row, col = index
    check_product([m, n], col.device, matrix)
    index = index if isinstance(index, Tensor) else torch.stack([row, col])
    if (out := on_kernels(products.with_pairs, index, value, m, n, matrix)) is not None:
        return out
    utils.check_on_gpu(row, m, "index")
    return scatter(messages(col, value, matrix), row, -2, dim_size=m)


def spspmm(
    indexA: Tensor,
    valueA: Tensor | None,
    indexB: Tensor,
    valueB: Tensor | None,
    m: int,
    k: int,
    n: int,
    coalesced: bool = False,
) -> _Pair:
    """The entries may come in any order and may repeat, whatever ``coalesced`` says."""
    left = SparseTensor.from_edge_index(indexA, valueA, (m, k), True, True)
    right = SparseTensor.from_edge_index(indexB, valueB, (k, n), True, True)
    return _pair(matmul(left, right))


def to_torch_sparse(index: Tensor, value: Tensor, m: int, n: int) -> Tensor:
    for ids, size in zip(index, (m, n), strict=True):
        utils.extent(ids, size, "index")
    return torch.sparse_coo_tensor(index, value, (m, n), check_invariants=False)


def from_torch_sparse(A: Tensor) -> _Pair:
    return A.indices(), A.values()


def to_scipy(index: Tensor, value: Tensor, m: int, n: int) -> Any:
    return SparseTensor.from_edge_index(index, value, (m, n), is_sorted=True).to_scipy("coo")


def from_scipy(A: Any) -> _Pair:
    entries = A.tocoo()
    ids = [torch.tensor(ids, dtype=torch.int64) for ids in (entries.row, entries.col)]
    return torch.stack(ids), torch.tensor(entries.data)
