"""``utils.scatter`` and ``utils.segment``, where a lazy message fuses with its reduction."""

from __future__ import annotations

import math
from collections.abc import Callable
from typing import Any

import torch_geometric.typing
from torch import Tensor
from torch_geometric.utils import _scatter, _segment

from adaptive_gnn import reporting
from adaptive_gnn.graph import cache
from adaptive_gnn.graph.bounds import row_bounds
from adaptive_gnn.ops.conventions import shares_ties
from adaptive_gnn_pyg import bypass, eligibility, reduction, shortcuts
from adaptive_gnn_pyg.compiled import entries
from adaptive_gnn_pyg.rebinding import scriptable


def _as_stock(src: Any, index: Any, dim: int, dim_size: Any, reduce: str) -> Any:
    reduction.check_for_stock(index, dim_size)
    return _SCATTER.original(src, index, dim, dim_size, reduce)


def _small_scatter(src: Tensor, index: Any, dim: int, dim_size: Any, reduce: str) -> Any:
    name = reduction.REDUCTIONS.get(reduce)
    if (
        src.is_cuda
        and name
        and (name in ("sum", "mean") or not torch_geometric.typing.WITH_TORCH_SCATTER)
    ):
        if dim_size is None and type(index) is Tensor and not eligibility.index_obstacle(index):
            dim_size = _number_of_rows(index)
        if shortcuts.fits(src, index, dim, dim_size):
            return shortcuts.scatter(src, index, dim_size, name)
    return _SCATTER.original(src, index, dim, dim_size, reduce)


def _number_of_rows(index: Tensor) -> int | None:
    if not len(index):
        return None
    (bound,) = row_bounds(index, index.data_ptr(), 1, len(index), index.stride(0))
    if bound == math.inf:
        eligibility.check_range(cache.lookup(index), int(index.max()) + 1, "index")
    return int(bound)


def scatter(
    original: Callable[..., Any],
    src: Any,
    index: Any,
    dim: int = 0,
    dim_size: Any = None,
    reduce: str = "sum",
) -> Any:
    if type(src) is Tensor and isinstance(index, Tensor):
        count, work = index.numel(), src.numel()
        if not bypass.is_large(src, count, work):
            seen = reduction.check_for_stock(index, dim_size)
            if not bypass.repays_reuse(seen, src, count, work):
                bypass.note("scatter")
                return _small_scatter(src, index, dim, dim_size, reduce)

    name, plain = reduction.REDUCTIONS.get(reduce), eligibility.unwrap(index)
    message = reduction.pending(src, dim) if name else None
    if message is None:
        src = reduction.computed(src, f"scatter with reduce={reduce!r} along dimension {dim}")
        if isinstance(src, Tensor) and not (src.is_floating_point() or src.is_complex()):
            return _as_stock(src, index, dim, dim_size, reduce)  # counting, not message passing
    if name is None:
        if reduce in ("any", "mul"):
            reporting.fall_back("scatter", f"reduce={reduce!r}")
        return _as_stock(src, index, dim, dim_size, reduce)
    if not reduction.can_serve("scatter", src, plain, dim, message):
        return _as_stock(src, index, dim, dim_size, reduce)
    if name in ("max", "min") and not shares_ties(plain.device):
        reporting.fall_back("scatter", "this PyTorch has another rule for ties")
        return _as_stock(src, index, dim, dim_size, reduce)
    count = message.shape[dim] if message else src.shape[dim]
    if count != plain.shape[0]:
        reporting.fall_back("scatter", "the index and the input differ in length")
        return _as_stock(src, index, dim, dim_size, reduce)

    dst = reduction.end_of_index(plain, dim_size)
    # Where PyG would call torch-scatter, one edge gets the whole gradient of a maximum.
    ties = "first" if torch_geometric.typing.WITH_TORCH_SCATTER and plain.is_cuda else "share"
    return reduction.message_for("scatter", src, dim, message, dst).aggregate(dst, name, ties)


def segment(original: Callable[..., Any], src: Any, ptr: Any, reduce: str = "sum") -> Any:
    plain = eligibility.unwrap(ptr)
    message = reduction.pending(src, 0)
    if message is None:
        src = reduction.computed(src, "segment")
    if reduce not in ("sum", "mean"):
        # PyTorch divides only positive gradients among ties, and results must not change.
        reporting.fall_back("segment", f"reduce={reduce!r}")
    elif type(src) is Tensor and src.dim() and not bypass.is_large(src, len(src), src.numel()):
        bypass.note("segment")
    elif reduction.can_serve("segment", src, plain, 0, message) and (
        dst := reduction.end_of_offsets("segment", plain, len(src))
    ):
        message = reduction.message_for("segment", src, 0, message, dst)
        return message.aggregate(dst, reduce, "none")
    return original(src, ptr, reduce)


_SCATTER = scriptable(_scatter, "scatter", scatter, compiled=entries.scatter_of())
_SEGMENT = scriptable(_segment, "segment", segment)
SEAMS = (_SCATTER, _SEGMENT)
