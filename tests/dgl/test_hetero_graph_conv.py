"""``HeteroGraphConv`` runs its edge types together."""

import copy
from functools import partial

import pytest
import torch

import adaptive_gnn as ag
from tests.support.missing import Stop
from tests.support.patched_dgl import dgl, moved, randn
from tests.support.typed import assert_equal, gradients, grouped_calls, loss_of

NODES = {"a": 7, "b": 9, "c": 4, "d": 5}
EDGES = {
    ("a", "ab", "b"): 20,
    ("b", "ba", "a"): 11,
    ("c", "cb", "b"): 17,
    ("a", "none", "b"): 0,
    ("b", "bb", "b"): 14,
    ("d", "dc", "c"): 6,
}
MODULES = {
    "sage": partial(dgl.nn.SAGEConv, 4, 6, "mean"),
    "sage that narrows": partial(dgl.nn.SAGEConv, 4, 3, "mean", bias=False),
    "sage with endings": lambda: dgl.nn.SAGEConv(
        4, 3, "mean", norm=torch.nn.LayerNorm(3), activation=torch.tanh
    ),
    "both": partial(dgl.nn.GraphConv, 4, 3),
    "right": partial(dgl.nn.GraphConv, 4, 6, "right"),
    "none": partial(dgl.nn.GraphConv, 4, 6, "none", activation=torch.tanh),
}


def graph(idtype=torch.int64):
    edges = {
        (u, name, v): (torch.randint(NODES[u], (count,)), torch.randint(1, NODES[v], (count,)))
        for (u, name, v), count in EDGES.items()
    }
    return dgl.heterograph(edges, NODES, idtype)


def layer_of(make=MODULES["sage"], aggregate="sum"):
    layer = dgl.nn.HeteroGraphConv({name: make() for _, name, _ in EDGES}, aggregate).double()
    for weight in layer.parameters():
        torch.nn.init.normal_(weight)
    return layer


def features(g):
    return {name: randn(g.num_src_nodes(name), 4) for name in g.srctypes}


def step(layer, g, xs, used=None, after=lambda out: out):
    torch.manual_seed(1)
    outs = {name: after(out) for name, out in layer(g, xs).items()}
    return [list(outs), *outs.values(), *gradients(loss_of(outs, used), layer, xs)]


def check(layer, g, xs, device="cpu", is_grouped=True, run=step):
    expected = run(copy.deepcopy(layer), g, xs)
    with ag.patch():
        given = moved((layer, g, xs), device)
        for _ in range(2):
            assert_equal(run(*given), expected)
    assert grouped_calls() == 2 * is_grouped
    return expected


@pytest.mark.parametrize("name", MODULES)
def test_modules(place, name):
    g = graph()
    check(layer_of(MODULES[name]), g, features(g), place)


@pytest.mark.parametrize("aggregate", ["mean", "max", "stack", lambda outs, name: outs[-1]])
def test_aggregations(aggregate):
    g = graph(torch.int32).formats("csc")
    check(layer_of(aggregate=aggregate), g, features(g))


@pytest.mark.parametrize("name", ["sage", "both"])
def test_a_block(place, name):
    g, seeds = graph(), {"a": torch.tensor([3, 1]), "b": torch.tensor([8, 0, 2])}
    block = dgl.to_block(dgl.in_subgraph(g, seeds), seeds)
    check(layer_of(MODULES[name]), block, features(block), place)


def test_a_sampled_block(place):
    layer, g = layer_of(), graph()
    with ag.patch():
        seeds = moved({"a": torch.tensor([3, 1]), "b": torch.tensor([8, 0, 2])}, place)
        (block,) = dgl.dataloading.NeighborSampler([2]).sample_blocks(g.to(place), seeds)[2]
        xs = features(block)
        actual = step(moved(layer, place), block, moved(xs, place))
        on_host = block.to("cpu")
    assert grouped_calls() == 1
    assert_equal(actual, step(layer, on_host, xs))


def test_no_edges_at_all():
    g = dgl.heterograph(dict.fromkeys(EDGES, ([], [])), NODES)
    check(layer_of(), g, features(g))


def test_types_that_are_absent_or_do_not_reach_the_loss():
    g = graph()
    xs = {name: x for name, x in features(g).items() if name != "d"}
    results = check(layer_of(), g, xs, run=partial(step, used=["a"]))
    assert any(result is None for result in results)


@pytest.mark.parametrize("name", ["sage", "sage that narrows", "both", "right"])
def test_a_missing_gradient_counts_as_zeros_where_it_does_in_dgl(name):
    g = graph()
    check(layer_of(MODULES[name]), g, features(g), run=partial(step, after=Stop.apply))


def test_second_derivatives():
    def run(layer, g, xs):
        outs = {name: out.tanh() for name, out in layer(g, xs).items()}
        first = gradients(loss_of(outs), layer, xs, create_graph=True)
        return gradients(sum(each.square().sum() for each in first), layer, xs)

    g = graph()
    check(layer_of(MODULES["both"]), g, features(g), run=run)


UNSERVED = {
    "pool": partial(dgl.nn.SAGEConv, 4, 3, "pool"),
    "dropout": partial(dgl.nn.SAGEConv, 4, 3, "mean", 0.5),
    "left": partial(dgl.nn.GraphConv, 4, 3, "left"),
    "no weight": partial(dgl.nn.GraphConv, 4, 4, weight=False),
}


@pytest.mark.parametrize("name", UNSERVED)
def test_other_modules_run_type_by_type(name):
    g = dgl.edge_type_subgraph(graph(), [name for (_, name, _), count in EDGES.items() if count])
    with ag.patch():
        layer_of(UNSERVED[name])(g, features(g))
    assert grouped_calls() == 0 and ag.report().fallbacks + ag.report().accelerated > 0


@pytest.mark.parametrize("child", ["", "fc_self", "feat_drop"])
def test_a_hook_is_called(child):
    layer, g = layer_of(), graph()
    layer.mods["cb"].get_submodule(child).register_forward_hook(lambda module, args, out: 2 * out)
    check(layer, g, features(g), is_grouped=False)


def test_features_with_the_wrong_rows_get_dgls_error():
    g = graph()
    ag.patch()
    with pytest.raises(dgl.DGLError, match="number of features"):
        layer_of()(g, features(g) | {"d": randn(6, 4)})
