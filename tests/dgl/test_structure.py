import gc
import pickle
import weakref

import pytest
import torch
from torch.utils.checkpoint import checkpoint

import adaptive_gnn as ag
from adaptive_gnn.planning import policy
from tests.support.patched import reasons
from tests.support.patched_dgl import assert_same, dgl, fn, graph, hetero, randn, rows

from adaptive_gnn_dgl import relations  # isort: skip


@pytest.fixture
def conversions(monkeypatch):
    made, survey = [], relations.survey
    monkeypatch.setattr(
        relations, "survey", lambda pair, usage: made.append(pair.shape) or survey(pair, usage)
    )
    return made


def test_a_graph_is_converted_once_for_all_its_views(place, conversions):
    with ag.patch(strict=True):
        g, layer = graph(loops=True).to(place), dgl.nn.GATConv(2, 2, 1).to(place)
        x = torch.randn(g.num_nodes(), 2, device=place)
        for view in (g, g, g.local_var(), g.reverse(), g.reverse().reverse(), g.to(place)):
            layer(view, x).sum().backward()
        assert len(conversions) == 1
        ag.invalidate()
        layer(g, x)
        assert len(conversions) == 2


def test_each_edge_type_is_converted_once(place, conversions):
    with ag.patch(strict=True):
        g = hetero().to(place)
        g.ndata["x"] = {ntype: torch.ones(g.num_nodes(ntype), device=place) for ntype in g.ntypes}
        for etype in (*g.etypes, None, *g.etypes):
            g.update_all(fn.copy_u("x", "m"), fn.sum("m", "out"), etype=etype)
    assert conversions == [(2, g.num_edges(etype)) for etype in g.etypes]


def test_a_reversed_graph_may_come_first(place):
    def run(g, x):
        return [dgl.ops.copy_u_max(view, x) for view in (g.reverse(), g)]

    g = graph(loops=True)
    assert_same(run, g, rows(g, "u", 2), device=place)


def test_every_mutation_is_seen(place):
    def run(g):
        g, results = g.local_var(), []
        for mutate in (
            lambda: g.add_edges([0, 30], [1, 2]),
            lambda: g.remove_edges([3, 4]),
            lambda: g.add_nodes(2),
            lambda: g.remove_nodes([2]),
        ):
            mutate()
            results += [dgl.ops.copy_u_sum(g, g.nodes().double()), g.in_degrees(), g.out_degrees()]
        return results

    assert_same(run, graph(), device=place)


@pytest.mark.parametrize("strict", [False, True])
def test_degrees_are_the_callers_to_edit(place, strict):
    def run(g):
        g.in_degrees(etype="cb").add_(1)
        g["cb"].out_degrees().zero_()
        return g.in_degrees(etype="cb"), g["cb"].out_degrees(), g.in_degrees([1, 2], "ab")

    assert_same(run, hetero().int(), device=place, accelerated=False, strict=strict)


def test_degrees_alone_do_not_convert_a_graph_that_lists_them(conversions):
    g = graph().formats("csc")
    expected = g.in_degrees()
    with ag.patch(strict=True):
        assert torch.equal(g.in_degrees(), expected)
    assert not conversions


def test_structure_made_in_inference_mode_serves_training(place):
    with ag.patch(strict=True):
        g, layer = graph(loops=True).to(place), dgl.nn.SAGEConv(2, 2, "pool").to(place)
        x = torch.randn(g.num_nodes(), 2, device=place)
        with torch.inference_mode():
            expected = layer(g, x) * g.in_degrees()[:, None]
        out = layer(g, x) * g.in_degrees()[:, None]
        out.sum().backward()
        torch.testing.assert_close(out.detach().cpu(), expected.cpu())


def test_structure_is_freed_with_its_graph_and_never_pickled():
    g = graph()
    size = len(pickle.dumps(g))
    gc.disable()
    try:
        with ag.patch(strict=True):
            for view in (g, g.reverse()):
                dgl.ops.copy_u_max(view, torch.ones(g.num_nodes()))
            assert len(pickle.dumps(g)) == size
            converted = weakref.ref(relations.relation_of(g._graph).graph)
            del g, view
            assert converted() is None
    finally:
        gc.enable()


def test_layers_still_refuse_nodes_without_in_edges(place):
    layer = dgl.nn.GraphConv(2, 2)
    with ag.patch():
        g, layer = graph(loops=True).to(place), layer.to(place)
        layer(g, torch.ones(g.num_nodes(), 2, device=place))
        with pytest.raises(RuntimeError):
            layer(g, torch.ones(g.num_nodes(), 3, device=place))
        g.add_nodes(1)
        with pytest.raises(dgl.DGLError, match="0-in-degree"):
            layer(g, torch.ones(g.num_nodes(), 2, device=place))


def test_a_new_cpu_graph_starts_on_dgls_kernels_and_moves_to_ours():
    g, counts = graph(), []
    x = rows(g, "u", 2)
    with ag.patch():
        for _ in range(policy.USES_THAT_SHOW_REUSE + 2):
            out = dgl.ops.copy_u_mean(g, x)
            counts.append(ag.report().accelerated)
    assert counts[-2:] == [0, 1]
    assert reasons() == "small input"
    torch.testing.assert_close(out, dgl.ops.copy_u_mean(g, x))


def test_the_gradient_of_a_max_is_never_left_to_dgl():
    g = graph(loops=True)
    assert_same(dgl.ops.copy_u_max, g, rows(g, "u", 4), device="cpu", strict=False)
    assert ag.report().fallbacks == 0


def test_wide_sums_on_a_dense_cpu_graph_stay_with_dgl(monkeypatch):
    monkeypatch.setitem(policy.DGL_EDGES, "sum of copies", 0)
    g = dgl.graph(tuple(torch.randint(4, (2, 64))), num_nodes=4)
    x = rows(g, "u", 513, dtype=torch.float32)
    assert_same(dgl.ops.copy_u_sum, g, x, device="cpu", strict=False, accelerated=False)
    assert reasons() == "wide rows"


def test_a_large_graph_is_ours_from_the_first_call(monkeypatch):
    monkeypatch.setitem(policy.DGL_EDGES, "sum of copies", 100)
    g = graph()
    assert_same(dgl.ops.copy_u_sum, g, rows(g, "u", 2), device="cpu", strict=False)
    assert ag.report().fallbacks == 0


@pytest.mark.parametrize("reentrant", [False, True])
def test_a_checkpoint_takes_one_path_while_a_graph_becomes_familiar(reentrant):
    g, layer, x = graph(loops=True), dgl.nn.GATConv(2, 2, 1).double(), randn(23, 2)

    def gradient():
        h, x.grad = x, None
        for _ in range(policy.USES_THAT_SHOW_REUSE):
            h = checkpoint(layer, g, h, use_reentrant=reentrant).squeeze(1)
        h.sum().backward()
        return x.grad

    expected = gradient()
    with ag.patch():
        torch.testing.assert_close(gradient(), expected)
    assert ag.report().fallbacks >= policy.USES_THAT_SHOW_REUSE


def test_compiled_models_run_on_our_kernels(device):
    def run(layer, g, x):
        return torch.compile(layer, backend="eager")(g, x) if ag.reporting.strict else layer(g, x)

    g = graph(loops=True)
    try:
        assert_same(run, dgl.nn.GraphConv(2, 2).double(), g, rows(g, "u", 2), device=device)
    finally:
        torch.compiler.reset()
