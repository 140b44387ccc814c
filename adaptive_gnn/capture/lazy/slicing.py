"""A view of a message, as the same view of each of its terms."""

from __future__ import annotations

from collections.abc import Sequence
from itertools import accumulate
from typing import NamedTuple

from torch import Tensor

from adaptive_gnn.capture.lazy.compounds import Joined, Value, join
from adaptive_gnn.capture.lazy.message import Message, Term
from adaptive_gnn.ir.lowering import align
from adaptive_gnn.ir.operator import Shape


class Cut(NamedTuple):
    """Takes a range of each dimension, and then adds, drops or expands dimensions of one."""

    ranges: tuple[range, ...]
    origins: tuple[int | None, ...]
    """For each dimension of the view, the one that it runs along, if any."""
    shape: Shape


def cut_of(whole: Tensor, view: Tensor, axis: int) -> Cut | None:
    """Reads it off the strides of a contiguous tensor's view, which must keep all of ``axis``."""
    sizes, strides, offset = whole.shape, whole.stride(), int(view.storage_offset())
    if view.dtype != whole.dtype or not view.numel() or sizes[axis] == 1:
        return None
    starts = [offset // stride % size for size, stride in zip(sizes, strides, strict=True)]
    ranges, origins = [range(start, start + 1) for start in starts], list[int | None]()
    for size, stride in zip(view.shape, view.stride(), strict=True):
        if size == 1 or stride == 0:
            origins.append(None)
            continue
        dim = next(d for d in range(len(sizes)) if sizes[d] > 1 and strides[d] <= stride)
        step, rest = divmod(stride, strides[dim])
        ranges[dim] = range(starts[dim], starts[dim] + size * step, step)
        if rest or ranges[dim][-1] >= sizes[dim]:
            return None
        origins.append(dim)
    moved = [dim for dim in origins if dim is not None]
    # What stock code computes from a transposed view is transposed too, as ours would not be.
    if moved != sorted(set(moved)) or ranges[axis] != range(sizes[axis]):
        return None
    return Cut(tuple(ranges), tuple(origins), tuple(view.shape))


def _with_views(message: Message, views: Sequence[Tensor], shape: Shape, axis: int) -> Message:
    pairs = zip(views, message.terms, strict=True)
    terms = [Term(t, s, None if version is None else t._version) for t, (_, s, version) in pairs]
    features = shape[:axis] + shape[axis + 1 :]
    return message.reading(tuple(terms))._replace(features=features, shape=shape, axis=axis)


def _aligned(message: Message) -> list[Tensor]:
    rank = len(message.features)
    return [t if t.dim() > rank else align(t, rank) for t in message.tensors()]


def _of_message(message: Message, cut: Cut) -> Message:
    dims = [dim for dim in range(len(message.shape)) if dim != message.axis]
    views = []
    for tensor in _aligned(message):
        key, lengths = [slice(None)], {}
        for dim, size in zip(dims, tensor.shape[1:], strict=True):
            taken = cut.ranges[dim] if size > 1 else range(1)
            key.append(slice(taken.start, taken.stop, taken.step) if len(taken) < size else key[0])
            lengths[dim] = len(taken)
        features = [lengths.get(dim, 1) for dim in cut.origins if dim != message.axis]  # type: ignore[arg-type]
        views.append(tensor[tuple(key)].view(len(tensor), *features))
    return _with_views(message, views, cut.shape, cut.origins.index(message.axis))


def _of_joined(value: Joined, cut: Cut) -> Value | None:
    taken, parts = cut.ranges[value.dim], []
    dim = cut.origins.index(value.dim) if value.dim in cut.origins else None
    for part, end in zip(value.parts, accumulate(value.sizes), strict=True):
        start = end - part.shape[value.dim]
        own = [place - start for place in taken if start <= place < end]
        if own:
            ranges, shape = list(cut.ranges), list(cut.shape)
            ranges[value.dim] = range(own[0], own[-1] + 1, taken.step)
            if dim is not None:
                shape[dim] = len(own)
            parts.append(_of_message(part, Cut(tuple(ranges), cut.origins, tuple(shape))))
    return join(parts, dim or 0, value.dtype)


def viewed(value: Value, cut: Cut) -> Value | None:
    if type(value) is Message:
        return _of_message(value, cut) if value.is_aligned else None
    return _of_joined(value, cut) if type(value) is Joined else None


def parted(message: Message, dim: int, sizes: Sequence[int]) -> list[Message]:
    """``split``, whose backward joins the gradients where that of slices would pad each."""
    place = dim + (dim < message.axis)
    pieces = [
        tensor.split(list(sizes), place) if tensor.shape[place] > 1 else [tensor] * len(sizes)
        for tensor in _aligned(message)
    ]
    shapes = [(*message.shape[:dim], size, *message.shape[dim + 1 :]) for size in sizes]
    pairs = zip(zip(*pieces, strict=True), shapes, strict=True)
    return [_with_views(message, views, shape, message.axis) for views, shape in pairs]
