"""Operators under autograd. A gradient is an operator again, so every order of derivative works."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from functools import lru_cache
from typing import TYPE_CHECKING, Any

import torch
from torch import Tensor
from torch._functorch.pyfunctorch import temporarily_clear_interpreter_stack
from torch.autograd import forward_ad
from torch.autograd.function import FunctionCtx

from adaptive_gnn import reporting
from adaptive_gnn.backends.plan import Constants
from adaptive_gnn.device import availability
from adaptive_gnn.ir.lowering import split
from adaptive_gnn.ir.operator import Operator, Part, accumulator
from adaptive_gnn.ir.sharing import shared
from adaptive_gnn.planning.planner import execute, execute_plain
from cupy_kernels import runtime
from cupy_kernels.errors import KernelError
from cupy_kernels.schedule import Schedule

if TYPE_CHECKING:
    from adaptive_gnn.graph import Graph

Gradients = tuple[Part | None, ...]

_in_transform = torch._C._are_functorch_transforms_active


def wants_gradient(tensors: Sequence[Tensor]) -> bool:
    if torch.is_grad_enabled():
        for tensor in tensors:
            if tensor.requires_grad:
                return True
    return False


def for_saving(x: Tensor, is_read: bool) -> Tensor:
    """A copy, if our backward reads ``x`` where stock's reads gathered rows. Callers are
    free to edit their features in between."""
    return x.clone() if is_read and torch.is_grad_enabled() else x


def apply(
    op: Operator,
    graph: Graph,
    tensors: Sequence[Tensor],
    constants: Constants = (),
    schedule: Schedule | None = None,
) -> Tensor:
    """The differentiable result of ``op``."""
    if wants_gradient(tensors):
        out: Tensor = _apply((op, graph, constants, schedule), *tensors)
        return out
    return execute(op, graph, tensors, constants, schedule)[0]


def is_in_memory(grad: Tensor) -> bool:
    """Whether a kernel can read all of it: a batch has no memory, and a dual has a tangent too."""
    return torch._C._has_storage(grad) and forward_ad._current_level < 0


def is_constant(grad: Tensor) -> bool:
    """Whether only its values count: nothing is differentiated by it, and it is no batch."""
    return not grad.requires_grad and is_in_memory(grad)


def _is_unreadable(tensor: Tensor) -> bool:
    return not torch._C._has_storage(tensor) or forward_ad.unpack_dual(tensor).tangent is not None


def needs_general_route(*grads: Tensor | None) -> bool:
    """Whether what follows from these gradients will be differentiated, or is batched or dual.

    Or a kernel has failed: only the general operators can do without theirs.
    """
    for grad in grads:
        if grad is not None and not is_in_memory(grad):
            return True
    return torch.is_grad_enabled() or bool(runtime.failures)


def apply_in_backward(
    op: Operator,
    graph: Graph,
    tensors: Sequence[Tensor],
    constants: Constants = (),
    schedule: Schedule | None = None,
) -> Tensor:
    """As :func:`apply`, for tensors that autograd supplies."""
    if all(map(is_in_memory, tensors)):
        return apply(op, graph, tensors, constants, schedule)
    rest, parts = split(op, frozenset(i for i, t in enumerate(tensors) if _is_unreadable(t)))
    values = [apply(part, graph, [tensors[i] for i in reads], constants) for part, reads in parts]
    return batched(rest, graph, (*tensors, *values), constants)


def batched(op: Operator, graph: Graph, tensors: Sequence[Tensor], constants: Constants) -> Tensor:
    """For tensors that are not all in memory."""
    reporting.fall_back("backward", "batched gradients")
    return execute_plain(op, graph, tensors, constants)[0]


@lru_cache(maxsize=4096)
def _read_by(gradients: Gradients, wanted: tuple[bool, ...]) -> frozenset[int]:
    pairs = zip(gradients, wanted, strict=True)
    return frozenset(i for gradient, want in pairs if want and gradient for i in gradient.reads)


def needed_in_backward(gradients: Gradients, tensors: Sequence[Tensor]) -> frozenset[int]:
    """The positions of the operands whose values the wanted gradients read."""
    return _read_by(gradients, tuple([tensor.requires_grad for tensor in tensors]))


def operands_to_save(gradients: Gradients, tensors: Sequence[Tensor]) -> list[Tensor | None]:
    needed = needed_in_backward(gradients, tensors)
    return [tensor if i in needed else None for i, tensor in enumerate(tensors)]


def run_gradients(
    op: Operator,
    gradients: Gradients,
    wanted: Sequence[bool],
    graph: Graph,
    available: Sequence[Tensor],
    constants: Constants,
    schedule: Schedule | None,
) -> list[Tensor | None]:
    """As those of PyTorch's ``add``, results may be one tensor, or the incoming gradient."""
    operands, count = op.operands, len(gradients)
    results: list[Tensor | None] = [None] * count
    values: list[Any] = [*available, *results]
    for slot, step, reads in shared(op, gradients, tuple(wanted), graph.dropped is None):
        tensors = [values[position] for position in reads]
        result = values[slot - count] = (
            apply_in_backward(step, graph, tensors, constants, schedule) if step else tensors[0]
        )
        if operands[slot].side == "g":
            result = result.sum(0, keepdim=True).to(operands[slot].dtype)
        results[slot] = result
    return results


def _is_awaited(node: Any) -> bool:
    try:
        return bool(torch._C._will_engine_execute_node(node))
    except RuntimeError:  # for a leaf whose gradient `autograd.grad` is to return
        return True


def asked_for(ctx: Any) -> tuple[bool, ...]:
    """Which gradients this pass needs, of a step that takes one object and then only tensors.

    A pass that finds forces, and so is differentiated again, needs none of the weights'.
    """
    wanted: tuple[bool, ...] = ctx.needs_input_grad[1:]
    if not torch.is_grad_enabled():
        return wanted
    pairs = zip(wanted, ctx.next_functions, strict=True)
    return tuple([want and _is_awaited(node) for want, (node, _) in pairs])


def no_gradients(ctx: Any) -> tuple[None, ...]:
    """What a step passes on when it gets None, as PyTorch's own steps do.

    Zeros are not the same: an optimiser decays and moves a weight whose gradient is zero. So each
    of our steps turns ``materialize_grads`` off.
    """
    return (None,) * len(ctx.needs_input_grad)


def zeros_for_none(out: Tensor) -> Tensor:
    """For the result of one of our steps, where stock code has a step that takes None as zeros."""
    if isinstance(step := out.grad_fn, FunctionCtx):
        step.set_materialize_grads(True)
    return out


class Apply(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, call: tuple[Any, ...], *tensors: Tensor) -> Tensor:
        op, graph, constants, schedule = ctx.call = call
        out, ties = execute(op, graph, tensors, constants, schedule)
        saved = operands_to_save(op.gradients(graph.index_dtype), tensors)
        ctx.save_for_backward(*saved, ties, out if op.ties == "share" else None)
        ctx.set_materialize_grads(False)
        return out

    @staticmethod
    def backward(ctx: Any, *grads: Tensor) -> tuple[Tensor | None, ...]:
        if grads[0] is None:
            return no_gradients(ctx)
        op, graph, constants, schedule = ctx.call
        *available, ties, out = ctx.saved_tensors
        grad = grads[0]
        if op.reduce.is_average:
            ids, rows = graph.ids(op.target), graph.rows(op.target)
            available += (grad, ids.powers(rows, -1, accumulator(op.dtype)))
        elif op.statistics:
            available += (
                grad,
                *[apply(each, graph, available, constants) for each in op.statistics],
            )
        elif op.ties == "share":
            available += (grad.to(accumulator(op.dtype)) / ties, out.detach())
        else:
            available += (grad, ties)
        gradients, wanted = op.gradients(graph.index_dtype), asked_for(ctx)
        return None, *run_gradients(op, gradients, wanted, graph, available, constants, schedule)


def _again_if_a_kernel_fails(backward: Callable[..., Any]) -> Any:
    """The second attempt finds that it :func:`needs_general_route`."""

    def run(ctx: Any, *grads: Any) -> Any:
        try:
            return backward(ctx, *grads)
        except KernelError as error:
            availability.give_way("backward", error)
        return backward(ctx, *grads)

    return staticmethod(run)


def direct_apply(function: type[torch.autograd.Function]) -> Any:
    """``function.apply`` without the Python layer that serves torch.func.

    Only a backward pass gets here inside a transform, and with tensors from outside it.
    """
    function.backward = _again_if_a_kernel_fails(function.backward)  # type: ignore[method-assign]
    step = super(torch.autograd.Function, function).apply  # type: ignore[misc]

    def run(*args: Any) -> Any:
        if not _in_transform():
            return step(*args)
        with temporarily_clear_interpreter_stack():
            return step(*args)

    return run


_apply = direct_apply(Apply)
