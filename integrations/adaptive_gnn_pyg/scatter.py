"""``utils.scatter`` and ``utils.segment``, where a lazy message fuses with its reduction."""

from __future__ import annotations

import importlib
from collections.abc import Callable
from functools import partial
from typing import Any

import torch
from torch import Tensor
from torch_geometric.utils import _scatter, _segment

from adaptive_gnn import reporting
from adaptive_gnn.backends import plain
from adaptive_gnn.capture import reduction
from adaptive_gnn.capture.eligibility import features_obstacle, index_obstacle
from adaptive_gnn.capture.lazy import tensor as lazy
from adaptive_gnn.capture.seams import Bypassed, Declined
from adaptive_gnn.device import mode
from adaptive_gnn.graph import records
from adaptive_gnn.ir.reducers import BY_ALIAS, PUBLIC
from adaptive_gnn.planning import policy
from adaptive_gnn_pyg import stock
from adaptive_gnn_pyg.indices import unwrap
from adaptive_gnn_pyg.rebinding import scriptable


def _reduced(src: Any, index: Any, dim: int, dim_size: Any, reduce: str) -> Tensor:
    reducer = BY_ALIAS.get(reduce) if reduce != "prod" else None  # which PyG calls "mul"
    message = reduction.pending(src, dim) if reducer else None
    if message is None:
        src = lazy.plain(src, f"scatter with reduce={reduce!r} along dimension {dim}")
        if isinstance(src, Tensor) and not (src.is_floating_point() or src.is_complex()):
            raise Declined  # counting, not message passing
    if reducer is None:
        raise Declined(f"reduce={reduce!r}") if reduce == "any" else Declined
    count = reduction.rows_to_reduce(src, index, dim, message, dim_size)
    if (ties := stock.ties_of(reducer, index)) is None:
        raise Declined("stock code has another rule for ties or zeros")
    work = partial(reduction.reduced, "scatter", src, dim, message, reducer, ties)
    return reduction.onto_index(index, dim_size, count, work)


def _size_of(index: Tensor) -> int | None:
    """For a small call. The range check finds it, which spares stock code's own wait."""
    if type(index) is not Tensor or index.is_cpu:
        return None
    is_readable = torch._C._has_storage(index) and not index_obstacle(index)
    return records.extent(index) if is_readable else None


def _small(
    original: Callable[..., Tensor],
    src: Tensor,
    index: Any,
    dim: int,
    size: Any,
    reduce: str,
    is_checked: bool,
) -> Tensor:
    """On a GPU, the plain back end's fewer calls win back what checking the ids has cost."""
    reporting.fallback_calls["scatter", "small input"] += 1
    reducer = BY_ALIAS.get(reduce)
    if not (
        is_checked
        and reducer
        and reducer.is_linear
        and (type(index), index.dtype, type(size)) == (Tensor, torch.int64, int)
        and dim in (0, -src.dim())
        and src.shape[:1] == index.shape
        and src.dtype in (torch.float32, torch.float64)
        and not mode.is_transformed()
    ):
        return original(src, index, dim, size, reduce)
    return plain.scatter(src, index, size, reducer)


def scatter(
    original: Any, src: Any, index: Any, dim: int = 0, dim_size: Any = None, reduce: str = "sum"
) -> Tensor:
    if type(src) is Tensor and isinstance(index, Tensor):
        count, work = index.numel(), src.numel()
        if not policy.is_large(src, count, work):
            size = _size_of(index) if dim_size is None else dim_size
            usage = stock.check_for_stock(index, dim_size)
            if not policy.repays_reuse(usage, src, count, work):
                return _small(original, src, index, dim, size, reduce, usage is not None)
    try:
        return _reduced(src, unwrap(index), dim, dim_size, reduce)
    except Declined:
        stock.check_for_stock(index, dim_size)
        raise


def _recorded_scatter(
    original: Callable[..., Any],
    src: Any,
    index: Any,
    dim: int = 0,
    dim_size: Any = None,
    reduce: str = "sum",
) -> Any:
    from adaptive_gnn.capture import fx_marks

    if (
        index_obstacle(index)
        or features_obstacle(src, index)
        or not isinstance(dim_size, int)  # finding it may end the graph
        or not -src.dim() <= dim < src.dim()
        or reduce not in BY_ALIAS
        or stock.ties_of(BY_ALIAS[reduce], index) is None
    ):
        return original(src, index, dim, dim_size, reduce)
    details = (dim_size, dim, reduce, stock.ties_of(BY_ALIAS[reduce], index))
    return fx_marks.marked(
        lambda x: original(x, index, dim, dim_size, reduce), src, index, *details
    )


def _along_later_dimension(src: Any, ptr: Tensor, reduce: str) -> Tensor:
    """Stock code needs torch-scatter for this, and does not know of a stand-in."""
    out: Tensor = importlib.import_module("torch_scatter").segment_csr(src, ptr, None, reduce)
    return out


def _recorded_segment(original: Callable[..., Any], src: Any, ptr: Any, reduce: str = "sum") -> Any:
    run = torch.compiler.disable(_along_later_dimension) if ptr.dim() > 1 else original
    return run(src, ptr, reduce)


def segment(_: Any, src: Any, ptr: Any, reduce: str = "sum") -> Tensor:
    if isinstance(ptr, Tensor) and ptr.dim() > 1:
        return _along_later_dimension(src, ptr, reduce)
    ptr, message = unwrap(ptr), reduction.pending(src, 0)
    if message is None:
        src = lazy.plain(src, "segment")
    if reduce not in ("sum", "mean"):
        # PyTorch divides only positive gradients among ties, and results must not change.
        raise Declined(f"reduce={reduce!r}")
    if type(src) is Tensor and src.dim() and not policy.is_large(src, len(src), src.numel()):
        raise Bypassed("small input")
    work = partial(reduction.reduced, "segment", src, 0, message, PUBLIC[reduce], "none")
    return reduction.onto_offsets(ptr, reduction.rows_to_reduce(src, ptr, 0, message, None), work)


SCATTER = scriptable(_scatter, "scatter", scatter, compiled=_recorded_scatter)
SEAMS = (SCATTER, scriptable(_segment, "segment", segment, compiled=_recorded_segment))
