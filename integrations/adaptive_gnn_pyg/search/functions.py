"""PyG's searches, without the steps that it puts around the operators.

Those turn a batch vector into offsets unchecked, wait for the device, and copy the edges, of which
the layers then know nothing.
"""

from __future__ import annotations

import inspect
from collections.abc import Callable
from functools import cache
from typing import Any

import torch
from torch import Tensor
from torch_geometric import nn, transforms

from adaptive_gnn import geometry
from adaptive_gnn.capture.seams import Declined, Seam
from adaptive_gnn.geometry.clouds import runs_of
from adaptive_gnn.planning import policy
from adaptive_gnn_pyg.indices import unwrap
from adaptive_gnn_pyg.rebinding import scriptable
from adaptive_gnn_pyg.search.enabling import IS_OURS_ALONE, USES_OPERATORS, Switches, nn_module


def _function(name: str) -> Seam:
    """Ours has PyG's parameters, but for those at the end that only tune its extension."""
    ours = getattr(geometry, name)
    count = len(inspect.signature(ours).parameters)

    def serve(_: Any, *args: Any, num_workers: int = 1, batch_size: Any = None, **kw: Any) -> Any:
        x, batch = args[0] if args else kw["x"], args[2] if len(args) > 2 else kw.get("batch")
        if name.endswith("_graph") and isinstance(batch, Tensor) and batch.device != x.device:
            raise Declined  # PyG warns, and moves it
        return ours(*args[:count], **kw)

    return scriptable(nn.pool, name, serve)


def _dynamic_edge_conv(_: Any, self: Any, x: Any, batch: Any = None) -> Any:
    x = (x, x) if isinstance(x, Tensor) else x
    if x[0].dim() != 2 or not (batch is None or isinstance(batch, Tensor | tuple)):
        raise Declined
    of_x, of_y = batch if isinstance(batch, tuple) else (batch, batch)
    search = torch.ops.adaptive_gnn_geometry.neighbours
    edge_index = search(x[0], x[1], of_x, of_y, self.k, None, False, "kept", 1)
    return self.propagate(edge_index, x=x)


def _checked_offsets(original: Callable[..., Tensor], index: Any, size: Any = None) -> Tensor:
    numbers, _ = runs_of(unwrap(index), "batch")
    return original(index, int(numbers[-1]) + 1 if size is None and len(numbers) else size)


@cache
def _load_kernels(r: float | None) -> None:
    x = torch.zeros(policy.UNSPLIT_POINTS + 1, 3, dtype=torch.float32, device="cpu")
    torch.ops.adaptive_gnn_geometry.neighbours(x, x, None, None, 1, r)


def _loading_kernels(transform: type, r: float | None) -> Seam:
    """A loader forks its workers anew in each epoch, and each would load them for itself."""

    def initialise(original: Callable[..., None], *args: Any, **kwargs: Any) -> None:
        original(*args, **kwargs)
        _load_kernels(r)

    return Seam(transform, "__init__", initialise)


SEAMS: list[Any] = []
if IS_OURS_ALONE:
    _TRANSFORMS = (transforms.KNNGraph, None), (transforms.RadiusGraph, 1.0)
    SEAMS.append(Switches(*(_loading_kernels(*each) for each in _TRANSFORMS)))
    SEAMS.append(scriptable(nn.DynamicEdgeConv, "forward", _dynamic_edge_conv))
if IS_OURS_ALONE and USES_OPERATORS:
    SEAMS += map(_function, ("knn", "knn_graph", "radius", "radius_graph", "nearest", "fps"))
    _LAYERS = map(nn_module, ("conv.x_conv", "conv.gravnet_conv"))
    SEAMS.append(Switches(*(scriptable(m, "index2ptr", _checked_offsets) for m in _LAYERS)))
