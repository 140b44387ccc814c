"""Whole training loops as tutorials write them, loader included."""

from __future__ import annotations

import importlib
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from typing import Any, NamedTuple

import torch

from adaptive_gnn.tools.datasets import GraphData


class Loop(NamedTuple):
    epoch: Callable[[], Iterable[tuple[Any, ...]]]
    """The arguments of each step, on the device."""
    step: Callable[..., float]
    """Trains on them, and gives the loss."""


class Task(NamedTuple):
    """A loop on real labels."""

    loop: Loop
    optimizer: torch.optim.Optimizer
    accuracy: Callable[[], float]
    """That of the model as it is now, on the test split."""


def _builder(name: str) -> Any:
    module, function = name.split(".")
    return getattr(importlib.import_module(f"{__name__}.{module}"), function)


@dataclass(frozen=True)
class Kind:
    """`builder` names a function of a graph and a width. Its module is imported on first use."""

    builder: str
    graph: str
    width: int
    peer: str | None = None
    """The loop whose stock run this is held to, where it has none of its own."""

    def on(self, graph: GraphData, width: int) -> Loop:
        build = _builder(self.builder)
        torch.manual_seed(0)
        loop: Loop = build(graph, width)
        return loop


@dataclass(frozen=True)
class Course:
    """As a `Kind`, but `builder` gives a function that starts a `Task` with a new model."""

    builder: str
    graph: str
    width: int
    epochs: int
    seeds: int

    def on(self, graph: GraphData, width: int) -> Callable[[], Task]:
        if graph.x is None or graph.y is None:
            raise ValueError(f"{graph.name} needs features and labels")
        start: Callable[[], Task] = _builder(self.builder)(graph, width)
        return start


_PRODUCTS = "synthetic-products"
LOOPS = {
    "cora-gcn": Kind("whole_graph.gcn", "cora", 64),
    "cora-gat": Kind("whole_graph.gat", "cora", 64),
    "molecules-gin": Kind("molecules.gin", "NCI1", 64),
    "molecules-gine": Kind("molecules.gine", "NCI1", 64),
    "typed": Kind("typed.beforehand", "synthetic-arxiv", 64),
    "typed-loader": Kind("typed.with_loader", "synthetic-arxiv", 64, peer="typed"),
    "sampled-blocks": Kind("dgl_blocks.sage", _PRODUCTS, 256),
    "sampled-trimmed": Kind("sampled.trimmed", _PRODUCTS, 256, peer="sampled-blocks"),
    "sampled-on-gpu": Kind("sampled.host_data_on_gpu", _PRODUCTS, 256, peer="sampled-blocks"),
    "sampled-on-host": Kind("sampled.host_data", _PRODUCTS, 256, peer="sampled-blocks"),
}
COURSES = {
    "molecules-gin": Course("molecules.gin_tasks", "NCI1-labelled", 64, epochs=10, seeds=6),
    "pubmed-gcn": Course("whole_graph.gcn_tasks", "pubmed", 64, epochs=100, seeds=8),
}
