"""Sparse times dense.

``mm``, ``matmul`` and ``spmm`` are served in the sparse kernels of ``mm`` and ``addmm``. That costs
dense products nothing, and leaves autocast and the gradients to PyTorch. ``sparse.mm`` is served
above autograd, since stock's gradient of its values is cut out of a dense matrix.

Whatever is left to stock code reaches ``addmm``, so that alone tells the report.
"""

from __future__ import annotations

from types import FrameType
from typing import Any

import torch
from torch import Tensor

from adaptive_gnn.capture import sparse
from adaptive_gnn.device import mode, scope
from adaptive_gnn.graph import records
from adaptive_gnn.ops.autograd import wants_gradient
from adaptive_gnn.planning import policy
from adaptive_gnn_torch import sites
from adaptive_gnn_torch.indices import leave
from adaptive_gnn_torch.kernels import AUTOGRAD, Kernel

_SPARSE = tuple(
    key
    for key in ("SparseCPU", "SparseCUDA", "SparseCsrCPU", "SparseCsrCUDA")
    if torch._C._dispatch_has_kernel_for_dispatch_key("aten::addmm", key)  # in this build
)


def _is_product(matrix: Any, dense: Any) -> bool:
    return sparse.is_matrix(matrix) and dense.layout == torch.strided and dense.dim() == 2


def _refusal(matrix: Tensor, dense: Tensor, site: sites.Site | None) -> str | None:
    """Backward has no ``site``, and its matrix is a new one each time."""
    count = matrix._nnz()
    work, usage = count * dense.shape[1], None
    if not work or not (policy.may_repay_plain(dense, count, work) or mode.replayed_step()):
        return "small input"
    index = sparse.minor_index(matrix)
    if site and not dense.is_cpu and torch._C._has_storage(index):
        usage = records.record_of(index).usage
        policy.note_use(usage, site)
    if site and not policy.repays_plain(usage, dense, count, work):
        return "small input"
    if (step := mode.replayed_step()) and not step.is_static(index):
        return "a matrix that changes between replays"
    values = matrix._values() if matrix.is_sparse else matrix.values()
    return sparse.obstacle(index, dense, values, matrix.shape[1])


def sparse_mm(caller: FrameType | None, matrix: Any, dense: Any) -> Tensor | None:
    if caller is None or (site := sites.outside_torch(caller)).callee is None:
        return None
    if not _is_product(matrix, dense) or torch.is_autocast_enabled(dense.device.type):
        return None
    if wants_gradient((matrix,)) and (matrix.layout == torch.sparse_csc or mode.replayed_step()):
        return None
    if _refusal(matrix, dense, site) or sites.is_transformed(caller):
        return None
    source = sparse.graph_of(matrix)
    return sparse.product(source, dense, sparse.values_of(matrix, source))


def _can_add(addend: Tensor, dense: Tensor, rows: int) -> bool:
    width = dense.shape[1]
    kind = addend.layout, addend.dtype, addend.device
    shapes = (rows, width), (1, width), (rows, 1), (width,), (1,), ()
    return kind == (dense.layout, dense.dtype, dense.device) and addend.shape in shapes


def _below_autograd(
    caller: FrameType | None, matrix: Any, dense: Any, tells: bool
) -> Tensor | None:
    site = None if mode.is_in_backward() or caller is None else sites.outside_torch(caller)
    if site and site.callee is None:
        return None
    with torch.no_grad():
        # A replay records this operator as a whole, so it would not see what we keep for it.
        if reason := "a replayed step" if scope.active else _refusal(matrix, dense, site):
            return leave(site, reason) if site and tells else None
        source = sparse.graph_of(matrix)
        return sparse.product(source, dense, sparse.values_of(matrix, source))


def mm(caller: FrameType | None, matrix: Any, dense: Any) -> Tensor | None:
    """Stock's would turn CSC into CSR, and so sort in each backward pass of a CSR matrix."""
    return _below_autograd(caller, matrix, dense, False) if _is_product(matrix, dense) else None


def addmm(
    caller: FrameType | None, addend: Any, matrix: Any, dense: Any, beta: Any = 1, alpha: Any = 1
) -> Tensor | None:
    if not (_is_product(matrix, dense) and _can_add(addend, dense, matrix.shape[0])):
        return None
    if complex in (type(beta), type(alpha)):
        return None
    if (out := _below_autograd(caller, matrix, dense, True)) is None:
        return None
    out = out if alpha == 1 else out.mul_(alpha)
    return out if beta == 0 else out.add_(addend, alpha=beta)


KERNELS = (
    Kernel("_sparse_mm", sparse_mm, AUTOGRAD),
    Kernel("mm", mm, _SPARSE),
    Kernel("addmm", addmm, _SPARSE),
)
