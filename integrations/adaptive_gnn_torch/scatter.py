"""``index_add``, ``scatter_add``, ``scatter_reduce`` and an ``index_put`` that accumulates.

A lazy source comes here as a function of PyTorch's, and a plain one as an operator.
"""

from __future__ import annotations

import sys
from collections.abc import Callable
from functools import partial
from math import isfinite
from types import FrameType
from typing import Any, NamedTuple

import torch
from torch import Tensor

from adaptive_gnn.capture import destination
from adaptive_gnn.capture.eligibility import features_obstacle
from adaptive_gnn.capture.lazy import tensor as lazy
from adaptive_gnn.capture.lazy.message import Message
from adaptive_gnn.device import availability
from adaptive_gnn.ir.reducers import PUBLIC, SUM, Reducer
from adaptive_gnn_torch import evidence, indices, sites
from adaptive_gnn_torch.evidence import Use
from adaptive_gnn_torch.indices import only_index
from adaptive_gnn_torch.kernels import Kernel
from adaptive_gnn_torch.sites import Site
from cupy_kernels.errors import KernelError

_REDUCERS = {reducer.aliases[0]: reducer for reducer in PUBLIC.values()}


class Scatter(NamedTuple):
    out: Tensor
    axis: int
    index: Tensor  # type: ignore[assignment]
    whole: Tensor | None
    """As in :func:`indices.column_of`."""
    source: Any
    reducer: Reducer = SUM
    includes_self: bool = True
    alpha: float = 1
    wraps: bool = False

    def use(self, site: Site) -> Use:
        rows = self.out.shape[self.axis]
        return Use(site, self.out, self.index, self.index.shape[0], rows, False)

    def fits(self, source: Any) -> bool:
        """Whether a tensor or message has a row for each id. Stock code broadcasts, or raises."""
        shape = indices.with_rows(self.out.shape, self.axis, self.index.shape[0])
        return bool(source.dtype == self.out.dtype and source.shape == shape)


# These take the arguments by PyTorch's names. None stands for a call that is no scatter of rows.


def _index_add(input: Any, dim: Any, index: Any, source: Any, *, alpha: Any = 1) -> Scatter | None:
    axis = indices.axis_of(input, dim, index)
    if axis is None or index.dim() != 1 or type(alpha) not in (int, float):
        return None
    # We scale the sums, which may be those of no rows, or have overflowed by then.
    if alpha != 1 and (input.dtype is torch.float16 or not isfinite(alpha)):
        return None
    return Scatter(input, axis, index, None, source, alpha=alpha)


def _scatter_reduce(
    input: Any, dim: Any, index: Any, src: Any, reduce: Any, *, include_self: Any = True
) -> Scatter | None:
    axis = indices.axis_of(input, dim, index)
    if axis is None or reduce not in _REDUCERS or type(include_self) is not bool:
        return None
    found = indices.column_of(input, axis, index)
    return found and Scatter(input, axis, *found, src, _REDUCERS[reduce], include_self)


def _scatter_add(input: Any, dim: Any, index: Any, src: Any) -> Scatter | None:
    return _scatter_reduce(input, dim, index, src, "sum")


def _index_put(input: Any, indices: Any, values: Any, accumulate: Any = False) -> Scatter | None:
    if accumulate is not True or not isinstance(indices, list | tuple):
        return None
    call = _index_add(input, *only_index(indices), values)
    return call._replace(wraps=True) if call and input.is_contiguous() else None


def _scattered(call: Scatter, use: Use, message: Any, in_place: bool) -> Tensor | None:
    if (known := indices.ids_of(use, call.axis, call.whole, call.wraps)) is None:
        return None
    dst, out, reducer = (known, use.rows), call.out, call.reducer
    if message is None or not message.reaches(dst):
        source = lazy.plain(call.source, "a scatter by a fourth index")
        message = Message.of_rows(source, call.axis, None, use.site.where)
    if reducer is SUM and call.includes_self:
        return destination.add(out, message, dst, call.alpha, in_place)
    result = destination.reduce(out, message, dst, reducer, call.includes_self, in_place)
    if result is None:
        indices.leave(use.site, "stock code has another rule for ties")
    return result


Reader = Callable[..., Scatter | None]


def _of_plain(
    name: str, read: Reader, caller: FrameType | None, *args: Any, **kwargs: Any
) -> Tensor | None:
    if caller is None or (site := sites.of(caller)).callee != name:
        return None
    if read is not _index_put and evidence.is_ruled_out(site, *args[:3]):
        return None
    if (call := read(*args, **kwargs)) is None:
        return None
    use = call.use(site)
    if not indices.is_graph_code(use, call.whole) or not indices.is_worthwhile(use, caller):
        return None
    if reason := features_obstacle(call.source, call.index):
        return indices.leave(site, reason)
    if not call.fits(call.source):
        return indices.leave(site, "the source differs from the result in type or width")
    return _scattered(call, use, None, name.endswith("_"))


def _of_lazy(name: str, read: Reader, _: Any, *args: Any, **kwargs: Any) -> Any:
    try:
        call = read(*args, **kwargs)
    except TypeError:  # such as `out=`
        return NotImplemented
    message = call and lazy.pending(call.source)
    if not call or not message or message.axis != call.axis or not call.fits(message):
        return NotImplemented
    if features_obstacle(message.terms[0].tensor, call.index):
        return NotImplemented
    use = call.use(sites.of(sites.frame_of_user(sys._getframe())))
    try:
        result = _scattered(call, use, message, name.endswith("_"))
    except KernelError as error:
        availability.give_way(name, error)
        return NotImplemented
    return NotImplemented if result is None else result


def _expand_as(_: Any, index: Any, other: Any) -> Any:
    return index.expand(other.shape) if type(index) is Tensor else NotImplemented


_OPERATORS: dict[str, tuple[Reader, str]] = {
    name + in_place: (read, overload)
    for name, read, overload in (
        ("index_add", _index_add, ""),
        ("scatter_add", _scatter_add, ""),
        ("scatter_reduce", _scatter_reduce, ".two"),
        ("index_put", _index_put, ""),
    )
    for in_place in ("", "_")
}

KERNELS = tuple(
    Kernel(name + overload, partial(_of_plain, name, read))
    for name, (read, overload) in _OPERATORS.items()
)
HANDLERS = {
    getattr(owner, name): partial(_of_lazy, name, read)
    for name, (read, _) in _OPERATORS.items()
    for owner in (Tensor, torch)
    if hasattr(owner, name)
} | {Tensor.expand_as: _expand_as}
