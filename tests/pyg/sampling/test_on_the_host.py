"""Data on the host is sampled ahead and pinned, which changes no mini-batch."""

import gc
import multiprocessing
import threading

import pytest
import torch
from torch_geometric.data import Data
from torch_geometric.loader import LinkNeighborLoader, NeighborLoader

import adaptive_gnn as ag
from adaptive_gnn.planning import sampling_policy
from adaptive_gnn.sampling import ahead, gathering
from adaptive_gnn_pyg.sampling import loaders
from tests.support.loader_graphs import NEIGHBORS, assert_consistent, heterogeneous, homogeneous

GRAPHS = pytest.mark.parametrize(("graph", "seeds"), [(homogeneous, None), (heterogeneous, "a")])


@pytest.fixture
def taken(monkeypatch):
    """Whatever the size, samples ahead, and waits for that. It lists the results that are used."""
    found, take = [], ahead.Ahead.take

    def waiting(self):
        self._future.exception()
        found.append(take(self))
        return found[-1]

    monkeypatch.setattr(sampling_policy, "samples_ahead", lambda items, threads: True)
    monkeypatch.setattr(ahead.Ahead, "take", waiting)
    return found


def with_and_without(run, monkeypatch):
    runs = []
    for is_ahead in (True, False):
        monkeypatch.setattr(sampling_policy, "samples_ahead", lambda *_, a=is_ahead: a)
        torch.manual_seed(3)
        runs.append((run(), torch.rand(1).item()))
    assert runs[0] == runs[1]


def ids_of(batch):
    return [store.e_id.tolist() for store in batch.edge_stores]


@GRAPHS
@pytest.mark.parametrize("event", ["none", "break", "draw", "seeds", "fan-outs", "features"])
def test_a_seed_gives_the_same_mini_batches(host, taken, monkeypatch, graph, seeds, event):
    def run():
        data, seen = graph(), []
        loader = NeighborLoader(data, [2, 2], seeds, batch_size=2, shuffle=True)
        for step, batch in (pair for _ in range(2) for pair in enumerate(loader)):
            seen.append((ids_of(batch), batch.node_stores[0].x.tolist()))
            if event == "break" and step == 6:
                break
            if event == "draw" and step > 4:
                seen.append(torch.rand(1).item())
            if event == "seeds" and step % 4 == 3:
                loader.input_data.node.numpy()[:] = step % 5
            if event == "fan-outs" and step == 6:
                loader.node_sampler.num_neighbors = [1, 3]
            if event == "features":
                data.node_stores[0].x.numpy()[:] += 1
        return seen

    with_and_without(run, monkeypatch)
    assert any(taken)
    assert host.calls(NEIGHBORS) >= 14


@pytest.mark.parametrize("user", ["negatives", "generator"])
def test_no_other_generator_is_asked_early(host, taken, monkeypatch, user):
    def run():
        generator = torch.Generator().manual_seed(1)
        options = {"neg_sampling": "binary"} if user == "negatives" else {"generator": generator}
        loader = LinkNeighborLoader(homogeneous(40), [2], batch_size=4, shuffle=True, **options)
        return [(ids_of(b), torch.rand(1), torch.rand(1, generator=generator)) for b in loader]

    with_and_without(run, monkeypatch)
    assert not taken


@GRAPHS
def test_a_bad_seed_raises_when_it_is_due(host, taken, monkeypatch, graph, seeds):
    def run():
        ids, seen = torch.tensor([0] * 12 + [999]), []
        with pytest.raises(IndexError, match="out of bounds"):
            seen.extend(map(ids_of, NeighborLoader(graph(), [2], (seeds, ids) if seeds else ids)))
        return seen

    with_and_without(run, monkeypatch)
    assert any(taken)


@pytest.mark.filterwarnings("ignore:.*pin_memory")
@pytest.mark.parametrize("pin_memory", [False, True])
def test_single_mini_batches_equal_those_of_pytorchs_iterator(host, taken, monkeypatch, pin_memory):
    def run():
        torch.manual_seed(3)
        data, seeds = (homogeneous(), None) if pin_memory else (heterogeneous(), "a")
        loader = NeighborLoader(data, [2], seeds, batch_size=6, shuffle=True, pin_memory=pin_memory)
        return [*map(ids_of, loader)]

    pinned = []
    with monkeypatch.context() as patch:
        patch.setattr(torch.cuda, "is_available", lambda: True)
        patch.setattr(Data, "pin_memory", lambda batch: pinned.append(batch) or batch)
        ours = run()
    assert any(taken)
    assert len(pinned) == len(ours) * pin_memory
    monkeypatch.setattr(loaders, "may_read_ahead", lambda loader: False)
    assert ours == run()


def test_one_mini_batch_starts_no_thread(host, taken, monkeypatch):
    monkeypatch.setattr(ahead, "Ahead", None)
    data = homogeneous()
    assert_consistent(next(iter(NeighborLoader(data, [2]))), data)


def test_the_plain_sampler_draws_the_same(taken, monkeypatch):
    def run():
        g = ag.Graph.from_edges(*homogeneous().edge_index)
        sampler = ag.sampling.NeighborSampler(g, torch.arange(30), [2, 2], 4, group_size=3)
        return [batch.edge_ids.tolist() for batch in sampler]

    with_and_without(run, monkeypatch)
    assert len(taken) == 2


@pytest.mark.filterwarnings("ignore:.*multi-threaded.*")
def test_a_fork_waits_for_the_work_and_the_child_does_its_own():
    started, done = threading.Event(), threading.Event()

    def work():
        started.set()
        threading.Event().wait(0.2)
        done.set()
        return 1

    def child():
        assert done.is_set()
        assert coming.take() is None
        assert ahead.Ahead(lambda: 2)._future.result(30) == 2

    coming = ahead.Ahead(work)
    started.wait()
    process = multiprocessing.get_context("fork").Process(target=child)
    process.start()
    process.join()
    assert (process.exitcode, coming.take()) == (0, 1)


def test_kept_mini_batches_pin_a_bounded_amount(host, monkeypatch):
    def page_locked(shape, dtype):
        made.append(shape)
        return torch.empty(shape, dtype=dtype)

    data, made = homogeneous(), []
    monkeypatch.setattr(torch.cuda, "is_initialized", lambda: True)
    monkeypatch.setattr(gathering, "_page_locked", page_locked)
    monkeypatch.setattr(sampling_policy, "repays_own_memory", lambda size: True)
    monkeypatch.setattr(sampling_policy, "may_pin", lambda size, pinned: size + pinned <= 4096)
    gc.collect()
    batches = list(NeighborLoader(data, [2, 2], batch_size=6))
    assert made
    assert 2048 < gathering._pinned_bytes() <= 4096
    while batches:
        assert_consistent(batches.pop(), data)
    assert gathering._pinned_bytes() == 0


@pytest.mark.gpu
@GRAPHS
def test_a_mini_batch_stays_on_the_host_and_is_pinned(host, monkeypatch, graph, seeds):
    monkeypatch.setattr(sampling_policy, "repays_own_memory", lambda size: size > 0)
    data = graph()
    torch.zeros(1, device="cuda")
    for batch in NeighborLoader(data, [2, 2], seeds, batch_size=6):
        assert batch.node_stores[0].x.is_pinned()
        assert_consistent(batch.to("cuda", non_blocking=True).cpu(), data)


@pytest.mark.gpu
@pytest.mark.filterwarnings("ignore:.*multi-threaded.*")
def test_a_forked_worker_can_read_a_pinned_mini_batch(host, monkeypatch):
    monkeypatch.setattr(sampling_policy, "repays_own_memory", lambda size: size > 0)
    data = homogeneous()
    torch.zeros(1, device="cuda")
    batch = next(iter(NeighborLoader(data, [2, 2], batch_size=6)))
    assert batch.x.is_pinned()

    def work():
        torch.set_num_threads(1)  # as a DataLoader's worker does: OpenMP does not survive a fork
        assert_consistent(batch, data)

    child = multiprocessing.get_context("fork").Process(target=work, daemon=True)
    child.start()
    child.join(60)
    assert child.exitcode == 0
