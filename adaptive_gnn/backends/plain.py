"""Operators in plain PyTorch, which builds every message.

It serves what no kernel can: batched gradients, the user's own capture of an index that is
refilled, a call whose kernel has failed, and graphs without edges. It never waits for the device.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence

import torch
from torch import Tensor

from adaptive_gnn.backends.plan import Constants, Plan, Result
from adaptive_gnn.device import mode
from adaptive_gnn.graph import Graph
from adaptive_gnn.ir.expression import slots
from adaptive_gnn.ir.lowering import align, sum_features
from adaptive_gnn.ir.operator import Operator
from adaptive_gnn.ir.reducers import MEAN, SQUARES, Reducer
from cupy_kernels.computation import Expr, nodes
from cupy_kernels.definitions import TRANSCENDENTAL, evaluate, steps

_FUNCTIONS: dict[str, Callable[..., Tensor]] = {
    "select": torch.where,
    "float16": lambda x: x.half().to(x.dtype),
    "bfloat16": lambda x: x.bfloat16().to(x.dtype),
    "float32": lambda x: x.float().to(x.dtype),
}


def primitive(name: str, *arguments: Tensor) -> Tensor:
    return (_FUNCTIONS.get(name) or getattr(torch, name))(*arguments)


def build_messages(
    op: Operator,
    gathered: Sequence[Tensor],
    edges: Tensor,
    constants: Sequence[float],
    real: torch.dtype,
) -> Tensor:
    """From operands that have a row for each of these edge ids. They have yet to be expanded."""
    rank = len(op.shape)

    def leaf(node: Expr) -> Tensor:
        name, argument = node
        if name == "load":
            return align(gathered[argument], rank).to(real)
        if name == "picked":
            return align(gathered[argument], rank) == align(edges, rank)
        number = constants[argument] if name == "const" else argument
        return torch.full((), number, dtype=real, device=edges.device)

    return evaluate(op.message, leaf, primitive)


def scatter_onto(out: Tensor, messages: Tensor, ids: Tensor, reduce: Reducer) -> Tensor:
    """In place. Only a sum or mean adds to what is there, and a mean does not divide.

    The patch has a Python kernel look at every scatter but those with ``out=``. So that form is
    taken where neither autograd, a transform nor a dispatch mode could tell.
    """
    spread = ids.as_strided(messages.shape, ids.stride() + (0,) * (messages.dim() - 1))
    is_tracked = (
        messages.requires_grad
        or out.requires_grad
        or not torch._C._has_storage(messages)
        or torch._C._len_torch_dispatch_stack() > 0
        or mode.is_transformed()
    )
    if reduce.is_linear:
        if is_tracked:
            return out.scatter_add_(0, spread, messages)
        return torch.scatter_add(out, 0, spread, messages, out=out)
    if is_tracked:
        return out.scatter_reduce_(0, spread, messages, reduce.aliases[0], include_self=False)
    call = (out, 0, spread, messages, reduce.aliases[0])
    return torch.scatter_reduce(*call, include_self=False, out=out)


def scatter(messages: Tensor, ids: Tensor, size: int, reduce: Reducer) -> Tensor:
    """Reduces each row of ``messages`` onto the row of its int64 id, under PyTorch's autograd."""
    out = messages.new_full((size, *messages.shape[1:]), reduce.empty)
    scatter_onto(out, messages, ids, reduce)
    return averaged(out, ids) if reduce.is_average else out


def averaged(sums: Tensor, ids: Tensor) -> Tensor:
    """Divides each row by the number of times that its id occurs."""
    count = torch.zeros(sums.shape[0], dtype=sums.dtype, device=sums.device)
    count.scatter_(0, ids, 1, reduce="add")
    return sums / count.clamp_(min=1).view(sums.shape[0], *[1] * (sums.dim() - 1))


def can_replace_kernel(op: Operator) -> bool:
    """Whether this back end may stand in for a kernel that has failed.

    Not where a message has to equal a kernel's, as PyTorch rounds its functions otherwise.
    """
    compared = [op.expr] if op.ties == "share" else [n for n in nodes(op.expr) if n[0] == "eq"]
    return all(TRANSCENDENTAL.isdisjoint(steps(node)) for node in compared)


class PlainPlan(Plan):
    """Unlike other plans it holds its graph, so it is not kept."""

    def __init__(self, op: Operator, graph: Graph) -> None:
        self._op, self._graph, self.label = op, graph, (op.name, "empty")

    def run(self, tensors: Sequence[Tensor], constants: Constants) -> Result:
        op, graph, read = self._op, self._graph, slots(self._op.expr)
        gathered = [
            # PyTorch 2.4 maps no gather by narrower ids.
            tensor.index_select(0, graph.ids(side).values.long())
            if side in "uvw" and slot in read
            else tensor
            for slot, (tensor, (side, _, _)) in enumerate(zip(tensors, op.operands, strict=True))
        ]
        edges = torch.arange(graph.num_edges, device=graph.device)
        messages = build_messages(op, gathered, edges, constants, op.real)
        messages = messages.expand(len(edges), *op.shape)
        if op.target == "e":
            if graph.dropped is not None:
                messages = messages.masked_fill(align(graph.dropped, len(op.shape)), 0)
            return sum_features(messages, op), None
        ids, size = graph.ids(op.target).as_rows.long(), graph.rows(op.target)
        results, ties = [], []
        for reduce in op.reduce.members or (op.reduce,):
            values, kind = (messages * messages, MEAN) if reduce is SQUARES else (messages, reduce)
            out = scatter(values, ids, size + 2, kind)  # with a row for the padding id
            results.append(sum_features(out[:size], op))
            if reduce.is_extreme and op.ties != "none":
                ties.append(_ties(op.ties, ids, messages, out)[:size].to(graph.index_dtype))
        return _stacked(results), _stacked(ties) if ties else None


def _stacked(results: list[Tensor]) -> Tensor:
    return torch.cat(results) if len(results) > 1 else results[0]


def _ties(rule: str, ids: Tensor, messages: Tensor, best: Tensor) -> Tensor:
    wins, count, rank = messages == best.index_select(0, ids), len(ids), messages.dim() - 1
    if rule == "share":  # PyTorch counts the zero that it starts from
        return (best == 0).long().index_add_(0, ids, wins.long())
    edges = align(torch.arange(count, device=ids.device), rank)
    winners, spread = edges.where(wins | messages.isnan(), count), align(ids, rank).expand_as(wins)
    none = torch.full_like(best, -1, dtype=torch.int64)
    return none.scatter_reduce_(0, spread, winners, "amin", include_self=False)
