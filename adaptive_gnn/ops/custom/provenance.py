"""Tells an op, as Inductor lowers it, whether version counters can be believed for its index.

Inductor refills its own buffers, and edits the program's inputs, with kernels that raise no
version. So an index is ``unknown``, and recognised by its content, unless it is

``input``: an argument of the program that the program only reads; or
``saved``: an argument of the backward program, which may be an alias of an ``input``.
"""

from __future__ import annotations

import weakref

import torch
from torch import Tensor
from torch._inductor.virtualized import V
from torch.fx import Node

_inputs: weakref.WeakValueDictionary[int, Tensor] = weakref.WeakValueDictionary()


def _is_only_read(node: Node) -> bool:
    for user in node.users:
        if user.op == "output":
            continue
        op = user.target
        if not isinstance(op, torch._ops.OpOverload) or op._schema.is_mutable:
            return False
        if op.is_view and not _is_only_read(user):
            return False
    return True


def origin_of(index: Node) -> str:
    is_whole_program = getattr(V.graph, "parent", None) is None  # not a branch or a loop's body
    if not (is_whole_program and index.op == "placeholder" and _is_only_read(index)):
        return "unknown"
    return "saved" if V.graph.is_backward else "input"


def owner(index: Tensor, origin: str) -> Tensor:
    """The tensor whose version the structure cache is to watch. A short-lived alias makes it
    compare the content, both now and at the next look-up."""
    storage = index.untyped_storage()
    if origin == "input":
        base = _inputs[id(storage)] = index if index._base is None else index._base
        return base
    if origin == "saved":
        known = _inputs.get(id(storage))
        if known is not None and known.untyped_storage() is storage:
            return known
    return index.detach()
