"""Starts `compare`'s runs from a server that has imported PyG once, which spares seconds each."""

import multiprocessing
import os
import sys
from pathlib import Path

import torch

from adaptive_gnn.tools.cli import compared_run
from adaptive_gnn.tools.comparing import records

_PRELOADED = [__name__, "torch_geometric", "torch._dynamo", "adaptive_gnn.backends.cpu.kernels"]


def _run(order_file, folder):
    order = records.load(Path(order_file))
    log = os.open(order.path("log"), os.O_WRONLY)
    for stream in (1, 2):
        os.dup2(log, stream)
    os.chdir(folder)
    torch.set_num_threads(1)
    multiprocessing.set_start_method("fork", force=True)
    sys.path.insert(0, folder)
    compared_run.main(order)


def call(command, **_):
    """In the place of `subprocess.call`."""
    context = multiprocessing.get_context("forkserver")
    context.set_forkserver_preload(_PRELOADED)
    process = context.Process(target=_run, args=(command[-1], os.getcwd()))
    process.start()
    process.join()
    return process.exitcode
