"""DGL's ``DataLoader`` samples a graph with several types in groups."""

import pickle
import sys
from itertools import combinations, product

import pytest
import torch
from torch.overrides import _get_current_function_mode

import adaptive_gnn as ag
from adaptive_gnn.planning import sampling_policy
from tests.support.distributions import assert_follows
from tests.support.patched_dgl import dgl, hetero
from tests.support.sampled_dgl import assert_blocks, edges_of, ids, served

loading = dgl.dataloading
pytestmark = pytest.mark.filterwarnings("ignore:Dataloader CPU affinity")


def one_node_type():
    edges = {("n", name, "n"): tuple(torch.randint(12, (2, 30))) for name in ("r", "s")}
    return dgl.heterograph(edges, {"n": 12})


def one_edge_type():
    return dgl.heterograph({("u", "r", "v"): tuple(torch.randint(9, (2, 40)))}, {"u": 9, "v": 9})


def with_empty_types():
    edges = {etype: hetero().edges(etype=etype) for etype in hetero().canonical_etypes}
    edges |= {("a", "aa", "a"): ([], []), ("z", "za", "a"): ([], []), ("a", "az", "z"): ([], [])}
    return dgl.heterograph(edges, {"a": 7, "b": 9, "c": 4, "z": 0})


def featured(g):
    for ntype in g.ntypes:
        g.nodes[ntype].data["x"] = torch.randn(g.num_nodes(ntype), 3)
    for etype in g.canonical_etypes:
        g.edges[etype].data["p"] = torch.ones(g.num_edges(etype))
    return g


def everything(g):
    return {ntype: g.nodes(ntype) for ntype in reversed(g.ntypes)}


def grouped():
    rows = ag.report().to_dict()["operators"]
    return sum(row["calls"] for row in rows if row["schedule"].endswith("in groups"))


def shown(nodes, order=list):
    if isinstance(nodes, dict):
        return [(ntype, shown(own, order)) for ntype, own in nodes.items()]
    return nodes.dtype, order(nodes.tolist())


@pytest.mark.parametrize("idtype", [torch.int32, torch.int64])
@pytest.mark.parametrize("make", [hetero, one_node_type, one_edge_type, with_empty_types])
def test_whole_neighbourhoods_equal_stocks(site, make, idtype):
    def epoch(g):
        seeds = g.nodes() if make is one_node_type else everything(g)
        sampler = loading.NeighborSampler([-1, 0, 99], fused=False)
        for inputs, given, blocks in loading.DataLoader(g, seeds, sampler, batch_size=3):
            assert_blocks(g, given, blocks)
            forms = [(b.srctypes, b.dsttypes, b.canonical_etypes, edges_of(b)) for b in blocks]
            yield shown(inputs, sorted), shown(given), forms

    g = featured(make().astype(idtype))
    expected = list(epoch(g))
    with served("NeighborSampler"):
        assert list(epoch(g.to(site))) == expected
    assert grouped() == len(expected)


@pytest.mark.parametrize("counts", [False, True], ids=["bounds", "counts"])
@pytest.mark.parametrize("fanouts", [[3, 1, 2], [2, 0], [0, -1]])
def test_an_epoch_covers_the_seeds(site, fanouts, counts, monkeypatch):
    monkeypatch.setattr(sampling_policy, "is_worth_counting", lambda bound: counts)
    with served("NeighborSampler"):
        g, seen = featured(hetero()).to(site), []
        options = {"batch_size": 3, "shuffle": True, "drop_last": True}
        loader = loading.DataLoader(g, everything(g), loading.NeighborSampler(fanouts), **options)
        for inputs, seeds, blocks in loader:
            assert_blocks(g, seeds, blocks, fanouts)
            assert shown(inputs) == shown(blocks[0].srcdata[dgl.NID])
            seen += [(ntype, node) for ntype, own in seeds.items() for node in own.tolist()]
    assert len(set(seen)) == len(seen) == 18 and grouped() == 6


@pytest.mark.parametrize("replace", [False, True])
def test_each_edge_type_has_its_fanouts(site, replace):
    most = -1 if replace else sys.maxsize
    fanouts = [{"ab": 0, "ba": 2, "cb": most}, {"ab": 3, ("b", "ba", "a"): -1, "cb": 1}]
    with served("NeighborSampler"):
        g, sampler = featured(hetero()).to(site), loading.NeighborSampler(fanouts, replace=replace)
        for _, seeds, blocks in loading.DataLoader(g, everything(g), sampler, batch_size=4):
            assert_blocks(g, seeds, blocks)
            for block, hop in zip(blocks, fanouts, strict=True):
                for etype, k in hop.items():
                    nodes = block.dstnodes[g.to_canonical_etype(etype)[2]].data[dgl.NID]
                    degrees = g.in_degrees(etype=etype)[nodes]
                    drawn = degrees.sign() * k if replace else degrees.clamp(max=k)
                    assert torch.equal(block.in_degrees(etype=etype), degrees if k < 0 else drawn)
    assert grouped() == 5


def stars():
    edges = {(kind, kind, "hub"): (torch.arange(3), torch.zeros(3).long()) for kind in "ab"}
    return dgl.heterograph(edges)


def test_draws_are_uniform_and_independent_between_types_hops_and_mini_batches(site):
    def picks(block, etype):
        return tuple(sorted(block.edges[etype].data[dgl.EID].tolist()))

    dgl.seed(0)
    with served("NeighborSampler"):
        g, sampler = stars().to(site), loading.NeighborSampler([2, 2])
        loader = loading.DataLoader(g, {"hub": ids(g, *[0] * 300)}, sampler)
        drawn = [(picks(b[0], "a"), picks(b[1], "a"), picks(b[1], "b")) for _, _, b in loader]
    pairs = list(combinations(range(3), 2))
    assert_follows(drawn, dict.fromkeys(product(pairs, repeat=3), 1 / 27))
    neighbours = [(a[0], b[0]) for a, b in zip(drawn[::2], drawn[1::2], strict=True)]
    assert_follows(neighbours, dict.fromkeys(product(pairs, repeat=2), 1 / 9))
    assert grouped() == 300


def test_groups_and_epochs_differ_and_dgl_seed_repeats_them(site):
    def epoch():
        return [str(edges_of(block)) for _, _, (block,) in loader]

    with served("NeighborSampler"):
        g = hetero(2000).to(site)
        loader = loading.DataLoader(g, {"b": ids(g, *[1] * 7)}, loading.NeighborSampler([5]))
        dgl.seed(1)
        first, second = epoch(), epoch()
        dgl.seed(1)
        assert first == epoch() and len({*first, *second}) == 14 and grouped() == 21


def test_each_place_of_a_repeated_seed_gets_its_in_edges(site):
    with served("NeighborSampler"):
        g, sampler = hetero().to(site), loading.NeighborSampler([-1, -1])
        nodes = ids(g, 3, 1, 3)
        ((_, seeds, blocks),) = loading.DataLoader(g, {"b": nodes}, sampler, batch_size=3)
        assert torch.equal(seeds["b"], nodes) and grouped() == 1
        for block in blocks:
            assert torch.equal(block.in_degrees(etype="ab")[:3], g.in_degrees(etype="ab")[nodes])


def test_an_epoch_waits_for_its_seeds_and_once_a_group(gpu):
    with served("NeighborSampler"):
        g, simulation = hetero().to(gpu), _get_current_function_mode()
        loader = loading.DataLoader(g, everything(g), loading.NeighborSampler([2, 2, 2]))
        for _ in range(2):
            if simulation:
                simulation.waits = []
            assert len(list(loader)) == 1 + 4 + 15
        assert not simulation or simulation.waits == ["download"] * 4


def test_layers_and_prefetched_features_equal_stocks(site):
    def outputs(g, layer):
        names = {"prefetch_node_feats": dict.fromkeys("abc", ("x",))}
        names |= {"prefetch_labels": {"b": ["x"]}, "prefetch_edge_feats": {"ab": ["p"]}}
        sampler = loading.NeighborSampler([-1], fused=False, **names)
        for _, _, (block,) in loading.DataLoader(g, {"b": g.nodes("b")}, sampler, batch_size=2):
            yield layer(block, block.srcdata["x"])["b"].cpu()
            yield block.dstnodes["b"].data["x"].cpu(), block.edges["ab"].data["p"].cpu()

    g = featured(hetero())
    layer = dgl.nn.HeteroGraphConv({etype: dgl.nn.SAGEConv(3, 2, "mean") for etype in g.etypes})
    expected = list(outputs(g, layer))
    with served("NeighborSampler"):
        torch.testing.assert_close(list(outputs(g.to(site), layer.to(site))), expected)
    assert grouped() == 5


def test_a_block_shares_no_memory_with_its_group(site):
    from adaptive_gnn_dgl.relations import relation_of

    with served("NeighborSampler"):
        g = hetero().to(site)
        loader = loading.DataLoader(g, everything(g), loading.NeighborSampler([2, 2]), batch_size=4)
        inputs, seeds, (block, _) = list(loader)[2]
        ends = [ids for etype in range(3) for ids in relation_of(block._graph, etype).ends[:2]]
        for tensor in (*inputs.values(), *seeds.values(), *block.edata[dgl.EID].values(), *ends):
            assert tensor.untyped_storage().nbytes() == tensor.nbytes
        assert edges_of(pickle.loads(pickle.dumps(block))) == edges_of(block)
    assert grouped() == 5


def weigh_one_type(g, sampler):
    g.edges["cb"].data["q"] = torch.zeros(g.num_edges("cb"), device=g.device)
    sampler.prob = "q"


CHANGES = {
    "fan-out": lambda g, sampler: sampler.fanouts[0].update(cb=0),
    "edges": lambda g, sampler: g.remove_edges(g.edges("eid", etype="cb"), "cb"),
    "weights": weigh_one_type,
}


@pytest.mark.parametrize("change", CHANGES)
def test_a_change_within_an_epoch_reaches_the_next_mini_batch(site, change):
    with served("NeighborSampler"):
        g, sampler = hetero().to(site), loading.NeighborSampler([{"ab": 1, "ba": 1, "cb": 2}])
        epoch = iter(loading.DataLoader(g, {"b": g.nodes("b")}, sampler, batch_size=2))
        batches = [next(epoch), next(epoch)]
        CHANGES[change](g, sampler)
        batches += epoch
        assert not any(block.num_edges("cb") for _, _, (block,) in batches[2:])
        assert torch.equal(torch.cat([seeds["b"] for _, seeds, _ in batches]), g.nodes("b"))
    assert grouped() == 2


@pytest.mark.parametrize("bad", [-1, 7])
def test_a_seed_must_be_a_node_of_its_own_type(site, bad):
    with ag.patch(strict=True):
        g = hetero().to(site)
        with pytest.raises(dgl.DGLError, match=rf"nodes\['a'\].* {bad}"):
            list(loading.DataLoader(g, {"a": ids(g, 0, bad)}, loading.NeighborSampler([2])))


@pytest.mark.parametrize("case", ["weights", "large lists", "large frontier"])
def test_other_epochs_go_hop_by_hop(site, case, monkeypatch):
    monkeypatch.setattr(sampling_policy, "may_stack", lambda *_: case != "large lists")
    monkeypatch.setattr(sampling_policy, "is_too_loose", lambda _: case == "large frontier")
    with served("NeighborSampler"):
        g = featured(hetero()).to(site)
        sampler = loading.NeighborSampler([2, 2], prob="p" if case == "weights" else None)
        for _, seeds, blocks in loading.DataLoader(g, everything(g), sampler, batch_size=10):
            assert_blocks(g, seeds, blocks, [2, 2])
    assert not grouped()
