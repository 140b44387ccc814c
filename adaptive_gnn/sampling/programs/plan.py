"""Optimises a traced program, and runs it. A group shares every launch and every wait."""

from __future__ import annotations

from collections.abc import Callable, Collection, Mapping, Sequence
from functools import partial
from typing import Any

from torch import Tensor, fx
from torch.fx import Node

from adaptive_gnn.device.streams import publish
from adaptive_gnn.sampling.adjacency import Adjacency
from adaptive_gnn.sampling.programs.finalising import Layer
from adaptive_gnn.sampling.programs.layouts import Workload, choose_layouts
from adaptive_gnn.sampling.programs.nodes import is_static
from adaptive_gnn.sampling.programs.rewrites import fuse, hoist, merge_repeats
from adaptive_gnn.sampling.weights import Weights

PASSES = ("dead", "repeats", "hoist", "fuse", "layout")

Inputs = Mapping[tuple[str, str], Any]
"""By the ``meta["input"]`` of their placeholders."""


def optimise(graph: fx.Graph, workload: Workload, passes: Collection[str]) -> None:
    steps: list[tuple[str, Callable[[fx.Graph], object]]] = [
        *(("dead", fx.Graph.eliminate_dead_code), ("repeats", merge_repeats), ("hoist", hoist)),
        *(("repeats", merge_repeats), ("fuse", fuse), ("repeats", merge_repeats)),
        ("layout", partial(choose_layouts, workload=workload)),
    ]
    for name, run in steps:
        if name in passes:
            run(graph)
    graph.lint()


def _publish(kept: Any) -> Any:
    if isinstance(kept, Tensor):
        publish(kept)
    elif isinstance(kept, Weights):
        kept.adjacency.published()
    elif isinstance(kept, Adjacency):
        kept.published()
    return kept


class _Stage:
    """Steps in order. A result is dropped after its last use, unless a later stage reads it."""

    def __init__(self, steps: Sequence[Node]) -> None:
        self.steps, self._expired = steps, {step: list[Node]() for step in steps}
        last_use = {used: step for step in steps for used in (step, *step.all_input_nodes)}
        for used, step in last_use.items():
            if all(user in self._expired for user in used.users):
                self._expired[step].append(used)

    def run(self, known: dict[Node, Any]) -> None:
        for step in self.steps:
            assert callable(step.target)
            known[step] = step.target(*fx.map_arg(step.args, known.__getitem__))
            for used in self._expired[step]:
                del known[used]


class Plan:
    """``fixed`` holds the inputs that never change. With ``hoists``, their work is done now."""

    def __init__(self, graph: fx.Graph, fixed: Inputs, hoists: bool) -> None:
        inputs = [node for node in graph.nodes if node.op == "placeholder"]
        steps = [node for node in graph.nodes if node.op == "call_function"]
        self.once = _Stage([step for step in steps if hoists and is_static(step)])
        self.each = _Stage([step for step in steps if not (hoists and is_static(step))])
        self._live = [node for node in inputs if not is_static(node)]
        self._graph, self._layers = graph, next(iter(reversed(graph.nodes))).args[0]
        self._known = {node: fixed[node.meta["input"]] for node in inputs if is_static(node)}
        self.once.run(self._known)
        fx.node.map_aggregate(tuple(self._known.values()), _publish)

    def run(self, live: Inputs) -> list[Layer]:
        known = self._known | {node: live[node.meta["input"]] for node in self._live}
        self.each.run(known)
        return [known[layer] for layer in self._layers]
