"""What a back end returns for an operator on a graph."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Protocol

from torch import Tensor

Result = tuple[Tensor, Tensor | None]
"""The output, and what max and min recorded about ties."""


class Plan(Protocol):
    """Holds the graph's arrays but not the graph, so that dropping a graph frees it at once."""

    label: tuple[str, str]
    """The operator and the schedule, for the report."""
    lasting: bool
    """False if the choice is to be made again on the next call."""

    def run(self, tensors: Sequence[Tensor], constants: tuple[float, ...]) -> Result: ...
