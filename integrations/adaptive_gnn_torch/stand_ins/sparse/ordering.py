"""Orders of the nodes that bring neighbours together."""

from __future__ import annotations

import torch
from torch import Tensor

from adaptive_gnn.sampling.parts import parts_of
from adaptive_gnn_torch.stand_ins.sparse import utils
from adaptive_gnn_torch.stand_ins.sparse.selection import check_square, permute
from adaptive_gnn_torch.stand_ins.sparse.tensor import SparseTensor, method


@method()
def partition(
    src: SparseTensor,
    num_parts: int,
    recursive: bool = False,
    weighted: bool = False,
    node_weight: Tensor | None = None,
    balance_edge: bool = False,
) -> tuple[SparseTensor, Tensor, Tensor]:
    """By METIS: the matrix with each part's nodes together, the parts' bounds, and that order."""
    check_square(src, "partition")
    if balance_edge and node_weight is not None:
        raise ValueError("balance_edge weighs the nodes, so node_weight cannot be given with it")
    row, col, value = src.coo()
    node_weight = src.storage.colcount() if balance_edge else node_weight
    weights = value if weighted else None, node_weight
    parts, order = parts_of(row, col, src.size(0), num_parts, recursive, *weights).sort(stable=True)
    return permute(src, order), utils.ind2ptr(parts, num_parts), order


@method()
def reverse_cuthill_mckee(
    src: SparseTensor, is_symmetric: bool | None = None
) -> tuple[SparseTensor, Tensor]:
    """The matrix, made symmetric, in an order that narrows its band; and that order."""
    from scipy.sparse import csgraph

    if not (src.is_symmetric() if is_symmetric is None else is_symmetric):
        src = src.to_symmetric()
    pattern = src.set_value(None).to_scipy("csr")
    pattern.check_format()
    found = csgraph.reverse_cuthill_mckee(pattern, True).copy() if src.size(0) else []
    order = torch.as_tensor(found, dtype=torch.int64, device=src.device())
    return permute(src, order), order
