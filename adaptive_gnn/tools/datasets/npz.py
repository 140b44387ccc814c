"""Finds and checks a graph in the `.npz` format that docs/cli.md describes."""

from __future__ import annotations

import os
from pathlib import Path

import numpy as np
import torch

from adaptive_gnn.storage.readers.npy import npz_arrays
from adaptive_gnn.storage.readers.sources import InputError
from adaptive_gnn.tools.datasets.graph_data import GraphData

_DATA_VARIABLE = "ADAPTIVE_GNN_DATA"
_MASKS = ("train_mask", "val_mask", "test_mask")
_SPARSE_FEATURES = ("x_indptr", "x_indices", "x_data", "x_shape")
_EDGE_VALUES = {
    "edge_weight": ("numbers", np.float32),
    "edge_time": ("numbers", None),
    "edge_type": ("integers", np.int64),
}
_KEYS = {"indptr", "indices", "graph_ptr", "x", "y", *_MASKS, *_SPARSE_FEATURES, *_EDGE_VALUES}
_KINDS = {"integers": "iu", "numbers": "iufb", "booleans": "b"}

Arrays = dict[str, np.ndarray]


class DatasetError(ValueError):
    """A graph cannot be found, or its file is not a valid graph."""


def find_graph(name: str) -> Path | None:
    """The file of the graph called `name`, in any letter case, under `$ADAPTIVE_GNN_DATA`."""
    files = named_graphs()
    return files.get(name) or {k.lower(): v for k, v in files.items()}.get(name.lower())


def load_graph(source: str | os.PathLike[str]) -> GraphData:
    """Read a graph from a path, or by name from `$ADAPTIVE_GNN_DATA`. Nothing is unpickled."""
    path = _locate(source)
    try:
        return _parse(path.stem, _read_arrays(path))
    except DatasetError as error:
        raise DatasetError(f"{path}: {error}") from error.__cause__


def named_graphs() -> dict[str, Path]:
    """The file of each graph under `$ADAPTIVE_GNN_DATA`, by its name."""
    root = os.environ.get(_DATA_VARIABLE)
    if not root:
        return {}
    folder = Path(root).expanduser()
    if not folder.is_dir():
        raise DatasetError(f"{_DATA_VARIABLE} is {root!r}, which is not a folder")
    return {f.stem: f for f in [*folder.glob("*.npz"), *folder.glob("graphs/*.npz")]}


def _locate(source: str | os.PathLike[str]) -> Path:
    path = Path(source).expanduser()
    if path.is_file():
        return path
    if not isinstance(source, str) or path.suffix.lower() == ".npz" or path.name != source:
        problem = "is a folder" if path.is_dir() else "does not exist"
        raise DatasetError(f"{path} {problem}; expected an .npz file")
    if found := find_graph(source):
        return found
    if not os.environ.get(_DATA_VARIABLE):
        raise DatasetError(
            f"no graph named {source!r}: set {_DATA_VARIABLE} to the folder that holds "
            f"graphs/{source}.npz, or give the path of an .npz file"
        )
    names = ", ".join(sorted(named_graphs(), key=str.lower)) or "no .npz file"
    raise DatasetError(f"no graph named {source!r}; {_DATA_VARIABLE} holds {names}")


def _read_arrays(path: Path) -> Arrays:
    arrays, what = {}, "it"
    try:
        for key, open_array in npz_arrays(path).items():
            if key not in _KEYS:
                raise DatasetError(f"unknown key {key!r}; expected {', '.join(sorted(_KEYS))}")
            what = repr(key)
            arrays[key] = open_array().whole()
    except (InputError, MemoryError, OSError) as error:
        raise DatasetError(f"cannot read {what}: {error}") from error
    return arrays


def _parse(name: str, arrays: Arrays) -> GraphData:
    sources = _vector(arrays, "indices", "integers")
    indptr = _offsets(arrays, "indptr", len(sources), "the length of 'indices'")
    num_nodes = len(indptr) - 1
    _check_range("indices", sources, 0, num_nodes)
    edge_index = np.empty((2, len(sources)), np.int64)
    edge_index[0] = sources
    edge_index[1] = np.repeat(np.arange(num_nodes), np.diff(indptr))

    found: Arrays = {}
    for key, (kind, dtype) in _EDGE_VALUES.items():  # checked, but not used
        if key in arrays:
            values = _vector(arrays, key, kind, len(sources), "edge")
            _finite(key, values, dtype or values.dtype.newbyteorder("="))
    for key in _MASKS:
        if key in arrays:
            found[key] = _vector(arrays, key, "booleans", num_nodes, "node")
    if "y" in arrays:
        labels = _vector(arrays, "y", "integers", num_nodes, "node")
        _check_range("y", labels, -1, 2**31)
        found["y"] = labels.astype(np.int64)
    if "graph_ptr" in arrays:
        found["graph_ptr"] = _offsets(arrays, "graph_ptr", num_nodes, "the number of nodes")
        _check_members_are_disjoint(found["graph_ptr"], indptr, edge_index)
    if (features := _features(arrays, num_nodes)) is not None:
        found["x"] = features
    # Copies that PyTorch owns are writable and resizable like any other tensor.
    tensors = {key: torch.tensor(np.ascontiguousarray(value)) for key, value in found.items()}
    return GraphData(name, num_nodes, torch.tensor(edge_index), **tensors)


def _vector(
    arrays: Arrays, key: str, kind: str, length: int | None = None, per: str = ""
) -> np.ndarray:
    if key not in arrays:
        raise DatasetError(f"the key {key!r} is missing; found {sorted(arrays)}")
    array = arrays[key]
    # np.array([]) is float64, so the type of an empty array says nothing.
    if array.size == 0 and array.dtype.kind == "f":
        array = array.astype(bool if kind == "booleans" else np.int64)
    if array.dtype.kind not in _KINDS[kind]:
        raise DatasetError(f"{key!r} must hold {kind}, got {array.dtype}")
    if array.ndim != 1:
        raise DatasetError(f"{key!r} must have one dimension, got shape {array.shape}")
    if length is not None and len(array) != length:
        raise DatasetError(f"{key!r} must have {length} entries, one per {per}, got {len(array)}")
    return array


def _offsets(arrays: Arrays, key: str, total: int, meaning: str) -> np.ndarray:
    offsets = _vector(arrays, key, "integers").astype(np.int64)
    if len(offsets) == 0 or offsets[0] != 0:
        raise DatasetError(f"{key!r} must start with 0, got {offsets[:1].tolist()}")
    if len(falls := np.flatnonzero(offsets[1:] < offsets[:-1])):
        at = falls[0] + 1
        raise DatasetError(
            f"{key!r} must not decrease, but {key}[{at}] is {offsets[at]} after {offsets[at - 1]}"
        )
    if offsets[-1] != total:
        raise DatasetError(f"{key!r} must end with {total}, {meaning}, got {offsets[-1]}")
    return offsets


def _check_range(key: str, values: np.ndarray, low: int, high: int) -> None:
    if len(values) and (int(values.min()) < low or int(values.max()) >= high):
        at = values.argmin() if int(values.min()) < low else values.argmax()
        raise DatasetError(f"{key}[{at}] is {values[at]}; expected a value in [{low}, {high})")


def _finite(key: str, values: np.ndarray, dtype: np.typing.DTypeLike) -> np.ndarray:
    with np.errstate(over="ignore"):
        converted = values.astype(dtype, copy=False)
    if len(bad := np.argwhere(~np.isfinite(converted))):
        raise DatasetError(
            f"{key}{bad[0].tolist()} is {values[tuple(bad[0])]}; "
            f"expected a finite {converted.dtype}"
        )
    if values.dtype.kind in "iu" and len(bad := np.argwhere(converted != values)):
        raise DatasetError(
            f"{key}{bad[0].tolist()} is {values[tuple(bad[0])]}, which {converted.dtype} would "
            f"round; rescale {key!r}, or save it as {converted.dtype}"
        )
    return converted


def _check_members_are_disjoint(
    graph_ptr: np.ndarray, indptr: np.ndarray, edge_index: np.ndarray
) -> None:
    members = np.flatnonzero(np.diff(indptr[graph_ptr]))
    if not len(members):
        return
    starts = indptr[graph_ptr[members]]
    below = np.minimum.reduceat(edge_index[0], starts) < graph_ptr[members]
    above = np.maximum.reduceat(edge_index[0], starts) >= graph_ptr[members + 1]
    if len(crossed := members[below | above]):
        raise DatasetError(f"graph {crossed[0]} of 'graph_ptr' has an edge from another graph")


def _features(arrays: Arrays, num_nodes: int) -> np.ndarray | None:
    sparse = [key for key in _SPARSE_FEATURES if key in arrays]
    if sparse and "x" in arrays:
        raise DatasetError(f"features are given twice, as 'x' and as {sparse[0]!r}; keep one")
    if sparse:
        return _sparse_features(arrays, num_nodes)
    if "x" not in arrays:
        return None
    x = arrays["x"]
    if x.dtype.kind not in _KINDS["numbers"] or x.ndim != 2 or len(x) != num_nodes:
        raise DatasetError(
            f"'x' must be numbers of shape ({num_nodes}, width), got {x.dtype} of shape {x.shape}"
        )
    return _finite("x", x, np.float32)


def _sparse_features(arrays: Arrays, num_nodes: int) -> np.ndarray:
    rows, width = _vector(arrays, "x_shape", "integers", 2, "dimension").tolist()
    if rows != num_nodes or width < 0:
        raise DatasetError(f"'x_shape' must be ({num_nodes}, width), got ({rows}, {width})")
    columns = _vector(arrays, "x_indices", "integers")
    _check_range("x_indices", columns, 0, width)
    values = _vector(arrays, "x_data", "numbers", len(columns), "entry of 'x_indices'")
    _vector(arrays, "x_indptr", "integers", num_nodes + 1, "node and one more")
    offsets = _offsets(arrays, "x_indptr", len(columns), "the length of 'x_indices'")
    try:
        x = np.zeros(rows * width, np.float32)
    except (MemoryError, ValueError) as error:
        raise DatasetError(f"features of shape ({rows}, {width}) do not fit in memory") from error
    cells = np.repeat(np.arange(rows) * width, np.diff(offsets)) + columns.astype(np.int64)
    np.add.at(x, cells, _finite("x_data", values, np.float32))
    return x.reshape(rows, width)
