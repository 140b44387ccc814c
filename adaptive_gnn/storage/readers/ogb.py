"""A dataset of the Open Graph Benchmark, from its ``raw`` folder: csv.gz files, or data.npz."""

from __future__ import annotations

import os
import re
from dataclasses import replace
from functools import partial
from pathlib import Path

import numpy as np

from adaptive_gnn.storage.readers.arrays import array_edges, array_rows
from adaptive_gnn.storage.readers.npy import SavedArray, npz_arrays
from adaptive_gnn.storage.readers.options import Options
from adaptive_gnn.storage.readers.sources import Dataset, Edges, InputError, Piece, Rows, tell

# The datasets in text, by their names and those of their downloads. OGB's own loader adds the
# reverse of every edge of the first ones, and their folders do not say so.
_FOLDER = r"(ogb[nl]_)?({})(_v\d+)?(_pyg|_dgl)?"
_BOTH_WAYS = re.compile(_FOLDER.format("products|proteins|ppa|ppassoc|collab|ddi"))
_ONE_WAY = re.compile(_FOLDER.format("arxiv|citation2?|wikikg2?"))
# Their numbers of nodes, which a renamed folder keeps: products, proteins, ppa, collab and ddi.
_BOTH_WAYS_NODES = (2_449_029, 132_534, 576_289, 235_868, 4_267)
_HETEROGENEOUS = ("triplet-type-list.csv.gz", "edge_index_dict.npz")


def raw_folder(path: Path) -> Path | None:
    for folder in (path / "raw", path):
        if any((folder / name).is_file() for name in ("edge.csv.gz", "data.npz", *_HETEROGENEOUS)):
            return folder
    return None


def ogb_dataset(raw: Path, scratch: Path, undirected: bool) -> Dataset:
    if any((raw / name).exists() for name in _HETEROGENEOUS):
        raise InputError(f"{raw} has several types of node or edge, and a store has one")
    dataset = _binary(raw, scratch) if (raw / "data.npz").exists() else _text(raw, undirected)
    dataset.others += ["the split"] * (raw.parent / "split").is_dir()
    return dataset


def _count(rows: Rows, raw: Path) -> int:
    first = next(rows.pieces(), Piece(np.empty(0))).values
    if first.size != 1 or first.dtype.kind not in "iu" or first.item() < 0:
        raise InputError(f"{raw} must hold one graph, with one count of nodes and one of edges")
    return int(first.item())


def _binary(raw: Path, scratch: Path) -> Dataset:
    data, labels = raw / "data.npz", raw / "node-label.npz"

    def array(key: str, path: Path = data) -> SavedArray:
        if key not in (arrays := npz_arrays(path, scratch)):
            raise InputError(f"{path} holds no array called {key}")
        return arrays[key]()

    keys, lists = set(npz_arrays(data)), ("num_nodes_list", "num_edges_list")
    num_nodes, count = (_count(array_rows(array(key)), raw) for key in lists)
    edges = array_edges(array("edge_index"), is_edge_index=True)
    if edges.count != count:
        raise InputError(f"{data} is declared to hold {count:,} edges, but holds {edges.count:,}")
    values = {"features": lambda: array_rows(array("node_feat"))} if "node_feat" in keys else {}
    if labels.exists():
        values["labels"] = lambda: array_rows(array("node_label", labels))
    others = {*keys, *os.listdir(raw)} - {"edge_index", "node_feat", *lists, data.name, labels.name}
    edges = replace(edges, num_nodes=num_nodes, first_id=0, is_array=False)
    return Dataset(edges, values, sorted(others))


def _text(raw: Path, undirected: bool) -> Dataset:
    from adaptive_gnn.storage.readers import edge_lists, node_tables, text

    def rows(name: str) -> Rows:
        options = Options("features", delimiter=",", header=False, key="none")
        return node_tables.table_rows(text.TextTable(raw / name, options, whole_numbers_stay=True))

    lists = "num-node-list.csv.gz", "num-edge-list.csv.gz"
    num_nodes, count = (_count(rows(name), raw) for name in lists)
    edges = edge_lists.numbered_edges(
        raw / "edge.csv.gz", Options("edges"), 0, 0, num_nodes, count, delimiter=","
    )
    files = {"features": "node-feat.csv.gz", "labels": "node-label.csv.gz"}
    values = {role: partial(rows, name) for role, name in files.items() if (raw / name).exists()}
    others = set(os.listdir(raw)) - {"edge.csv.gz", *lists, *files.values()}
    return Dataset(_directed_as_in_ogb(edges, raw, undirected), values, sorted(others))


def _directed_as_in_ogb(edges: Edges, raw: Path, undirected: bool) -> Edges:
    # Through a link, either its name or its target's may tell.
    folders = Path(os.path.abspath(raw)).parent, raw.resolve().parent
    names = [folder.name.lower().replace("-", "_") for folder in folders]
    if any(map(_ONE_WAY.fullmatch, names)):
        return edges
    is_published = edges.num_nodes in _BOTH_WAYS_NODES and any(folders[1].glob("RELEASE_v*.txt"))
    if is_published or any(map(_BOTH_WAYS.fullmatch, names)):
        return replace(edges, implied="all")
    if not undirected:
        tell(
            f"{raw} does not say whether its graph is undirected, so each edge is stored as "
            "listed; ask for undirected to add the reverse ones"
        )
    return edges
