import copy
import pickle

import pytest
import torch
from torch.utils.data import DataLoader
from torch_geometric import typing
from torch_geometric.loader import GraphSAINTSampler, NeighborLoader, ShaDowKHopSampler
from torch_geometric.nn import Node2Vec
from torch_geometric.sampler import NeighborSampler

import adaptive_gnn as ag
from adaptive_gnn import patching
from adaptive_gnn.device import availability
from adaptive_gnn_pyg.rebinding import lent
from adaptive_gnn_pyg.sampling.neighborhoods import Neighborhoods
from cupy_kernels.errors import KernelError
from tests.support.loader_graphs import (
    NEIGHBORS,
    PINNED_TOO,
    assert_consistent,
    assert_patched_without_kernels,
    heterogeneous,
    homogeneous,
    star,
)
from tests.support.patched import reasons

pytestmark = pytest.mark.filterwarnings("ignore:This DataLoader will create")


def hub_loader(device="cpu", **options):
    data = star(500, weight=torch.rand(500) + 1).to(device)
    return NeighborLoader(data, [8], torch.zeros(4).long(), weight_attr="weight", **options)


def epoch(loader):
    return [tuple(batch.e_id.tolist()) for batch in loader]


@pytest.mark.parametrize("workers", [0, 2])
def test_draws_differ_by_batch_and_epoch_and_follow_the_seed(host, workers):
    loader, runs = hub_loader(num_workers=workers), []
    for _ in range(2):
        torch.manual_seed(5)
        runs.append(epoch(loader) + epoch(loader))
    assert runs[0] == runs[1]
    assert len(set(runs[0])) == 8
    assert host.calls(NEIGHBORS) == 16


def test_a_spawned_worker_needs_no_patch_of_its_own_and_draws_as_a_forked_one(host):
    runs = []
    for method in ("fork", "spawn"):
        torch.manual_seed(5)
        loader = hub_loader(num_workers=1, multiprocessing_context=method, persistent_workers=True)
        loader.worker_init_fn = assert_patched_without_kernels if method == "spawn" else None
        runs.append(epoch(loader) + epoch(loader))
        loader._iterator._shutdown_workers()  # left to the garbage collector, this takes seconds
    assert runs[0] == runs[1]
    assert len(set(runs[0])) == 8
    assert host.calls(NEIGHBORS) == 16


def test_a_gpu_needs_no_workers(gpu_site):
    loader = hub_loader(gpu_site.home, num_workers=2, persistent_workers=True, pin_memory=True)
    assert len(set(epoch(loader) + epoch(loader))) == gpu_site.calls(NEIGHBORS) == 8


@pytest.mark.parametrize("time", [None, "edge_time"])
@pytest.mark.parametrize(("graph", "seeds"), [(homogeneous, None), (heterogeneous, "a")])
def test_the_gpu_is_waited_for_once_a_group(gpu_site, graph, seeds, time):
    if gpu_site.simulation is None:
        pytest.skip("only the simulated device counts waits")
    options = {"time_attr": time, "input_time": torch.full((60,), 99)} if time else {}
    loader = NeighborLoader(graph().to(gpu_site.home), [2, 2], seeds, sampler=range(21), **options)
    list(loader)
    gpu_site.simulation.waits.clear()
    assert len(list(loader)) == 1 + 4 + 16
    assert len(gpu_site.simulation.waits) == 3


def test_a_users_sampler_is_not_read_ahead(site):
    asked = []

    class Curriculum:
        def __iter__(self):
            for node in range(9):
                asked.append(node)
                yield node

    loader = NeighborLoader(homogeneous().to(site.home), [2], sampler=Curriculum())
    assert [len(asked) for _ in loader] == list(range(1, 10))
    assert site.calls(NEIGHBORS) == 9


@PINNED_TOO
def test_features_are_read_when_a_mini_batch_is_due(site):
    data = homogeneous().to(site.home)
    for step, batch in enumerate(NeighborLoader(data, [2], batch_size=6)):
        assert (batch.x[:, 0] - batch.n_id).unique().tolist() == [step]
        data.x = data.x.add_(1) if step % 2 else data.x + 1
        assert batch.n_id.untyped_storage().nbytes() == 8 * len(batch.n_id)
    assert site.calls(NEIGHBORS) == 10


def test_transforms(site):
    def positions(out):
        seen.append(loader.node_sampler.edge_permutation[out.edge.cpu()].tolist())
        return out

    seen, options = [], {"transform": lambda b: b.e_id, "transform_sampler_output": positions}
    loader = NeighborLoader(homogeneous().to(site.home), [2], batch_size=20, **options)
    assert [ids.tolist() for ids in loader] == seen
    assert site.calls(NEIGHBORS) == 3


def test_changes_to_the_sampler_are_seen(site):
    loader = hub_loader(site.home)
    loader.node_sampler.num_neighbors = [1]
    assert len(epoch(loader)[0]) == 1
    loader.node_sampler.edge_weight.zero_()[77] = 1
    assert epoch(loader) == [(77,)] * 4
    assert site.calls(NEIGHBORS) == 8


def test_copies_of_a_sampler(host):
    data = homogeneous()
    sampler = NeighborSampler(data, [2, 2])
    for twin in (copy.deepcopy(sampler), pickle.loads(pickle.dumps(sampler))):
        assert_consistent(NeighborLoader(data, [], neighbor_sampler=twin)([0, 5]), data)
    assert host.calls(NEIGHBORS) == 2


class Tagging(NeighborLoader):
    def filter_fn(self, out):
        return out.node.numpy()


def test_an_override_keeps_host_tensors(gpu_site):
    loader = Tagging(homogeneous().to(gpu_site.home), [2])
    with pytest.raises(ag.Unsupported, match="filter_fn is overridden"):
        iter(loader)
    with ag.patch(**patching.options() | {"strict": False}):
        assert next(iter(loader))[0] == 0
    assert reasons() == "sampled on the host: filter_fn is overridden"


def test_without_cupy_the_host_samples(gpu_site, monkeypatch):
    data = homogeneous()
    with monkeypatch.context() as patch, ag.patch(**patching.options() | {"strict": False}):
        patch.setattr(availability, "obstacle", lambda on: "no CuPy" if on.type == "cuda" else None)
        patch.setattr(availability, "warn_once_of_missing_kernels", lambda: None)
        batch = next(iter(NeighborLoader(data.clone().to(gpu_site.home), [2])))
    assert_consistent(batch.cpu(), data)
    assert reasons() == "sampled on the host: no CuPy"


def test_the_host_takes_over_from_a_kernel_that_fails(gpu_site, monkeypatch):
    data, draw = homogeneous(), Neighborhoods.draw

    def draw_or_fail(self, seeds, key):
        if key.batch and self.topology.device.type == "cuda":
            raise KernelError("a kernel does not load", "mend it")
        return draw(self, seeds, key)

    monkeypatch.setattr(Neighborhoods, "draw", draw_or_fail)
    monkeypatch.setattr(availability, "warn_once_of_missing_kernels", lambda: None)
    with ag.patch(**patching.options() | {"strict": False}):
        batches = list(NeighborLoader(data.clone().to(gpu_site.home), [2], batch_size=3))
    for batch in batches:
        assert_consistent(batch.cpu(), data)
    seeds = [seed for batch in batches for seed in batch.n_id[: batch.batch_size].tolist()]
    assert seeds == list(range(data.num_nodes))
    assert reasons() == "a kernel does not load"


def test_features_that_cannot_be_pinned_are_gathered_on_the_host(gpu_site):
    data = homogeneous().to(gpu_site.home)
    data.x = data.x.cpu().requires_grad_()
    with ag.patch(sample_on="cuda"):
        batch = NeighborLoader(data, [0])([4])
    assert batch.x.is_cuda
    assert batch.x.requires_grad
    assert batch.x.tolist() == [[4, 4]]
    assert reasons() == "'x' is gathered on the host: it needs a gradient"


def test_pyg_lib_keeps_the_host_unless_strict():
    def theirs(*arguments):
        raise LookupError("theirs")

    with ag.patch(), pytest.MonkeyPatch.context() as monkeypatch:
        sampler = NeighborSampler(homogeneous(), [2])
        induced = NeighborSampler(homogeneous(), [2], "induced")
        monkeypatch.setattr(typing, "WITH_PYG_LIB", True)
        with (
            lent(torch.ops.pyg, neighbor_sample=theirs),
            pytest.raises(LookupError, match="theirs"),
        ):
            sampler._sample(torch.tensor([3]))
        assert induced._sample(torch.tensor([3])).node[0] == 3
        with ag.patch(strict=True):
            assert sampler._sample(torch.tensor([3])).node[0] == 3
    assert reasons() == "pyg-lib is installed, and samples on the host"
    assert (ag.report().accelerated, ag.report().fallbacks) == (2, 1)


def test_unpatch_restores_classes_and_flags():
    def state():
        owners = (NeighborSampler, Node2Vec, GraphSAINTSampler, ShaDowKHopSampler, DataLoader)
        names = [dict(vars(owner)) for owner in (*owners, NeighborLoader.__base__, typing)]
        return [{k: v for k, v in found.items() if not k.startswith("__s")} for found in names]

    before = state()
    with ag.patch(sample_on="cpu"):
        with ag.patch(strict=True):
            assert len(epoch(hub_loader())) == 4
        assert patching.options() == {"strict": False, "sample_on": torch.device("cpu")}
        assert state() != before
    assert state() == before
    assert patching.options() is None
