"""DGL's ``DataLoader`` and its samplers."""

import pickle

import pytest
import torch
from torch.overrides import _get_current_function_mode

import adaptive_gnn as ag
from adaptive_gnn.sampling import backends
from tests.support.distributions import assert_follows
from tests.support.patched import reasons
from tests.support.patched_dgl import dgl, graph, hetero
from tests.support.sampled_dgl import assert_blocks, assert_part_of, edges_of, ids, served
from tests.support.threads import in_threads

loading = dgl.dataloading
pytestmark = pytest.mark.filterwarnings("ignore:Dataloader CPU affinity")


def featured(g):
    for ntype in g.ntypes:
        g.nodes[ntype].data["x"] = torch.randn(g.num_nodes(ntype), 3)
    for etype in g.canonical_etypes:
        g.edges[etype].data["p"] = torch.arange(g.num_edges(etype)) % 2 * 1.5
    return g


def schedules():
    return {row["schedule"]: row["calls"] for row in ag.report().to_dict()["operators"]}


def edge_ids(loader):
    return [[block.edata[dgl.EID].tolist() for block in batch[-1]] for batch in loader]


@pytest.mark.parametrize("idtype", [torch.int32, torch.int64])
@pytest.mark.parametrize(("fanouts", "drop_last"), [([3, 1, 2], False), ([-1, 0], True)])
def test_an_epoch_is_sampled_in_groups_and_covers_the_seeds(place, idtype, fanouts, drop_last):
    with served("NeighborSampler"):
        g = featured(graph(idtype)).to(place)
        sampler, seen = loading.NeighborSampler(fanouts), []
        options = {"batch_size": 4, "shuffle": True, "drop_last": drop_last}
        loader = loading.DataLoader(g, g.nodes()[:18], sampler, **options)
        for inputs, seeds, blocks in loader:
            assert_blocks(g, seeds, blocks, fanouts)
            assert torch.equal(inputs, blocks[0].srcdata[dgl.NID])
            seen += seeds.tolist()
    assert len(set(seen)) == len(seen) == (16 if drop_last else 18) and seen != sorted(seen)
    assert schedules()[f"{place}, in groups"] == len(loader)


def test_an_epoch_waits_once_a_group_and_its_blocks_are_ready_for_layers(gpu):
    host = featured(graph())
    expected = dgl.ops.copy_u_mean(host, host.ndata["x"])
    with served("NeighborSampler"):
        g, simulation = host.to(gpu), _get_current_function_mode()
        sampler = loading.NeighborSampler([99], prefetch_node_feats=["x"])
        loader = loading.DataLoader(g, g.nodes(), sampler, batch_size=2)
        for _ in range(2):
            if simulation:
                simulation.waits, simulation.uploads = [], 0
            means = [dgl.ops.copy_u_mean(b, b.srcdata["x"]) for _, _, (b,) in loader]
        assert not simulation or (simulation.waits, simulation.uploads) == (["tolist"], 0)
    torch.testing.assert_close(torch.cat(means).cpu(), expected)


def test_training_on_whole_neighbourhoods_equals_stock(place):
    def gradients(g, layers):
        sampler = loading.MultiLayerFullNeighborSampler(3, prefetch_node_feats=["x"])
        for _, _, blocks in loading.DataLoader(g, g.nodes(), sampler, batch_size=12):
            x = blocks[0].srcdata["x"]
            for layer, block in zip(layers, blocks, strict=True):
                x = layer(block, x).flatten(1)
            yield from torch.autograd.grad(x.square().sum(), list(layers.parameters()))

    g, nn = featured(graph(loops=True)), dgl.nn
    layers = [nn.GraphConv(3, 3), nn.GATConv(3, 3, 1), nn.SAGEConv(3, 3, "mean")]
    layers = torch.nn.ModuleList(layers)
    expected = list(gradients(g, layers))
    with served("NeighborSampler"):
        found = [t.cpu() for t in gradients(g.to(place), layers.to(place))]
    torch.testing.assert_close(found, expected, atol=1e-4, rtol=1e-4)


def test_a_block_shares_no_memory_with_its_group_or_the_seeds():
    from adaptive_gnn_dgl.relations import relation_of

    g = featured(graph())
    with served("NeighborSampler"):
        loader = loading.DataLoader(g, g.nodes(), loading.NeighborSampler([2, 2]), batch_size=4)
        inputs, seeds, blocks = next(iter(loader))
        inputs.zero_()
        assert_blocks(g, seeds, blocks[1:], [2])
        ends = relation_of(blocks[0]._graph).ends
        for tensor in (inputs, seeds, blocks[0].edata[dgl.EID], ends.src, ends.dst):
            assert tensor.untyped_storage().nbytes() == tensor.nbytes
    assert edges_of(pickle.loads(pickle.dumps(blocks[1]))) == edges_of(blocks[1])


CHANGES = {
    "in place": lambda g, sampler: g.edata["p"].zero_(),
    "through .data": lambda g, sampler: g.edata["p"].data.zero_(),
    "replaced": lambda g, sampler: g.edata.update(p=torch.zeros_like(g.edata["p"])),
    "fan-out": lambda g, sampler: sampler.fanouts.__setitem__(0, 0),
    "edges": lambda g, sampler: g.remove_edges(g.edges("eid")),
}


@pytest.mark.parametrize("change", CHANGES)
def test_a_change_within_an_epoch_reaches_the_next_mini_batch(place, change):
    with served("NeighborSampler"):
        g = featured(graph()).to(place)
        sampler = loading.NeighborSampler([2], prob="p", prefetch_node_feats=["x"])
        epoch = iter(loading.DataLoader(g, g.nodes(), sampler, batch_size=8))
        _, seeds, (block,) = next(epoch)
        assert block.num_edges() and block.edata["p"].all()
        CHANGES[change](g, sampler)
        for _, later, (block,) in epoch:
            assert block.num_edges() == 0 and torch.is_tensor(block.srcdata["x"])
            seeds = torch.cat([seeds, later])
        assert torch.equal(seeds, g.nodes())
    assert schedules()[f"{place}, in groups"] == 1


def test_threads_share_an_epoch_in_groups(device):
    with served("NeighborSampler"):
        g = featured(graph()).to(device)
        sampler = loading.NeighborSampler([2, 2], prob="p", prefetch_node_feats=["x"])
        g.ndata["x"]  # which completes its move to the device
        epoch = iter(loading.DataLoader(g, g.nodes(), sampler, batch_size=1))
        parts = in_threads(lambda _: list(epoch), device)
        if device == "cuda":
            torch.cuda.synchronize()
        batches = [batch for part in parts for batch in part]
        assert sorted(int(seeds) for _, seeds, _ in batches) == g.nodes().tolist()
        for _, seeds, blocks in batches:
            assert_blocks(g, seeds, blocks)


def test_learned_weights_are_read_for_each_mini_batch(place, either_reading):
    with served("NeighborSampler"):
        g = featured(graph()).to(place)
        weights = g.edata["p"] = g.edata["p"].clone().requires_grad_()
        sampler = loading.NeighborSampler([99, 99], prob="p")
        for _, seeds, blocks in loading.DataLoader(g, g.nodes(), sampler, batch_size=8):
            assert_blocks(g, seeds, blocks)
            drawable = (weights > 0) & torch.isin(g.edges()[1], seeds)
            drawn = blocks[-1].edata[dgl.EID]
            assert sorted(drawn.tolist()) == drawable.nonzero().view(-1).tolist()
            weights.data.copy_(1.5 - weights)
    assert schedules() == {place: 3}


def test_a_short_weighted_epoch_on_a_sparse_graph_is_grouped(place):
    with served("NeighborSampler"):
        g = featured(dgl.graph((torch.arange(99), torch.arange(1, 100)))).to(place)
        sampler = loading.NeighborSampler([2, 2], prob="p")
        assert len(list(loading.DataLoader(g, g.nodes()[:4], sampler, batch_size=2))) == 2
    assert schedules() == {f"{place}, in groups": 2}


@pytest.fixture
def two_threads():
    """With these, DGL's ``NeighborSampler`` fuses."""
    before = dgl.utils.get_num_threads()
    dgl.utils.set_num_threads(2)
    yield
    dgl.utils.set_num_threads(before)


@pytest.mark.parametrize(
    ("make", "fanouts"), [(lambda: graph(torch.int32), [9, 9]), (hetero, [2, 2]), (graph, [2, 0])]
)
def test_blocks_are_right_where_dgls_fused_sampler_is_wrong(two_threads, make, fanouts):
    g, sampler, mapping = featured(make()), loading.NeighborSampler(fanouts), {}
    with ag.patch():
        for batch in ((1, 2), (3, 0)):
            seeds = {g.ntypes[-1]: ids(g, *batch)}
            assert_blocks(g, seeds, sampler.sample(g, seeds)[2], fanouts)
            block = g.sample_neighbors_fused(seeds, fanouts[1], mapping=mapping)
            assert_blocks(g, seeds, [block], fanouts[1:])
    assert sampler.fused and (ag.report().accelerated, ag.report().fallbacks) == (2, 2)


@pytest.mark.parametrize("kind", ["NeighborSampler", "ShaDowKHopSampler"])
def test_each_place_of_a_repeated_seed_gets_its_in_edges(place, kind):
    host = featured(graph())
    seeds = host.in_degrees().topk(2).indices[[0, 1, 0]]
    expected = dgl.ops.copy_u_sum(host, host.ndata["x"])[seeds]
    with ag.patch():
        g = host.to(place)
        part = getattr(loading, kind)([-1]).sample(g, seeds.to(place))[2]
        assert (ag.report().accelerated, ag.report().fallbacks) == (1, 0)
        part = part[0] if isinstance(part, list) else part
        assert_part_of(g, part)
        found = dgl.ops.copy_u_sum(part, part.srcdata["x"])[:3].cpu()
    torch.testing.assert_close(found, expected)


def test_an_epoch_goes_on_after_unpatch():
    g = graph()
    with served("NeighborSampler"):
        epoch = iter(loading.DataLoader(g, g.nodes(), loading.NeighborSampler([2]), batch_size=8))
        batches = [next(epoch)]
    batches += epoch
    assert torch.equal(torch.cat([seeds for _, seeds, _ in batches]), g.nodes())
    assert ag.report().accelerated == 1


def test_a_subclass_keeps_its_own_sampling():
    class Tagging(loading.NeighborSampler):
        def sample_blocks(self, g, seed_nodes, exclude_eids=None):
            inputs, seeds, blocks = super().sample_blocks(g, seed_nodes, exclude_eids)
            return inputs, seeds, blocks[1:]

    g = graph()
    with served("NeighborSampler"):
        loader = loading.DataLoader(g, g.nodes(), Tagging([2, 2]), batch_size=8)
        assert {len(blocks) for _, _, blocks in loader} == {1}
    assert schedules() == {"cpu": len(loader)}


def test_heterogeneous_blocks(place):
    with served("NeighborSampler"):
        g = featured(hetero()).to(place)
        sampler = loading.NeighborSampler([2, 3], prefetch_node_feats={"a": ["x"]})
        nodes = {"a": g.nodes("a"), "b": g.nodes("b")}
        for inputs, seeds, blocks in loading.DataLoader(g, nodes, sampler, batch_size=6):
            assert_blocks(g, seeds, blocks, [2, 3])
            assert all(torch.equal(inputs[n], blocks[0].srcdata[dgl.NID][n]) for n in g.ntypes)


@pytest.mark.parametrize("strict", [False, True])
@pytest.mark.parametrize("kind", ["NeighborSampler", "LaborSampler", "ShaDowKHopSampler"])
def test_edge_prediction_leaves_out_the_edges_to_predict(place, kind, strict):
    with ag.patch(strict=strict):
        g = featured(dgl.add_reverse_edges(graph())).to(place)
        reverse = g.edges("eid").roll(g.num_edges() // 2)
        sampler = loading.as_edge_prediction_sampler(
            getattr(loading, kind)([99, 99]),
            "reverse_id",
            reverse,
            negative_sampler=loading.negative_sampler.Uniform(2),
        )
        loader = loading.DataLoader(g, g.edges("eid")[:20], sampler, batch_size=10)
        for _, pairs, negatives, parts in loader:
            assert negatives.num_edges() == 2 * pairs.num_edges() == 20
            assert_part_of(g, pairs)
            seeds, hidden = pairs.ndata[dgl.NID], pairs.edata[dgl.EID]
            hidden = set(torch.cat([hidden, reverse[hidden]]).tolist())
            if isinstance(parts, list):
                assert_blocks(g, seeds, parts)
                part, whole = parts[-1], g.in_edges(seeds, "eid")
            else:
                part, whole = parts, g.subgraph(parts.ndata[dgl.NID]).edata[dgl.EID]
            assert set(part.edata[dgl.EID].tolist()) == set(whole.tolist()) - hidden
    assert (ag.report().accelerated > 0) == (strict or place != "cpu")


@pytest.mark.parametrize("make", [graph, hetero])
def test_shadow_gives_stocks_subgraph(place, make):
    def sample(g):
        seeds = ids(g, 5, 3) if g.is_homogeneous else {"a": ids(g, 5, 3)}
        inputs, _, subgraph = loading.ShaDowKHopSampler([-1, -1]).sample(g, seeds)
        assert_part_of(g, subgraph)
        assert (inputs if g.is_homogeneous else inputs["a"])[:2].tolist() == [5, 3]
        return edges_of(subgraph), subgraph.num_nodes()

    g = featured(make())
    expected = sample(g)
    with served("ShaDowKHopSampler"):
        assert sample(g.to(place)) == expected


SAINT = {
    "node": (1, {(0,): 2 / 5, (1,): 1 / 5, (2,): 1 / 5, (3,): 1 / 5}),
    "edge": (1, {(0, 1): 3 / 8, (0, 2): 2 / 8, (1, 2): 3 / 8}),
    "walk": ((1, 1), {(0, 1): 1 / 8, (0, 2): 1 / 8, (1, 2): 1 / 4, (2,): 1 / 4, (3,): 1 / 4}),
}


@pytest.mark.parametrize("mode", SAINT)
def test_saint_draws_nodes_as_dgl_documents(mode):
    (budget, expected), g = SAINT[mode], dgl.graph(([0, 0, 1], [1, 2, 2]), num_nodes=4)
    dgl.seed(0)
    torch.manual_seed(0)
    with served("SAINTSampler"):
        sampler = loading.SAINTSampler(mode, budget)
        drawn = [tuple(sampler.sample(g, None).ndata[dgl.NID].tolist()) for _ in range(250)]
    assert_follows(drawn, expected)


@pytest.mark.parametrize(("mode", "budget"), [("node", 9), ("edge", 5), ("walk", (3, 2))])
def test_saint_returns_induced_subgraphs(place, mode, budget):
    with served("SAINTSampler"):
        g = featured(graph(torch.int32)).to(place)
        sampler = loading.SAINTSampler(mode, budget, prefetch_ndata=["x"], output_device=g.device)
        for subgraph in loading.DataLoader(g, ids(g, 0, 1), sampler):
            assert_part_of(g, subgraph)
            assert edges_of(subgraph) == edges_of(g.subgraph(subgraph.ndata[dgl.NID]))


@pytest.mark.parametrize(("mode", "budget"), [("node", 5), ("walk", (5, 1))])
def test_saints_nodes_and_roots_follow_pytorchs_seed(mode, budget):
    def nodes(seed):
        torch.manual_seed(seed)
        return loading.SAINTSampler(mode, budget).sample(g, None).ndata[dgl.NID].tolist()

    g = dgl.graph(([], []), num_nodes=1000)
    with served("SAINTSampler"):
        assert nodes(1) == nodes(1) != nodes(2)


def test_labor_blocks_carry_their_weights(place):
    with served("sample_labors", "to_block"):
        g = featured(graph()).to(place)
        sampler = loading.LaborSampler([2, 2], importance_sampling=1, batch_dependency=2)
        for _, seeds, blocks in loading.DataLoader(g, g.nodes(), sampler, batch_size=12):
            assert_blocks(g, seeds, blocks)
            assert all(block.edata["edge_weights"].min() > 0 for block in blocks)


@pytest.mark.parametrize("prob", [None, "p"])
@pytest.mark.parametrize("seeds", [(), (3,), (3, 3)])
def test_no_seeds_and_seeds_without_edges(place, prob, seeds):
    kinds = loading.NeighborSampler, loading.LaborSampler, loading.ShaDowKHopSampler
    with served("NeighborSampler", "sample_labors", "ShaDowKHopSampler"):
        g = featured(dgl.graph(([0, 1], [1, 2]), num_nodes=4)).to(place)
        for sampler in (kind([2, 2], prob=prob) for kind in kinds):
            epoch = list(loading.DataLoader(g, ids(g, *seeds), sampler, batch_size=2))
            assert len(epoch) == bool(seeds)
            for inputs, _, parts in (*epoch, sampler.sample(g, ids(g, *seeds))):
                assert inputs.tolist() == list(seeds)
                assert (parts[0] if isinstance(parts, list) else parts).num_edges() == 0


class Counting(loading.NeighborSampler):
    """Tells the parent how many calls a worker has served."""

    def sample(self, g, seed_nodes, exclude_eids=None):
        before = ag.report().accelerated
        batch = super().sample(g, seed_nodes, exclude_eids)
        return torch.tensor(ag.report().accelerated - before), *batch


@pytest.mark.parametrize("strict", [False, True])
def test_workers_draw_their_own_samples_and_dgl_seed_repeats_them(strict):
    g = featured(dgl.rand_graph(50, 2000))
    with ag.patch(strict=strict):
        loader = loading.DataLoader(g, ids(g, 1, 1), Counting([5]), num_workers=2)
        dgl.seed(1)
        first, second = list(loader), edge_ids(loader)
        dgl.seed(1)
        assert edge_ids(first) == edge_ids(loader) != second and second[0] != second[1]
    for calls, _, seeds, blocks in first:
        assert calls == strict
        assert_blocks(g, seeds, blocks, [5])


def test_labor_draws_anew_in_each_worker_and_epoch_and_its_seed_repeats_that():
    g, sampler = dgl.rand_graph(50, 2000), loading.LaborSampler([9])
    with ag.patch():
        loader = loading.DataLoader(g, ids(g, 1, 1), sampler, num_workers=2)
        sampler.set_seed(1)
        first, second = edge_ids(loader), edge_ids(loader)
        sampler.set_seed(1)
        assert edge_ids(loader) == first and len(set(map(str, first + second))) == 4


@pytest.mark.parametrize("kind", ["NeighborSampler", "LaborSampler", "Counting"])
def test_dgl_seed_reaches_a_prefetching_thread(kind):
    def epoch(seed):
        dgl.seed(seed)
        sampler = (Counting if kind == "Counting" else getattr(loading, kind))([5])
        loader = loading.DataLoader(g, ids(g, 1, 2), sampler)
        loader.use_prefetch_thread = True  # as for a GPU
        return edge_ids(loader)

    g = dgl.rand_graph(50, 2000)
    with served("sample_labors" if kind == "LaborSampler" else "NeighborSampler"):
        assert epoch(1) == epoch(1) != epoch(2)


def test_mini_batches_and_epochs_differ_and_dgl_seed_repeats_them(place):
    with served("NeighborSampler"):
        g = dgl.rand_graph(50, 2000).to(place)
        loader = loading.DataLoader(g, ids(g, *[1] * 5), loading.NeighborSampler([5]))
        dgl.seed(1)
        first, second = edge_ids(loader), edge_ids(loader)
        dgl.seed(1)
        assert first == edge_ids(loader) and len(set(map(str, first + second))) == 10


def test_a_small_graph_on_the_cpu_is_left_to_dgl_and_loads_no_kernels(monkeypatch):
    monkeypatch.delattr(backends, "_load")
    g = graph()
    with ag.patch():
        loader = loading.DataLoader(g, g.nodes(), loading.NeighborSampler([2, 2]), batch_size=8)
        assert len(list(loader)) == ag.report().fallbacks
    assert reasons() == "small input" and not ag.report().accelerated


def test_a_larger_one_is_served_but_dgl_induces_its_subgraphs():
    g = dgl.rand_graph(2**12, 2**16)
    with ag.patch():
        _, _, subgraph = loading.ShaDowKHopSampler([9]).sample(g, g.nodes()[::2])
    assert edges_of(subgraph) == edges_of(g.subgraph(subgraph.ndata[dgl.NID]))
    assert ag.report().accelerated == 1 and reasons() == "DGL is faster on the CPU"
