"""A model with its inputs and its loss."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any, NamedTuple

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from adaptive_gnn.tools.datasets import GraphData

Output = Tensor | tuple[Tensor, ...]


class Workload(NamedTuple):
    module: nn.Module
    inputs: tuple[Any, ...]
    loss: Callable[[Any], Tensor]
    """Of what the module returns."""

    def step(self) -> tuple[Tensor, ...]:
        """Forward and backward, from no gradients. Gives the outputs."""
        self.module.zero_grad()
        output = self.module(*self.inputs)
        self.loss(output).backward()
        return tuple(part.detach() for part in parts(output))

    def gradients(self) -> dict[str, Tensor]:
        return {name: p.grad for name, p in self.module.named_parameters() if p.grad is not None}


def parts(output: Output) -> tuple[Tensor, ...]:
    return output if isinstance(output, tuple) else (output,)


def placed(graph: GraphData, inputs: tuple[Any, ...]) -> tuple[Any, ...]:
    return tuple(x.to(graph.device) if isinstance(x, Tensor) else x for x in inputs)


def regression(
    graph: GraphData, module: nn.Module, inputs: tuple[Any, ...], *shapes: tuple[int, ...]
) -> Workload:
    """Squared errors against random targets, one for each of the outputs' `shapes`."""
    targets = placed(graph, tuple(torch.randn(shape) for shape in shapes))

    def loss(output: Output) -> Tensor:
        first, *others = map(F.mse_loss, parts(output), targets)
        return sum(others, first)

    return Workload(module.to(graph.device), placed(graph, inputs), loss)
