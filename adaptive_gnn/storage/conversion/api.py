"""``convert``: the steps from the inputs to a published store."""

from __future__ import annotations

import math
import os
from collections.abc import Iterable, Mapping

import numpy as np

from adaptive_gnn import checks
from adaptive_gnn.storage.conversion import intake, layout, unlabelled, writing
from adaptive_gnn.storage.conversion.implied_edges import only, remaining, with_reverses
from adaptive_gnn.storage.conversion.nodes import find_nodes
from adaptive_gnn.storage.conversion.workspace import Workspace
from adaptive_gnn.storage.format.writer import StoreWriter
from adaptive_gnn.storage.readers.opening import is_path, open_inputs
from adaptive_gnn.storage.readers.sources import Edges, InputError, Rows
from adaptive_gnn.storage.sizes import parse_size
from adaptive_gnn.storage.store import Store


def convert(
    path: str | os.PathLike[str],
    graph: object,
    features: object = None,
    labels: object = None,
    *,
    num_nodes: int | None = None,
    undirected: bool = False,
    memory_budget: int | str = "4GiB",
    block_size: int | str = "1MiB",
    reorder: bool = True,
    overwrite: bool = False,
    progress: bool = True,
    options: Mapping[str, object] | None = None,
) -> Store:
    """Writes a store at ``path``, and returns it opened.

    ``graph`` is a ``Graph``, a PyG ``Data``, a DGL graph, an array ``[2, edges]`` or
    ``[edges, 2]``, a tuple ``(src, dst)``, a SciPy matrix, or the path of an edge list, a
    ``.npy``, ``.npz`` or Parquet file, a folder of parts, or an OGB folder. ``features`` and
    ``labels`` are arrays with a row for each node, or such files. They default to the graph's own.

    ``num_nodes`` counts nodes without edges too. ``undirected`` adds the reverse of each edge
    that has none. ``memory_budget`` bounds the resident memory that the conversion adds.
    ``reorder`` places nodes for locality inside the store; the user's ids are the same either
    way. ``options`` settles how files are read, as in ``{"edges.header": False}``.

    A fault in an input is a ValueError that says where. What is left out is named in a warning.
    """
    if not is_path(path):
        raise TypeError(f"path must name the store's folder, got {type(path).__name__}")
    if not isinstance(options, Mapping | None):
        raise TypeError(
            f"options must be a dict such as {{'edges.header': False}}, got {options!r}"
        )
    budget = parse_size(memory_budget, "memory_budget")
    stated = None if num_nodes is None else checks.size(num_nodes, "num_nodes")
    with (
        StoreWriter(path, overwrite=overwrite, block_size=block_size) as writer,
        Workspace(budget, writer.scratch, progress) as space,
    ):
        given = {"features": features, "labels": labels}
        edges, sources = open_inputs(graph, given, options or {}, undirected, writer.scratch)
        stated = _plan(space, edges, sources.values(), stated)
        seen = intake.take_edges(space, edges)
        tables = {role: intake.take_rows(space, rows, role) for role, rows in sources.items()}
        nodes = find_nodes(space, edges, seen, tables, stated)
        ends, has_edges = nodes.ends, seen.count > 0
        if edges.changes is not None:
            ends = remaining(space, ends, edges.changes(), edges.implied == "links")
            has_edges = len(ends) > 0
        if edges.are_edges is not None:
            ends = only(space, ends, edges.are_edges())
            has_edges = len(ends) > 0
        ends = with_reverses(space, ends, edges.implied, undirected)
        if reorder and has_edges:
            order = layout.choose_order(space, ends, nodes.count)
        else:
            order = np.arange(nodes.count, dtype=np.int32)
        stored_ids = writing.write_structure(space, writer, ends, order)
        intake.discard(seen.pieces)
        for role, table in tables.items():
            table, keys = unlabelled.completed(table, nodes.keys.get(role), nodes.count)
            writing.write_rows(space, writer, role, table, keys, stored_ids, not reorder)
        for names in nodes.each_name():
            writer.add_names(names)
        classes = sources["labels"].classes if "labels" in sources else None
        writer.publish({"reorder": bool(reorder), "undirected": bool(undirected)}, classes)
    return Store(path)


def _plan(space: Workspace, edges: Edges, tables: Iterable[Rows], stated: int | None) -> int | None:
    """Refuses what can be refused before reading, and returns the number of nodes if stated."""
    if edges.num_nodes is not None:
        if stated not in (None, edges.num_nodes):
            raise InputError(
                f"num_nodes is {stated:,}, but {edges.name} has {edges.num_nodes:,} nodes"
            )
        stated = edges.num_nodes
    expected, reader_bytes, row_bytes = stated, edges.reader_bytes, 0
    for rows in tables:
        if not rows.keyed and rows.count is not None and expected not in (None, rows.count):
            raise InputError(
                f"{rows.name} has {rows.count:,} rows, but there are {expected:,} nodes"
            )
        if expected is None:
            expected = rows.count
        reader_bytes = max(reader_bytes, rows.reader_bytes)
        row_bytes = max(row_bytes, math.prod(rows.shape) * rows.dtype.itemsize)
    space.reserve(reader_bytes, row_bytes)
    space.require(expected)
    return stated
