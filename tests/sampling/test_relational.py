"""All relations share each launch, yet each draws what it would draw alone."""

from itertools import accumulate

import pytest
import torch

import adaptive_gnn as ag
from adaptive_gnn.device import devices
from adaptive_gnn.planning import sampling_policy
from adaptive_gnn.sampling.adjacency import Adjacency
from adaptive_gnn.sampling.one_hop import sample_hop
from adaptive_gnn.sampling.randomness import Key
from adaptive_gnn.sampling.relational import RelationalSampler, Seeds
from adaptive_gnn.sampling.stacked import Relation, Stacked
from adaptive_gnn.sampling.temporal import Timeline
from adaptive_gnn.sampling.weights import Weights

SIZES = {"a": 20, "b": 9, "none": 0}
EDGES = {"aa": 90, "ba": 70, "bb": 0, "ab": 60}
FANOUTS = {"aa": [2, 3], "ba": [3, -1], "bb": [2, 2], "ab": [0, 2]}
CASES = {
    "plain": {},
    "replace": {"replace": True, "disjoint": True},
    "all": {"expand": "all"},
    "weights": {},
    "times": {"disjoint": True},
    "last times": {"disjoint": True, "last": True},
}


def typed_graph(case, device):
    relations, timelines = {}, {}
    for (source, target), count in EDGES.items():
        ends = [torch.randint(SIZES[kind], (count,)).to(device) for kind in (source, target)]
        lists = Adjacency.of(ag.Graph.from_edges(*ends, SIZES[source], SIZES[target]), "in")
        is_special, weights = source + target in ("ba", "ab"), None
        if case == "weights" and is_special:
            weights = Weights(lists, torch.rand(count).to(device) + 0.1, uses=lists.num_rows)
        if "times" in case and is_special:
            timelines[source + target] = Timeline(lists, torch.randint(30, (count,)).to(device))
        relations[source + target] = Relation(source, target, lists, weights)
    return Stacked(relations, SIZES, timelines, lists.device), timelines


def one_by_one(
    graph, timelines, group, key, replace=False, disjoint=False, last=False, expand="new"
):
    """By type: the (batch, set, id) of the nodes, and the (source, target, id) of the edges."""
    nodes, edges, until = {k: [] for k in SIZES}, {k: [] for k in EDGES}, {}
    for b, seeds in enumerate(group):
        for root, node in enumerate(seeds.nodes["a"].tolist()):
            nodes["a"].append((b, root * disjoint, node))
            until[b, root] = int(seeds.times["a"][root])
    done = dict.fromkeys(SIZES, 0)
    for hop in range(2):
        known = {kind: len(found) for kind, found in nodes.items()}
        for number, (name, (source, target, lists, weights)) in enumerate(graph.relations.items()):
            frontier, k = nodes[target][done[target] : known[target]], FANOUTS[name][hop]
            rows = torch.tensor([node for *_, node in frontier], device=graph.device).long()
            options = {"weights": None if k < 0 else weights, "replace": replace}
            if name in timelines:
                times = rows.new_tensor([until[entry[:2]] for entry in frontier])
                options["window"] = timelines[name].window(rows, times, k if last else -1)
                lists = timelines[name].adjacency
            picks = sample_hop(lists, rows, k, key.derive(number)._replace(hop=hop), **options)
            for node, owner, edge in zip(*(ids.tolist() for ids in picks[:3]), strict=True):
                if (reached := (*frontier[owner][:2], node)) not in nodes[source]:
                    nodes[source].append(reached)
                edges[name].append((nodes[source].index(reached), done[target] + owner, edge))
        done = known if expand == "new" else done
    return nodes, edges


@pytest.mark.parametrize("counts", [False, True], ids=["bounds", "counts"])
@pytest.mark.parametrize("case", CASES)
def test_a_group_equals_its_relations_drawn_one_by_one(backend, case, counts, monkeypatch):
    monkeypatch.setattr(sampling_policy, "is_worth_counting", lambda bound: counts)
    (graph, timelines), key = typed_graph(case, backend), Key(7, 3, pinned=True)
    seeds = [torch.tensor(ids).long() for ids in ([3, 3, 11], [], [0, 19])]
    group = [Seeds({"a": ids}, {"a": torch.randint(30, ids.shape)}) for ids in seeds]
    nodes, edges = one_by_one(graph, timelines, group, key, **CASES[case])
    samples = RelationalSampler(graph, FANOUTS, **CASES[case]).sample(group, key)
    assert sum(samples[0].num_edges) > 10
    for b, sample in enumerate(samples):
        own = {k: [i for i, node in enumerate(found) if node[0] == b] for k, found in nodes.items()}
        for kind, numbers in own.items():
            assert sample.nodes[kind].tolist() == [nodes[kind][i][2] for i in numbers]
            if sample.root_ids is not None:
                roots = sample.by_type(sample.root_ids)[kind]
                assert roots.tolist() == [nodes[kind][i][1] for i in numbers]
        for number, (name, found) in enumerate(edges.items()):
            sources, targets = own[name[0]], own[name[1]]
            wanted = [(sources.index(u), targets.index(v), e) for u, v, e in found if v in targets]
            assert [*zip(*(row.tolist() for row in sample.edges[name]), strict=True)] == wanted
            if case != "all" and not devices.is_on_host(sample.node_ids):
                assert sample.prefixes[number] == [
                    [end, *(max((e[row] for e in wanted[:end]), default=-1) for row in (0, 1))]
                    for end in accumulate(sample.edge_counts[name])
                ]
