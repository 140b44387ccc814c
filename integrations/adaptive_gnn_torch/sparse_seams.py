"""``torch_sparse`` once it is imported: the real one's products, or the stand-in's operators."""

from __future__ import annotations

from typing import Any

import torch
from torch import Tensor

from adaptive_gnn import import_hook
from adaptive_gnn.capture.eligibility import check_for_stock
from adaptive_gnn.capture.seams import Bypassed, Declined
from adaptive_gnn.planning import policy
from adaptive_gnn_torch.extension import Extension
from adaptive_gnn_torch.stand_ins.sparse import products
from adaptive_gnn_torch.stand_ins.sparse.operators import OPERATORS
from adaptive_gnn_torch.stand_ins.sparse.reduce import REDUCTIONS


def _check(col: Tensor, sizes: list[int], dense: Any) -> None:
    """Declines what is not for us."""
    if not isinstance(dense, Tensor) or dense.dim() < 2 or sizes[1:] != [dense.shape[-2]]:
        raise Declined
    if not policy.is_large(dense, len(col), len(col) * dense.numel() // (sizes[1] or 1)):
        usage = None if col.is_cpu else check_for_stock(col, sizes[1], "col")
        if usage is not None:
            policy.note_use(usage, "torch_sparse")
        if not policy.is_familiar(usage):
            raise Bypassed("small input")


def matmul(_: Any, src: Any, other: Any, reduce: str = "sum") -> Tensor:
    if isinstance(src, Tensor) or reduce not in REDUCTIONS:
        raise Declined
    _check(src.storage.col(), src.sizes(), other)
    return products.with_matrix(src, other, reduce)


def spmm(_: Any, index: Any, value: Tensor, m: int, n: int, matrix: Tensor) -> Tensor:
    if not isinstance(index, Tensor) or index.dim() != 2 or len(index) != 2:
        raise Declined
    _check(index[1], [m, n], matrix)
    return products.with_pairs(index, value, m, n, matrix)


_REAL = Extension("torch_sparse", {"matmul": matmul, "spmm": spmm})


def install() -> None:
    if import_hook.is_stand_in("torch_sparse"):
        # Registered as operators, they would abort the process if a real library loaded later.
        vars(torch.ops.torch_sparse).update(OPERATORS)
    else:
        _REAL.install()


def uninstall() -> None:
    _REAL.uninstall()
    names = vars(torch.ops.torch_sparse)
    for name, operator in OPERATORS.items():
        if names.get(name) is operator:
            del names[name]
