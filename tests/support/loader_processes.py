"""Measures a loader's peak memory in a fresh process, and then forks into two ranks."""

import json
import os
import re
import sys
import threading
import warnings
from pathlib import Path

import torch
import torch.distributed as dist

import adaptive_gnn as ag
from tests.support.stores import least_budget


def resident():
    return int(re.search(r"VmRSS:\s*(\d+)", Path("/proc/self/status").read_text())[1]) * 1024


def measure(store):
    from adaptive_gnn.storage.loading import budget as planning

    list(ag.storage.BlockLoader(store, [0], [1]))  # loads the kernels,
    planning.CODE_BYTES = 0  # so that all of the budget can go to data
    arguments = store, range(0, 40_000, 20), [10, 10], 200
    budget, seen, done = least_budget(*arguments) + 24 * 2**20, [resident()], threading.Event()

    def watch():  # not every kernel keeps a high-water mark
        while not done.wait(0.002):
            seen.append(resident())

    watcher = threading.Thread(target=watch, daemon=True)
    watcher.start()
    loader = ag.storage.BlockLoader(*arguments, budget)
    for batch in loader:
        assert batch.x.sum() == batch.x.numel()
    done.set()
    watcher.join()
    return max(seen) - seen[0], budget, loader.stats()["spill_bytes_written"]


def train(store, rank, meeting):
    dist.init_process_group("gloo", init_method=f"file://{meeting}", rank=rank, world_size=2)
    with warnings.catch_warnings(record=True) as caught:
        loader = ag.storage.BlockLoader(store, range(50), [3], 10)
    model, seeds = torch.nn.parallel.DistributedDataParallel(torch.nn.Linear(512, 1)), []
    for batch in loader:
        model(batch.x).sum().backward()
        seeds += [] if batch.is_padding else batch.node_ids[: batch.batch_size].tolist()
    own = {
        "steps": loader.stats()["batches"],
        "seeds": seeds,
        "gradient": model.module.bias.grad.item(),
        "warning": str(caught[0].message),
        "unsharded": len(ag.storage.BlockLoader(store, range(50), [3], 10, shard=False)),
    }
    del model  # or destroying the group can hang
    results = [None, None]
    dist.all_gather_object(results, own)
    dist.destroy_process_group()
    return results


if __name__ == "__main__":
    torch.set_num_threads(1)
    store = ag.storage.open(sys.argv[1])
    outcome = {"imported": list(sys.modules), "memory": measure(store)}
    __import__("torch._dynamo")  # for DDP; once is faster than in each rank
    child = os.fork()
    outcome["ranks"] = train(store, 0 if child else 1, sys.argv[2])
    if not child:
        os._exit(0)
    assert os.waitpid(child, 0)[1] == 0
    print(json.dumps(outcome))
    unfinished = iter(ag.storage.BlockLoader(store, range(50), [3], 1))
    next(unfinished)  # which must not keep the interpreter from exiting
