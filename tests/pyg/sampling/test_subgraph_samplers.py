from collections import Counter

import pytest
import torch
from torch_geometric.data import Data
from torch_geometric.loader import (
    GraphSAINTEdgeSampler,
    GraphSAINTNodeSampler,
    GraphSAINTRandomWalkSampler,
    GraphSAINTSampler,
    ShaDowKHopSampler,
)

import adaptive_gnn as ag
from tests.support.distributions import assert_follows, subset_probabilities
from tests.support.loader_graphs import PINNED_TOO, by_hand, homogeneous, star

pytestmark = pytest.mark.filterwarnings("ignore:This DataLoader will create")

SAINT, SHADOW = "GraphSAINT subgraph", "ShaDow subgraphs"
EDGES = [(2, 0), (0, 1), (1, 2), (0, 2), (3, 2), (2, 4)]


def small(device):
    return Data(edge_index=torch.tensor(EDGES).t(), n_id=torch.arange(5), num_nodes=5).to(device)


def among(data, nodes, first=0):
    """The (source, target, id) of the induced edges, sorted as PyG gives them."""
    return sorted(
        (first + nodes.index(u), first + nodes.index(v), edge)
        for edge, (u, v) in enumerate(data.edge_index.t().tolist())
        if u in nodes and v in nodes
    )


def triples(batch):
    return list(zip(*batch.edge_index.tolist(), batch.edge_attr.tolist(), strict=True))


@pytest.mark.parametrize(
    ("sampler", "options"),
    [
        (GraphSAINTNodeSampler, {}),
        (GraphSAINTEdgeSampler, {}),
        (GraphSAINTRandomWalkSampler, {"walk_length": 2, "num_workers": 2}),
    ],
)
@PINNED_TOO
def test_saint_subgraphs_are_induced(site, sampler, options):
    data, seen = homogeneous(), set()
    for batch in map(site.check, sampler(data.clone().to(site.home), 6, num_steps=3, **options)):
        nodes = batch.x[:, 0].long().tolist()
        assert nodes == sorted(set(nodes))
        assert triples(batch) == among(data, nodes)
        seen.add(tuple(nodes))
    assert len(seen) == site.calls(SAINT) == 3


def test_saint_draws(site):
    outs, ins = Counter(u for u, _ in EDGES), Counter(v for _, v in EDGES)
    nodes = GraphSAINTNodeSampler(small(site.home), 1)._sample_nodes(3000)
    assert_follows(nodes.flatten().tolist(), {u: count / 6 for u, count in outs.items()})

    ends = GraphSAINTEdgeSampler(small(site.home), 1)._sample_nodes(3000)
    weights = {(v, u): ins[u] + outs[v] for u, v in EDGES}
    exact = {edge: weight / sum(weights.values()) for edge, weight in weights.items()}
    assert_follows(list(map(tuple, ends.tolist())), exact)

    steps = GraphSAINTRandomWalkSampler(small(site.home), 1, 1)._sample_nodes(3000)
    exact = {(u, v): 0.2 / outs[u] for u, v in EDGES} | {(4, 4): 0.2}
    assert_follows(list(map(tuple, steps.view(-1, 2).tolist())), exact)


class Scripted(GraphSAINTSampler):
    turn = 0

    def _sample_nodes(self, batch_size):
        self.turn += 1
        return torch.tensor([[0, 1], [0, 2], [0, 1, 2]][self.turn % 3])


def test_saint_normalisation(site, tmp_path):
    options = {"num_steps": 3, "sample_coverage": 2, "save_dir": str(tmp_path), "log": False}
    for _ in range(2):  # the second reads the file
        sampler = Scripted(small(site.home), 1, **options)
        assert site.calls(SAINT) == 6
        node_norm = [6 / hits / 5 for hits in (6, 4, 4, 0.1, 0.1)]
        assert sampler.node_norm.tolist() == pytest.approx(node_norm)
        assert sampler.edge_norm.tolist() == pytest.approx([1, 1.5, 2, 1.5, 0.1, 1e4])
    batch = site.check(next(iter(sampler)))
    assert batch.n_id.tolist() == [0, 2]
    assert batch.node_norm.tolist() == pytest.approx([0.2, 0.3])
    assert batch.edge_norm.tolist() == [1.5, 1]
    with pytest.raises(ValueError, match="made for another graph"):
        Scripted(star(3), 1, **options)


@pytest.mark.parametrize(("fanout", "replace", "workers"), [(-1, False, 0), (240, True, 1)])
@PINNED_TOO
def test_shadow_builds_a_subgraph_for_each_root(site, fanout, replace, workers):
    data, roots = homogeneous(), [9, 58, 9, 31]
    data.y = torch.arange(60) + 100
    on_site, options = data.clone().to(site.home), {"batch_size": 4, "num_workers": workers}
    sampler = ShaDowKHopSampler(on_site, 2, fanout, torch.tensor(roots), replace, **options)
    (batch,) = map(site.check, sampler)
    nodes, edges, sets = [], [], []
    for number, root in enumerate(roots):
        reached = sorted(node for _, node in by_hand(data, [(None, root)], [-1, -1])[0][None])
        assert (batch.ptr[number], batch.root_n_id[number]) == (
            len(nodes),
            len(nodes) + reached.index(root),
        )
        edges += among(data, reached, len(nodes))
        nodes, sets = nodes + reached, sets + [number] * len(reached)
    assert (batch.x[:, 0].tolist(), triples(batch), batch.batch.tolist()) == (nodes, edges, sets)
    assert (batch.y.tolist(), batch.num_graphs) == ([root + 100 for root in roots], 4)
    assert site.calls(SHADOW) == 1


@pytest.mark.parametrize("replace", [False, True])
def test_shadow_subsets(site, replace):
    data, roots = star(4, n_id=torch.arange(5)).to(site.home), torch.zeros(2000).long()
    (batch,) = ShaDowKHopSampler(data, 1, 2, roots, replace, batch_size=2000)
    found = [ids.tolist() for ids in batch.n_id.cpu().split(batch.ptr.diff().tolist())]
    exact = Counter()
    for picks, chance in subset_probabilities([(1, 1)] * 4, 2, replace).items():
        exact[(0, *sorted({pick + 1 for pick in picks}))] += chance
    assert_follows(list(map(tuple, found)), exact)
    assert site.calls(SHADOW) == 1


def test_samplers_outlive_the_patch():
    data = homogeneous()
    with ag.patch(strict=True):
        samplers = GraphSAINTEdgeSampler(data, 6), ShaDowKHopSampler(data, 2, 3)
    for batch in (next(iter(sampler)) for sampler in samplers):
        assert triples(batch) == among(data, batch.x[:, 0].long().tolist()) != []
    assert ag.report().accelerated == 2
