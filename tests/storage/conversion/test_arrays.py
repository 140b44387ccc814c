"""Conversion from graphs, arrays, .npy files and memmaps."""

import numpy as np
import pytest
import torch

import adaptive_gnn as ag
from tests.support.stores import skewed_edges

NODES = 300
EDGES = torch.stack(skewed_edges(NODES, 1500)).numpy()
X = np.arange(NODES * 6, dtype=np.float32).reshape(NODES, 2, 3)


@pytest.mark.parametrize("reorder", [False, True])
def test_a_graph_comes_back_with_its_edge_ids_and_rows(convert, small_pieces, device, reorder):
    graph = ag.Graph.from_edges(*torch.tensor(EDGES, device=device), NODES)
    x, y = torch.tensor(X, device=device).bfloat16().requires_grad_(), torch.arange(NODES) % 3 == 0
    got = convert(graph, x, y, reorder=reorder)
    assert np.array_equal(got.edges, EDGES)
    assert got.x.dtype == torch.bfloat16 and torch.equal(got.x, x.cpu())
    assert got.y.dtype == torch.bool and torch.equal(got.y, y)
    assert got.names == list(range(NODES)) and not got.notes


@pytest.mark.parametrize(
    "dtype", [torch.float8_e4m3fn, torch.float8_e5m2, torch.complex128, torch.uint64], ids=str
)
def test_the_rarer_dtypes_of_the_format(convert, dtype):
    x = torch.tensor([[0.0, 1, 2], [3, 0, 5]]).to(dtype).T
    x = (x * 1j).conj() if dtype.is_complex else x
    got = convert(np.array([[0, 2, 2], [1, 1, 0]]), x, reorder=True).x
    assert got.dtype == dtype and got.tolist() == x.tolist()


LAYOUTS = {
    "plain": lambda array: array,
    "by column": np.asfortranarray,
    "big-endian": lambda array: array.astype(array.dtype.newbyteorder(">")),
}


@pytest.mark.parametrize("mode", [None, "r"])
@pytest.mark.parametrize("layout", LAYOUTS)
def test_files_and_memmaps_in_any_layout(convert, small_pieces, tmp_path, layout, mode):
    def saved(name, array):
        np.save(tmp_path / name, LAYOUTS[layout](array))
        return np.load(tmp_path / name, mmap_mode=mode) if mode else tmp_path / name

    for edges in (saved("a.npy", EDGES), saved("b.npy", EDGES.T.astype(np.uint16, order="C"))):
        got = convert(edges, saved("x.npy", X))
        assert np.array_equal(got.edges, EDGES) and np.array_equal(got.x, X)
        assert "without edges" in got.notes


@pytest.mark.parametrize("mode", ["c", "r+"])
def test_unsaved_changes_to_a_memmap_are_converted_and_kept(convert, small_pieces, tmp_path, mode):
    np.save(tmp_path / "x.npy", X)
    x = np.load(tmp_path / "x.npy", mmap_mode=mode)
    x += 1
    got = convert(tuple(EDGES), torch.from_numpy(x)[:, 1])
    assert np.array_equal(got.x, X[:, 1] + 1) and np.array_equal(x, X + 1)


@pytest.mark.parametrize(
    "rename",
    [
        lambda ids: ids * 10**12,
        lambda ids: ids.astype(np.uint64) * np.uint64(2**64 // NODES),
        lambda ids: np.char.add("é", ids.astype(str)),
    ],
    ids=["sparse", "past int64", "strings"],
)
def test_other_ids_map_back(convert, small_pieces, rename):
    got = convert(rename(EDGES))
    assert np.array_equal(np.array(got.named, object).astype(str).T, rename(EDGES).astype(str))
    assert len(got.names) == len(np.unique(EDGES)) and "store.names" in got.notes


def test_undirected_adds_only_the_missing_reverses(convert, small_pieces):
    listed = list(map(tuple, EDGES.T.tolist()))
    known = set(listed)
    added = [(v, u) for u, v in listed if (v, u) not in known]
    assert 0 < len(added) < len(listed)
    assert convert(EDGES, undirected=True).named == listed + added


@pytest.mark.parametrize("nodes", [0, 4])
def test_no_edges(convert, nodes):
    got = convert(
        torch.empty(2, 0, dtype=torch.long), torch.ones(nodes, 0), reorder=True, undirected=True
    )
    assert got.edges.shape == (2, 0) and got.x.shape == (nodes, 0)


@pytest.mark.parametrize(
    ("inputs", "options", "message"),
    [
        ((EDGES, X[:100]), {}, "has the id 29., but features has 100 rows"),
        ((EDGES, X, np.ones(7)), {}, "labels has 7 rows, but there are 300 nodes"),
        ((EDGES,), {"num_nodes": 5}, "but there are 5 nodes"),
        ((EDGES - 1,), {}, "has the id -1"),
        ((EDGES * 10**12, X), {}, "column of node names"),
        ((EDGES.astype(str), X), {}, "does not say whose each row is"),
        ((EDGES.astype(float),), {}, "integer ids or strings, got float64"),
        ((np.ones((3, 5), int),), {}, r"got \[3, 5\]"),
        (((EDGES[0], EDGES[1, 1:]),), {}, "equally long"),
        ((EDGES, torch.empty(NODES, dtype=torch.float8_e5m2fnuz)), {}, "one of the dtypes"),
        ((torch.empty(2, 3, dtype=torch.float8_e5m2),), {}, "or strings, got torch.float8_e5m2"),
        ((EDGES, X.astype(str)), {}, "must hold numbers"),
        ((ag.Graph.from_edges(*torch.tensor(EDGES), 300, 400),), {}, "bipartite"),
        ((EDGES,), {"options": {"edges.first_id": 1}}, "has the id 0, but its ids count from 1"),
        ((EDGES.astype(str),), {"options": {"edges.first_id": 1}}, "have names"),
        ((EDGES,), {"num_nodes": 2**31}, "up to 2,147,483,647 nodes"),
        ((EDGES,), {"options": {"edges.header": True}}, "does not apply to an array"),
        ((EDGES,), {"options": {"edges.heading": True}}, "no option"),
    ],
)
def test_faults(convert, inputs, options, message):
    with pytest.raises(ValueError, match=message):
        convert(*inputs, **options)


class Bomb:
    def __reduce__(self):
        return pytest.fail, ("a pickle was loaded",)


def test_pickles_and_damaged_files_are_refused(convert, write, tmp_path):
    np.save(tmp_path / "objects.npy", np.array([Bomb()]))
    torch.save(Bomb(), tmp_path / "graph.pt")
    np.save(tmp_path / "whole.npy", EDGES)
    whole = (tmp_path / "whole.npy").read_bytes()
    for path, message in [
        (tmp_path / "objects.npy", "pickled objects"),
        (tmp_path / "graph.pt", "zip archive"),
        (write(b"\x80\x04K\x01.", "graph.pkl"), "a pickle"),
        (write(b"\x28\xb5\x2f\xfd", "edges.zst"), "Zstandard"),
        (write(whole[:-1], "short.npy"), "truncated"),
        (write(whole * 2, "twice.npy"), "appended"),
        (write(whole[:20], "stub.npy"), "not a valid .npy"),
    ]:
        with pytest.raises(ValueError, match=message):
            convert(path)


def test_arguments_of_the_wrong_type(tmp_path):
    with pytest.raises(TypeError, match="path must name the store's folder, got ndarray"):
        ag.storage.convert(EDGES, tmp_path / "store")
    with pytest.raises(TypeError, match=r"options must be a dict .*, got \['edges.header=no'\]"):
        ag.storage.convert(tmp_path / "store", EDGES, options=["edges.header=no"])
