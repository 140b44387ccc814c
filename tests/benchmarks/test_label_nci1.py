from adaptive_gnn.tools.datasets import load_graph
from benchmarks import label_nci1


def test_two_molecules(tmp_path):
    (text := tmp_path / "NCI1.txt").write_text("2\n2 2\n5 1 1\n0 1 0\n1 0\n5 0\n")
    label_nci1.main([str(text), str(tmp_path / "out.npz")])
    graph = load_graph(tmp_path / "out.npz")
    assert graph.edge_index.tolist() == [[1, 0], [0, 1]]
    assert graph.x.tolist() == [[0, 1], [1, 0], [0, 1]]
    assert (graph.y.tolist(), graph.graph_ptr.tolist()) == ([1, 1, 0], [0, 2, 3])
