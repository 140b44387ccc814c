"""What needs processes of its own: ranks, and peak memory."""

import json
import os
import subprocess
import sys
from pathlib import Path

import pytest
import torch

import adaptive_gnn as ag
from adaptive_gnn.storage import BlockLoader
from tests.support.stores import assert_same_batches, skewed_edges, write_store

ROOT = Path(__file__).parents[2]


@pytest.fixture(scope="module")
def outcome(tmp_path_factory):
    """Of one script for both, since starting it takes longer than all that it does."""
    if sys.platform != "linux":
        pytest.skip("needs /proc and fork")
    folder, x = tmp_path_factory.mktemp("processes"), torch.ones(1, 512).expand(40_000, 512)
    store = write_store(folder / "s", *skewed_edges(40_000, 400_000), 40_000, x, chunk=10**4)
    list(BlockLoader(store, [0], [1]))  # or the script would compile the kernels too
    command = [sys.executable, "-m", "tests.support.loader_processes", store.path, folder / "meet"]
    options = {"cwd": ROOT, "env": os.environ | {"GLOO_SOCKET_IFNAME": "lo"}, "timeout": 300}
    done = subprocess.run(command, capture_output=True, text=True, **options)
    assert done.returncode == 0, done.stderr
    return json.loads(done.stdout.splitlines()[-1])


@pytest.mark.parametrize(
    ("ranks", "drop_last", "steps"), [(3, False, 3), (3, True, 2), (9, False, 1)]
)
def test_ranks_take_turns_at_the_batches_of_one_process(case, ranks, drop_last, steps):
    arguments = case.seeds[:65], [3, 2], 10
    expected = list(ag.sampling.NeighborSampler(case.graph, *arguments, shuffle=True, seed=0))
    shards = [
        list(BlockLoader(case.store, *arguments, shard=(rank, ranks), drop_last=drop_last))
        for rank in range(ranks)
    ]
    assert {len(shard) for shard in shards} == {steps}
    dealt, real = [batch for step in zip(*shards, strict=True) for batch in step], 7 - drop_last
    assert [batch.is_padding for batch in dealt] == [i >= real for i in range(len(dealt))]
    assert_same_batches(dealt[:real], expected[:real], case.x, case.y)
    for padding, first in zip(dealt[real:], dealt, strict=False):
        assert torch.equal(padding.input_ids, first.input_ids)


def test_two_ranks_train_on_gloo(outcome):
    first, second = outcome["ranks"]
    assert (first["steps"], second["steps"], first["unsharded"]) == (3, 3, 5)
    assert sorted(first["seeds"] + second["seeds"]) == list(range(50))
    assert first["gradient"] == second["gradient"]
    assert "among 2 ranks" in first["warning"]


def test_peak_memory_stays_within_the_budget(outcome):
    peak, budget, spilled = outcome["memory"]
    assert spilled > 0 and budget / 3 < peak <= budget


def test_opening_a_store_imports_nothing_heavy(outcome):
    assert not {"numba", "pyarrow", "torch_geometric", "dgl"} & set(outcome["imported"])
