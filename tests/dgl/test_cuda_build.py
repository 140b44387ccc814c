"""Sampling calls on a GPU that are left to DGL's CUDA build, and those that must not be.

On the simulated GPU, DGL's CPU kernels stand in for that build's.
"""

import sys

import pytest
import torch
from torch.overrides import _get_current_function_mode

import adaptive_gnn as ag
from tests.support.distributions import assert_follows, subset_probabilities
from tests.support.patched import reasons
from tests.support.patched_dgl import dgl, graph, hetero
from tests.support.sampled_dgl import assert_blocks, assert_part_of, edges_of, ids

from adaptive_gnn_dgl.build import HAS_CUDA  # isort: skip
from adaptive_gnn.planning.policy import COPIED_IDS  # isort: skip
from adaptive_gnn_dgl.sampling import routing  # isort: skip

S, L = dgl.sampling, dgl.dataloading


@pytest.fixture
def cuda(gpu, monkeypatch):
    if torch.cuda.is_available() and not HAS_CUDA:
        pytest.skip("needs DGL's CUDA build")
    monkeypatch.setattr(routing, "HAS_CUDA", True)
    return gpu


def featured(g):
    for etype in g.canonical_etypes:
        count = g.num_edges(etype)
        g.edges[etype].data["p"] = (torch.arange(count) % 3 * 0.5).requires_grad_()
    for ntype in g.ntypes:
        g.nodes[ntype].data["x"] = torch.randn(g.num_nodes(ntype), 2)
    return g


def seeds_of(g):
    return ids(g, 5, 3, 1) if g.is_homogeneous else {"a": ids(g, 5, 3), "b": ids(g, 2, 1, 4)}


def one_hop(g):
    seeds = seeds_of(g)
    return dgl.to_block(g.sample_neighbors(seeds, 2), seeds)


def walks(g, restart_prob=None):
    path = {"length": 3} if g.is_homogeneous else {"metapath": ["ab", "ba", "ab"]}
    return S.random_walk(g, ids(g, 5, 3, 1), restart_prob=restart_prob, return_eids=True, **path)


def by_ends(g):
    """On a GPU, DGL lists nodes with as many visits in any order."""
    edges = torch.stack([*g.edges(), g.edata["weights"]], 1)
    return torch.tensor(sorted(edges.tolist()), dtype=edges.dtype)


def pinsage(g):
    metapath = None if g.is_homogeneous else ["ab", "ba"]
    return S.RandomWalkNeighborSampler(g, 3, 0.25, 5, 99, metapath)(ids(g, 5, 3, 1))


LEFT = {
    "in-edges": lambda g: g.sample_neighbors(seeds_of(g), 2),
    "all out-edges": lambda g: g.sample_neighbors(seeds_of(g), -1, "out"),
    "weighted": lambda g: g.sample_neighbors(seeds_of(g), 2, prob="p", replace=True),
    "labor": lambda g: g.sample_labors(seeds_of(g), 2)[0],
    "importances": lambda g: g.sample_labors(seeds_of(g), 2, importance_sampling=1)[1],
    "block of a sample": one_hop,
    "block of a graph": lambda g: dgl.to_block(g),
    "block of one type": lambda g: dgl.to_block(g, {g.ntypes[0]: g.nodes(g.ntypes[0])}, False),
    "NeighborSampler": lambda g: L.NeighborSampler([2, 3], prob="p", fused=False).sample(
        g, seeds_of(g)
    ),
    "LaborSampler": lambda g: L.LaborSampler([2, 3]).sample(g, seeds_of(g)),
    "ShaDowKHopSampler": lambda g: L.ShaDowKHopSampler([2, 1]).sample(g, seeds_of(g)),
    "PinSAGE": lambda g: by_ends(pinsage(g)),
    "walks": walks,
    "walks that stop": lambda g: walks(g, 0.25),
    "stops by step": lambda g: walks(g, torch.tensor([0, 0.5, 0.25], device=g.device)),
}


def contents(value):
    if isinstance(value, dgl.DGLGraph):
        frames = [dict(frame) for frame in (*value._node_frames, *value._edge_frames)]
        edges = [value.edges(etype=etype) for etype in value.canonical_etypes]
        return value.is_block, value.ntypes, value.canonical_etypes, contents([edges, frames])
    if isinstance(value, torch.Tensor):
        return value.dtype, value.double().round(decimals=3).tolist()
    if isinstance(value, dict):
        return {key: contents(item) for key, item in value.items()}
    return [contents(item) for item in value]


@pytest.fixture
def one_thread():
    """With more, DGL's CPU kernels do not repeat a sample."""
    before = dgl.utils.get_num_threads()
    dgl.utils.set_num_threads(1)
    yield
    dgl.utils.set_num_threads(before)


@pytest.mark.parametrize(("make", "idtype"), [(graph, torch.int32), (hetero, torch.int64)])
@pytest.mark.parametrize("call", LEFT)
def test_a_small_call_gives_what_stock_dgl_draws(cuda, one_thread, make, idtype, call):
    def draw(device):
        on_device = g.to(device)
        dgl.seed(3)
        return contents(LEFT[call](on_device))

    g = featured(make().astype(idtype))
    expected = draw(cuda if HAS_CUDA else "cpu")
    with ag.patch():
        assert draw(cuda) == expected
    assert not ag.report().accelerated and set(reasons().split(" | ")) == {routing.CUDA_FASTER}


@pytest.mark.parametrize("call", LEFT)
def test_so_does_one_on_the_cpu(one_thread, call):
    g = featured(hetero())
    dgl.seed(3)
    expected = contents(LEFT[call](g))
    dgl.seed(3)
    with ag.patch():
        assert contents(LEFT[call](g)) == expected
    assert set(reasons().split(" | ")) == {"small input"}


def weighed(g, convert):
    g.edata["w"] = convert(g.edata["p"].detach())
    return g.sample_neighbors([3], 2, prob="w")


SERVED = {
    "a mask": lambda g: weighed(g, lambda p: p > 0),
    "half precision": lambda g: weighed(g, torch.Tensor.half),
    "huge weights": lambda g: weighed(g, lambda p: p * 1e9),
    "a huge fan-out": lambda g: g.sample_neighbors([3], sys.maxsize),
    "many seeds": lambda g: g.sample_neighbors(ids(g, 3).repeat(2**20), 1),
    "no seeds": lambda g: g.sample_neighbors(ids(g), 2),
    "no lists": lambda g: g.formats("coo").sample_neighbors([3], 2),
    "exclusions": lambda g: g.sample_neighbors([3], 2, exclude_edges=ids(g, 0)),
    "fused": lambda g: g.sample_neighbors_fused([3], 2),
    "weighted labor": lambda g: g.sample_labors([3], 2, prob="p"),
    "labor with exclusions": lambda g: g.sample_labors([3], 2, exclude_edges=ids(g, 0)),
    "given sources": lambda g: dgl.to_block(g, src_nodes=g.nodes()),
    "uniform blocks": lambda g: L.NeighborSampler([2]).sample(g, ids(g, 3)),
    "repeats": lambda g: L.NeighborSampler([2], prob="p").sample(g, ids(g, 3, 3)),
    "many repeats": lambda g: L.ShaDowKHopSampler([1]).sample(g, ids(g, 1).repeat(COPIED_IDS + 1)),
    "weighted walks": lambda g: S.random_walk(g, [3], length=2, prob="p"),
    "stops on the host": lambda g: walks(g, torch.zeros(3)),
    "certain stops": lambda g: walks(g, 1.0),
    "node2vec": lambda g: S.node2vec_random_walk(g, [3], 2, 0.5, 2),
    "SAINT": lambda g: L.SAINTSampler("edge", 3).sample(g, None),
}


@pytest.mark.parametrize("call", SERVED)
def test_what_it_would_refuse_get_wrong_or_do_slowly_is_served(cuda, call):
    with ag.patch():
        SERVED[call](featured(graph()).to(cuda))
    assert (ag.report().accelerated, ag.report().fallbacks) == (1, 0)


def test_saint_draws_its_nodes_as_stock_dgl_does(cuda):
    def draw(device):
        torch.manual_seed(3)
        return contents(L.SAINTSampler("node", 9).sample(g.to(device), None))

    g = featured(graph())
    expected = draw(cuda if HAS_CUDA else "cpu")
    with ag.patch():
        assert draw(cuda) == expected
    assert reasons() == routing.CUDA_FASTER


def test_strict_mode_leaves_nothing(cuda):
    with ag.patch(strict=True):
        for call in LEFT.values():
            call(featured(graph()).to(cuda))
    assert ag.report().accelerated >= len(LEFT) and not ag.report().fallbacks


@pytest.mark.parametrize("scale", [1e-6, 1 / 32, 256, 1e9])
def test_weights_of_any_scale_are_followed(cuda, scale):
    weights = [4.0, 0.0, 1.0, 2.0, 0.5]
    dgl.seed(0)
    with ag.patch():
        g = dgl.graph(([1, 2, 3, 4, 5], [0] * 5), device=cuda)
        g.edata["p"] = torch.tensor(weights, device=cuda) * scale
        sources = g.sample_neighbors(ids(g, *[0] * 3000), 2, prob="p").edges()[0]
        pairs = (sources - 1).view(-1, 2).sort().values.tolist()
    expected = subset_probabilities([(weight, 1) for weight in weights], 2, False)
    assert_follows(list(map(tuple, pairs)), expected)


@pytest.mark.parametrize("count", [2, COPIED_IDS + 1])
@pytest.mark.parametrize("bad", [-1, 10**9])
def test_a_bad_seed_raises_and_the_gpu_stays_usable(cuda, count, bad):
    with ag.patch():
        g = featured(dgl.rand_graph(COPIED_IDS + 1, 99)).to(cuda)
        seeds = torch.cat([g.nodes()[1:count], ids(g, bad)])
        calls = [
            lambda: g.sample_neighbors(seeds, 2),
            lambda: g.sample_labors(seeds, 2),
            lambda: dgl.to_block(g, seeds),
            lambda: S.random_walk(g, seeds, length=2),
            lambda: L.NeighborSampler([2], prob="p").sample(g, seeds),
            lambda: L.ShaDowKHopSampler([2]).sample(g, seeds),
        ]
        for call in calls:
            with pytest.raises(dgl.DGLError, match=f"holds the id {bad}"):
                call()
        assert g.sample_neighbors(g.nodes(), -1).num_edges() == 99


def test_a_misspelt_prob_and_a_bad_weight_raise(cuda):
    with ag.patch():
        g = featured(graph()).to(cuda)
        calls = [
            lambda prob: g.sample_neighbors([3], 2, prob=prob),
            lambda prob: L.NeighborSampler([2], prob=prob).sample(g, ids(g, 3)),
            lambda prob: L.ShaDowKHopSampler([2], prob=prob).sample(g, ids(g, 3)),
        ]
        for value, call in enumerate(calls, 1):
            weights = g.edata["w"] = torch.ones(g.num_edges(), device=cuda)
            call("w")
            with pytest.raises(dgl.DGLError, match="names the edge feature 'v'"):
                call("v")
            weights[7] = -value
            with pytest.raises(dgl.DGLError, match=f"got -{value}"):
                call("w")


def test_only_the_unchanged_seeds_of_in_edges_go_unchecked_into_a_block(cuda):
    with ag.patch():
        g = dgl.graph(([1, 2, 0], [0, 3, 2]), device=cuda)
        seeds = ids(g, 0, 3)
        inward, outward = (g.sample_neighbors(seeds, 2, side) for side in ("in", "out"))
        with pytest.raises(dgl.DGLError, match="but lacks 2"):
            dgl.to_block(outward, seeds)
        with pytest.raises(dgl.DGLError, match="but lacks 3"):
            dgl.to_block(inward, seeds[:1])
        seeds[0] = 1
        with pytest.raises(dgl.DGLError, match="but lacks 0"):
            dgl.to_block(inward, seeds)
        with torch.inference_mode():
            seeds = ids(g, 0, 3)
            assert dgl.to_block(g.sample_neighbors(seeds, 2), seeds).num_edges() == 2


def test_a_hop_and_its_block_read_the_seeds_once(cuda, monkeypatch):
    from adaptive_gnn_dgl import boundary

    with ag.patch():
        g, simulation = graph().to(cuda), _get_current_function_mode()
        if simulation is None:
            pytest.skip("waits are counted on the simulated GPU")

        def hand_over(tensor):
            before = len(simulation.waits)
            array = boundary._to_library(tensor)
            del simulation.waits[before:]  # a CUDA build takes the memory as it is
            return array

        with monkeypatch.context() as patch:
            patch.setattr(dgl.backend, "zerocopy_to_dgl_ndarray", hand_over)
            simulation.waits.clear()
            one_hop(g)
    assert simulation.waits == ["download"]


@pytest.mark.parametrize(
    ("kind", "may_group"),
    [
        (L.NeighborSampler, True),
        *((kind, False) for kind in (L.NeighborSampler, L.LaborSampler, L.ShaDowKHopSampler)),
    ],
)
def test_a_loader_copes_with_types_and_seeds_that_have_no_edges(cuda, kind, may_group, monkeypatch):
    monkeypatch.setattr("adaptive_gnn.planning.sampling_policy.may_stack", lambda *_: may_group)
    with ag.patch():
        g = featured(hetero(first_edges=0)).to(cuda)
        nodes = {ntype: g.nodes(ntype)[:3] for ntype in g.ntypes}
        for _, seeds, parts in L.DataLoader(g, nodes, kind([-1, 9]), batch_size=2):
            if kind is L.ShaDowKHopSampler:
                assert_part_of(g, parts)
                assert edges_of(parts) == edges_of(g.subgraph(parts.ndata[dgl.NID]))
            else:
                assert_blocks(g, seeds, parts, [-1, 9] if kind is L.NeighborSampler else None)
    assert (routing.CUDA_FASTER in reasons()) != may_group
    assert ag.report().accelerated or not may_group
