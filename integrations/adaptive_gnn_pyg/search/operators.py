"""pyg-lib's operators for points, which PyG calls from release 2.8."""

from __future__ import annotations

from collections.abc import Callable
from functools import partial
from typing import Any

import torch
from torch import Tensor

from adaptive_gnn import geometry
from adaptive_gnn.capture import dispatcher, seams
from adaptive_gnn.geometry import beside

_ours = torch.ops.adaptive_gnn_geometry
_POINTS = "Tensor x, Tensor y, Tensor? ptr_x=None, Tensor? ptr_y=None"


def _knn(
    x: Tensor,
    y: Tensor,
    ptr_x: Tensor | None = None,
    ptr_y: Tensor | None = None,
    k: int = 1,
    cosine: bool = False,
    num_workers: int = 1,
) -> Tensor:
    return _ours.neighbours(x, y, ptr_x, ptr_y, k, None, cosine, "kept", 0, True)


def _radius(
    x: Tensor,
    y: Tensor,
    ptr_x: Tensor | None = None,
    ptr_y: Tensor | None = None,
    r: float = 1.0,
    cap: int = 32,
    num_workers: int = 1,
    ignores_same: bool = False,
) -> Tensor:
    loops = "skipped" if ignores_same else "kept"
    return _ours.neighbours(x, y, ptr_x, ptr_y, cap, r, False, loops, 0, True)


def _nearest(
    x: Tensor, y: Tensor, ptr_x: Tensor | None = None, ptr_y: Tensor | None = None
) -> Tensor:
    return _ours.nearest(x, y, ptr_x, ptr_y, True)


def _fps(src: Tensor, ptr: Tensor, ratio: float = 0.5, random_start: bool = True) -> Tensor:
    return _ours.farthest(src, ptr, ratio, random_start, True)


def _graclus(rowptr: Tensor, col: Tensor, weight: Tensor | None = None) -> Tensor:
    edges = torch.arange(col.shape[0], device=col.device)
    row = torch.searchsorted(rowptr, edges, right=True) - 1
    return geometry.graclus_cluster(row, col, weight, rowptr.shape[0] - 1)


_OPERATORS: dict[str, tuple[str, Callable[..., Tensor]]] = {
    "knn": (f"{_POINTS}, int k=1, bool cosine=False, int num_workers=1", _knn),
    "radius": (
        f"{_POINTS}, float r=1.0, int max_num_neighbors=32, int num_workers=1, "
        "bool ignore_same_index=False",
        _radius,
    ),
    "nearest": (_POINTS, _nearest),
    "fps": ("Tensor src, Tensor ptr, float ratio=0.5, bool random_start=True", _fps),
    "graclus_cluster": ("Tensor rowptr, Tensor col, Tensor? weight=None", _graclus),
    "grid_cluster": (
        "Tensor pos, Tensor size, Tensor? start=None, Tensor? end=None",
        geometry.grid_cluster,
    ),
}
_HEAVY = ("knn", "radius", "nearest", "fps")


def _schema(name: str) -> str:
    return f"{name}({_OPERATORS[name][0]}) -> Tensor"


def _beside(name: str, theirs: Callable[..., Tensor], *args: Any) -> Tensor:
    if name == "fps":
        x, ptr, ratio, random_start = args
        return beside.fps(x, ptr, True, ratio, random_start, lambda r: theirs(x, ptr, r, True))
    if name == "knn" and args[0].is_cpu and not args[5]:  # it has no cosine there
        x, y, ptr_x, ptr_y, k = args[:5]
        return beside.knn_on_cpu(
            x, y, ptr_x, ptr_y, k, True, lambda y, ptr_y: theirs(x, y, ptr_x, ptr_y, k)
        )
    return _OPERATORS[name][1](*args)


class Operators:
    """Those that pyg-lib lacks are defined for good, since a model or a script may hold them.

    While it is on, ours also go in front of its own, at a key that precedes every device's.
    """

    def __init__(self, namespace: str) -> None:
        found = getattr(torch.ops, namespace)
        self.real = {name: getattr(found, name) for name in _OPERATORS if hasattr(found, name)}
        self._defined = torch.library.Library(namespace, "FRAGMENT")
        self._in_front: Any = None
        self._is_active = False
        for name, (_, function) in _OPERATORS.items():
            if name not in self.real:
                self._defined.define(_schema(name), tags=(torch.Tag.pt2_compliant_tag,))
                self._defined.impl(name, function, "CompositeImplicitAutograd")

    def _before_real(self, name: str, real: Any, keys: Any, *args: Any) -> Tensor:
        theirs = partial(real.redispatch, keys.remove(torch._C.DispatchKey.BackendSelect))
        if self._is_active:
            try:
                with beside.serving(args[0], on_cpu=name != "radius"):
                    rest = real._schema.arguments[len(args) :]
                    return _beside(name, theirs, *args, *[each.default_value for each in rest])
            except seams.Declined as refusal:
                seams.count(refusal, name)
        return theirs(*args)

    def _put_in_front(self) -> None:
        namespace = self._defined.ns
        self._in_front = torch.library.Library(namespace, "IMPL")
        for name in self.real.keys() & _HEAVY:
            real = self.real[name].default
            if real._schema == torch._C.parse_schema(f"{namespace}::{_schema(name)}"):
                kernel = partial(self._before_real, name, real)
                self._in_front.impl(name, kernel, "BackendSelect", with_keyset=True)

    def switch(self, active: bool) -> None:
        self._is_active = active
        if self._in_front is None:
            if active:
                self._put_in_front()
        elif not active and dispatcher.is_removal_safe():
            self._in_front._destroy()
            self._in_front = None
