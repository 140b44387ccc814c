"""The DGL that is installed. It is imported only once something asks for it."""

from __future__ import annotations

import importlib

import torch

from adaptive_gnn.tools.workloads.framework import Framework
from benchmarks import environment
from benchmarks.case import Record


def framework() -> Framework:
    loaded: Framework = importlib.import_module("adaptive_gnn_dgl.workloads").FRAMEWORK
    return loaded


def peer(device: torch.device) -> Framework:
    if framework().stock_device(device) != device:
        raise RuntimeError("this suite needs DGL's CUDA build as its peer, or --device cpu")
    return framework()


def versions(device: torch.device) -> Record:
    build = "with" if framework().stock_has_gpu else "without"
    release = f"{importlib.import_module('dgl').__version__} {build} CUDA"
    return {"versions": environment.describe(device)["versions"] | {"dgl": release}}
