"""Top-k, cut-off times, inputs per seed and fan-outs per node, against plain Python."""

import pickle
from collections import Counter

import pytest
import torch

import adaptive_gnn as ag
from adaptive_gnn.sampling import ProgramSampler
from adaptive_gnn.sampling.programs import columns
from adaptive_gnn.sampling.programs.plan import PASSES
from tests.support.distributions import assert_follows
from tests.support.programs import assert_same_blocks
from tests.support.sampling import NODES, lumpy_edges, lumpy_graph, on_cpu_kernels
from tests.support.simulated_gpu import simulated_gpu
from tests.support.simulated_sampling import simulated_sampling

SRC, DST = (ids.tolist() for ids in lumpy_edges())
EPOCH = 2**62
"""Neighbouring times here are one float64."""
TIME = EPOCH + torch.randint(40, (900,), generator=torch.Generator().manual_seed(3))
SEEDS = torch.tensor([0, 5, 5, 59, 3, 0, 7, 9, 11])
UNTIL = EPOCH + torch.tensor([30, 4, 35, 20, -1, 9, 39, 17, 22])
FANOUTS = torch.arange(NODES) % 5 - 1
EITHER_PLAN = pytest.mark.parametrize("passes", [PASSES, ()], ids=["fused", "plain"])


def latest(A, frontier, k, time, until):
    return A[:, frontier].select_until(A.edges(time), until).select_top(k, A.edges(time))


def masked(A, frontier, k, time, until):
    sub = A[:, frontier]
    return sub[sub.edges(time) <= until].select_top(k, sub.edges(time))


def earlier(A, frontier, k, time, until):
    picked = latest(A, frontier, k, time, until)
    return picked, {"until": picked.edges(time) - 1}


def uniform(A, frontier, k, time, until):
    return A[:, frontier].select_until(A.edges(time), until).select_neighbors(k)


def tangled(A, frontier, k, time, until):
    """Reads values of the columns and of the window through later selections."""
    sub = A[:, frontier] * A[:, frontier].random()
    past = sub.select_until(sub.edges(time), until)
    past = past * past.random() / past.count("dst")
    return past.select_neighbors(4).select_top(k, largest=False)


def sampler_of(program, device="cpu", passes=PASSES, sizes=(2, 3), **options):
    kind = type("Sampler", (ProgramSampler,), {"_passes": passes})
    given = {"constants": {"time": TIME.to(device)}, "per_seed": {"until": UNTIL.to(device)}}
    sizes = [size.to(device) if torch.is_tensor(size) else size for size in sizes]
    options = given | {"seed": 1} | options
    return kind(lumpy_graph(device), SEEDS.to(device), program, sizes, 4, **options)


def ascending(node, until=2**63):
    times = TIME.tolist()
    edges = [e for e, v in enumerate(DST) if v == node and times[e] <= until]
    return sorted(edges, key=times.__getitem__)


def last(edges, k):
    return edges if k < 0 else edges[max(len(edges) - k, 0) :]


def edges_by_dst(block):
    found = [[] for _ in range(block.num_dst)]
    for place, edge in zip(block.edge_index[1].tolist(), block.edge_ids.tolist(), strict=True):
        found[place].append(edge)
    return found


@EITHER_PLAN
@pytest.mark.parametrize("largest", [True, False])
def test_top_k_is_exact_and_ranks_equal_values_by_id(device, passes, largest):
    def program(A, frontier, k, time):
        return A[:, frontier].select_top(k, A.edges(time), largest=largest)

    sizes = [3, FANOUTS, 0, -1]
    for blocks in sampler_of(program, device, passes, sizes, per_seed=None):
        for block, size in zip(reversed(blocks), sizes, strict=True):
            for node, edges in zip(block.node_ids.tolist(), edges_by_dst(block), strict=False):
                k, every = size if isinstance(size, int) else int(size[node]), ascending(node)
                assert edges == (last(every, k) if largest or k < 0 else every[:k])


def test_ties_do_not_depend_on_the_order_of_an_earlier_draw(device):
    def program(A, frontier, k, time):
        return (A[:, frontier] * -0.0).select_neighbors(Counter(DST)[0] - 1).select_top(k)

    sampler = sampler_of(program, device, sizes=[5], per_seed=None)
    (block,) = sampler.sample(torch.tensor([0], device=device), 0)
    edges = block.edge_ids.tolist()
    assert edges == sorted(edges) and set(edges) <= set(sorted(ascending(0))[-6:])


@EITHER_PLAN
@pytest.mark.parametrize("program", [latest, masked])
def test_each_seed_keeps_its_time_in_every_hop(device, passes, program):
    seen = []
    for outer, inner in sampler_of(program, device, passes, shuffle=True, group_size=2):
        places = inner.input_ids.cpu()
        seen += places.tolist()
        nodes = list(enumerate(SEEDS[places].tolist()))
        for block, k in ((inner, 2), (outer, 3)):
            expected = [last(ascending(node, int(UNTIL[places[s]])), k) for s, node in nodes]
            assert edges_by_dst(block) == expected
            sources = [(s, SRC[e]) for (s, _), es in zip(nodes, expected, strict=True) for e in es]
            nodes = list(dict.fromkeys(nodes + sources))
            got = zip(block.seed_index.tolist(), block.node_ids.tolist(), strict=True)
            assert list(got) == nodes
            assert [nodes[place] for place in block.edge_index[0].tolist()] == sources
            assert block.inputs["until"].tolist() == [UNTIL[places[s]] for s, _ in nodes]
    assert sorted(seen) == list(range(len(SEEDS))) != seen


@EITHER_PLAN
def test_a_source_can_get_its_time_from_its_edge(device, passes):
    def first_hop_only(A, frontier, k, time, until):
        return (earlier if k == 2 else latest)(A, frontier, k, time, until)

    for blocks in sampler_of(first_hop_only, device, passes, (2, 3, 1), group_size=3):
        places = blocks[0].input_ids.cpu()
        nodes = list(zip(SEEDS[places].tolist(), UNTIL[places].tolist(), strict=True))
        for block, k in zip(reversed(blocks), (2, 3, 1), strict=True):
            expected = [last(ascending(*node), k) for node in nodes]
            assert edges_by_dst(block) == expected
            for (_, until), edges in zip(nodes.copy(), expected, strict=True):
                nodes += [(SRC[e], int(TIME[e]) - 1 if k == 2 else until) for e in edges]
            got = zip(block.node_ids.tolist(), block.inputs["until"].tolist(), strict=True)
            assert list(got) == nodes
            assert block.edge_index[0].tolist() == list(range(block.num_dst, len(nodes)))


def test_draws_up_to_a_time_are_uniform(device):
    allowed, count = ascending(5, EPOCH + 25), 3000
    until = {"until": torch.full((count,), EPOCH + 25, device=device)}
    seeds = torch.full((count,), 5, device=device)
    (block,) = sampler_of(uniform, device, sizes=[1]).sample(seeds, 0, per_seed=until)
    assert_follows(block.edge_ids.tolist(), dict.fromkeys(allowed, 1 / len(allowed)))


def test_times_of_nodes_and_floats(device):
    def program(A, frontier, k, time, until):
        return A[:, frontier].select_until(A.src(time), until).select_top(k, A.src(time))

    time, until = torch.arange(NODES, device=device) / 4, torch.full((9,), 5.0, device=device)
    until[0] = torch.nan
    sampler = sampler_of(program, device, constants={"time": time}, per_seed={"until": until})
    assert sampler.explain().count("fused") == 4
    none, some, *_ = edges_by_dst(next(iter(sampler))[1])
    allowed = [e for e in range(900) if DST[e] == 5 and SRC[e] <= 20]
    assert not none and some == sorted(allowed, key=SRC.__getitem__)[-2:]


@EITHER_PLAN
@pytest.mark.parametrize("name", ["graphsage", "graphsage-weighted"])
def test_a_fan_out_per_node(device, passes, name):
    options = {"constants": None, "per_seed": None, "group_size": 3}
    for blocks in sampler_of(name, device, passes, [FANOUTS, FANOUTS], **options):
        for block in blocks:
            for node, edges in zip(block.node_ids.tolist(), edges_by_dst(block), strict=False):
                assert len(set(edges)) == len(edges) == len(last(ascending(node), FANOUTS[node]))
                assert {DST[e] for e in edges} <= {node}


def test_a_fan_out_may_be_computed_or_come_with_the_seed(device):
    def program(A, frontier, size, extra):
        sub = A[:, frontier]
        return sub.select_neighbors(sub.count("dst").sqrt().long() + extra, replace=True)

    extra = {"extra": torch.arange(9, device=device)}
    (block,) = next(iter(sampler_of(program, device, sizes=[0], constants=None, per_seed=extra)))
    hub, other = (int(Counter(DST)[node] ** 0.5) for node in (0, 5))
    assert list(map(len, edges_by_dst(block))) == [hub, other + 1, other + 2, 0]


@pytest.mark.parametrize("program", [uniform, earlier, tangled])
def test_passes_groups_and_kernels_keep_the_sample(backend, program):
    options = {"sizes": [FANOUTS, 2]}
    expected = on_cpu_kernels(
        lambda cpu: list(sampler_of(program, cpu, (), group_size=1, **options))
    )
    assert_same_blocks(list(sampler_of(program, backend, group_size=3, **options)), expected)


@pytest.mark.parametrize("program", [latest, uniform, earlier])
def test_a_group_shares_its_waits_and_copies_no_columns(monkeypatch, program):
    def counting(*args, **kwargs):
        sizes.append(len((edges := pick(*args, **kwargs)).owners) / len(args[1].ids))
        return edges

    sizes, pick, expected = [], columns.pick, list(sampler_of(program))
    monkeypatch.setattr(columns, "pick", counting)
    with simulated_gpu() as gpu, simulated_sampling(gpu):
        sampler = sampler_of(program, "cuda", group_size=3)
        gpu.waits.clear()
        batches = list(sampler)
        assert len(gpu.waits) <= 2 * 3 and batches[0][0].inputs["until"].is_cuda
        assert_same_blocks(batches, expected)
    assert len(sizes) == 2 and max(sizes) <= 3


@pytest.mark.parametrize("program", [latest, earlier, tangled])
def test_no_seeds(program):
    for block in sampler_of(program).sample(SEEDS[:0], per_seed={"until": UNTIL[:0]}):
        assert block.node_ids.shape == block.seed_index.shape == block.edge_ids.shape == (0,)


def test_a_block_stays_a_tuple_of_five_and_keeps_the_rest_when_copied():
    block = next(iter(sampler_of(latest)))[0]
    assert len(block) == 5
    for twin in (block._replace(weights=None), pickle.loads(pickle.dumps(block))):
        assert torch.equal(twin.seed_index, block.seed_index)
    with pytest.raises(ValueError, match="rebuilt from its five fields"):
        type(block)(*block).to_pyg()


def on_sub(step):
    return lambda A, frontier, k, time, until: step(A[:, frontier], time, until)


@pytest.mark.parametrize(
    ("program", "options", "error", "message"),
    [
        (latest, {"per_seed": {"until": UNTIL[:3]}}, ValueError, "must have 9 rows"),
        (latest, {"per_seed": {"until": UNTIL.double()}}, TypeError, "both be integers"),
        (latest, {"per_seed": {"untl": UNTIL}}, TypeError, "per_seed"),
        (latest, {"per_seed": {"until": UNTIL, "time": UNTIL}}, ValueError, "constant or param"),
        (latest, {"per_seed": {"until": torch.ones(9).requires_grad_()}}, ValueError, "detach"),
        (latest, {"sizes": [FANOUTS[:5]]}, ValueError, "60 entries"),
        (latest, {"sizes": [FANOUTS - 1]}, ValueError, "must be -1"),
        (latest, {"sizes": [FANOUTS.float()]}, TypeError, "int32 or int64"),
        (uniform, {"sizes": [{"a": 1}]}, TypeError, "no types"),
        (on_sub(lambda m, t, u: m.select_top(1, m * 0 / 0)), {}, ValueError, "NaN"),
        (on_sub(lambda m, t, u: m.select_top(1, m.random() * 0 / 0)), {}, ValueError, "NaN"),
        (on_sub(lambda m, t, u: m.select_top(1, t)), {}, TypeError, "attach"),
        (on_sub(lambda m, t, u: m.select_top(u)), {}, ValueError, "k must be -1"),
        (on_sub(lambda m, t, u: m.select_neighbors(-u)), {}, ValueError, "fanout must be -1"),
        (on_sub(lambda m, t, u: m.select_neighbors(u / 2)), {}, TypeError, "long"),
        (on_sub(lambda m, t, u: m.select_neighbors(m.edges(t))), {}, ValueError, "per destination"),
        (on_sub(lambda m, t, u: (m, {"until": m})), {}, TypeError, "handed on as"),
        (on_sub(lambda m, t, u: (m, {"time": u})), {}, ValueError, "per_seed has"),
        (on_sub(lambda m, t, u: m.select_top(1) if u > 0 else m), {}, ag.Unsupported, "`if`"),
    ],
)
def test_bad_input(program, options, error, message):
    with pytest.raises(error, match=message):
        list(sampler_of(program, **options))


def test_one_mini_batch_needs_the_inputs_that_were_traced():
    for per_seed in (None, {"until": UNTIL.int()}):
        with pytest.raises(ValueError, match="traced with"):
            sampler_of(latest).sample(SEEDS, per_seed=per_seed)
