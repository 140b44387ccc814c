"""What a back end returns for an operator on a graph."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Protocol

import torch
from torch import Tensor

Result = tuple[Tensor, Tensor | None]
"""The output, and what max and min recorded about ties."""


def address_of(tensor: Tensor | None) -> int:
    return 0 if tensor is None else tensor.data_ptr()


def addresses_of(tensors: Sequence[Tensor | None]) -> list[int]:
    return [0 if tensor is None else tensor.data_ptr() for tensor in tensors]


def readable(tensor: Tensor, alignment: int = 16) -> Tensor:
    """The tensor, or a copy if its values are not simply those at its address."""
    address = tensor.data_ptr()
    if tensor._is_zerotensor():  # autograd's placeholder for a gradient of zero
        return torch.zeros(tensor.shape, dtype=tensor.dtype, device=tensor.device)
    if not address:
        raise RuntimeError("an operand has no memory; was its storage freed?")
    if address % alignment or not tensor.is_contiguous() or tensor.is_neg():
        return tensor.clone(memory_format=torch.contiguous_format)
    return tensor


class Plan(Protocol):
    """Holds the graph's arrays but not the graph, so that dropping a graph frees it at once."""

    label: tuple[str, str]
    """The operator and the schedule, for the report."""
    lasting: bool
    """False if the choice is to be made again on the next call."""

    def run(self, tensors: Sequence[Tensor], constants: tuple[float, ...]) -> Result: ...
