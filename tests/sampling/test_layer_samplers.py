"""The built-in programs against the exact probabilities of their papers."""

import itertools
import math
from collections import Counter

import pytest
import torch

import adaptive_gnn as ag
from tests.support.distributions import assert_follows, subset_probabilities
from tests.support.programs import assert_unbiased

# The frontier is nodes 0 and 1. Node 6 has an edge only to another node.
EDGES = [
    (2, 0, 1.0), (3, 1, 0.5), (4, 0, 2.0), (2, 1, 1.5), (6, 2, 1.0), (5, 1, 1.0), (3, 0, 0.75),
    (1, 0, 0.0), (0, 1, 0.8),
]  # fmt: skip
SRC, DST, WEIGHTS = map(torch.tensor, zip(*EDGES, strict=True))
MATRIX = torch.zeros(7, 7).index_put_((SRC, DST), WEIGHTS).double()
X = torch.tensor([[1.0, 1], [2, 0], [1, -3], [0, 1], [2, 1], [-1, 0], [1, 1]])
W = torch.tensor([1.0, 0.5])
REPEATS = 2000


def blocks_of(device, program, size, frontier=(0, 1), weights=WEIGHTS, **constants):
    sampler = ag.sampling.ProgramSampler(
        ag.Graph.from_edges(SRC.to(device), DST.to(device)),
        torch.tensor(frontier * REPEATS, device=device),
        program,
        [size],
        len(frontier),
        weights=weights.to(device),
        constants={name: tensor.to(device) for name, tensor in constants.items()},
        seed=3,
        group_size=REPEATS,
    )
    return [block for (block,) in sampler]


def sources(block):
    return tuple(sorted({EDGES[edge][0] for edge in block.edge_ids.tolist()}))


def set_probabilities(weights, draws, replace, among=range(7)):
    sets = {}
    for taken, chance in subset_probabilities([(w, 1) for w in weights], draws, replace).items():
        distinct = tuple(sorted(set(taken) & set(among)))
        sets[distinct] = sets.get(distinct, 0) + chance
    return sets


def estimates(blocks):
    """Of each edge's weight. Any aggregation is linear in these."""
    rows = torch.cat([torch.full_like(block.edge_ids, i) for i, block in enumerate(blocks)])
    ids, values = (torch.cat([block[field] for block in blocks]).cpu() for field in (3, 4))
    return torch.zeros(REPEATS, len(EDGES)).index_put_((rows.cpu(), ids), values.float())


TRUTH = WEIGHTS * (DST < 2)


@pytest.mark.parametrize("scale", [1e-30, 1, 1e30])
def test_ladies_draws_by_the_squared_norms_and_adds_the_seeds(device, scale):
    scores, exact = MATRIX[:, :2].square().sum(1), Counter()
    for drawn, chance in set_probabilities(scores.tolist(), 2, False).items():
        exact[tuple(sorted({0, 1, *drawn}))] += chance
    blocks = blocks_of(device, "ladies", 2, weights=WEIGHTS * scale)
    assert_follows(list(map(sources, blocks)), exact)
    for block in blocks[:20]:
        ids = block.edge_ids.cpu()
        raw = (WEIGHTS[ids] / scores[SRC[ids]]).nan_to_num()  # node 1 has only a weight of 0
        totals = torch.zeros(2).double().index_add_(0, DST[ids], raw)
        expected = (raw / totals[DST[ids]]).nan_to_num()
        torch.testing.assert_close(block.weights.cpu(), expected.float())


@pytest.mark.parametrize("name", ["ladies", "ladies-unbiased"])
@pytest.mark.parametrize("nodes", [300, 10**6])
def test_ladies_keeps_its_own_seeds_and_no_other_old_node_in_every_layer(device, name, nodes):
    """The two sizes of the graph lead to different layouts."""
    loops = torch.arange(300)
    src, dst = torch.cat([torch.randint(300, (2, 900)), loops.expand(2, -1)], 1)
    g = ag.Graph.from_edges(src.to(device), dst.to(device), nodes)
    for blocks in ag.sampling.ProgramSampler(g, loops.to(device), name, [5] * 4, 60, group_size=3):
        seeds = blocks[-1].node_ids[:60].cpu()
        for block in blocks:
            ids, frontier = block.edge_ids.cpu(), block.node_ids[: block.num_dst].cpu()
            kept = torch.cat([src[ids], seeds]).unique()
            assert 60 <= len(kept) <= 65
            expected = torch.isin(src, kept) & torch.isin(dst, frontier)
            assert sorted(ids.tolist()) == expected.nonzero().view(-1).tolist()
            totals = torch.zeros(block.num_dst).index_add_(
                0, block.edge_index[1].cpu(), block.weights.cpu()
            )
            assert totals[:60].min() > 0.999


def test_a_layer_draws_tiny_weights_once_the_large_are_taken(device):
    def program(A, frontier, size, p):
        return A[:, frontier].select_layer(size, A.src(p))

    p = [1e-30, 0, 3e38, 2e-30, 3e-30, 1e-38, 1]
    blocks = blocks_of(device, program, 3, p=torch.tensor(p))
    assert_follows(list(map(sources, blocks)), set_probabilities(p[:6], 3, False))


def test_fastgcn_draws_distinct_neighbours_by_their_norms_in_the_whole_graph(device):
    src, dst = torch.cat([SRC, torch.tensor([5])]), torch.cat([DST, torch.tensor([6])])
    sampler = ag.sampling.ProgramSampler(
        ag.Graph.from_edges(src.to(device), dst.to(device)),
        torch.tensor([0, 1] * REPEATS, device=device),
        "fastgcn",
        [3],
        2,
        weights=torch.cat([WEIGHTS, torch.tensor([3.0])]).to(device),
        seed=3,
    )
    blocks = [block for (block,) in sampler]
    norms = [math.hypot(*MATRIX[u], 3 * (u == 5)) for u in range(6)]
    assert_follows(list(map(sources, blocks)), set_probabilities(norms, 3, False))
    assert_unbiased(estimates(blocks), TRUTH)


def test_the_papers_fastgcn_draws_from_the_whole_graph_without_bias(device):
    blocks, scores = blocks_of(device, "fastgcn-paper", 3), MATRIX.square().sum(1).tolist()
    assert_follows(list(map(sources, blocks)), set_probabilities(scores, 3, True, range(6)))
    assert_unbiased(estimates(blocks), TRUTH)


def test_as_gcn_draws_by_its_score_without_bias(device):
    scores = (MATRIX[:, :2] / MATRIX[:, :2].sum(0)).sum(1) * (X @ W).abs()
    blocks = blocks_of(device, "as-gcn", 3, x=X, w=W)
    assert_follows(list(map(sources, blocks)), set_probabilities(scores.tolist(), 3, True))
    assert_unbiased(estimates(blocks), TRUTH)


def test_as_gcn_draws_where_its_score_is_0(device):
    assert_unbiased(estimates(blocks_of(device, "as-gcn", 3, x=X, w=W * 0)), TRUTH)


def test_as_gcn_with_a_second_vector_has_the_score_of_its_authors_code(device):
    w_dst = torch.tensor([-0.5, 2.0])
    of_frontier = sum(float(X[v] @ w_dst) for v in (0, 1))
    scores = [
        math.hypot(*MATRIX[u, :2]) * (max(own + of_frontier, 0) + 1) * (max(own, 0) + 1)
        for u, own in enumerate((X @ W).tolist())
    ]
    blocks = blocks_of(device, "as-gcn", 3, x=X, w=W, w_dst=w_dst)
    assert_follows(list(map(sources, blocks)), set_probabilities(scores, 3, True))
    assert_unbiased(estimates(blocks), TRUTH)


@pytest.mark.parametrize(
    "options", [{}, {"among": "graph"}, {"replace": True, "keep_seeds": True}], ids=str
)
def test_importance_is_unbiased(device, options):
    def program(A, frontier, size):
        picked = A[:, frontier].select_layer(size, A.sum("src"), **options)
        return picked * picked.importance()

    assert_unbiased(estimates(blocks_of(device, program, 3)), TRUTH)


def test_ladies_is_unbiased_only_without_its_normalisation(device):
    assert_unbiased(estimates(blocks_of(device, "ladies-unbiased", 3)), TRUTH)
    shares = TRUTH / MATRIX.sum(0)[DST]
    assert (estimates(blocks_of(device, "ladies", 2)).mean(0) - shares).abs().max() > 0.05


def test_labor_shares_a_number_for_each_source_without_bias(device):
    chances = {2: 0.5, 3: 0.5, 4: 0.5, 1: 0.5, 5: 0.5, 0: 0.5}  # both nodes have four edges
    subsets = (s for k in range(7) for s in itertools.combinations(sorted(chances), k))
    exact = {s: math.prod(p if u in s else 1 - p for u, p in chances.items()) for s in subsets}
    blocks = blocks_of(device, "labor", 2)
    assert_follows(list(map(sources, blocks)), exact)
    assert_unbiased(estimates(blocks), TRUTH)


@pytest.mark.parametrize("name", ["graphsage", "graphsage-weighted"])
def test_graphsage(device, name):
    classes = [((v == 0) * (w if "weighted" in name else 1), 1) for _, v, w in EDGES]
    drawn = [tuple(sorted(block.edge_ids.tolist())) for block in blocks_of(device, name, 2, (0,))]
    assert_follows(drawn, subset_probabilities(classes, 2, False))


@pytest.mark.parametrize("heads", [1, 2])
def test_pass_draws_by_its_policy_and_returns_it(device, heads):
    maps = torch.tensor([[[1.0, 0.2], [0.1, 0.5]], [[0.0, 0.6], [0.7, -0.1]]])[:heads]
    a, hidden = torch.tensor([0.5, 0.0, 1.0])[-heads - 1 :], X @ maps
    terms = [*(own[SRC] @ own[0] for own in hidden), torch.full((len(EDGES),), 1 / 4)]
    scores = (a.softmax(0) @ torch.stack(terms)).relu() * (DST == 0)
    policy, given = scores / scores.sum(), dict(zip(("w", "w2"), maps, strict=False))
    blocks = blocks_of(device, "pass", 2, (0,), x=X, a=a, **given)
    drawn = [tuple(sorted(block.edge_ids.tolist())) for block in blocks]
    assert_follows(drawn, subset_probabilities([(p, 1) for p in policy.tolist()], 2, True))
    torch.testing.assert_close(blocks[0].weights.cpu(), policy[blocks[0].edge_ids.cpu()])
