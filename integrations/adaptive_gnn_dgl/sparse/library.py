"""Puts our functions where ``dgl.sparse``'s Python calls those of its compiled library.

They stay after ``unpatch()``, as the module does and the matrices that were made with it.
"""

from __future__ import annotations

from collections.abc import Callable
from functools import wraps
from types import ModuleType
from typing import Any

import torch
from torch import Tensor

from adaptive_gnn_dgl.sparse import matrix, with_dense, with_sparse


def _reduction(name: str) -> Callable[..., Tensor]:
    return lambda operand, dim: with_dense.reduce(operand, name, dim)


_FUNCTIONS: dict[str, Callable[..., Any]] = {
    "from_coo": matrix.from_coo,
    "from_csr": matrix.from_csr,
    "from_csc": matrix.from_csc,
    "from_diag": matrix.from_diag,
    "val_like": matrix.val_like,
    "compact": matrix.compact,
    "spmm": with_dense.spmm,
    "sddmm": with_dense.sddmm,
    "softmax": with_dense.softmax,
    "reduce": with_dense.reduce,
    **{name: _reduction(name) for name in with_dense.REDUCTIONS},
    "spsp_add": with_sparse.add,
    "spsp_mul": with_sparse.mul,
    "spsp_div": with_sparse.div,
    "spspmm": with_sparse.spspmm,
}


def _sampling_all_by_default(original: Callable[..., Any]) -> Callable[..., Any]:
    """Without ``ids``, DGL's own method names one row more than there are."""

    @wraps(original)
    def sample(self: Any, dim: int, fanout: int, ids: Any = None, *args: Any, **kw: Any) -> Any:
        if ids is None:
            ids = torch.arange(self.shape[matrix.dimension(dim)], device=self.device)
        return original(self, dim, fanout, ids, *args, **kw)

    return sample


def supply(package: ModuleType) -> None:
    for name, function in _FUNCTIONS.items():
        setattr(torch.ops.dgl_sparse, name, matrix.eager(function))
    package.SparseMatrix.sample = _sampling_all_by_default(package.SparseMatrix.sample)
