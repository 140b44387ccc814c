"""The models that ``to_hetero`` makes, whose ``forward`` calls a layer for each edge type.

Such a model is never changed. A second ``forward``, in which those calls and the sums of their
results are one call, is kept beside it and runs in its place.
"""

from __future__ import annotations

import copy
from collections.abc import Callable, Iterator, Sequence
from operator import getitem
from types import FunctionType
from typing import Any
from weakref import WeakKeyDictionary

import torch
from torch.fx import Graph, GraphModule, Node
from torch_geometric.nn import MessagePassing

from adaptive_gnn.capture.ownership import has_module_hooks
from adaptive_gnn.capture.seams import Declined, Seam
from adaptive_gnn.device import availability
from adaptive_gnn_pyg.layers.typed import Call, together
from cupy_kernels.errors import KernelError

_Tree = Any
"""The position of a call, or a pair of trees that are added."""

_rewritten: WeakKeyDictionary[Any, Callable[..., Any] | None] = WeakKeyDictionary()
"""By the generated function, which is new whenever the model is recompiled."""


def _leaves(tree: _Tree) -> tuple[int, ...]:
    return (tree,) if type(tree) is int else (*_leaves(tree[0]), *_leaves(tree[1]))


def _added(tree: _Tree, outs: list[Any]) -> Any:
    if type(tree) is not int:
        return torch.add(_added(tree[0], outs), _added(tree[1], outs))
    out, outs[tree] = outs[tree], None
    return out


def run_layers(calls: Sequence[Any], trees: Sequence[_Tree], sums: Sequence[Any]) -> list[Any]:
    """``sums`` are the leaves of the ``trees``."""
    try:
        if (outs := together([*map(Call._make, calls)], sums)) is not None:
            return outs
    except KernelError as error:
        availability.give_way("to_hetero", error)
    each = [layer(*args, **kwargs) for layer, args, kwargs in calls]
    return [_added(tree, each) for tree in trees]


def _runs(model: GraphModule, graph: Graph) -> Iterator[list[Node]]:
    """Calls of graph layers that follow each other, and of which none needs another's result."""
    layers, run = dict(model.named_modules(remove_duplicate=False)), list[Node]()
    for node in graph.nodes:
        is_layer = node.op == "call_module" and isinstance(layers.get(node.target), MessagePassing)
        if not is_layer or any(needed in run for needed in node.all_input_nodes):
            if len(run) > 1:
                yield run
            run = []
        if is_layer:
            run.append(node)


def _fuse(graph: Graph, run: list[Node]) -> None:
    trees: dict[Node, _Tree] = {node: place for place, node in enumerate(run)}
    replaced, node = list(run), run[-1].next
    while node.op == "call_function" and node.target in (torch.add, torch.div) and not node.kwargs:
        terms = node.all_input_nodes
        is_own = all(term in trees and len(term.users) == 1 for term in terms)
        if node.target is torch.add and len(terms) == len(node.args) == 2 and is_own:
            trees[node] = tuple([trees.pop(term) for term in terms])
            replaced.append(node)
        node = node.next
    with graph.inserting_before(run[0]):
        calls = [(graph.create_node("get_attr", n.target), n.args, n.kwargs) for n in run]
        shapes = tuple(trees.values())
        outs = graph.call_function(run_layers, (calls, shapes, tuple(map(_leaves, shapes))))
        for place, result in enumerate(trees):
            result.replace_all_uses_with(graph.call_function(getitem, (outs, place)))
    for node in reversed(replaced):
        graph.erase_node(node)


def _rewrite(model: GraphModule) -> Callable[..., Any] | None:
    """None also if the graph has been edited since its code was generated."""
    if not any(_runs(model, model.graph)) or model.graph.python_code("self").src != model.code:
        return None
    graph = copy.deepcopy(model.graph)
    for run in list(_runs(model, graph)):
        _fuse(graph, run)
    code = graph.python_code("self")
    names = dict(code.globals)
    exec(compile(code.src, "<to_hetero>", "exec"), names)
    forward: Callable[..., Any] = names["forward"]
    return forward


def _is_generated(forward: Any) -> bool:
    """Whether nobody has put a function of their own in its place."""
    return type(forward) is FunctionType and "eval_with_key" in forward.__code__.co_filename


def _call(_: Any, model: Any, /, *args: Any, **kwargs: Any) -> Any:
    kind = type(model)
    generated: Any = kind.__dict__.get("forward")
    if (
        kind.__base__ is not GraphModule
        or not model._modules
        or not _is_generated(generated)
        or "forward" in model.__dict__
        or has_module_hooks(model)
    ):
        raise Declined
    if generated not in _rewritten:
        _rewritten[generated] = _rewrite(model)
    if (forward := _rewritten[generated]) is None:
        raise Declined
    return forward(model, *args, **kwargs)


class Calls:
    """The seam in ``GraphModule``, which is only switched. Its original is that of every module,
    and has to stay wherever else it is bound."""

    def __init__(self) -> None:
        self.switch = Seam(GraphModule, "_call_impl", _call).switch
