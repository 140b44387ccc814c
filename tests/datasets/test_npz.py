import os
import pickle
import re

import numpy as np
import pytest
import torch

from adaptive_gnn.tools.datasets import DatasetError, find_graph, load_graph

STRUCTURE = {"indptr": [0, 2, 2, 3], "indices": [1, 2, 0]}
SPARSE_X = {
    "x_indptr": [0, 1, 1, 3],
    "x_indices": [1, 0, 1],
    "x_data": [5.0, 6.0, 7.0],
    "x_shape": [3, 2],
}
DENSE_X = [[0.0, 5.0], [0.0, 0.0], [6.0, 7.0]]
EDGE_INDEX = [[1, 2, 0], [0, 0, 2]]


@pytest.fixture
def write(tmp_path):
    def write(name="graph.npz", save=np.savez, **changes):
        path = tmp_path / name
        path.parent.mkdir(exist_ok=True)
        save(path, **{k: v for k, v in (STRUCTURE | changes).items() if v is not None})
        return path

    return write


def test_reads_every_key(write):
    graph = load_graph(
        write(
            **SPARSE_X,
            y=[1, -1, 0],
            train_mask=[True, False, False],
            val_mask=[False, True, False],
            test_mask=[False, False, True],
            edge_weight=[1, 2, 3],
            edge_time=[1.5e9 + 0.25, 0.0, 1.0],
            edge_type=[0, 1, 0],
            graph_ptr=[0, 3],
        )
    )
    assert (graph.name, graph.num_nodes, graph.num_edges) == ("graph", 3, 3)
    assert graph.edge_index.tolist() == EDGE_INDEX
    assert graph.indptr().tolist() == STRUCTURE["indptr"]
    assert graph.x.tolist() == DENSE_X
    assert graph.y.tolist() == [1, -1, 0]
    assert torch.equal(
        torch.stack([graph.train_mask, graph.val_mask, graph.test_mask]), torch.eye(3).bool()
    )
    assert graph.x.dtype == torch.float32
    assert graph.graph_ptr.tolist() == [0, 3]


@pytest.mark.parametrize("dtype", ["u1", "i2", "u8", ">i4"])
def test_accepts_any_integer_type_and_layout(write, dtype):
    ids = {key: np.array(value, dtype) for key, value in STRUCTURE.items()}
    graph = load_graph(write(**ids, x=np.asfortranarray(DENSE_X, ">f4"), y=np.zeros(3, dtype)))
    assert graph.edge_index.tolist() == EDGE_INDEX
    assert graph.edge_index.dtype == graph.y.dtype == torch.int64
    assert graph.x.tolist() == DENSE_X


@pytest.mark.parametrize("nodes", [0, 2])
def test_reads_a_graph_without_edges(write, nodes):
    graph = load_graph(write(indptr=[0] * (nodes + 1), indices=[], graph_ptr=[0, nodes]))
    assert (graph.num_nodes, graph.edge_index.shape) == (nodes, (2, 0))


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"indices": None}, "'indices' is missing"),
        ({"indptr": None}, "'indptr' is missing"),
        ({"labels": [0, 1, 2]}, "unknown key 'labels'"),
        ({"indices": [1, 3, 0]}, "indices[1] is 3; expected a value in [0, 3)"),
        ({"indices": [1, 2, -1]}, "indices[2] is -1"),
        ({"indices": [1.0, 2.0, 0.0]}, "must hold integers, got float64"),
        ({"indices": [[1, 2, 0]]}, "got shape (1, 3)"),
        ({"indptr": []}, "must start with 0"),
        ({"indptr": [1, 2, 2, 3]}, "must start with 0, got [1]"),
        ({"indptr": [0, 2, 1, 3]}, "indptr[2] is 1 after 2"),
        ({"indptr": [0, 2, 2, 4]}, "must end with 3"),
        ({"y": [0, 1]}, "must have 3 entries, one per node, got 2"),
        ({"y": [0, 1, -2]}, "y[2] is -2"),
        ({"y": ["a", "b", "c"]}, "must hold integers"),
        ({"train_mask": [0, 1, 2]}, "must hold booleans"),
        ({"edge_weight": [1.0]}, "one per edge"),
        ({"edge_weight": [1.0, np.nan, 1.0]}, "edge_weight[1] is nan"),
        ({"graph_ptr": [0, 2]}, "must end with 3"),
        ({"graph_ptr": [0, 2, 3]}, "graph 0 of 'graph_ptr' has an edge from another graph"),
        ({"x": [[1.0]]}, "shape (3, width)"),
        ({"x": [[1.0], [1e300], [1.0]]}, "x[1, 0] is 1e+300; expected a finite float32"),
        (SPARSE_X | {"x": DENSE_X}, "given twice"),
        (SPARSE_X | {"x_data": None}, "'x_data' is missing"),
        (SPARSE_X | {"x_shape": [4, 2]}, "got (4, 2)"),
        (SPARSE_X | {"x_shape": [3, 1]}, "x_indices[0] is 1"),
        (SPARSE_X | {"x_shape": [3, 2**60]}, "do not fit in memory"),
    ],
)
def test_names_the_file_and_the_fault(write, changes, message):
    with pytest.raises(DatasetError, match=r"graph\.npz: .*" + re.escape(message)):
        load_graph(write(**changes))


def test_never_unpickles(write, tmp_path):
    class Payload:
        def __reduce__(self):
            return os.mkdir, (str(tmp_path / "unpickled"),)

    with pytest.raises(DatasetError, match="cannot read 'y'"):
        load_graph(write(y=np.array([Payload()] * 3)))
    (tmp_path / "pickle.npz").write_bytes(pickle.dumps(Payload()))
    with pytest.raises(DatasetError, match=r"not an \.npz archive"):
        load_graph(tmp_path / "pickle.npz")
    assert not (tmp_path / "unpickled").exists()


@pytest.mark.parametrize("save", [np.savez, np.savez_compressed])
def test_a_damaged_file_is_refused_or_read_unchanged(write, save):
    path = write(save=save, y=[2, 0, 1])
    whole = path.read_bytes()
    for at in range(len(whole)):
        path.write_bytes(whole[:at])
        with pytest.raises(DatasetError):
            load_graph(path)
        path.write_bytes(whole[:at] + bytes([whole[at] ^ 0x41]) + whole[at + 1 :])
        try:
            graph = load_graph(path)
        except DatasetError:
            continue
        assert graph.edge_index.tolist() == EDGE_INDEX
        assert graph.y.tolist() == [2, 0, 1]


def test_finds_graphs_by_name(write, tmp_path, monkeypatch):
    nested, flat = write("graphs/Road.npz"), write("flat.npz")
    monkeypatch.setenv("ADAPTIVE_GNN_DATA", str(tmp_path))
    assert (find_graph("road"), find_graph("flat"), find_graph("other")) == (nested, flat, None)
    assert load_graph("ROAD").name == "Road"
    with pytest.raises(DatasetError, match="holds flat, Road"):
        load_graph("other")


def test_explains_what_was_not_found(tmp_path, monkeypatch):
    monkeypatch.delenv("ADAPTIVE_GNN_DATA", raising=False)
    with pytest.raises(DatasetError, match="set ADAPTIVE_GNN_DATA"):
        load_graph("cora")
    with pytest.raises(DatasetError, match="does not exist"):
        load_graph("cora.npz")
    with pytest.raises(DatasetError, match="is a folder"):
        load_graph(tmp_path)
    monkeypatch.setenv("ADAPTIVE_GNN_DATA", str(tmp_path / "absent"))
    with pytest.raises(DatasetError, match="not a folder"):
        load_graph("cora")


@pytest.mark.skipif(not os.environ.get("ADAPTIVE_GNN_DATA"), reason="ADAPTIVE_GNN_DATA is not set")
def test_reads_cora():
    cora = load_graph("cora")
    assert (cora.num_edges, cora.x.shape, int(cora.train_mask.sum())) == (10556, (2708, 1433), 140)
