"""The costly function of a real ``torch_spline_conv``."""

from __future__ import annotations

from typing import Any

from torch import Tensor

from adaptive_gnn import import_hook
from adaptive_gnn.capture.eligibility import features_obstacle, index_obstacle
from adaptive_gnn.capture.lazy import tensor as lazy
from adaptive_gnn.capture.seams import Bypassed, Declined
from adaptive_gnn.layers import splines
from adaptive_gnn.planning import policy
from adaptive_gnn_torch.extension import Extension

_NAME = "torch_spline_conv"


def _weighting(_: Any, x: Any, weight: Any, basis: Any, weight_index: Any) -> Tensor:
    rows = value.terms[0].tensor if (value := lazy.held(x)) else lazy.plain(x, None)
    reason = index_obstacle(weight_index, 2)
    for tensor in (rows, weight, basis):
        reason = reason or features_obstacle(tensor, weight_index)
    if reason:
        raise Declined(reason)
    if not policy.repays_tiling(weight, weight_index.numel()):
        raise Bypassed("small input")
    return splines.weighted(x, weight, basis, weight_index)


_extension = Extension(_NAME, {"spline_weighting": _weighting})
uninstall = _extension.uninstall


def install() -> None:
    if not import_hook.is_stand_in(_NAME):
        _extension.install()
