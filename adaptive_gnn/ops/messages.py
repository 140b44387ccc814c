"""Every message of an operator, built in plain PyTorch."""

from __future__ import annotations

from collections.abc import Callable, Sequence

import torch
from torch import Tensor

from adaptive_gnn.ir.lowering import align
from adaptive_gnn.ir.operator import Operator
from cupy_kernels.computation import Expr
from cupy_kernels.definitions import evaluate

_FUNCTIONS: dict[str, Callable[..., Tensor]] = {
    "select": torch.where,
    "float16": lambda x: x.half().to(x.dtype),
    "bfloat16": lambda x: x.bfloat16().to(x.dtype),
}


def primitive(name: str, *arguments: Tensor) -> Tensor:
    return (_FUNCTIONS.get(name) or getattr(torch, name))(*arguments)


def build_messages(
    op: Operator,
    gathered: Sequence[Tensor],
    edges: Tensor,
    constants: Sequence[float],
    real: torch.dtype,
) -> Tensor:
    """``[len(edges), *op.shape]``, from operands that have a row for each of these edge ids."""
    rank = len(op.shape)

    def leaf(node: Expr) -> Tensor:
        name, argument = node
        if name == "load":
            return align(gathered[argument], rank).to(real)
        if name == "picked":
            return align(gathered[argument], rank) == align(edges, rank)
        number = constants[argument] if name == "const" else argument
        return torch.full((), number, dtype=real, device=edges.device)

    return evaluate(op.message, leaf, primitive).expand(len(edges), *op.shape)
