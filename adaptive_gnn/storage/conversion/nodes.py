"""Decides what the nodes are, and checks that every table has one row for each."""

from __future__ import annotations

from collections.abc import Iterable, Iterator
from dataclasses import dataclass

import numpy as np

from adaptive_gnn.storage.conversion.id_ranges import plain_range, used_ids
from adaptive_gnn.storage.conversion.intake import SeenIds, SeenRows, Stream, discard
from adaptive_gnn.storage.conversion.naming import number_names
from adaptive_gnn.storage.conversion.workspace import Workspace, spans
from adaptive_gnn.storage.readers.sources import Edges, Ids, InputError, shown, tell


@dataclass
class Nodes:
    """The user's ids run from 0 to ``count``. These streams are in those ids."""

    count: int
    ends: Iterable[np.ndarray]
    keys: dict[str, Iterable[np.ndarray]]  # of the tables that name the node of each row
    names: Iterable[Ids] | None = None

    def each_name(self) -> Iterator[np.ndarray | list[str]]:
        return map(_listed, self.names or ())

    def name_of(self, node: int) -> str:
        for names in self.each_name():
            if node < len(names):
                return shown(str(names[node]))
            node -= len(names)
        return str(node)


def _listed(ids: Ids) -> np.ndarray | list[str]:
    return ids.decode().split("\0") if isinstance(ids, bytes) else ids


def find_nodes(
    space: Workspace, edges: Edges, ends: SeenIds, tables: dict[str, SeenRows], stated: int | None
) -> Nodes:
    keyed = {role: table for role, table in tables.items() if table.source.keyed}
    _check_headers(edges, ends, tables, stated)
    plain = plain_range(space, edges, ends, tables, stated)
    if plain is not None:
        space.require(len(plain))
        nodes = _from_range(plain, ends, keyed)
    else:
        streams = [ends, *(table.keys for table in keyed.values())]
        as_text = any(stream.has_text for stream in streams)
        count, names, (numbered, *keys) = number_names(space, [s.pieces for s in streams], as_text)
        discard(ends.pieces)
        nodes = Nodes(count, numbered, dict(zip(keyed, keys, strict=True)), names)
    if edges.check_kinds is not None:
        edges.check_kinds(nodes.ends, nodes.count)
    for role, table in keyed.items():
        _check_keyed_header(nodes, role, table, stated)
    if stated not in (None, nodes.count):
        raise InputError(f"num_nodes is {stated:,}, but {nodes.count:,} nodes are named")
    for role, table in tables.items():
        if role in keyed:
            _check_keys(nodes, role, table)
        elif table.count != nodes.count:
            raise InputError(
                f"{table.source.name} has {table.count:,} rows, but there are {nodes.count:,} nodes"
            )
    _check_orders(nodes, tables)
    if keyed and stated is None:
        _check_unconnected(nodes, edges, *next(iter(keyed.items())))
    if nodes.names is not None:
        tell(
            f"{edges.name}: the nodes are numbered from 0 to {nodes.count - 1:,}; "
            "store.names gives the input's own name for each number"
        )
    return nodes


def _check_headers(
    edges: Edges, ends: SeenIds, tables: dict[str, SeenRows], stated: int | None
) -> None:
    """Refuses a doubtful first row that is one too many, which would shift all others by a node."""
    counts = [table.count for table in tables.values() if not table.source.header_doubt]
    if stated is not None or counts:
        expected = counts[0] if stated is None else stated
    elif ends.count and not ends.has_text:
        first = int(ends.low[0] > 0) if edges.first_id is None else edges.first_id
        expected = int(ends.high[0]) + 1 - first
    else:
        return
    for table in tables.values():
        source, is_known = table.source, stated is not None or counts
        if source.header_doubt and table.count > expected and (is_known or not source.keyed):
            raise InputError(
                f"{source.name} has {table.count:,} rows for {expected:,} nodes; "
                f"{source.header_doubt}"
            )


def _check_keyed_header(nodes: Nodes, role: str, table: SeenRows, stated: int | None) -> None:
    """Refuses a doubtful first row whose node has another row, or no edge."""
    if not table.source.header_doubt:
        return
    node = next(iter(nodes.keys[role]))[0]
    is_repeated = sum(np.count_nonzero(ids == node) for ids in nodes.keys[role]) > 1
    if is_repeated or (stated is None and not any(node in ids for ids in nodes.ends)):
        raise InputError(f"{table.source.name}: {table.source.header_doubt}")


def _from_range(nodes: range, ends: SeenIds, keyed: dict[str, SeenRows]) -> Nodes:
    def shifted(seen: SeenIds) -> Iterable[np.ndarray]:
        stream = Stream(lambda: (ids - nodes.start for ids in seen.pieces))
        return stream if nodes.start else seen.pieces

    for table in keyed.values():
        for keys, places in zip(table.keys.pieces, table.places, strict=True):
            if isinstance(keys, bytes):
                known = np.array([_spells_one_of(name, nodes) for name in _listed(keys)])
            else:
                known = (keys >= nodes.start) & (keys < nodes.stop)
            if not known.all() or isinstance(keys, bytes):
                index = int(known.argmin())
                raise InputError(
                    f"{table.source.name}, {table.source.place} {places[index]}: there is no node "
                    f"{shown(str(_listed(keys)[index]))}; the nodes are the integers from "
                    f"{nodes.start} to {nodes.stop - 1}"
                )
    names = Stream(lambda: (np.arange(s.start, s.stop) + nodes.start for s in spans(len(nodes))))
    keys_of = {role: shifted(table.keys) for role, table in keyed.items()}
    return Nodes(len(nodes), shifted(ends), keys_of, names if nodes.start else None)


def _spells_one_of(name: str, nodes: range) -> bool:
    return name.isdecimal() and len(name) < 20 and str(int(name)) == name and int(name) in nodes


def _check_keys(nodes: Nodes, role: str, table: SeenRows) -> None:
    source, seen = table.source, np.zeros(nodes.count, bool)
    for ids, places in zip(nodes.keys[role], table.places, strict=True):
        again = np.ones(len(ids), bool)
        again[np.unique(ids, return_index=True)[1]] = False
        if (again := again | seen[ids]).any():
            index = int(again.argmax())
            raise InputError(
                f"{source.name}, {source.place} {places[index]}: a second row for the node "
                f"{nodes.name_of(int(ids[index]))}; if that column is not the node, "
                f"set the option {role}.key=COLUMN or {role}.key=none"
            )
        seen[ids] = True
    if source.may_lack and not seen.all():
        _check_partial(nodes, role, table)
    elif not seen.all():
        raise InputError(
            f"{source.name} has no row for {nodes.count - table.count:,} of the {nodes.count:,} "
            f"nodes, such as {nodes.name_of(int(seen.argmin()))}"
        )


def _check_partial(nodes: Nodes, role: str, table: SeenRows) -> None:
    source, title = table.source, table.source.key_title
    if source.doubt_if_partial:
        raise InputError(f"{source.name}: {source.doubt_if_partial}")
    if title and any(isinstance(names, list) and title in names for names in nodes.each_name()):
        raise InputError(
            f"{source.name}: its first row could be a header, or that of the node {shown(title)}; "
            f"set the option {role}.header=yes or {role}.header=no"
        )


def _check_orders(nodes: Nodes, tables: dict[str, SeenRows]) -> None:
    """Refuses rows without a key that could follow the ids, or the table that has one."""
    for role, table in tables.items():
        if table.source.keyed or table.source.order_is_stated:
            continue
        for other, keys in nodes.keys.items():
            if tables[other].count == nodes.count and not _ascend(keys):
                raise InputError(
                    f"the rows of {table.source.name} could be in the order of the ids or in that "
                    f"of {tables[other].source.name}; give it a column of node names too, or for "
                    f"the order of the ids set the option {role}.key=none"
                )


def _ascend(pieces: Iterable[np.ndarray]) -> bool:
    done = 0
    for ids in pieces:
        if (ids != np.arange(done, done + len(ids))).any():
            return False
        done += len(ids)
    return True


def _check_unconnected(nodes: Nodes, edges: Edges, role: str, table: SeenRows) -> None:
    """A row for a name that no edge has may be a node, or a misspelling, or a row of totals."""
    connected = used_ids(nodes.ends, nodes.count) | ~used_ids(nodes.keys[role], nodes.count)
    if connected.all():
        return
    fault = (
        f"{table.source.name} has rows for nodes that are not in {edges.name}: "
        f"{nodes.count - connected.sum():,}, such as {nodes.name_of(int(connected.argmin()))}"
    )
    if nodes.names is not None:
        raise InputError(
            f"{fault}; if they are nodes without edges, set num_nodes to {nodes.count}"
        )
    tell(f"{fault}; they are stored as nodes without edges")
