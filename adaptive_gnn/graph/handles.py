"""Tensors that stand for graphs, since a compiled program passes nothing else to an operator."""

from __future__ import annotations

import itertools
import weakref
from typing import TYPE_CHECKING

import torch
from torch import Tensor

if TYPE_CHECKING:
    from adaptive_gnn.graph.graph import Graph

_graphs: dict[int, Graph] = {}
_numbers = itertools.count()


def issue(graph: Graph) -> Tensor:
    """Keeps the graph's arrays and plans while the handle lives, as it does until backward."""
    if torch.compiler.is_dynamo_compiling():
        issued: Tensor = torch.compiler.disable(issue)(graph)
        return issued
    number = next(_numbers)
    with torch.inference_mode(False):
        handle = torch.tensor([number], device="cpu")
    # The graph itself will hold the handle, and so would never be freed.
    twin = _graphs[number] = object.__new__(type(graph))
    vars(twin).update(vars(graph))
    weakref.finalize(handle.untyped_storage(), _graphs.pop, number)
    return handle


def redeem(handle: Tensor) -> Graph:
    return _graphs[int(handle)]
