import pytest
import torch

import adaptive_gnn as ag

EDGES = torch.tensor([[2, 0, 1, 2], [1, 2, 1, 0]])
X, Y = torch.arange(10.0).view(5, 2), torch.arange(5)


def check(got):
    assert got.edges.tolist() == EDGES.tolist()
    assert torch.equal(got.x, X) and torch.equal(got.y, Y)


def test_pyg(convert):
    pyg = pytest.importorskip("torch_geometric")
    data = pyg.data.Data(X, EDGES, torch.ones(4), Y, train_mask=Y > 2)
    check(got := convert(data))
    assert got.notes == "graph: not stored: edge_attr, train_mask"
    assert torch.equal(convert(data, -X).x, -X)
    check(convert(pyg.EdgeIndex(EDGES), X, Y))
    data.y = torch.tensor([1])
    assert (got := convert(data)).y is None and "y, which does not have a row" in got.notes
    with pytest.raises(ValueError, match="to_homogeneous"):
        convert(pyg.data.HeteroData())
    with pytest.raises(ValueError, match=r"got \[4, 2\]"):
        convert(pyg.data.Data(X, EDGES.T))


def test_dgl(convert):
    with ag.patch():
        dgl = pytest.importorskip("dgl")
    graph = dgl.graph(tuple(EDGES), num_nodes=5).int()
    graph.ndata.update(feat=X, label=Y, train_mask=Y > 2)
    graph.edata["w"] = torch.ones(4)
    check(got := convert(graph))
    assert got.notes == "graph: not stored: train_mask, edata['w']"
    for other in (dgl.heterograph({("a", "to", "b"): tuple(EDGES)}), dgl.to_block(graph)):
        with pytest.raises(ValueError, match="to_homogeneous"):
            convert(other)
