"""The layout, views and concatenations of lazy tensors. A view is worked out on a meta tensor."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor

from adaptive_gnn.capture.lazy import algebra, backward, slicing
from adaptive_gnn.capture.lazy import tensor as lazy
from adaptive_gnn.capture.lazy.attention import Score, Weights
from adaptive_gnn.capture.lazy.compounds import Condition, Joined, Value, join
from adaptive_gnn.capture.lazy.message import Message
from adaptive_gnn.ir.operator import FLOATS, PLAIN_TYPES, Shape
from adaptive_gnn.ops.autograd import wants_gradient


def _contiguous(tensor: Tensor) -> Tensor:
    return torch.empty(tensor.shape, dtype=tensor.dtype, device="meta")


def _without_memory(tensor: Tensor) -> Tensor:
    state = lazy.state_of(tensor)
    return _contiguous(tensor) if state is None or state.layout is None else state.layout


def layout(func: Any, *args: Any, **kwargs: Any) -> Any:
    return func(*lazy.replace_lazy(args, _without_memory), **kwargs)


def made_like(func: Any, input: Any, *args: Any, **kwargs: Any) -> Any:
    if type(input) is not lazy.Lazy:
        return NotImplemented
    return func(
        _without_memory(input), *args, **kwargs | {"device": kwargs.get("device") or input.device}
    )


def contiguous(_: Any, tensor: Any, **kwargs: Any) -> Any:
    if kwargs:
        return NotImplemented
    return tensor if _without_memory(tensor).is_contiguous() else lazy.Lazy.clone(tensor)


def _viewable(args: Sequence[Any]) -> Value | None:
    value = lazy.held(args[0]) if args else None
    return (
        None if value is None or (args[0].requires_grad and not torch.is_grad_enabled()) else value
    )


def _without_ones(shape: Sequence[int]) -> list[int]:
    return [size for size in shape if size != 1]


def _reshaped(value: Value, shape: Shape) -> Value | None:
    if _without_ones(shape) == _without_ones(value.shape) and isinstance(value, Message | Joined):
        whole = torch.empty(value.shape, device="meta")
        cut = slicing.cut_of(whole, whole.view(shape), value.axis)
        if found := cut and slicing.viewed(value, cut):
            return found
    if type(value) is Message:
        return algebra.reshaped(value, shape)
    if isinstance(value, Score | Weights) and shape[:1] == value.shape[:1]:
        return value.but(shape=shape)
    return None


def _kept(view: Tensor, source: Tensor) -> Tensor | None:
    """The layout of a view of the cell, unless it is all of that in order."""
    is_whole = view.is_contiguous() and view.nbytes == source.untyped_storage().nbytes()
    return None if is_whole and view.numel() == source.numel() else view


def reshape(func: Any, *args: Any, **kwargs: Any) -> Any:
    if (value := _viewable(args)) is None:
        return NotImplemented
    stand_ins, kwargs = lazy.replace_lazy((args, kwargs), _without_memory)
    view, source = func(*stand_ins, **kwargs), stand_ins[0]
    if view is source:
        return args[0]
    is_view = view.untyped_storage() is source.untyped_storage() and view.dtype == value.dtype
    if not is_view or (value := _reshaped(value, shape := tuple(view.shape))) is None:
        return NotImplemented
    views = [(value, _kept(view, source))]
    return lazy.views_of(args[0], lambda: [Tensor.view(args[0], shape)], views)[0]


def _is_basic(key: Any) -> bool:
    """Whether a subscript gives a view."""
    if type(key) is slice:
        return all(end is None or type(end) is int for end in (key.start, key.stop, key.step))
    if type(key) is tuple:
        return all(map(_is_basic, key))
    return key is None or key is ... or type(key) is int


def _parts(value: Value, cuts: Sequence[slicing.Cut]) -> Sequence[Value | None]:
    """Of views that divide one dimension among them."""
    dims = [dim for dim, first in enumerate(cuts[0].ranges) if first != cuts[-1].ranges[dim]]
    if type(value) is not Message or len(dims) != 1 or not value.is_aligned:
        return [slicing.viewed(value, cut) for cut in cuts]
    parts = slicing.parted(value, dims[0], [len(cut.ranges[dims[0]]) for cut in cuts])
    pairs = zip(parts, cuts, strict=True)
    return [part if part.shape == cut.shape else _reshaped(part, cut.shape) for part, cut in pairs]


def view(func: Any, *args: Any, **kwargs: Any) -> Any:
    """For slices, splits and the like, which keep all edges and the order of the dimensions."""
    return _view(func, args, kwargs, may_drop_parts=True)


def parts_of(tensor: Tensor, value: Joined) -> Any:
    """Those of a concatenation, for a caller that uses them all."""
    parts = _view(Tensor.split, (tensor, value.sizes, value.dim), {}, may_drop_parts=False)
    return tensor.split(value.sizes, value.dim) if parts is NotImplemented else parts


def _view(func: Any, args: Sequence[Any], kwargs: dict[str, Any], may_drop_parts: bool) -> Any:
    value, rest = _viewable(args), args[1:]
    if value is None or (func is Tensor.__getitem__ and not _is_basic(rest[0])):
        return NotImplemented
    if any(lazy.is_tensor(each) for each in (*rest, *kwargs.values())):
        return NotImplemented
    source, whole = _without_memory(args[0]), _contiguous(args[0])
    found = func(source, *rest, **kwargs)
    is_one = lazy.is_tensor(found)

    def views_of(tensor: Tensor) -> Sequence[Tensor]:
        views = func(tensor, *rest, **kwargs)
        return [views] if is_one else views

    cuts: list[Any] = [slicing.cut_of(whole, each, value.axis) for each in views_of(whole)]
    if found is source or not cuts or not all(cuts):
        return NotImplemented
    if isinstance(value, Score | Weights):
        is_same = is_one and all(map(int.__eq__, map(len, cuts[0].ranges), value.shape))
        values: Any = [
            _reshaped(value, cuts[0].shape) if is_same and _is_unexpanded(cuts[0]) else None
        ]
    elif type(value) is Joined and may_drop_parts and args[0].requires_grad:
        values = _parts(backward.tied(value), cuts)
        values = [each if each and wants_gradient(each.tensors()) else None for each in values]
    else:
        values = _parts(value, cuts)
    if not all(values):
        return NotImplemented
    layouts = [_kept(each, source) for each in ([found] if is_one else found)]
    views = lazy.views_of(args[0], lambda: views_of(args[0]), [*zip(values, layouts, strict=True)])
    return views[0] if is_one else tuple(views)


def split(_: Any, tensor: Any, split_size_or_sections: Any, dim: Any = 0) -> Any:
    return view(Tensor.split, tensor, split_size_or_sections, dim)


def _is_unexpanded(cut: slicing.Cut) -> bool:
    return all(
        size == 1 or dim is not None for size, dim in zip(cut.shape, cut.origins, strict=True)
    )


def _messages(tensor: Any, dim: int, like: Message) -> Sequence[Message] | None:
    """The parts that a tensor brings to a concatenation."""
    value = lazy.held(tensor)
    if type(value) is Joined and value.dim == dim:
        return value.parts
    if value is not None:
        message = None if type(value) is Condition else lazy.elementwise(tensor, "cat")
        if message is not None and not message.is_aligned:
            message = like.holding(lazy.contents(tensor, "cat"), message.axis)
    elif type(tensor) in PLAIN_TYPES and tensor.dtype in FLOATS and tensor.is_contiguous():
        message = algebra.lifted(tensor, like)
    else:
        return None
    is_alike = message is not None and message.axis == like.axis
    return [message] if message and is_alike and message.shape == tensor.shape else None


def _type_of_cat(tensors: Sequence[Tensor]) -> torch.dtype:
    dtypes = {tensor.dtype for tensor in tensors}
    if len(dtypes) == 1:
        return dtypes.pop()
    return torch.cat([torch.empty(0, dtype=t, device=tensors[0].device) for t in dtypes]).dtype


def cat(_: Any, tensors: Any, dim: Any = 0, **others: Any) -> Any:
    like = next(filter(None, map(lazy.held, tensors)), None) if not others else None
    if like is None or type(dim) is not int or not -len(like.shape) <= dim < len(like.shape):
        return NotImplemented
    if not all(lazy.is_tensor(tensor) and tensor.numel() for tensor in tensors):
        return NotImplemented
    dim, stand_in = dim % len(like.shape), like.like._replace(shape=like.shape)
    kinds = {(t.device, t.dim(), t.shape[:dim], t.shape[dim + 1 :]) for t in tensors}
    if dim == like.axis or len(kinds) > 1:
        return NotImplemented
    if all(lazy.is_stored(t) or type(t) is not lazy.Lazy for t in tensors):
        return lazy.follow(torch.cat([*map(lazy.contents, tensors)], dim), like)
    dtype = _type_of_cat(tensors)
    found: list[Any] = [_messages(tensor, dim, stand_in) for tensor in tensors]
    if not all(found):
        return NotImplemented
    sizes = [tensor.shape[dim] for tensor in tensors]
    value = join([part for parts in found for part in parts], dim, dtype)
    return lazy.rewritten(value, tensors, lambda grad, *_: grad.split(sizes, dim), False)


def stack(func: Any, tensors: Any, dim: Any = 0, **others: Any) -> Any:
    like = next(filter(None, map(lazy.held, tensors)), None) if not others else None
    if like is None or type(dim) is not int or not -len(like.shape) - 1 <= dim <= len(like.shape):
        return NotImplemented
    if not all(lazy.is_tensor(tensor) and tensor.shape == like.shape for tensor in tensors):
        return NotImplemented
    return cat(func, [tensor.unsqueeze(dim) for tensor in tensors], dim)
