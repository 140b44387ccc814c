"""What programs call as ``torch.ops.torch_sparse``."""

from __future__ import annotations

from collections.abc import Callable
from functools import partial
from typing import Any

from torch import Tensor

from adaptive_gnn.capture.entries import ptr2ind
from adaptive_gnn.sampling.parts import parts_of
from adaptive_gnn_torch.stand_ins.sparse import utils
from adaptive_gnn_torch.stand_ins.sparse.matmul import spmm_max, spmm_mean, spmm_min, spmm_sum
from adaptive_gnn_torch.stand_ins.sparse.sample import ego_k_hop_sample_adj, neighbor_sample
from adaptive_gnn_torch.stand_ins.sparse.tensor import SparseTensor


def _partition(rowptr: Tensor, col: Tensor, value: Any, num_parts: int, recursive: bool) -> Tensor:
    row = SparseTensor(rowptr=rowptr, col=col, is_sorted=True).storage.row()
    return parts_of(row, col, len(rowptr) - 1, num_parts, recursive, value)


def _product(function: Callable[..., Any], skipped: int, *args: Any) -> Any:
    """The other arguments are arrays that the original's backward would need."""
    rowptr, col, value, *_, dense = args[skipped:]
    matrix = SparseTensor(
        None, rowptr.long(), col.long(), value, (None, dense.size(-2)), True, True
    )
    return function(matrix, dense)


OPERATORS = {
    "ind2ptr": utils.ind2ptr,
    "ptr2ind": ptr2ind,
    "partition": _partition,
    "neighbor_sample": neighbor_sample,
    "ego_k_hop_sample_adj": ego_k_hop_sample_adj,
    "spmm_sum": partial(_product, spmm_sum, 1),
    "spmm_mean": partial(_product, spmm_mean, 1),
    "spmm_min": partial(_product, spmm_min, 0),
    "spmm_max": partial(_product, spmm_max, 0),
}
