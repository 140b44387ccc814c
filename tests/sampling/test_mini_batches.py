import pytest
import torch

import adaptive_gnn as ag
from adaptive_gnn.planning import sampling_policy
from adaptive_gnn.sampling import groups
from adaptive_gnn.sampling.adjacency import Adjacency
from adaptive_gnn.sampling.numbering import relabel
from adaptive_gnn.sampling.one_hop import sample_hop
from adaptive_gnn.sampling.randomness import Key, permutation
from adaptive_gnn.sampling.weights import Weights
from tests.support.distributions import assert_follows
from tests.support.sampling import NODES, lumpy_edges, lumpy_graph, lumpy_weights, on_cpu_kernels


def as_lists(batch):
    return [field.tolist() if isinstance(field, torch.Tensor) else field for field in batch]


def epoch(device, weighted=False, **options):
    seeds, weights = torch.arange(50, device=device), lumpy_weights(device) if weighted else None
    options = {"shuffle": True, "seed": 4, "weights": weights} | options
    sampler = ag.sampling.NeighborSampler(lumpy_graph(device), seeds, [3, 2], 8, **options)
    return list(map(as_lists, sampler))


def hop_by_hop(sampler, seeds, key):
    """A mini-batch from single hops and a Python list."""
    nodes, begin, src, dst, ids, node_counts, edge_counts = list(seeds), 0, [], [], [], [], []
    for hop, fanout in enumerate(sampler.fanouts):
        frontier = torch.tensor(nodes[begin:], dtype=torch.int64, device=sampler.adjacency.device)
        options = {"weights": sampler.weights, "replace": sampler.replace}
        picks = sample_hop(sampler.adjacency, frontier, fanout, key._replace(hop=hop), **options)
        known = len(nodes)
        nodes += [node for node in dict.fromkeys(picks.neighbours.tolist()) if node not in nodes]
        src += map(nodes.index, picks.neighbours.tolist())
        dst += (picks.owners + begin).tolist()
        ids += picks.edge_ids.tolist()
        node_counts.append(len(nodes) - known)
        edge_counts.append(len(picks.owners))
        begin = known if sampler.expand == "new" else 0
    return [nodes, [src, dst], ids, [len(seeds), *node_counts], edge_counts]


@pytest.mark.parametrize("key_range", [None, 300, 2**40])
@pytest.mark.parametrize(("num_known", "count"), [(0, 0), (5, 0), (0, 1), (0, 2000), (100, 333)])
def test_keys_are_numbered_by_first_occurrence(backend, num_known, count, key_range):
    pool = torch.randint(*((0, key_range) if key_range else (-(2**63), 2**63 - 1)), (300,))
    known, keys = (pool[torch.randint(300, (n,))].to(backend) for n in (num_known, count))
    nodes, numbers = relabel(keys, known, key_range)
    expected = known.tolist()
    expected += [key for key in dict.fromkeys(keys.tolist()) if key not in expected]
    assert nodes.tolist() == expected
    assert numbers.tolist() == list(map(expected.index, keys.tolist()))


@pytest.mark.parametrize("expand", ["new", "all"])
@pytest.mark.parametrize(
    ("fanouts", "weighted", "replace", "num_nodes"),
    [
        ([3, 2, 2], False, False, NODES),
        ([3, 2, 2], False, True, 10**5),
        ([2, 3], True, False, 10**5),
        ([2, 3], True, True, NODES),
        ([-1, 2], False, False, 10**5),
        ([1, -1], True, False, NODES),
        ([2, 0, 2], False, False, NODES),
        ([400, 400], False, False, NODES),
        ([], False, False, NODES),
    ],
)
def test_a_group_equals_its_single_hops(backend, fanouts, weighted, replace, num_nodes, expand):
    src, dst = lumpy_edges(backend)
    lists = Adjacency.of(ag.Graph.from_edges(src, dst, num_nodes), "in")
    weights = Weights(lists, lumpy_weights(backend)) if weighted else None
    sampler = groups.GroupSampler(lists, fanouts, weights=weights, replace=replace, expand=expand)
    rows, sizes = [[7, 0, 7, 9], [59, 58, 0, 0], [1, 2, 3, 4], [0, 0, 0, 0]], [4, 2, 0, 4]
    key = Key(11, batch=5, pinned=True)
    seeds, counts = torch.tensor(rows, device=backend), torch.tensor(sizes, device=backend)
    group = sampler.sample(seeds, key, counts)
    assert len(group) == 4
    for b, batch in enumerate(group):
        expected = hop_by_hop(sampler, rows[b][: sizes[b]], key._replace(batch=5 + b))
        assert as_lists(batch) == expected
        assert torch.equal(batch.node_ids[batch.src], src[batch.edge_ids])
        assert torch.equal(batch.node_ids[batch.dst], dst[batch.edge_ids])


@pytest.mark.parametrize("weighted", [False, True])
def test_an_epoch_depends_on_neither_device_nor_group_size(backend, weighted, monkeypatch):
    expected = on_cpu_kernels(lambda device: epoch(device, weighted, group_size=1))
    assert epoch(backend, weighted, group_size=3) == expected
    assert epoch(backend, weighted) == expected
    monkeypatch.setattr(sampling_policy, "_GROUP_BYTES", 1)
    assert epoch(backend, weighted, group_size=4) == expected


def test_epochs_cover_the_seeds_and_differ():
    def seeds_of(batches):
        return [batch.node_ids[: batch.num_sampled_nodes[0]].tolist() for batch in batches]

    def sampler(seeds, size, **options):
        return ag.sampling.NeighborSampler(lumpy_graph("cpu"), seeds, [2], size, **options)

    seeds = torch.arange(5)
    assert seeds_of(sampler(seeds, 2)) == [[0, 1], [2, 3], [4]]
    assert seeds_of(sampler(seeds, 2, drop_last=True)) == [[0, 1], [2, 3]]
    assert seeds_of(sampler(seeds, 10**12)) == [[0, 1, 2, 3, 4]]
    assert seeds_of(sampler(seeds, 9, drop_last=True)) == seeds_of(sampler(seeds[:0], 2)) == []
    shuffled = sampler(torch.arange(50), 8, shuffle=True, seed=0)
    first, second = seeds_of(shuffled), seeds_of(shuffled)
    assert len(first) == len(shuffled) == 7
    assert sorted(seed for batch in first for seed in batch) == list(range(50))
    assert first != second
    shuffled.epoch = 1
    assert seeds_of(shuffled) == second


def test_shuffles_are_uniform():
    orders = [tuple(permutation(4, Key(0).derive(i), "cpu").tolist()) for i in range(3000)]
    assert len(set(orders)) == 24
    assert_follows(orders, dict.fromkeys(orders, 1 / 24))


def test_a_large_frontier_is_cut_into_tasks_that_agree(cuda_backend):
    def sample(device):
        seeds = torch.arange(20000, device=device) % NODES
        return list(
            map(
                as_lists, ag.sampling.NeighborSampler(lumpy_graph(device), seeds, [2], 9000, seed=1)
            )
        )

    assert sample(cuda_backend) == on_cpu_kernels(sample)


def test_a_group_reads_from_the_device_once(cuda_backend, monkeypatch):
    seeds = torch.arange(48, device=cuda_backend)
    sampler = ag.sampling.NeighborSampler(
        lumpy_graph(cuda_backend), seeds, [3, 2, 2], 4, shuffle=True, seed=0, group_size=6
    )
    next(iter(sampler))
    reads = []
    for name in ("tolist", "item", "numpy", "cpu", "__int__", "__index__", "__bool__"):
        original = getattr(torch.Tensor, name)
        monkeypatch.setattr(torch.Tensor, name, lambda t, f=original: reads.append(f) or f(t))
    assert len(list(sampler)) == 12
    assert len(reads) == 2


def test_a_loaders_worker_samples_alike():
    expected = epoch("cpu")
    options = {"num_workers": 1, "multiprocessing_context": "fork", "timeout": 120}
    loader = torch.utils.data.DataLoader(["cpu"], None, collate_fn=epoch, **options)
    assert list(loader) == [expected]


def test_what_is_drawn_ahead_in_inference_mode_can_be_trained_on(device):
    g, seeds = lumpy_graph(device), torch.arange(2, device=device)
    with torch.inference_mode():
        batches = iter(ag.sampling.NeighborSampler(g, seeds, [2], 1, group_size=2))
        blocks = iter(ag.sampling.ProgramSampler(g, seeds, "graphsage", [2], 1, group_size=2))
        next(batches), next(blocks)
    for ids in (next(batches).node_ids, next(blocks)[0].node_ids):
        x = torch.ones(NODES, device=device, requires_grad=True)
        x[ids].sum().backward()
        assert x.grad.sum() == len(ids)
