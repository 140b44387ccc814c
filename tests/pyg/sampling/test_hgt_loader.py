import copy
import pickle
from collections import Counter, defaultdict
from fractions import Fraction
from itertools import permutations

import pytest
import torch
from torch_geometric import typing
from torch_geometric.data import HeteroData
from torch_geometric.loader import HGTLoader
from torch_geometric.sampler import HGTSampler, NodeSamplerInput

import adaptive_gnn as ag
from adaptive_gnn_pyg.rebinding import lent
from tests.support.distributions import assert_follows
from tests.support.loader_graphs import PINNED_TOO, assert_consistent, heterogeneous, homogeneous
from tests.support.patched import reasons

pytestmark = pytest.mark.filterwarnings("ignore:This DataLoader will create")

HGT = "HGT subgraph"


def typed(sizes, edges):
    data = HeteroData()
    for kind, count in sizes.items():
        data[kind].x = torch.arange(count)[:, None]
    for name, pairs in edges.items():
        data[name].edge_index = torch.tensor(pairs).t()
        data[name].edge_attr = torch.arange(len(pairs))
    return data


def many(data, sizes, count):
    """The nodes and edges of so many mini-batches around node 0 of the type a."""
    seeds = "a", torch.zeros(count).long()
    sampler = ag.sampling.ProgramSampler(data, seeds, "hgt", [*sizes, 0], 1, seed=0)
    return [blocks[0] for blocks in sampler]


def epoch(loader):
    return [tuple(tuple(ids.tolist()) for ids in batch.n_id_dict.values()) for batch in loader]


@PINNED_TOO
def test_a_mini_batch_is_the_subgraph_among_so_many_nodes_of_each_type(site):
    data, sizes = heterogeneous(), {"a": [2, 1], "b": [1, 3]}
    loader = HGTLoader(data.clone().to(site.home), sizes, "a", batch_size=6)
    for step, batch in enumerate(map(site.check, loader)):
        assert_consistent(batch, data)
        assert batch["a"].n_id[:6].tolist() == batch["a"].input_id.tolist()
        assert batch["a"].input_id.tolist() == list(range(6 * step, 6 * step + 6))
        assert [len(set(store.n_id.tolist())) for store in batch.node_stores] == [9, 4, 0]
        for (source, _, target), store in batch.edge_items():
            src, dst = data[source, target].edge_index
            inside = torch.isin(src, batch[source].n_id) & torch.isin(dst, batch[target].n_id)
            assert sorted(store.e_id.tolist()) == inside.nonzero()[:, 0].tolist()
    assert site.calls(HGT) == 5


def test_nodes_are_drawn_by_their_squared_budgets():
    edges = {
        ("a", "r", "a"): [(1, 0), (2, 0), (2, 0), (0, 0), (3, 1), (2, 1), (4, 2)],
        ("a", "s", "a"): [(1, 0), (3, 0), (4, 3), (0, 3)],
    }
    expected = defaultdict(Fraction)
    for order in permutations(range(1, 5), 2):
        chance, known = Fraction(1), [0]
        for node in order:
            budget = Counter()
            for pairs in edges.values():
                for u, v in pairs:
                    if v in known and u not in known:
                        budget[u] += Fraction(1, sum(w == v for _, w in pairs))
            chance *= budget[node] ** 2 / sum(share**2 for share in budget.values())
            known.append(node)
        expected[(0, *order)] += chance
    blocks = many(typed({"a": 5}, edges), [1, 1], 4000)
    assert_follows([tuple(block.node_ids.tolist()) for block in blocks], expected)


def test_a_hub_offers_the_same_50_edges_of_each_type_in_every_hop():
    edges = {(kind, "to", "a"): [(u, 0) for u in range(200)] for kind in "bc"}
    data = typed({"a": 1, "b": 200, "c": 200}, edges)
    batches = [block.to_pyg() for block in many(data, [30, 30, 30], 40)]
    for batch in batches:
        assert_consistent(batch, data)
        assert batch["b"].num_nodes == batch["c"].num_nodes == 50
    assert len({node for batch in batches for node in batch["b"].n_id.tolist()}) > 195
    # The mini-batch's own edges are among another 50.
    assert 11 < sum(batch["b", "a"].num_edges for batch in batches) / 40 < 14


@pytest.mark.parametrize("workers", [0, 2])
def test_draws_differ_by_batch_and_epoch_and_follow_the_seed(host, workers):
    seeds, runs = ("a", torch.arange(8).repeat(2)), []
    loader = HGTLoader(heterogeneous(), [2, 2], seeds, batch_size=8, num_workers=workers)
    for _ in range(2):
        torch.manual_seed(5)
        runs.append(epoch(loader) + epoch(loader))
    assert runs[0] == runs[1] and len(set(runs[0])) == 4
    assert host.calls(HGT) == 8


def test_a_loader_brings_the_patch_to_a_spawned_worker(host, monkeypatch):
    loader = HGTLoader(heterogeneous(), [2, 2], "a", batch_size=10)
    torch.manual_seed(5)
    expected = epoch(loader)
    with monkeypatch.context() as spawning:
        spawning.setattr("adaptive_gnn_pyg.sampling.workers.get_spawning_popen", object)
        sent = pickle.dumps(loader)
    ag.unpatch()
    loader = pickle.loads(sent)
    torch.manual_seed(5)
    assert epoch(loader) == expected
    assert host.calls(HGT) == 6


def test_the_gpu_gives_the_hosts_mini_batches(gpu_site):
    data, runs = heterogeneous(), []
    for home, sample_on in (("cpu", None), (gpu_site.home, "cuda")):
        with ag.patch(strict=True, sample_on=sample_on):
            torch.manual_seed(5)
            runs.append(epoch(HGTLoader(data.clone().to(home), [2, 2], "a", batch_size=5)))
    assert runs[0] == runs[1]
    assert {
        row["schedule"] for row in ag.report().to_dict()["operators"] if row["operator"] == HGT
    } == {"cpu", "cuda"}


def test_the_sampler_alone_its_copies_and_changes_to_it(host):
    sampler = HGTSampler(heterogeneous(), [2])
    inputs = NodeSamplerInput(torch.arange(9), torch.arange(9), input_type="a")
    twin = copy.deepcopy(sampler)
    twin.num_samples = {"a": [0], "b": [1]}
    for each, counts in ((sampler, [11, 2, 0]), (twin, [9, 1, 0])):
        assert list(map(len, each.sample_from_nodes(inputs).node.values())) == counts
    sampler.row_dict["b__to__a"].fill_(4)
    assert sampler.sample_from_nodes(inputs).node["b"].tolist() == [4]
    assert host.calls(HGT) == 3


def test_bad_input(host):
    data = heterogeneous()
    for sizes in ({"a": [1]}, {"a": [1, 1], "b": [1]}, [-2]):
        with pytest.raises(ValueError, match="num_samples"):
            HGTLoader(data, sizes, "a")
    with pytest.raises(IndexError, match="out of bounds"):
        next(iter(HGTLoader(data, [1], ("b", torch.tensor([17])))))
    with pytest.raises(ValueError, match="not sorted"):
        HGTLoader(data, [1], "a", is_sorted=True)
    with pytest.raises(NotImplementedError):
        HGTSampler(homogeneous(), [1])
    data["a", "b"].edge_index[0, 0] = 30
    with pytest.raises(IndexError, match="out of bounds"):
        HGTLoader(data, [1], "a")


def test_torch_sparse_keeps_the_host_unless_strict(monkeypatch):
    def theirs(*arguments):
        raise LookupError("theirs")

    with ag.patch():
        monkeypatch.setattr(typing, "WITH_TORCH_SPARSE", True)
        loader = HGTLoader(heterogeneous(), [2], "a")
        with lent(torch.ops.torch_sparse, hgt_sample=theirs), pytest.raises(LookupError):
            next(iter(loader))
        with ag.patch(strict=True):
            assert next(iter(loader))["a"].n_id[0] == 0
    assert reasons() == "torch-sparse is installed, and samples on the host"
