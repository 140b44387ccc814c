"""Picks the reader for whatever the user passed."""

from __future__ import annotations

import os
import re
import stat
from collections.abc import Collection, Mapping
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any

from adaptive_gnn.graph import Graph, frameworks
from adaptive_gnn.storage.readers import arrays, casting, folders, npy, ogb
from adaptive_gnn.storage.readers.options import Options, parse_options
from adaptive_gnn.storage.readers.sources import (
    Dataset,
    Edges,
    InputError,
    Parts,
    Rows,
    tell_left_out,
)

_KINDS = {
    rb"\x93NUMPY": "npy",
    rb"PAR1\x15": "parquet",
    rb"PK\x03\x04": "sparse",
    rb"\x80[\x02-\x05]": "a pickle, and those are never loaded; save its content as .npy",
    rb"\x28\xb5\x2f\xfd": "compressed with Zstandard; unpack it, or use gzip, bzip2 or xz",
    rb"\xd0\xcf\x11\xe0": "an Excel workbook; save it as CSV",
}
_ARRAYS = "array", "npy", "sparse"


def is_path(value: object) -> bool:
    return isinstance(value, str | os.PathLike)


def _kind(path: Path) -> str:
    """A file's format, by its content, since the endings of published files mean little."""
    if path.is_dir():
        if any(part.suffix.lower() == ".parquet" for part in path.iterdir()):
            return "parquet"
        folders.check_series(path)
        kinds = set(map(_kind, folders.files_in(path)))
        if len(kinds) > 1 or kinds == {"sparse"}:
            raise InputError(f"the parts in {path} must be all text, all .npy or all .parquet")
        return kinds.pop()
    if not stat.S_ISREG(path.stat().st_mode):
        raise InputError(f"{path} is a pipe or a device, and inputs are read more than once")
    with path.open("rb") as file:
        start = file.read(8)
    kind = next((kind for magic, kind in _KINDS.items() if re.match(magic, start)), None)
    if kind not in (None, "npy", "parquet", "sparse"):
        raise InputError(f"{path} is {kind}")
    return kind or {".npy": "npy", ".parquet": "parquet"}.get(path.suffix.lower(), "text")


def _kind_of(value: Any) -> str:
    if is_path(value):
        return _kind(Path(value))
    return "sparse" if hasattr(value, "tocsr") else "array"


def _array(value: Any, name: str) -> arrays.HeldArray | npy.SavedArray:
    return npy.npy_array(Path(value)) if is_path(value) else arrays.HeldArray(value, name)


def _shards(value: Any) -> list[npy.SavedArray]:
    """A folder's arrays, or none for any other input."""
    is_folder = is_path(value) and Path(value).is_dir()
    return [npy.npy_array(part) for part in folders.files_in(Path(value))] if is_folder else []


def _array_rows(value: Any, kind: str, name: str) -> Rows:
    if kind == "sparse":
        from adaptive_gnn.storage.readers import sparse

        return sparse.matrix_rows(value, name)
    parts = _shards(value)
    return arrays.array_rows(arrays.Shards(str(value), parts) if parts else _array(value, name))


def _array_edges(graph: Any, kind: str) -> Edges:
    if kind == "sparse":
        from adaptive_gnn.storage.readers import sparse

        return sparse.matrix_edges(graph, "graph")
    if parts := _shards(graph):
        return arrays.sharded_edges(str(graph), parts)
    return arrays.array_edges(_array(graph, "graph"))


def _open_rows(value: Any, options: Options, other: Options | None = None) -> Rows:
    kind = _kind_of(value)
    if kind in _ARRAYS:
        options.allow_only("an array", "dtype", *["key"] * options.by_position)
        return replace(_array_rows(value, kind, options.role), order_is_stated=options.by_position)
    from adaptive_gnn.storage.readers import node_tables, parquet, text_parts

    reader = parquet.ParquetTable if kind == "parquet" else text_parts.text_table
    options = options.sharing_a_file_with(other) if other else options
    rows = node_tables.table_rows(reader(Path(value), options), other)
    return replace(rows, order_is_stated=options.by_position)


def _open_edges(graph: Any, options: Options, undirected: bool) -> Edges:
    if isinstance(graph, tuple) and len(graph) == 2:
        options.allow_only("an array")
        return arrays.paired_edges(_array(graph[0], "src"), _array(graph[1], "dst"))
    kind = _kind_of(graph)
    if kind in _ARRAYS:
        options.allow_only("an array")
        return _array_edges(graph, kind)
    from adaptive_gnn.storage.readers import edge_lists, edge_tables, parquet

    if kind == "parquet":
        return edge_tables.table_edges(parquet.ParquetTable(Path(graph), options))
    return edge_lists.text_edges(Path(graph), options, undirected)


def _take_apart(graph: object) -> Parts | None:
    if isinstance(graph, Graph):
        if graph.num_src != graph.num_dst:
            raise InputError(f"a store has one set of nodes, got the bipartite {graph}")
        return Parts(graph.ids("u").values, graph.ids("v").values, graph.num_dst, {}, [])
    if hasattr(graph, "shape") and hasattr(graph, "stride"):  # such as PyG's EdgeIndex
        return None
    if framework := frameworks.framework_of(graph):
        return frameworks.integration(framework, "conversion").take_apart(graph)
    return None


def _open_dataset(graph: Any, options: Options, undirected: bool, scratch: Path) -> Dataset:
    if is_path(graph) and (raw := ogb.raw_folder(Path(graph))):
        options.allow_only("an OGB folder")
        return ogb.ogb_dataset(raw, scratch, undirected)
    parts = _take_apart(graph)
    if parts is None:
        edges = _open_edges(graph, replace(options, first_id=None), undirected)
        if edges.first_id is None:
            edges.first_id = options.first_id
        elif options.first_id not in (None, edges.first_id):
            raise InputError(f"the format of {edges.name} counts its ids from {edges.first_id}")
        return Dataset(edges)
    edges = _open_edges((parts.src, parts.dst), options, undirected)
    values = {role: partial(_open_rows, rows, Options(role)) for role, rows in parts.values.items()}
    return Dataset(replace(edges, num_nodes=parts.num_nodes, first_id=0), values, parts.others)


def _is_same_file(first: Any, second: Any) -> bool:
    return is_path(first) and is_path(second) and Path(first).samefile(second)


def _tell_unused(tables: Collection[Rows]) -> None:
    """Names the columns that neither the features nor the labels take from a file."""
    for path, name in {os.path.realpath(table.name): table.name for table in tables}.items():
        first, *others = (table.unused for table in tables if os.path.realpath(table.name) == path)
        tell_left_out(name, (first[c] for c in first if all(c in other for other in others)))


def open_inputs(
    graph: object,
    given: Mapping[str, object],
    options: Mapping[str, object],
    undirected: bool,
    scratch: Path,
) -> tuple[Edges, dict[str, Rows]]:
    """The edges, and the rows of each role: those ``given``, or else the graph's own."""
    parsed = parse_options(options)
    dataset = _open_dataset(graph, parsed["edges"], undirected, scratch)
    tables = {}
    for role, value in given.items():
        if value is not None:
            twins = (parsed[r] for r, v in given.items() if r != role and _is_same_file(v, value))
            tables[role] = _open_rows(value, parsed[role], next(twins, None))
            continue
        own = ["dtype"] if role in dataset.values else []
        parsed[role].allow_only(f"this conversion, which was given no {role}", *own)
        if role in dataset.values:
            tables[role] = replace(dataset.values[role](), order_is_stated=True)
    _tell_unused(tables.values())
    tell_left_out(str(graph) if is_path(graph) else "graph", dataset.others)
    return dataset.edges, {role: casting.cast(rows, parsed[role]) for role, rows in tables.items()}
