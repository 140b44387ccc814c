"""Accelerates a real ``torch_cluster``."""

from __future__ import annotations

import inspect
from collections.abc import Callable
from functools import partial
from typing import Any

import torch
from torch import Tensor

from adaptive_gnn import import_hook, reporting
from adaptive_gnn.capture.seams import Declined
from adaptive_gnn.geometry import beside
from adaptive_gnn.geometry.api import query_row
from adaptive_gnn_torch.extension import Extension
from adaptive_gnn_torch.stand_ins import cluster

_NAME = "torch_cluster"


def _serving(ours: Callable[..., Tensor]) -> Callable[..., Tensor]:
    signature = inspect.signature(ours)

    def serve(_: Any, *args: Any, **kwargs: Any) -> Tensor:
        call, find = signature.bind(*args, **kwargs), partial(ours, *args, **kwargs)
        call.apply_defaults()
        given, x = call.arguments, call.args[0]
        if given.get("batch_size") == 1 and ours is not cluster.fps:
            given.update(dict.fromkeys(given.keys() & {"batch", "batch_x", "batch_y"}))
            find = partial(ours, *call.args)  # the original then reads no batch
        if ours is cluster.fps and getattr(x, "dtype", None) is not torch.float32:
            raise Declined("it rounds the ratio to the type of the points")
        if "r" not in given:
            return beside.in_its_place(x, find)
        if "radius" in reporting.skipped_seams[_NAME]:
            raise Declined("a release with another rule for the cap")
        row = query_row(given["flow"]) if "flow" in given else 0
        return beside.within_cap(x, given["r"], given["max_num_neighbors"], row, find)

    return serve


_SERVED = ("knn", "knn_graph", "radius", "radius_graph", "nearest", "fps")
_EXTENSION = Extension(_NAME, {name: _serving(getattr(cluster, name)) for name in _SERVED})
uninstall = _EXTENSION.uninstall


def install() -> None:
    if not import_hook.is_stand_in(_NAME):
        _EXTENSION.install()
