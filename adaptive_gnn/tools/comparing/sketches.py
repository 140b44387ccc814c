"""A few thousand numbers that stand for a tensor of any size, and how far two tensors differ."""

from __future__ import annotations

import math
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass, replace
from itertools import islice
from typing import Any

import numpy as np
import torch
from torch import Tensor

from adaptive_gnn.capture.lazy.tensor import Lazy
from adaptive_gnn.ir.operator import dtype_name

_PIECES, _SUMS, _NUMBERS_AT_ONCE = 4096, 4, 2**22
_MOST_TENSORS, _DEEPEST = 256, 4
_LOCAL_ALLOWANCE = 5
"""Rounding may move the worst piece so many times as far as it moves the whole."""


@dataclass(frozen=True)
class Sketch:
    """The tensor is cut into pieces, and each is summed a few times with fixed random weights.

    Two pieces' sums lie about as far apart as the pieces do. A single sum might cancel an error.
    """

    shape: tuple[int, ...]
    dtype: str
    sums: np.ndarray
    norms: np.ndarray | None
    """Of the pieces. None for integers, which must be equal."""
    non_finite: int = 0

    def less(self, other: Sketch) -> Sketch:
        """Of the difference of two tensors, with the first one's size."""
        return replace(self, sums=self.sums - other.sums)

    def zeros(self) -> Sketch:
        return replace(self, sums=0 * self.sums, norms=np.zeros(len(self.sums)), non_finite=0)

    @property
    def norm(self) -> float:
        return 0.0 if self.norms is None else float(np.linalg.norm(self.norms))


Sketches = dict[str, Sketch]
"""By each tensor's place among a call's arguments or results."""


def sketch(tensor: Tensor) -> Sketch | None:
    """None if it has no numbers that can be read."""
    try:
        with torch.no_grad():
            return _sketch(tensor.detach())
    except (RuntimeError, TypeError, ValueError):
        return None


def _sketch(tensor: Tensor) -> Sketch:
    shape, dtype = tuple(tensor.shape), dtype_name(tensor.dtype)
    if tensor.layout is not torch.strided:
        tensor = (tensor.coalesce() if tensor.is_sparse else tensor).values()
    if tensor.is_complex():
        tensor = torch.view_as_real(tensor)
    if type(tensor) is not Tensor:
        tensor = tensor.as_subclass(Tensor)
    is_float, numbers = tensor.is_floating_point(), tensor.reshape(-1)
    length = -(-len(numbers) // _PIECES) | 1  # odd, so that a column meets different weights
    random, sign = np.random.default_rng(0), np.array([-1, 1]) / math.sqrt(_SUMS)
    drawn = (
        random.choice(sign, (_SUMS, length)) if is_float else random.integers(1, 2**31, (1, length))
    )
    weights = torch.from_numpy(drawn).to(tensor.device, torch.float32 if is_float else torch.int64)
    sums, norms, non_finite = [], [], 0
    for part in numbers.split(max(_NUMBERS_AT_ONCE // length, 1) * length):
        padded = torch.nn.functional.pad(part.to(weights.dtype), (0, -len(part) % length))
        pieces = padded.view(-1, length)
        if is_float:
            non_finite += pieces.numel() - int(pieces.isfinite().sum())
            pieces = pieces.nan_to_num(0.0, 0.0, 0.0)
            norms.append(torch.linalg.vector_norm(pieces, dim=1, dtype=torch.float64))
        sums.append(torch.stack([(pieces * each).sum(1) for each in weights], 1))
    total = torch.cat(sums).cpu().numpy()
    if not is_float:
        return Sketch(shape, dtype, total, None)
    return Sketch(shape, dtype, total.astype(float), torch.cat(norms).cpu().numpy(), non_finite)


def _members(value: Any) -> Iterable[tuple[Any, Any]]:
    kind = type(value)
    if isinstance(value, list | tuple):
        return enumerate(islice(value, _MOST_TENSORS))
    if hasattr(kind, "stores") and hasattr(kind, "to_dict"):  # PyG's graphs
        value = value.to_dict()
    if isinstance(value, Mapping):
        return islice(value.items(), _MOST_TENSORS)
    if hasattr(kind, "canonical_etypes"):  # DGL's graphs
        return ((name, value.edges(etype=name)) for name in value.canonical_etypes)
    if hasattr(kind, "coo"):  # torch_sparse's and DGL's matrices
        return enumerate(value.coo())
    return () if callable(value) else getattr(value, "__dict__", {}).items()


def _tensors(value: Any, place: str, depth: int) -> Iterator[tuple[str, Tensor]]:
    if type(value) is Lazy:  # any other question might make it compute its values
        return
    if isinstance(value, Tensor):
        yield place, value
    elif depth <= _DEEPEST:
        for key, member in _members(value):
            yield from _tensors(member, f"{place}[{key}]", depth + 1)


def tensors_in(value: Any) -> dict[str, Tensor]:
    """Those in containers, graphs and other objects too. A lazy tensor is left alone."""
    return dict(islice(_tensors(value, "", 0), _MOST_TENSORS))


def sketches(tensors: Mapping[str, Tensor]) -> Sketches:
    return {place: found for place, tensor in tensors.items() if (found := sketch(tensor))}


def _are_alike(found: Sketch, expected: Sketch) -> bool:
    return (found.shape, found.sums.shape, found.non_finite, found.norms is None) == (
        expected.shape,
        expected.sums.shape,
        expected.non_finite,
        expected.norms is None,
    )


def overall_error(pairs: Iterable[tuple[Sketch, Sketch]], least_norm: float = 0.0) -> float:
    """The norm of all the differences, over that of the second tensors or ``least_norm``."""
    differences, sizes = [], []
    for found, expected in pairs:
        if not _are_alike(found, expected):
            return math.inf
        differences.append(float(np.linalg.norm(found.sums - expected.sums)))
        sizes.append(expected.norm)
    return math.hypot(*differences) / max(math.hypot(*sizes), least_norm, 1e-30)


def error(found: Sketch, expected: Sketch) -> float:
    """The relative error of the whole, or that of its worst piece if this stands out."""
    if not _are_alike(found, expected):
        return math.inf
    if expected.norms is None or not expected.norms.size:
        return 0.0 if np.array_equal(found.sums, expected.sums) else math.inf
    typical = expected.norm / math.sqrt(expected.norms.size) + 1e-30
    distances = np.linalg.norm(found.sums - expected.sums, axis=1)
    worst = np.max(distances / (expected.norms + typical))
    return max(overall_error([(found, expected)]), float(worst) / _LOCAL_ALLOWANCE)


def worst_error(found: Sketches, expected: Sketches, floats: bool = True) -> float | None:
    """Over the floats, or else the integers, that both sides could read. None if there are none."""
    shared = [p for p in expected if p in found and (expected[p].norms is not None) == floats]
    return max((error(found[place], expected[place]) for place in shared), default=None)
