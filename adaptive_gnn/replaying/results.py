"""Results and autograd: a replay can stand in for a graph that is used up, but for no other."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from functools import lru_cache
from typing import Any

import torch
from torch import Tensor
from torch.autograd.graph import get_gradient_edge

from adaptive_gnn.ops.autograd import direct_apply
from adaptive_gnn.replaying import trees

_MARK = "adaptive_gnn"


class Spent(torch.autograd.Function):
    """A result that requires grad, as the step's own does, without the graph behind it."""

    @staticmethod
    def forward(ctx: Any, anchor: Tensor, result: Tensor, copy: bool) -> Tensor:
        return result.clone() if copy else result.detach()

    @staticmethod
    def backward(ctx: Any, *grads: Tensor) -> None:
        raise RuntimeError(
            "Trying to backward through the graph a second time: the step that "
            "adaptive_gnn.replay wraps has already called backward(), which freed it"
        )


_spent = direct_apply(Spent)


@lru_cache(maxsize=1)
def _anchor() -> Tensor:
    with torch.inference_mode(False):
        return torch.empty(0, device="cpu", dtype=torch.float32, requires_grad=True)


def spent(detached: Tensor, copy: bool) -> Tensor:
    result: Tensor = _spent(_anchor(), detached, copy)
    return result


@lru_cache(maxsize=1024)
def _saved_names(node_type: type) -> list[str]:
    return [name for name in dir(node_type) if name.startswith("_raw_saved_")]


def _is_freed(node: Any) -> bool:
    """Whether a backward pass has freed what the node saved.

    What still has its data is not unpacked, since a checkpoint would run again for that.
    """
    try:
        for name in _saved_names(node.__class__):
            saved = getattr(node, name)
            if not isinstance(saved, tuple) and getattr(saved, "data", None) is None:
                getattr(node, name.removeprefix("_raw"))
    except RuntimeError:
        return True
    return isinstance(node, Spent._backward_cls)


def is_spent(tensor: Tensor) -> bool:
    """Whether a backward pass has freed part of the graph behind it, so that another would fail."""
    nodes, seen = [tensor.grad_fn], set()
    while nodes:
        node = nodes.pop()
        if node is not None and node not in seen:
            if _is_freed(node):
                return True
            seen.add(node)
            nodes += [parent for parent, _ in node.next_functions]
    return False


def released(result: Any) -> Any:
    """The result without its used-up graphs. A caller who kept one would keep the parameters'
    autograd nodes, which are tied to this stream and would break a later capture."""
    try:
        flat = trees.Flat(result)
    except trees.Circular:
        return result
    twins: dict[int, Any] = {id(t): spent(t.detach(), False) for t in flat.tensors if is_spent(t)}
    if not twins:
        return result
    for container in flat.containers:
        if twins.keys().isdisjoint(map(id, trees.Flat(container).tensors)):
            twins[id(container)] = container
    return trees.rebuilt(result, twins)


def count_edits(tensors: Sequence[Tensor]) -> None:
    """Of writes that autograd has not seen."""
    try:
        torch._C._increment_version(tensors)
    except (TypeError, RuntimeError):  # PyTorch 2.4 takes one at a time
        for tensor in tensors:
            torch._C._increment_version(tensor)


def _notes(leaf: Tensor) -> Any:
    return get_gradient_edge(leaf).node.metadata


def are_held(leaves: Iterable[Tensor]) -> bool:
    """Whether an autograd graph holds any of them: if none does, each gets a new node."""
    with torch.inference_mode(False), torch.enable_grad():
        for leaf in leaves:
            _notes(leaf)[_MARK] = True
            if _notes(leaf).pop(_MARK, False):
                return True
    return False
