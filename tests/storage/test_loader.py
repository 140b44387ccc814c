"""Whatever the budgets, the mini-batches are those of the in-memory sampler."""

import mmap
import sys
import time

import pytest
import torch

import adaptive_gnn as ag
from adaptive_gnn.storage import BlockLoader
from adaptive_gnn.storage.loading import bounds, memory, row_cache, scanner, spill
from tests.support.stores import (
    assert_same_batches,
    least_budget,
    skewed_edges,
    tight_loader,
    write_store,
)

MIB = 2**20


def check(case, fanouts, spare, epochs=2, batch_size=32, seeds=None, **options):
    seeds = case.seeds if seeds is None else seeds
    loader = tight_loader(case.store, seeds, fanouts, batch_size, spare, **options)
    shared = {name: options[name] for name in ("expand", "drop_last", "shuffle") if name in options}
    shared = {"shuffle": True, "seed": 0} | shared
    sampler = ag.sampling.NeighborSampler(case.graph, seeds, fanouts, batch_size, **shared)
    assert len(loader) == len(sampler)
    for _ in range(epochs):
        assert_same_batches(loader, sampler, case.x, case.y)
    return loader.stats()


@pytest.mark.parametrize("expand", ["new", "all"])
@pytest.mark.parametrize("fanouts", [[], [4, 0, 2], [5, 4, 3], [2, -1]], ids=str)
def test_samples(case, fanouts, expand):
    check(case, fanouts, 64 * MIB, 1, seeds=case.seeds[:200], expand=expand)


def test_repeated_seeds_and_a_short_last_batch(case):
    seeds = torch.tensor([0, 5, 0, 0, 5999, 5, 1, 1])
    check(case, [-1, 2], MIB, batch_size=5, seeds=seeds, shuffle=False, expand="all")
    assert check(case, [3], MIB, batch_size=5, seeds=seeds, drop_last=True)["batches"] == 1
    assert check(case, [3], MIB, seeds=seeds[:0])["batches"] == 0


def test_the_least_budget_serves_one_batch_at_a_time(case):
    stats = check(case, [4, 3], 0, 1, seeds=case.seeds[:100])
    assert stats["hyperbatches"] == stats["batches"] == 4
    assert stats["feature_hit_rate"] == stats["topology_hit_rate"] == 0


def test_a_small_budget_spills_and_replaces_cached_rows(case):
    stats = check(case, [5, 4, 3], 16 * MIB, seeds=case.seeds[:320])
    assert 1 < stats["hyperbatches"] < stats["batches"]
    assert 0 < stats["feature_hit_rate"] < 1
    assert stats["spill_bytes_written"] > 0


@pytest.mark.parametrize("spill_budget", [0, 3 * MIB])
def test_the_spill_budget_holds(case, spill_budget, monkeypatch):
    ends = [0]

    def write_all(fd, data, offset, name, write=spill.write_all):
        ends.append(offset + len(data))
        write(fd, data, offset, name)

    monkeypatch.setattr(spill, "write_all", write_all)
    stats = check(case, [5, 4], 24 * MIB, 1, spill_budget=spill_budget, _without=["cache"])
    assert stats["hyperbatches"] > 1
    assert spill_budget * 2 // 3 <= max(ends) <= spill_budget <= stats["spill_bytes_written"]


def test_a_hyperbatch_reads_each_block_once_and_then_from_memory(case):
    loader = BlockLoader(case.store, case.seeds, [10, 10], 32, "1GiB")
    assert sum(1 for _ in loader) == loader.stats()["batches"] == 21
    stats, sizes = loader.stats(), case.store.describe()["table_bytes"]
    assert stats["hyperbatches"] == 1 and stats["spill_bytes_written"] == 0
    assert stats["feature_bytes_read"] <= sizes["features"]
    assert stats["bytes_read"] <= sum(sizes.values())
    assert sum(stats["read_sizes"].values()) == stats["reads"] and max(stats["read_sizes"]) == 2**14
    assert stats["wait_seconds"] > 0 and 0 < stats["read_seconds"] <= stats["io_seconds"]
    loader.set_epoch(0)
    assert sum(1 for _ in loader) == 21
    assert loader.stats()["bytes_read"] == 0 and loader.stats()["feature_hit_rate"] == 1


def test_a_block_that_is_barely_needed_is_read_by_the_page(tmp_path, case):
    store = write_store(tmp_path / "s", case.src, case.dst, 6000, case.x)
    loader = BlockLoader(store, [17, 4000], [])
    assert torch.equal(next(iter(loader)).x.sort(0).values, case.x[[17, 4000]].sort(0).values)
    assert loader.stats()["feature_bytes_read"] <= 4 * 4096


def test_the_cache_holds_exactly_the_most_used_rows(case):
    loader = tight_loader(case.store, case.seeds[:256], [5, 4], 64, 32 * MIB)
    loader._setup.cache.shrink(500)
    uses = torch.cat([batch.node_ids for batch in loader]).bincount()
    assert loader.stats()["hyperbatches"] == 1
    assert loader.stats()["ram_hits"] == uses.topk(500).values.sum()


def stalled(loader, until):
    """Training stands still after one mini-batch, while the next hyperbatch is prepared."""
    for number, batch in enumerate(loader):
        while number == 0 and not until():
            time.sleep(0.005)
        yield batch


def test_cached_rows_stay_while_their_hyperbatch_is_served(case):
    seeds = torch.arange(3000, 3256)
    loader = BlockLoader(case.store, seeds, [3], 16, shuffle=False)
    loader._setup.plan.batches = 8
    loader._setup.cache.shrink(40)
    batches = stalled(loader, lambda: loader.stats()["hyperbatches"] == 2)
    sampler = ag.sampling.NeighborSampler(case.graph, seeds, [3], 16, seed=0)
    assert_same_batches(batches, sampler, case.x, case.y)
    assert loader.stats()["ram_hits"] > 0


def test_a_larger_batch_takes_memory_back_from_the_cache(case, monkeypatch):
    seeds = torch.cat([torch.arange(4000, 4160), torch.arange(8)])
    loader, asked = BlockLoader(case.store, seeds, [-1], 20, shuffle=False), []
    loader._setup.plan.batches = 8

    def cached_rows(largest_batch):
        asked.append(largest_batch)
        return 1000 if len(asked) == 1 else 10

    monkeypatch.setattr(loader._setup.plan, "cached_rows", cached_rows)
    sampler = ag.sampling.NeighborSampler(case.graph, seeds, [-1], 20)
    assert_same_batches(stalled(loader, lambda: len(asked) == 2), sampler, case.x, case.y)
    assert loader._setup.cache.slots == 10 and asked[1] > 10 * asked[0]


@pytest.mark.skipif(sys.platform != "linux", reason="elsewhere released pages need not be zeroed")
def test_memory_goes_back_by_the_systems_own_pages(monkeypatch):
    monkeypatch.setattr(mmap, "PAGESIZE", 2**16)
    array = memory.mapped(2**18)
    array[:] = 1
    memory.release(array, 5000)
    assert array.sum() == 2**16


@pytest.mark.parametrize("switch", ["blocks", "hyperbatch", "cache"])
def test_ablations(case, switch):
    stats = check(case, [3], 64 * MIB, 1, seeds=case.seeds[:128], _without=[switch])
    is_off = {
        "blocks": max(stats["read_sizes"]) == 4096,
        "hyperbatch": stats["hyperbatches"] == 4,
        "cache": stats["ram_hits"] == 0,
    }
    assert [name for name, off in is_off.items() if off] == [switch]


def test_the_paths_of_a_huge_graph(case, monkeypatch):
    monkeypatch.setattr(bounds, "NARROW_LIMIT", 0)
    monkeypatch.setattr(scanner, "SEGMENT_PAGES", 50)
    monkeypatch.setattr(row_cache, "_RANGE", 100)
    assert check(case, [4, 3], 16 * MIB, seeds=case.seeds[:200])["ram_hits"] > 0


@pytest.mark.parametrize(
    "x", [None, torch.zeros(40, 0), torch.randn(40, 3).bfloat16(), torch.randn(40, 40_001)]
)
def test_any_rows(tmp_path, x, device):
    edges, y = skewed_edges(40, 300), torch.rand(40, 3, 1) > 0.5
    store = write_store(tmp_path / "s", *edges, 40, x, y, block_size=2**16)
    seeds, graph = torch.arange(0, 40, 2), ag.Graph.from_edges(*edges, 40, 40)
    for spare, without in ((0, []), (16 * MIB, ["in_place"])):
        loader = tight_loader(store, seeds, [2], 8, spare, device=device, _without=without)
        sampler = ag.sampling.NeighborSampler(graph, seeds, [2], 8, shuffle=True, seed=0)
        assert_same_batches(loader, sampler, x, y)


@pytest.mark.parametrize("gpu_budget", [0, MIB, 16 * MIB])
def test_the_path_to_a_device(case, device, gpu_budget):
    options = {"device": device, "gpu_budget": gpu_budget, "_without": ["in_place"]}
    stats = check(case, [5, 4], 24 * MIB, seeds=case.seeds[:256], **options)
    assert (stats["gpu_hits"] > 0) == (gpu_budget > 0)
    assert (stats["ram_hits"] > 0) == (gpu_budget < 16 * MIB)


@pytest.mark.gpu
def test_batches_stay_whole_while_a_slow_stream_uses_them(case):
    """Each is dropped long before the GPU reads it, so a missing event would let it be reused."""
    loader = BlockLoader(case.store, case.seeds, [5, 4], 32, device="cuda", gpu_budget="1MiB")
    x, errors = case.x.cuda(), []
    torch.cuda.synchronize()
    with torch.cuda.stream(torch.cuda.Stream()):
        for batch in loader:
            assert batch.x.is_cuda and batch.y.is_cuda and batch.edge_index.is_cuda
            torch.cuda._sleep(50_000_000)
            errors.append((batch.x != x[batch.node_ids]).sum())
        assert torch.stack(errors).tolist() == [0] * len(loader)


def test_batches_that_are_kept_stay_whole(case):
    seeds = case.seeds[:200]
    with torch.inference_mode():
        kept = list(tight_loader(case.store, seeds, [3, 3], 16, 8 * MIB))
    sampler = ag.sampling.NeighborSampler(case.graph, seeds, [3, 3], 16, shuffle=True, seed=0)
    assert_same_batches(kept, sampler, case.x, case.y)
    assert all(torch.equal(seeds[b.input_ids], b.node_ids[: b.batch_size]) for b in kept)


def test_epochs_are_fresh_and_can_be_set(case):
    def edges(loader):
        return torch.cat([batch.edge_ids for batch in loader])

    loader = BlockLoader(case.store, case.seeds[:20], [2], shuffle=False)
    first, second = edges(loader), edges(loader)
    loader.set_epoch(1)
    assert torch.equal(edges(loader), second) and not torch.equal(first, second)
    unseeded = BlockLoader(case.store, case.seeds[:20], [2], seed=None)
    assert not torch.equal(edges(unseeded), edges(unseeded))


def test_a_budget_that_is_too_small_names_the_least(case):
    arguments = case.store, case.seeds, [10, 10], 100
    least = least_budget(*arguments)
    with pytest.raises(ValueError, match=rf"at least .*MiB \({least} bytes\).*for mini-batches"):
        BlockLoader(*arguments, least - 1)
    assert least_budget(*arguments, max_batch_nodes=500) < least
    with pytest.raises(ValueError, match="max_batch_nodes allows 500"):
        list(BlockLoader(*arguments, max_batch_nodes=500))


@pytest.mark.parametrize(
    ("options", "error", "message"),
    [
        ({"store": "folder"}, TypeError, "storage.open"),
        ({"seeds": [0, 6000]}, IndexError, "6000"),
        ({"seeds": [-1]}, IndexError, "-1"),
        ({"seeds": [0.5]}, TypeError, "integer"),
        ({"seeds": [[1]]}, ValueError, "one dimension"),
        ({"seeds": [True]}, ValueError, "6000 entries"),
        ({"seeds": torch.ones(6000, dtype=torch.uint8)}, TypeError, "as bool"),
        ({"fanouts": [-2]}, ValueError, "fanouts"),
        ({"batch_size": 0}, ValueError, "batch_size"),
        ({"memory_budget": "lots"}, ValueError, "memory_budget"),
        ({"expand": "some"}, ValueError, "expand"),
        ({"device": "meta"}, ValueError, "device"),
        ({"device": "gpu"}, ValueError, "a CUDA device, got 'gpu'"),
        ({"device": "cuda:99"}, ValueError, "sees"),
        ({"gpu_budget": "1GiB"}, ValueError, "CUDA"),
        ({"spill_dir": "no/such/folder"}, NotADirectoryError, "spill_dir"),
        ({"shard": True}, ValueError, "init_process_group"),
        ({"shard": (2, 2)}, ValueError, "shard"),
        ({"shard": (0, 2), "seed": None}, ValueError, "alike"),
        ({"max_batch_nodes": 1}, ValueError, "at least 2"),
    ],
)
def test_bad_arguments(case, options, error, message):
    with pytest.raises(error, match=message):
        BlockLoader(**{"store": case.store, "seeds": [0, 1], "fanouts": [2]} | options)
