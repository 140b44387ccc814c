"""Gives PyG what it looks for before it searches: flags and operators, or else torch-cluster."""

from __future__ import annotations

from importlib import import_module
from typing import Any

from torch_geometric import nn, transforms, typing

from adaptive_gnn.capture.seams import Override
from adaptive_gnn.geometry import operators
from adaptive_gnn.patching import EXTENSIONS
from adaptive_gnn_pyg.rebinding import Supplied
from adaptive_gnn_pyg.search.operators import Operators

_FLAGS = ("KNN", "RADIUS", "FPS", "NEAREST", "GRACLUS", "GRID_CLUSTER")
_IMPORTED = {
    "conv.edge_conv": "knn",
    "conv.gravnet_conv": "knn",
    "conv.x_conv": "knn_graph",
    "pool.graclus": "graclus_cluster",
    "pool.voxel_grid": "grid_cluster",
}
"""The names that releases up to 2.7 bind as they load."""
_USERS = (
    *(nn.DynamicEdgeConv, nn.GravNetConv, nn.XConv),
    *(nn.DimeNet, nn.GNNFF, nn.SchNet, nn.ViSNet, transforms.GridSampling),
)


class _Searches(Supplied):
    """A model of the user's own shows that it needs them only by searching."""

    _calls = 0

    def switch(self, active: bool) -> None:
        if not active and operators.calls != self._calls:
            self.is_needed = True
        self._calls = operators.calls
        super().switch(active)


class Switches:
    """As one seam, whose values are not looked for under other names."""

    def __init__(self, *switches: Any) -> None:
        self._switches = switches

    def switch(self, active: bool) -> None:
        for each in self._switches:
            each.switch(active)


def nn_module(name: str) -> Any:
    """Even one that is shadowed by a function of the same name."""
    return import_module(f"torch_geometric.nn.{name}")


def _stand_in() -> list[Override]:
    cluster = import_module(EXTENSIONS["torch_cluster"])
    names = [Override(nn_module(m), name, getattr(cluster, name)) for m, name in _IMPORTED.items()]
    return [Override(nn_module("pool"), "torch_cluster", cluster), *names]


def _for_triplets() -> list[Override]:
    """DimeNet and GNNFF go on from the edges with a ``SparseTensor``."""
    if typing.WITH_TORCH_SPARSE:
        return []
    ours = import_module(EXTENSIONS["torch_sparse"]).SparseTensor
    return [Override(nn_module("models.dimenet"), "SparseTensor", ours)]


USES_OPERATORS = hasattr(typing, "WITH_KNN")
if USES_OPERATORS:
    _OPERATORS = Operators("pyg")
    IS_OURS_ALONE = "knn" not in _OPERATORS.real
    _names = [Override(typing, f"WITH_{flag}", True) for flag in _FLAGS]
else:
    IS_OURS_ALONE = not typing.WITH_TORCH_CLUSTER
    _names = _stand_in() if IS_OURS_ALONE else []
SUPPLIED = _Searches([*_names, *_for_triplets()], _USERS)
SEAMS = [_OPERATORS, SUPPLIED] if USES_OPERATORS else [SUPPLIED]
