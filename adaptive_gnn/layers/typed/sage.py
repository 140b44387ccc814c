"""GraphSAGE and its kin, on all edge types of a layer."""

from __future__ import annotations

from collections.abc import Sequence

import torch
from torch import Tensor

from adaptive_gnn import reporting
from adaptive_gnn.device import scope
from adaptive_gnn.ir.reducers import Reducer
from adaptive_gnn.layers.typed.blocks import Relation, arrange
from adaptive_gnn.layers.typed.products import gather_weights, product, tracked_product
from adaptive_gnn.layers.typed.sums import fill
from adaptive_gnn.planning import policy


def _type_of_results(relations: Sequence[Relation]) -> torch.dtype | None:
    """None unless all weights have one type, which a product takes with all the features."""
    x = relations[0].x
    features = {t.dtype for r in relations for t in (r.x, r.x_root) if t is not None}
    weights = [t for r in relations for t in (r.matrix, r.bias, r.root_matrix) if t is not None]
    device, dtypes = x.device, {tensor.dtype for tensor in weights}
    if len(dtypes) > 1 or any(t.device != device for t in weights):
        return None
    if torch.is_autocast_enabled(device.type) and torch.float64 not in features | dtypes:
        narrow = torch.get_autocast_dtype(device.type)
        return narrow if features | dtypes <= {torch.float32, narrow} else None
    return x.dtype if features == dtypes else None


def sage(targets: Sequence[Sequence[Relation]], reduce: Reducer) -> list[Tensor] | None:
    """The sum of each target's relations. None if they are better run one by one, which also finds
    the fault in ids that are out of range, or in results that cannot be added.

    The caller vouches that each relation's tensors are plain and fit one another.

    Args:
        reduce: a linear one, each of whose factors counts the edges at its own end.
    """
    relations = [relation for target in targets for relation in target]
    if (dtype := _type_of_results(relations)) is None or (found := arrange(targets)) is None:
        return None
    blocks, sheets = found
    work = sum([sheet.work for sheet in sheets])
    if not policy.repays_grouping(relations[0].x, len(relations), len(sheets), work):
        return None
    biases = [[each.bias for each in target if each.bias is not None] for target in targets]
    with torch.no_grad(), scope.whole_buffers():
        if not fill(sheets, reduce, dtype):
            return None
        totals = gather_weights(sheets, biases, dtype)
    reporting.operator_calls["typed sage", "grouped"] += 1
    if torch.is_grad_enabled():
        return [*map(tracked_product, targets, blocks, biases, totals)]
    return [*map(product, blocks, totals)]
