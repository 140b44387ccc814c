"""``dgl.batch`` gives stock code's graph, and a GPU need not check it."""

import importlib
import pickle

import pytest
import torch

import adaptive_gnn as ag
from tests.support.batches import assert_identical, ran
from tests.support.patched_dgl import dgl, hetero

without_cuda = pytest.mark.skipif(
    importlib.import_module("adaptive_gnn_dgl.build").HAS_CUDA,
    reason="DGL's own kernels take a small graph, unchecked",
)


def molecule(i, idtype=torch.int64):
    nodes = (5 * i + 3) % 7
    ends = torch.randint(nodes or 1, (2, nodes * ((i + 1) % 3)))
    g = dgl.graph(tuple(ends), num_nodes=nodes, idtype=idtype)
    if nodes:
        g.ndata["x"], g.ndata["z"] = torch.randn(nodes, 3), torch.arange(nodes)
    if g.num_edges():
        g.edata["w"] = torch.randn(g.num_edges())
    return g


def typed(i):
    g = hetero(first_edges=i)
    g.nodes["b"].data["x"], g.edges["cb"].data["w"] = torch.randn(9, 2), torch.randn(17)
    return g


def content(g):
    return (
        (type(g), g.ntypes, g.canonical_etypes, g.idtype, g.device, g.formats()),
        [(g.num_nodes(t), g.batch_num_nodes(t), dict(g.nodes[t].data)) for t in g.ntypes],
        [(g.edges(etype=t), g.batch_num_edges(t), dict(g.edges[t].data)) for t in g.etypes],
    )


MAKERS = {
    "molecules": molecule,
    "narrow ids": lambda i: molecule(i, torch.int32),
    "typed": typed,
    "batches": lambda i: dgl.batch([molecule(i), molecule(i + 1)]),
    "some batches": lambda i: dgl.batch([molecule(i)] * 2) if i % 2 else molecule(i),
    "subgraphs": lambda i: molecule(0).subgraph([i % 3, (i + 1) % 3]),
    "empty": lambda i: molecule(5),
}


@pytest.mark.parametrize("options", [{}, {"ndata": None, "edata": []}])
@pytest.mark.parametrize("name", MAKERS)
def test_a_batch_is_stock_codes(name, options):
    def program():
        torch.manual_seed(0)
        batch = dgl.batch([MAKERS[name](i) for i in range(8)], **options)
        return content(batch), [content(g) for g in dgl.unbatch(batch)]

    expected = program()
    with ag.patch(strict=True):
        assert_identical(program(), expected)
    assert ran("dgl.batch")


def test_a_loader_sees_edits_and_passes_gradients():
    def program():
        torch.manual_seed(0)
        graphs = [molecule(i) for i in range(8)]
        loader = dgl.dataloading.GraphDataLoader(graphs, batch_size=4, shuffle=True)
        first = [content(batch) for batch in loader]
        graphs[0].ndata["x"].add_(1)
        graphs[1].ndata["x"] = leaf = torch.ones(1, 3, requires_grad=True)
        graphs[2].add_nodes(2)
        chosen = dgl.batch(graphs, ndata=["z", "x"])
        gradient = torch.autograd.grad(chosen.ndata["x"].square().sum(), leaf)
        return first, [content(batch) for batch in loader], content(chosen), gradient

    expected = program()
    with ag.patch():
        assert_identical(program(), expected)
    assert ag.report().accelerated == 5


@pytest.mark.parametrize(
    "spoil",
    [
        lambda gs: gs[2].ndata.pop("x"),
        lambda gs: gs[2].ndata.update(more=gs[2].ndata["x"]),
        lambda gs: gs[2].ndata.update(x=gs[2].ndata["x"].double()),
        lambda gs: gs.append(molecule(0, torch.int32)),
        lambda gs: gs.append(dgl.to_block(molecule(0))),
        lambda gs: gs.clear(),
    ],
)
def test_graphs_that_do_not_fit_have_stock_errors(spoil):
    graphs = [molecule(i) for i in range(4)]
    spoil(graphs)
    with pytest.raises(dgl.DGLError) as expected:
        dgl.batch(graphs)
    with ag.patch(), pytest.raises(dgl.DGLError) as found:
        dgl.batch(graphs)
    assert (
        str(found.value).split("Stack trace")[0][12:]
        == str(expected.value).split("Stack trace")[0][12:]
    )


def test_the_function_can_be_pickled_for_a_worker():
    with ag.patch():
        assert pickle.loads(pickle.dumps(dgl.batch)) is dgl.batch


def readout(layer, g):
    g.ndata["h"] = layer(g, g.ndata["x"])
    return dgl.mean_nodes(g, "h"), dgl.sum_edges(g, "w")


@without_cuda
def test_a_gpu_need_not_check_a_batch(gpu, monkeypatch):
    from adaptive_gnn_dgl import relations

    layer = dgl.nn.GINConv(torch.nn.Linear(3, 2))
    g = dgl.batch([molecule(i) for i in range(8)])
    expected = readout(layer, g)
    with ag.patch():
        layer, moved = layer.to(gpu), g.to(gpu)
        with monkeypatch.context() as patch:
            patch.delattr(relations, "survey")
            found = readout(layer, moved)
        torch.testing.assert_close([t.cpu() for t in found], list(expected), atol=1e-5, rtol=1e-5)
        moved.batch_num_nodes().data.copy_(moved.batch_num_nodes().flip(0))
        g.set_batch_num_nodes(g.batch_num_nodes().flip(0))
        edited = dgl.sum_nodes(moved, "x").cpu()
        torch.testing.assert_close(edited, dgl.sum_nodes(g, "x"), atol=1e-5, rtol=1e-5)
    assert ran("move a batch")


@without_cuda
def test_a_bad_id_in_a_batch_is_named(gpu):
    src = torch.tensor([0, 1])
    g = dgl.graph((src, torch.tensor([1, 0])))
    src[1] = 70
    with ag.patch(), pytest.raises(dgl.DGLError, match="72"):
        dgl.ops.copy_u_sum(dgl.batch([g, g]).to(gpu), torch.ones(4, 2, device=gpu))
