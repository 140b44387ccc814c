"""Decides whether an input's ids are consecutive integers, and from which they count."""

from __future__ import annotations

from collections.abc import Iterable

import numpy as np

from adaptive_gnn.storage.conversion.intake import SeenIds, SeenRows
from adaptive_gnn.storage.conversion.workspace import Workspace
from adaptive_gnn.storage.readers.sources import Edges, InputError, tell

# Ids in an array are positions up to here, however few of them are used.
_ALWAYS_PLAIN = 1 << 20
_BY_NAME = "give it a column of node names, which the option features.key or labels.key picks"


def plain_range(
    space: Workspace, edges: Edges, ends: SeenIds, tables: dict[str, SeenRows], stated: int | None
) -> range | None:
    """The nodes, if they are consecutive integers."""
    positional = next((table for table in tables.values() if not table.source.keyed), None)
    keyed = [table for table in tables.values() if table.source.keyed]
    if ends.has_text:
        if edges.first_id is not None:
            raise InputError(f"the nodes of {edges.name} have names, and so no first_id")
        if positional:
            raise InputError(
                f"the nodes of {edges.name} have names, and {positional.source.name} does not "
                f"say whose each row is; {_BY_NAME}"
            )
        return None
    low, high, first = ends.low[0], int(ends.high[0]), edges.first_id or 0
    keyed = [table for table in keyed if not _leaves_nodes_out(space, table, ends, stated)]

    if stated is not None and (positional or not keyed or edges.first_id is not None):
        first = _first_id(edges, ends, stated, positional)
        return _holding(range(first, first + stated), edges, ends, f"there are {stated:,} nodes")
    if positional:
        count, source = positional.count, positional.source
        first = _first_id(edges, ends, count, positional)
        why = f"{source.name} has {count:,} rows; if the ids are not row numbers, {_BY_NAME}"
        nodes = _holding(range(first, first + count), edges, ends, why)
        if high < nodes.stop - 1:
            fault = f"{source.name} has {count:,} rows, but the last node with an edge is {high:,}"
            if not source.is_array:
                if source.place == "line" and high == nodes.stop - 2:
                    role = next(role for role, table in tables.items() if table is positional)
                    fault += f"; if the first row is a header, set the option {role}.header=yes"
                raise InputError(f"{fault}; if the rest have no edges, set num_nodes")
            tell(f"{fault}; the rest are stored as nodes without edges")
        return nodes
    if edges.first_id is not None:
        _holding(range(first, high + 1), edges, ends, f"its ids count from {first}")
    if edges.is_array and low < 0:
        _holding(range(high + 1), edges, ends, "ids in an array are never negative")
    if keyed:
        keys, count = keyed[0].keys, keyed[0].count
        if edges.first_id is not None:
            return range(first, max(high + 1, first + count))
        whole = not keys.has_text and min(low, keys.low[0]) == 0
        return range(count) if whole and max(high, keys.high[0]) == count - 1 else None
    if edges.first_id is not None or not ends.count:
        return range(first, high + 1)
    if edges.is_array:
        return range(high + 1) if high < max(_ALWAYS_PLAIN, 2 * ends.count) else None
    # Ids that are dense enough to stay would need this memory as nodes, many times over.
    if low != 0 or high >= min(2 * ends.count, space.sort_bytes):
        return None
    if 2 * (used := int(used_ids(ends.pieces, high + 1).sum())) <= high:
        return None
    if used <= high:
        tell(
            f"{edges.name}: {high + 1 - used:,} of the ids up to {high:,} have no edge, "
            "and stay nodes"
        )
    return range(high + 1)


def _leaves_nodes_out(space: Workspace, table: SeenRows, ends: SeenIds, stated: int | None) -> bool:
    """Whether it labels only some of nodes that may be consecutive. It then has no say in them."""
    low, high = ends.low[0], int(ends.high[0])
    if not table.source.may_lack or table.keys.has_text or low < 0:
        return False
    if stated is not None:
        return high <= stated and table.count < stated
    if high >= min(max(_ALWAYS_PLAIN, 2 * ends.count), space.sort_bytes):
        return False
    left_out = used_ids(ends.pieces, high + 1)
    for ids in table.keys.pieces:
        left_out[ids[(ids >= 0) & (ids <= high)]] = False
    return bool(left_out.any())


def _first_id(edges: Edges, ends: SeenIds, count: int, positional: SeenRows | None) -> int:
    """Whether the ids of ``count`` nodes begin at 0 or at 1."""
    if edges.first_id is not None:
        return edges.first_id
    low, high = ends.low[0], ends.high[0]
    if not ends.count or low < 1 or high > count:
        return 0
    if high == count:
        if not edges.is_array and used_ids(ends.pieces, count + 1).sum() == count:
            return 1
        raise InputError(
            f"{edges.name} has the id {count}, but there are {count:,} nodes; "
            "if its ids count from 1, set the option edges.first_id=1"
        )
    if positional and not edges.is_array:
        raise InputError(
            f"{edges.name} has no id 0, so the first row of {positional.source.name} could be for "
            "node 0 or node 1; set the option edges.first_id=0 or edges.first_id=1"
        )
    return 0


def _holding(nodes: range, edges: Edges, ends: SeenIds, why: str) -> range:
    for id, position in (ends.low, ends.high) if ends.count else ():
        if not nodes.start <= id < nodes.stop:
            raise InputError(f"edge {position // 2:,} of {edges.name} has the id {id}, but {why}")
    return nodes


def used_ids(pieces: Iterable[np.ndarray], stop: int) -> np.ndarray:
    seen = np.zeros(stop, bool)
    for ids in pieces:
        seen[ids] = True
    return seen
