"""DGL's sampling functions. Those of its loaders are in test_loaders.py."""

import copy
import pickle
import sys

import pytest
import torch
from torch.overrides import _get_current_function_mode

import adaptive_gnn as ag
from tests.support.distributions import assert_follows, subset_probabilities, walk_probabilities
from tests.support.patched import reasons
from tests.support.patched_dgl import dgl, fn, graph, hetero
from tests.support.sampled_dgl import assert_blocks, assert_part_of, edges_of, ids, served

S = dgl.sampling
IDTYPES = pytest.mark.parametrize("idtype", [torch.int32, torch.int64])


def featured(g):
    for etype in g.canonical_etypes:
        count = g.num_edges(etype)
        g.edges[etype].data["p"] = torch.rand(count) * (torch.arange(count) % 3 > 0)
        g.edges[etype].data["mask"] = torch.arange(count) % 2 > 0
    for ntype in g.ntypes:
        g.nodes[ntype].data["x"] = torch.randn(g.num_nodes(ntype), 2)
    return g


def star(weights, device):
    """Node 0 has an edge from and to each other node. Ids are not places in any list."""
    others, hub = torch.arange(1, len(weights) + 1), torch.zeros(len(weights), dtype=torch.long)
    src, dst = torch.stack([others, hub], 1).flatten(), torch.stack([hub, others], 1).flatten()
    g = dgl.graph((src, dst))
    g.edata["p"] = torch.tensor(weights).repeat_interleave(2)
    return g.to(device)


@IDTYPES
@pytest.mark.parametrize("edge_dir", ["in", "out"])
@pytest.mark.parametrize("prob", [None, "p", "mask"])
def test_whole_neighbourhoods_are_those_of_stock_dgl(place, idtype, edge_dir, prob, either_reading):
    def sample(g):
        nodes = {"a": ids(g, 3, 1, 3), "b": ids(g, 8, 0, 2)}
        fanout, excluded = {"ab": -1, "ba": 99, "cb": 0}, {("a", "ab", "b"): ids(g, 20, 3, 7, 1)}
        return g.sample_neighbors(nodes, fanout, edge_dir, prob, exclude_edges=excluded)

    g = featured(hetero().astype(idtype))
    expected = sample(g)
    with served("sample_neighbors"):
        g = g.to(place)
        frontier = sample(g)
        assert_part_of(g, frontier)
        assert edges_of(frontier) == edges_of(expected)


@pytest.mark.parametrize("replace", [False, True])
@pytest.mark.parametrize("prob", [None, "p"])
def test_subsets_follow_their_probabilities(place, replace, prob, either_reading):
    weights = [4.0, 0.0, 1.0, 2.0, 0.5]
    dgl.seed(0)
    with served("sample_neighbors"):
        g = star(weights, place)
        frontier = S.sample_neighbors(g, ids(g, *[0] * 3000), 2, prob=prob, replace=replace)
        pairs = (frontier.edges()[0] - 1).view(-1, 2).sort().values.tolist()
    classes = [(weight if prob else 1, 1) for weight in weights]
    assert_follows(list(map(tuple, pairs)), subset_probabilities(classes, 2, replace))


def test_weights_are_read_anew_on_every_call(place, either_reading):
    with served("sample_neighbors", "random_walk"):
        g = star([1.0, 0.0], place)
        for expected in (1, 2):
            assert g.sample_neighbors([0], 2, prob="p").edges()[0].tolist() == [expected]
            assert S.random_walk(g, [0], length=1, prob="p")[0].tolist() == [[0, expected]]
            g.edata["p"].data.copy_(1 - g.edata["p"])


@pytest.mark.parametrize("strict", [False, True])
def test_an_excluded_type_may_be_named_in_short_and_its_ids_stay_in_order(place, strict):
    with ag.patch(strict=strict):
        g = hetero().to(place)
        excluded = g.edges("eid", etype="ab").flip(0)
        frontier = g.sample_neighbors({"b": g.nodes("b")}, -1, exclude_edges={"ab": excluded})
        assert (frontier.num_edges("ab"), frontier.num_edges("cb")) == (0, g.num_edges("cb"))
        assert excluded[0] == g.num_edges("ab") - 1
        assert (ag.report().accelerated > 0) == (strict or place != "cpu")


@pytest.mark.parametrize("strict", [False, True])
def test_parallel_edges_huge_fanouts_and_a_type_excluded_under_two_names(strict):
    g = dgl.graph(([1] * 50, [0] * 50))
    excluded = {"_E": ids(g, 0), g.canonical_etypes[0]: ids(g, 1)}
    with ag.patch(strict=strict):
        for fanout in (-1, sys.maxsize):
            assert g.sample_neighbors([0], fanout, exclude_edges=excluded).num_edges() == 48
            assert all(g.sample_labors([0], fanout)[0].num_edges() == 50 for _ in range(5))
    assert ag.report().accelerated == 12 * strict


def test_features_and_ids_are_copied_only_if_asked(place):
    with served("sample_neighbors"):
        g = featured(graph()).to(place)
        frontier = g.sample_neighbors([3], 2, copy_ndata=False, copy_edata=False)
        assert not frontier.ndata and not frontier.edata
        moved = g.sample_neighbors([3], -1, exclude_edges=ids(g, 0), output_device="cpu")
        assert moved.device == moved.edata["p"].device == torch.device("cpu")


@pytest.mark.parametrize("form", ["coo", "csr", "csc"])
def test_any_format_and_no_edges(form):
    g, empty = graph(), dgl.graph(([], []), num_nodes=3)
    expected = edges_of(g.sample_neighbors([3, 5], -1))
    with served("sample_neighbors", "random_walk"):
        assert edges_of(g.formats(form).sample_neighbors([3, 5], -1)) == expected
        assert empty.formats(form).sample_neighbors([1], 2).num_edges() == 0
        assert S.random_walk(empty.formats(form), [1], length=2)[0].tolist() == [[1, -1, -1]]


@IDTYPES
def test_the_fused_form_gives_a_block(place, idtype):
    with served("sample_neighbors"):
        for g in (featured(graph(idtype)).to(place), featured(hetero().astype(idtype)).to(place)):
            seeds = {g.ntypes[0]: ids(g, 5, 3)}
            assert_blocks(g, seeds, [g.sample_neighbors_fused(seeds, 2)], [2])


def test_the_fused_form_of_out_edges_is_numbered_as_in_stock_dgl():
    def sample():
        block = g.sample_neighbors_fused(ids(g, 5, 3), -1, "out")
        (owners, places), nodes = block.edges(), block.srcdata[dgl.NID]
        edges = torch.stack([block.dstdata[dgl.NID][owners], nodes[places], block.edata[dgl.EID]])
        return sorted(edges.t().tolist()), block.num_src_nodes(), block.num_dst_nodes()

    g = graph()
    expected = sample()
    with served("sample_neighbors"):
        assert sample() == expected


@IDTYPES
@pytest.mark.parametrize("include", [False, True])
@pytest.mark.parametrize("given", [False, True])
def test_to_block_equals_stock(place, idtype, include, given):
    def convert(g):
        nodes = {"b": g.nodes("b").flip(0)} if given else None
        block = dgl.to_block(g, nodes, include)
        assert_part_of(g, block)
        frames = block._node_frames
        numbering = [frame[dgl.NID].tolist() for frame in frames[3:]]
        return edges_of(block), numbering, [sorted(frame[dgl.NID].tolist()) for frame in frames]

    g = featured(hetero().astype(idtype))
    expected = convert(g)
    with served("to_block"):
        assert convert(g.to(place)) == expected


def test_to_block_numbers_sources_as_it_is_told(place):
    with ag.patch():
        g = dgl.graph(([1, 2, 4], [0, 0, 3]), device=place)
        for sources in ([0, 3, 4, 2, 1], {"_N": ids(g, 0, 3, 4, 2, 1)}):
            block = dgl.to_block(g, ids(g, 0, 3), src_nodes=sources)
            assert [side.tolist() for side in block.edges()] == [[4, 3, 2], [0, 0, 1]]
    assert ag.report().accelerated == 2


@pytest.mark.parametrize("prob", [None, "p"])
@pytest.mark.parametrize("iterations", [0, 2])
def test_labor_takes_about_the_fanout_and_returns_importances(place, prob, iterations):
    dgl.seed(0)
    with served("sample_labors"):
        g = featured(dgl.rand_graph(400, 16000)).to(place)
        excluded = g.edges("eid")[::50]
        frontier, (importances,) = g.sample_labors(
            g.nodes()[:100], 10, prob=prob, importance_sampling=iterations, exclude_edges=excluded
        )
        assert_part_of(g, frontier)
        assert 700 < frontier.num_edges() < 1400
        assert (frontier.edata[dgl.EID] % 50).all()
        assert prob is None or frontier.edata["p"].all()
        assert importances.device == g.device and importances.dtype == torch.float32
        assert len(importances) == (frontier.num_edges() if prob or iterations else 0)
        assert not len(importances) or 0.9 < importances.mean() < 1.1


@pytest.mark.parametrize(
    ("prob", "iterations"), [(None, 1), (None, 3), (None, -1), ("p", 0), ("p", 1)]
)
def test_labor_gives_each_edge_the_chance_that_dgl_gives_it(prob, iterations):
    """Some lists are shorter than the fan-out. On sorted edges DGL reads the right weights."""
    degrees, copies = [1, 2, 3, 5, 8, 9, 12], 3000
    src = torch.cat([torch.randperm(14)[:degree].sort().values for degree in degrees])
    dst = torch.arange(7).repeat_interleave(torch.tensor(degrees))
    weights = torch.rand(40) + 0.5

    def shares():
        shifts = 14 * torch.arange(copies)[:, None]
        g = dgl.graph(((src + shifts).flatten(), (dst + shifts).flatten()), num_nodes=14 * copies)
        g.edata["p"], seeds = weights.repeat(copies), (shifts + torch.arange(7)).flatten()
        frontier, _ = g.sample_labors(seeds, 3, prob=prob, importance_sampling=iterations)
        return (frontier.edata[dgl.EID] % 40).bincount(minlength=40) / copies

    dgl.seed(0)
    expected = shares()
    with served("sample_labors"):
        torch.testing.assert_close(shares(), expected, rtol=0, atol=0.05)


def test_labor_shares_a_sources_number_between_calls_with_one_seed(place):
    def sources(node, *seeds, blend=0):
        seed = dgl.backend.to_dgl_nd(torch.tensor(seeds))
        frontier, _ = g.sample_labors([node], 20, random_seed=seed, seed2_contribution=blend)
        return set(frontier.edges()[0].tolist())

    with served("sample_labors"):
        g = dgl.graph((list(range(200)) * 2, [0] * 200 + [1] * 200), device=place)
        assert sources(0, 7) == sources(1, 7) == sources(1, 7, 8) != sources(0, 8)
        assert sources(0, 7, 8, blend=1.0) == sources(0, 8)


def test_weighted_labor_reads_weights_by_edge_id_on_any_graph():
    g = dgl.graph(([1, 2, 3, 4], [1, 0, 1, 0]))
    g.edata["p"] = torch.tensor([1.0, 0, 0, 0])
    with ag.patch():
        assert g.sample_labors([0, 1], 1, prob="p")[0].edata[dgl.EID].tolist() == [0]
    assert ag.report().accelerated == 1


EDGES = [(0, 1, 1.0), (1, 0, 2.0), (0, 2, 3.0), (1, 2, 1.0), (2, 0, 0.0), (1, 3, 1.0), (3, 0, 1.0)]


def walked(device):
    src, dst, weights = zip(*EDGES, strict=True)
    g = dgl.graph((src, dst), device=device)
    g.edata["p"] = torch.tensor(weights, device=device)
    return g


@pytest.mark.parametrize("restart", [None, 0.25, [0.0, 0.5, 0.25]])
def test_weighted_walks_follow_their_probabilities(place, restart):
    stop = [restart] * 3 if isinstance(restart, float) else restart
    restart = torch.tensor(restart, device=place) if isinstance(restart, list) else restart
    dgl.seed(0)
    with served("random_walk"):
        traces, _ = S.random_walk(
            walked(place), [0] * 4000, length=3, prob="p", restart_prob=restart
        )
    assert_follows(list(map(tuple, traces.tolist())), walk_probabilities(EDGES, 0, 3, stop=stop))


@pytest.mark.parametrize("dead", [0, 5])
@pytest.mark.parametrize(("idtype", "turn"), [(torch.int32, 0), (torch.int64, 3)])
def test_few_walks_on_a_large_graph_end_at_zero_weights_without_reading_all(
    monkeypatch, dead, idtype, turn
):
    """A ring, whose weights change unseen. DGL cannot be left to stray from the first list."""
    from adaptive_gnn_dgl.sampling import arguments

    size, reads, check = 2**16, [], arguments.check_values
    monkeypatch.setattr(arguments, "check_values", lambda w: reads.append(1) or check(w))
    ring = torch.arange(size, dtype=idtype).roll(turn)
    edges = ring, (ring + 1) % size
    g, two = dgl.graph(edges), dgl.heterograph({("a", "ab", "b"): edges, ("b", "ba", "a"): edges})
    g.edata["p"] = two.edges["ab"].data["p"] = weights = torch.ones(size)
    starts, options = [(dead - 2) % size, 9], {"prob": "p", "return_eids": True}
    calls = [
        lambda: S.random_walk(g, starts, length=4, **options),
        lambda: S.node2vec_random_walk(g, starts, 2, 0.5, 4, **options),
        lambda: S.random_walk(two, starts, metapath=["ab", "ba"] * 2, **options),
    ]
    with ag.patch():
        assert all(call()[0].min() >= 0 for call in calls)
        weights.data[dead + turn] = 0
        reads.clear()
        for traces, eids, *_ in (call() for call in calls):
            assert traces.tolist() == [[starts[0], starts[0] + 1, dead, -1, -1], [*range(9, 14)]]
            assert torch.equal(eids < 0, traces[:, 1:] < 0)
        assert len(reads) == (0 if dead else 3) and ag.report().fallbacks == 6
        weights[99] = -1
        with pytest.raises(dgl.DGLError, match="got -1"):
            calls[0]()


def test_node2vec_tests_the_edge_back_as_dgl_does(place):
    dgl.seed(0)
    with served("node2vec_random_walk"):
        traces = S.node2vec_random_walk(walked(place), [0] * 4000, 2, 0.2, 3)
    edges = [(u, v, 1) for u, v, _ in EDGES]
    expected = walk_probabilities(edges, 0, 3, p=2, q=0.2, reverse=True)
    assert_follows(list(map(tuple, traces.tolist())), expected)


@IDTYPES
def test_a_metapath_walk_names_its_edges_and_types(place, idtype):
    metapath = ["cb", "ba", "ab", "ba"]
    with served("random_walk"):
        g = hetero().astype(idtype).to(place)
        traces, eids, types = S.random_walk(g, [0, 1, 2] * 9, metapath=metapath, return_eids=True)
        assert types.tolist() == [2, 1, 0, 1, 0] and types.is_cpu
        assert traces.dtype == eids.dtype == types.dtype == idtype
        assert traces.device == g.device and torch.equal(traces[:, 1:] < 0, eids < 0)
        for step, etype in enumerate(metapath):
            goes = eids[:, step] >= 0
            ends = torch.stack(g.find_edges(eids[goes, step], etype), 1)
            assert goes.any() and torch.equal(ends, traces[goes, step : step + 2])


def test_pinsage_counts_visits_and_keeps_the_most_frequent(place):
    dgl.seed(0)
    with served("PinSAGE"):
        items, users = [0, 1, 1, 1, 2, 2, 3], [0, 0, 0, 0, 0, 0, 1]
        edges = {("item", "by", "user"): (items, users), ("user", "of", "item"): (users, items)}
        g = dgl.heterograph(edges, device=place)
        sampled = S.PinSAGESampler(g, "item", "user", 2, 0.5, 2000, 2)(ids(g, 0, 3))
        assert sampled.canonical_etypes == [("item", "_E", "item")]
        assert (sampled.num_nodes(), sampled.device) == (4, g.device)
        assert [side.tolist() for side in sampled.edges()] == [[1, 2, 3], [0, 0, 3]]
        assert sampled.edata["weights"].tolist() == pytest.approx([1500, 1000, 3000], rel=0.1)


@pytest.mark.parametrize("strict", [False, True])
def test_dgl_seed_repeats_every_sampler(place, strict):
    def draw(seed):
        dgl.seed(seed)
        torch.manual_seed(len(results))
        nodes = g.nodes()
        return [
            g.sample_neighbors(nodes, 2).edata[dgl.EID].tolist(),
            g.sample_neighbors(nodes, 2, prob="p").edata[dgl.EID].tolist(),
            g.sample_labors(nodes, 2)[0].edata[dgl.EID].tolist(),
            S.random_walk(g, nodes, length=4)[0].tolist(),
            S.node2vec_random_walk(g, nodes, 2, 0.5, 4).tolist(),
        ]

    results = []
    with ag.patch(strict=strict):
        g = featured(graph()).to(place)
        for seed in (1, 1, 2):
            results.append(draw(seed))
    assert all(a == b != c for a, b, c in zip(*results, strict=True))


def weighted(g, value):
    g.edata["w"] = torch.full((g.num_edges(),), value, device=g.device)
    return g


BAD = {
    "fanout must be -1": lambda g: g.sample_neighbors([1], -2),
    "each of 1 edge types, got 0": lambda g: g.sample_neighbors([1], {}),
    "direction|edge_dir": lambda g: g.sample_neighbors([1], 2, "up"),
    "data type torch.int64": lambda g: g.sample_neighbors(ids(g, 1).int(), 2),
    "not negative, got -1": lambda g: weighted(g, -1.0).sample_neighbors([1], 2, prob="w"),
    "not negative, got nan": lambda g: weighted(g, torch.nan).sample_labors([1], 2, prob="w"),
    "got inf": lambda g: S.random_walk(weighted(g, torch.inf), [1], length=2, prob="w"),
    "got torch.int64": lambda g: weighted(g, 1).sample_neighbors([1], 2, prob="w"),
    "holds the id -1.*index -1 is out of bounds": lambda g: S.random_walk(g, [-1], length=2),
    "holds the id 4": lambda g: S.node2vec_random_walk(g, [4], 1, 1, 2),
    "holds the id 5": lambda g: S.RandomWalkNeighborSampler(g, 2, 0.5, 2, 2)([5]),
    "holds the id 6.*index 6 is out of bounds": lambda g: dgl.dataloading.NeighborSampler(
        [2]
    ).sample(g, ids(g, 6)),
    "holds the id 7": lambda g: dgl.dataloading.ShaDowKHopSampler([2]).sample(g, ids(g, 7)),
    "p must lie in": lambda g: S.node2vec_random_walk(g, [1], 0, 1, 2),
    "length must": lambda g: S.random_walk(g, [1], length=-1),
    "cover 2 steps": lambda g: S.random_walk(g, [1], length=2, restart_prob=torch.zeros(1)),
    "step 1 of the metapath": lambda g: S.random_walk(hetero(), [1], metapath=["ab", "ab"]),
    "every node with an in-edge": lambda g: dgl.to_block(g, ids(g, 1)),
    "every source": lambda g: dgl.to_block(g, src_nodes=ids(g, 1)),
}


@pytest.mark.parametrize("strict", [False, True])
def test_bad_input_is_a_dgl_error(place, strict):
    with ag.patch(strict=strict):
        g = walked(place)
        for message, call in BAD.items():
            with pytest.raises(dgl.DGLError, match=message):
                call(g)
        with pytest.raises(ValueError, match="dict"):
            g.sample_neighbors({}, 2)
        with pytest.raises(ValueError, match="length"):
            S.random_walk(g, [1])
        with pytest.raises(TypeError, match="restart_prob"):
            S.random_walk(g, [1], length=2, restart_prob=1)


def test_a_bad_weight_is_found_after_an_edit_where_dgl_samples():
    g = weighted(dgl.rand_graph(2**10, 2**13), 1.0)
    with ag.patch():
        g.sample_neighbors([1], 2, prob="w")
        g.edata["w"].numpy()[7] = -2
        with pytest.raises(dgl.DGLError, match="got -2"):
            g.sample_neighbors([1], 2, prob="w")
    assert reasons() == "small input"


def test_every_call_that_is_left_to_dgl_has_a_reason():
    large, huge = dgl.rand_graph(2**14, 2**16), dgl.graph(([0], [1]), num_nodes=2**40)
    with ag.patch():
        graph().sample_neighbors([1], 2)
        large.sample_neighbors([1], 2)
        large.sample_labors([1], 2)
        assert huge.formats("coo").sample_neighbors([1], 2).num_edges() == 1
        assert (ag.report().accelerated, ag.report().fallbacks) == (0, 4)
        large.sample_neighbors(large.nodes(), 2)
    assert ag.report().accelerated == 1
    assert reasons() == "small input | DGL is faster on the CPU | over 2³¹ nodes and fewer edges"
    with ag.patch(strict=True), pytest.raises(ag.Unsupported, match="sample_neighbors: over"):
        huge.sample_neighbors([1], 2)


READERS = {
    "in_edges": lambda g: g.in_edges(g.dstnodes("b"), "all", "ab"),
    "a slice": lambda g: g["cb"].find_edges(ids(g, 2, 0)),
    "reversed": lambda g: g._graph.reverse().edges(0),
    "cpu": lambda g: g.cpu().edges(etype="ab"),
    "pickle": lambda g: pickle.loads(pickle.dumps(g)).cpu().edges(etype="ab"),
    "deepcopy": lambda g: copy.deepcopy(g).cpu().edges(etype="ab"),
    "formats": lambda g: g.formats("csc").in_degrees(g.dstnodes("b"), "ab"),
    "batch": lambda g: dgl.batch([g, g]).cpu().edges(etype="ab"),
}


@pytest.mark.parametrize("reader", READERS)
@pytest.mark.parametrize("is_patched", [True, False])
def test_dgl_can_read_a_graph_that_was_sampled_on_the_gpu(gpu, reader, is_patched):
    def sample(g):
        with torch.inference_mode():
            return g.sample_neighbors({"b": g.nodes("b")}, -1)

    def read(g):
        return sorted(torch.stack(list(READERS[reader](g))).t().tolist())

    g = hetero()
    with served("sample_neighbors"):
        expected, frontier = read(sample(g)), sample(g.to(gpu))
        if is_patched:
            assert read(frontier) == expected
    assert read(frontier) == expected


def test_message_passing_on_a_sample_neither_waits_nor_copies(gpu):
    with served("sample_neighbors"):
        g = featured(graph()).to(gpu)
        assert g.ndata["x"].is_cuda and g.edata["p"].is_cuda  # DGL moves them when they are read
        frontier, simulation = g.sample_neighbors(g.nodes(), -1), _get_current_function_mode()
        before = simulation and (len(simulation.waits), simulation.uploads)
        frontier.update_all(fn.u_mul_e("x", "p", "m"), fn.sum("m", "y"))
        backward = dgl.ops.copy_u_sum(frontier.reverse(), g.ndata["x"])
        assert before == (simulation and (len(simulation.waits), simulation.uploads))
        expected = dgl.ops.u_mul_e_sum(g, g.ndata["x"], g.edata["p"])
        torch.testing.assert_close(frontier.ndata["y"].cpu(), expected.cpu())
        expected = dgl.ops.copy_u_sum(g.reverse(), g.ndata["x"])
        torch.testing.assert_close(backward.cpu(), expected.cpu())
