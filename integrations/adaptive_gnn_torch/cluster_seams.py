"""Accelerates a real ``torch_cluster``."""

from __future__ import annotations

import inspect
from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor

from adaptive_gnn import import_hook, reporting
from adaptive_gnn.capture.seams import Declined
from adaptive_gnn.geometry import beside
from adaptive_gnn_torch.extension import Extension
from adaptive_gnn_torch.stand_ins import cluster

_NAME = "torch_cluster"


def _fps(original: Callable[..., Tensor], given: dict[str, Any]) -> Tensor:
    x, ptr, ratio = given["src"], given["ptr"], 0.5 if given["ratio"] is None else given["ratio"]
    if getattr(ratio, "dtype", x.dtype) is not torch.float32:
        raise Declined("it counts the picks in the type of the ratio, or of the points")
    return beside.fps(
        x,
        given["batch"] if ptr is None else torch.as_tensor(ptr, device=x.device),
        ptr is not None,
        ratio,
        given["random_start"],
        lambda ratio: original(**{**given, "ratio": ratio}),
    )


def _knn_on_cpu(original: Callable[..., Tensor], given: dict[str, Any]) -> Tensor:
    def theirs(y: Tensor, batch_y: Tensor | None) -> Tensor:
        return original(**{**given, "y": y, "batch_y": batch_y})

    x, y, k, batch_x, batch_y, *_ = given.values()
    return beside.knn_on_cpu(x, y, batch_x, batch_y, k, False, theirs)


def _serving(name: str) -> Callable[..., Tensor]:
    ours = getattr(cluster, name)
    signature = inspect.signature(ours)
    first = next(iter(signature.parameters))

    def serve(original: Callable[..., Tensor], *args: Any, **kwargs: Any) -> Tensor:
        x: Any = args[0] if args else kwargs.get(first)
        if name.endswith("_graph") and getattr(x, "is_cpu", False):
            raise Declined  # it calls knn or radius
        if name == "radius_graph" and "radius" in reporting.skipped_seams[_NAME]:
            raise Declined("a release with another rule for the cap")
        with beside.serving(x, on_cpu=name in ("knn", "fps")):
            call = signature.bind(*args, **kwargs)
            call.apply_defaults()
            given = call.arguments
            if name == "fps":
                return _fps(original, given)
            if given.get("batch_size") == 1:  # the original then reads no batch
                given.update(dict.fromkeys(given.keys() & {"batch", "batch_x", "batch_y"}))
            if x.is_cpu and not given["cosine"]:  # with which it has no result there
                return _knn_on_cpu(original, given)
            return ours(**given)

    return serve


_SERVED = ("knn", "knn_graph", "radius", "radius_graph", "nearest", "fps")
_EXTENSION = Extension(_NAME, {name: _serving(name) for name in _SERVED})
uninstall = _EXTENSION.uninstall


def install() -> None:
    if not import_hook.is_stand_in(_NAME):
        _EXTENSION.install()
