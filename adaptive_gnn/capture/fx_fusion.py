"""Rewrites a program that Dynamo has recorded, before its back end or any cache sees it."""

from __future__ import annotations

from math import prod
from typing import Any

import torch
from torch.fx import GraphModule, Node

from adaptive_gnn.capture import fx_attention, fx_calls, fx_linear
from adaptive_gnn.capture.fx_graph import Recording, example, is_contiguous, name_of, resized, same
from adaptive_gnn.capture.fx_indices import Indexing, Scatter, reshapes
from adaptive_gnn.capture.fx_marks import Mark, take_marks
from adaptive_gnn.capture.fx_reader import End, Reader, call_of, factors_of, operands_of
from adaptive_gnn.ir.reducers import BY_ALIAS
from adaptive_gnn.ops.conventions import shares_ties
from adaptive_gnn.planning import policy

_TRANSFORMS = ("increment_nesting", "dual_level")
_RESHAPES_IN_PLACE = {"squeeze_", "unsqueeze_", "t_", "transpose_", "swapaxes_", "swapdims_"}
_RESHAPES_IN_PLACE |= {"as_strided_", "resize_", "resize_as_", "set_"}


def _is_zeros(recording: Recording, out: Node, scatter: Node) -> bool:
    is_new = name_of(out) in ("zeros", "new_zeros", "zeros_like")
    return is_new and "requires_grad" not in out.kwargs and min(recording.readers(out)) is scatter


def _ties(indexing: Indexing, node: Node, scatter: Scatter) -> str | None:
    """None if the result is neither our reduction, nor that added to the destination."""
    if scatter.out is None:
        return indexing.marks[node].ties
    if scatter.includes_self:
        return "none" if scatter.reduce == "sum" else None
    if not _is_zeros(indexing.recording, scatter.out, node):
        return None
    if scatter.reduce in ("amax", "amin"):
        return "share" if shares_ties(example(node).device) else None
    return "none" if scatter.reduce in ("sum", "mean") else None


def _unreshaped(recording: Recording, node: Node, scatter: Scatter) -> list[Node]:
    """The messages, then what they are reshaped from. Their sum can be reshaped instead."""
    chain: list[Any] = [scatter.src]
    while scatter.axis == -example(scatter.src).dim() and reshapes(last := chain[-1]):
        before = example(last.args[0]).shape
        if not (before and same(before[0], scatter.by.length)):
            break
        if any(len(recording.readers(each)) > 1 for each in (last, last.args[0])):
            break
        if not recording.share_modes(last, node):
            break
        chain.append(last.args[0])
    return chain


def _reduction(
    indexing: Indexing, node: Node, scatter: Scatter, ties: str
) -> tuple[Any, ...] | None:
    """The function and its arguments that give the reduction, and the operations they stand for."""
    src, axis, index, rows, reduce, out, _ = scatter
    recording, mark, like = indexing.recording, indexing.marks.get(node), example(src)
    chain, dst = _unreshaped(recording, node, scatter), End.of(index, rows)
    inner = axis if len(chain) == 1 else -example(chain[-1]).dim()
    reader, reduce = Reader(indexing, node, index.length, inner), BY_ALIAS[reduce].name
    is_private, result = len(recording.readers(src)) == 1, mark.like if mark else out
    if is_private and reduce == "sum" and axis == -like.dim():
        found = fx_attention.find(indexing, node, dst, chain[-1], result, rows)
        if found:
            return fx_calls.attend, found[0], [*chain, *found[1]]
    message = reader.lazy(chain[-1]) if is_private else None
    if message is None or not message.reaches(dst):  # type: ignore[arg-type]
        message, inner = Reader(indexing, node, index.length, axis).stored(src, node), axis
    if message is None:
        return None
    is_fused = any(end != dst for end in list[Any](message.ends))
    if mark and is_fused:  # a layer's, at any width
        width = prod(resized(like.shape, axis, 1))
        if not policy.repays_compiled(like.device.type, index.length, width):
            return None
    elif not (indexing.repays if is_fused else indexing.repays_storing)(index, rows, like, axis):
        return None
    arguments = (*call_of(indexing, message, dst, inner), result, axis, reduce, ties)
    return fx_calls.aggregate, arguments, [*chain[:-1], *reader.passed]


def _reduce(indexing: Indexing, node: Node, scatter: Scatter) -> None:
    ties = _ties(indexing, node, scatter) if scatter.by in indexing.ends else None
    if ties is None or not (found := _reduction(indexing, node, scatter, ties)):
        return
    (function, arguments, passed), recording, out = found, indexing.recording, scatter.out
    if out is None:
        recording.replace(node, function, *arguments)
        passed += indexing.marks[node].stock
    else:
        value = example(node).new_empty(example(node).shape)
        total, adds = recording.add(node, function, arguments, value), scatter.includes_self
        if name_of(node).endswith("_"):
            recording.replace(node, "add_" if adds else "copy_", out, total)
        else:
            total = recording.add(node, "add", (out, total), value) if adds else total
            recording.replace(node, "contiguous", total)
    recording.drop(passed)


def _keep_on_edges(indexing: Indexing, node: Node, factors: list[Node]) -> None:
    """A sum of the ``factors`` over the features, or else the node itself.

    Inductor is as good at either, but not at its gradients.
    """
    like, recording = example(factors[0] if factors else node), indexing.recording
    if not is_contiguous(example(node)) or (factors and not example(node).requires_grad):
        return
    for axis in range(-like.dim(), -1):
        reader = Reader(indexing, node, like.shape[axis], axis)
        message = reader.product(factors, node) if factors else reader.lazy(node)
        if message is None or len(message.ends) < 2:
            continue
        for operand, end in reversed(operands_of(message)):
            gather = indexing.gathers[operand.reader] if type(end) is End else None
            if gather and indexing.repays(gather.by, gather.rows, like, axis):
                call, out = call_of(indexing, message, end, axis), example(node)
                if factors:
                    recording.replace(node, fx_calls.dot, *call, out.dtype, out.dim() == like.dim())
                else:
                    recording.replace(node, fx_calls.per_edge, *call, out.dtype)
                recording.drop(reader.passed)
                return


def _rewrite(module: GraphModule, marks: dict[Node, Mark]) -> bool:
    recording = Recording(module.graph)
    indexing = Indexing(recording, marks)
    if not indexing.ends:
        return False
    roundings = {fx_linear.move(indexing, node) for node in list(module.graph.nodes)}
    for node in reversed(list(module.graph.nodes)):
        if not recording.is_live(node):
            continue
        if node in indexing.scatters:
            _reduce(indexing, node, indexing.scatters[node])
        elif (factors := factors_of(node)) or node in roundings:
            _keep_on_edges(indexing, node, factors)
        elif (gather := indexing.gathers.get(node)) and example(node).requires_grad:
            table, axis, index, wraps = gather
            if indexing.repays_storing(index, gather.rows, example(node), axis):
                recording.replace(node, fx_calls.gather, table, axis, *index, wraps)
    recording.finish()
    return True


def _is_obstacle(node: Node) -> bool:
    """The program takes derivatives itself, or a tensor's recorded shape is only its last one."""
    name = getattr(node.target, "__name__", str(node.target))
    return node.op.startswith("call") and (
        node.target is torch.autograd.grad
        or name.endswith(_TRANSFORMS)
        or name in _RESHAPES_IN_PLACE
    )


def rewrite(root: GraphModule) -> bool:
    """Whether it holds graph code. Of its inner programs, only checkpoints are rewritten."""
    modules = [module for module in root.modules() if isinstance(module, GraphModule)]
    marks = {module: take_marks(module.graph) for module in modules}
    nodes, found = [node for module in modules for node in module.graph.nodes], False
    pending = [] if any(map(_is_obstacle, nodes)) else [root]
    for module in pending:
        for node in module.graph.nodes:
            if getattr(node.target, "__name__", "") == "tag_activation_checkpoint":
                body = getattr(module, node.args[0].target)
                pending += [body] * (body not in pending)
        found |= _rewrite(module, marks[module])
    for module in modules:
        if found or marks[module]:
            module.recompile()
    return found
