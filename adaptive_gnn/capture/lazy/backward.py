"""The autograd nodes of lazy tensors, and of the results that are fused from them.

A gradient normally goes straight to the tensors that the whole expression reads. But once a lazy
tensor has its values, anyone may hook it or ask for its gradient, also after it was used. So each
node is linked to its lazy operands too, and sends its gradient there if an ancestor has values.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING, Any, NamedTuple

import torch
from torch import Tensor

from adaptive_gnn.capture.lazy.message import Message, Term
from adaptive_gnn.ir.operator import COPY
from adaptive_gnn.ops import autograd

if TYPE_CHECKING:
    from adaptive_gnn.capture.lazy.compounds import Value

Gradients = tuple[Tensor | None, ...]
PullBack = Callable[..., Sequence[Tensor | None]]
"""``pull_back(grad, wanted, *operands)`` gives the gradient of each operand."""


class Exposure:
    """Whether a lazy tensor has become a plain one. Nodes outlive the tensor, and keep this."""

    __slots__ = ("happened",)

    def __init__(self) -> None:
        self.happened = False


class Outline(NamedTuple):
    """A value without its tensors, which a node may keep only by saving them."""

    value: Any
    terms: tuple[tuple[torch.Size, torch.dtype, Any], ...]

    @classmethod
    def of(cls, value: Value) -> Outline:
        terms = tuple([(t.shape, t.dtype, source) for t, source, _ in value.terms])
        return cls(value.reading(()), terms)

    def filled(self, tensors: Sequence[Tensor]) -> Any:
        pairs = zip(tensors, self.terms, strict=True)
        terms = [Term(tensor.view(shape), source, None) for tensor, (shape, _, source) in pairs]
        return self.value.reading(tuple(terms))


class Origin(NamedTuple):
    """The lazy tensor that a value belongs to."""

    handle: Tensor
    """A plain tensor without values, whose gradient is the lazy tensor's."""
    lineage: tuple[Exposure, ...]
    """Its own, and those of all the lazy tensors that it was made from, as far as shown."""
    outline: Outline

    def fuse(
        self, consume: Callable[..., Tensor], value: Value, *others: Tensor, is_linear: bool
    ) -> Tensor:
        """``consume(value, *others)``, for a function that turns a value into a plain tensor.

        Backward may call it again. The gradient of one that ``is_linear`` needs no values.
        """
        value = value.reading(value.terms)
        if not torch.is_grad_enabled():
            return consume(value, *others)
        tensors: Sequence[Tensor | None] = [None] * len(value.terms)
        if not is_linear:
            value = value.safe_until_backward(None)
            tensors = value.tensors()
        out = consume(value, *others)
        linked: Tensor = _fused((self, consume, tensors), out, self.handle, *others)
        return linked


def placeholder(shape: Sequence[int], dtype: torch.dtype, device: torch.device) -> Tensor:
    """A tensor that takes no memory to speak of, and whose values nobody reads."""
    return torch.empty_strided(shape, [0] * len(shape), dtype=dtype, device=device)


def _is_exposed(lineage: tuple[Exposure, ...]) -> bool:
    return any(exposure.happened for exposure in lineage)


class _Attach(torch.autograd.Function):
    """``values``, whose gradient goes to ``handle``."""

    @staticmethod
    def forward(ctx: Any, handle: Tensor, values: Tensor) -> Tensor:
        ctx.set_materialize_grads(False)
        return values.detach()

    @staticmethod
    def backward(ctx: Any, *grads: Tensor) -> Gradients:
        return grads[0], None


_attach = autograd.direct_apply(_Attach)


class _Together(torch.autograd.Function):
    """The same tensors. If one gets a gradient, the others get zeros."""

    @staticmethod
    def forward(ctx: Any, *tensors: Tensor) -> Gradients:
        ctx.set_materialize_grads(False)
        ctx.kinds = [(tensor.shape, tensor.dtype, tensor.device) for tensor in tensors]
        return tuple([tensor.detach() for tensor in tensors])

    @staticmethod
    def backward(ctx: Any, *grads: Tensor) -> Gradients:
        if all(grad is None for grad in grads):
            return grads
        return tuple(
            torch.zeros(shape, dtype=dtype, device=device) if grad is None else grad
            for grad, (shape, dtype, device) in zip(grads, ctx.kinds, strict=True)
        )


_together = autograd.direct_apply(_Together)


def tied(value: Value) -> Value:
    """For a view that leaves out some terms, to which stock code gives zeros and not None."""
    tensors = iter(_together(*[term[0] for term in value.terms if term[0].requires_grad]))
    terms = [t._replace(tensor=next(tensors)) if t[0].requires_grad else t for t in value.terms]
    return value.reading(tuple(terms))


def _values(origin: Origin, saved: Sequence[Tensor | None]) -> Tensor:
    """Those of a lazy operand. What was not saved is not read."""
    values, tensors = origin.handle, [tensor for tensor in saved if tensor is not None]
    if len(tensors) == len(saved):
        with torch.no_grad():
            values = origin.outline.filled(tensors).evaluate()
    attached: Tensor = _attach(origin.handle, values)
    return attached


def _stored(origin: Origin, saved: Sequence[Tensor | None]) -> tuple[Tensor, Message]:
    """A lazy operand's values, and a message that reads them."""
    value, values = origin.outline.value, _values(origin, saved)
    return values, value.like.holding(values, value.axis)


def _partial_gradients(out: Tensor, inputs: list[Tensor], grad: Tensor, is_traced: bool) -> Any:
    return torch.autograd.grad(out, inputs, grad, create_graph=is_traced, allow_unused=True)


class _Deferred(torch.autograd.Function):
    """Takes the message's tensors, and then the handles of its lazy operands."""

    @staticmethod
    def forward(ctx: Any, call: tuple[Any, ...], *inputs: Tensor) -> Tensor:
        message, op, ctx.step, ctx.ancestors, make = call
        ctx.call = (op, message.reading(()))
        ctx.set_materialize_grads(False)
        if message.expr is not COPY:
            tensors = inputs[: len(message.terms)]
            ctx.save_for_backward(*autograd.operands_to_save(op.gradients(torch.int32), tensors))
        out: Tensor = make(message.shape, message.dtype, inputs[0].device)
        return out

    @staticmethod
    def backward(ctx: Any, *grads: Tensor) -> Gradients:
        if grads[0] is None:
            return autograd.no_gradients(ctx)
        results: list[Tensor | None] = [None] * len(ctx.needs_input_grad)
        op, message = ctx.call
        saved, count = ctx.saved_tensors or (None,), len(op.operands)
        if _is_exposed(ctx.ancestors):
            for place, grad in _through_operands(ctx, saved, grads[0]):
                results[1 + place] = grad
            return tuple(results)
        graph = message.graph(message.last_end)
        grad = grads[0].movedim(message.axis, 0).reshape(graph.num_edges, *op.shape)
        if op.shape and grad.stride(-1) == 0 and autograd.is_constant(grad):  # that of a sum
            grad, op = grad[..., :1], op.but(out_shape=(*op.shape[:-1], 1))
        gradients, wanted = op.gradients(torch.int32), autograd.asked_for(ctx)[:count]
        results[1 : 1 + count] = autograd.run_gradients(
            op, gradients, wanted, graph, (*saved, grad), message.constants, None
        )
        return tuple(results)


_deferred = autograd.direct_apply(_Deferred)


def _through_operands(ctx: Any, saved: Sequence[Tensor | None], grad: Tensor) -> Any:
    """The gradients of the last operation alone, each with the place of its input."""
    (redo, operands), is_traced = ctx.step, torch.is_grad_enabled()
    messages, inputs, next_handle = [], {}, len(saved)
    with torch.enable_grad():
        for operand, slots in operands:
            tensors = [saved[slot] for slot in slots]
            if type(operand) is Origin:
                inputs[next_handle], message = _stored(operand, tensors)
                next_handle += 1
            else:
                own = []
                for slot, tensor, (shape, dtype, _) in zip(
                    slots, tensors, operand.terms, strict=True
                ):
                    is_wanted = ctx.needs_input_grad[1 + slot]
                    if tensor is None:
                        rows = (shape[0], *ctx.call[0].operands[slot].shape)
                        tensor = placeholder(rows, dtype, grad.device).requires_grad_(is_wanted)
                    own.append(tensor.view_as(tensor))
                    if is_wanted:
                        inputs[slot] = own[-1]
                message = operand.filled(own)
            messages.append(message)
        out = node_for(redo(*messages)._replace(dtype=grad.dtype), placeholder)[0]
    return zip(inputs, _partial_gradients(out, [*inputs.values()], grad, is_traced), strict=True)


def node_for(
    message: Message, make: Callable[..., Tensor]
) -> tuple[Tensor, Message, tuple[Exposure, ...]]:
    """What ``make`` gives, with the message's gradient; the message, safe from edits until then;
    and the exposures of its lazy ancestors."""
    op = message.operator(message.last_end)
    step, outlined, handles, ancestors = message.step, None, [], {}
    if message.origin is not None:  # a clone
        step = (lambda same: same, ((message, tuple(range(len(message.terms)))),))
    if step is not None:
        for operand, _ in step[1]:
            if operand.origin is not None:
                handles.append(operand.origin.handle)
                ancestors.update(dict.fromkeys(operand.origin.lineage))
        outlined = (step[0], [(m.origin or Outline.of(m), slots) for m, slots in step[1]])
    if message.expr is not COPY:
        message = message.safe_until_backward(op.gradients(torch.int32))
    tensors, lineage = [term.tensor for term in message.terms], tuple(ancestors)
    return _deferred((message, op, outlined, lineage, make), *tensors, *handles), message, lineage


class _Fused(torch.autograd.Function):
    """Passes on a fused result. Takes that, the lazy tensor's handle, and further operands."""

    @staticmethod
    def forward(ctx: Any, call: tuple[Any, ...], out: Tensor, _: Tensor, *others: Tensor) -> Tensor:
        ctx.origin, ctx.consume, tensors = call
        ctx.save_for_backward(*tensors, *others)
        ctx.set_materialize_grads(False)
        return out.detach()

    @staticmethod
    def backward(ctx: Any, *grads: Tensor) -> Gradients:
        wanted = ctx.needs_input_grad[3:]
        if grads[0] is None or not _is_exposed(ctx.origin.lineage):
            return None, grads[0], None, *[None] * len(wanted)
        saved, count = ctx.saved_tensors, len(ctx.origin.outline.terms)
        is_traced = torch.is_grad_enabled()
        with torch.enable_grad():
            values, message = _stored(ctx.origin, saved[:count])
            others = [tensor.view_as(tensor) for tensor in saved[count:]]
            out = ctx.consume(message, *others)
        inputs = [values, *[tensor for tensor, want in zip(others, wanted, strict=True) if want]]
        first, *rest = _partial_gradients(out, inputs, grads[0], is_traced)
        return None, None, first, *[rest.pop(0) if want else None for want in wanted]


_fused = autograd.direct_apply(_Fused)


class _Linked(torch.autograd.Function):
    """Takes the handle of each lazy operand, and the plain operands."""

    @staticmethod
    def forward(ctx: Any, call: tuple[Any, ...], *inputs: Tensor) -> Tensor:
        out, ctx.pull_back, ctx.operands, kept = call
        ctx.save_for_backward(*kept)
        ctx.set_materialize_grads(False)
        detached: Tensor = out.detach()
        return detached

    @staticmethod
    def backward(ctx: Any, *grads: Tensor) -> Gradients:
        if grads[0] is None:
            return autograd.no_gradients(ctx)
        saved, wanted, operands = iter(ctx.saved_tensors), autograd.asked_for(ctx), []
        with torch.enable_grad():
            for operand, want in zip(ctx.operands, wanted, strict=True):
                if type(operand) is Origin:
                    tensor = _values(operand, [next(saved) for _ in operand.outline.terms])
                elif (tensor := next(saved)) is None:
                    tensor = placeholder(*operand).requires_grad_(want)
                else:
                    tensor = tensor.view_as(tensor)
                operands.append(tensor)
        if not any(wanted):
            return autograd.no_gradients(ctx)
        return None, *ctx.pull_back(grads[0], wanted, *operands)


_linked = autograd.direct_apply(_Linked)


def link(
    out: Tensor, operands: Sequence[Value | Tensor], pull_back: PullBack, reads: Sequence[bool]
) -> Tensor:
    """``out`` as the result of one step on these operands, of which the lazy ones have origins.

    Backward computes again the values that ``pull_back`` ``reads``, and gives it no others.
    """
    inputs, outlines, kept = [], list[Any](), list[Tensor | None]()
    for operand, is_read in zip(operands, reads, strict=True):
        if isinstance(operand, Tensor):
            inputs.append(operand)
            outlines.append((operand.shape, operand.dtype, operand.device))
            kept.append(operand if is_read else None)
        else:
            assert operand.origin is not None
            inputs.append(operand.origin.handle)
            outlines.append(operand.origin)
            kept += operand.private().tensors() if is_read else [None] * len(operand.terms)
    linked: Tensor = _linked((out, pull_back, outlines, kept), *inputs)
    return linked


def by_running(function: Callable[..., Tensor]) -> PullBack:
    """Runs stock code again, under the autocast that is in force now, and differentiates that."""
    kinds = [kind for kind in ("cpu", "cuda") if torch.is_autocast_enabled(kind)]
    casts = {kind: torch.get_autocast_dtype(kind) for kind in kinds}

    def pull_back(grad: Tensor, wanted: Sequence[bool], *operands: Tensor) -> Gradients:
        is_traced, kind = torch.is_grad_enabled(), grad.device.type
        with torch.enable_grad(), torch.autocast(kind, casts.get(kind), kind in casts, False):
            out = function(*operands).to(grad.dtype)
        inputs = [operand for operand, want in zip(operands, wanted, strict=True) if want]
        found = iter(_partial_gradients(out, inputs, grad, is_traced))
        return tuple([next(found) if want else None for want in wanted])

    return pull_back
