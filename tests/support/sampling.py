"""Graphs and methods for the sampling tests."""

import pytest
import torch

import adaptive_gnn as ag
from adaptive_gnn.device import devices
from adaptive_gnn.sampling.methods import LANES, Method

NODES = 60


def lumpy_edges(device="cpu"):
    """Shuffled, with repeats and loops. Node 0 is a hub both ways; the last five are isolated."""
    generator = torch.Generator().manual_seed(1)
    src, dst = torch.randint(NODES - 5, (2, 900), generator=generator)
    src[:200], dst[200:500] = 0, 0
    order = torch.randperm(900, generator=generator)
    return src[order].to(device), dst[order].to(device)


def lumpy_graph(device):
    return ag.Graph.from_edges(*lumpy_edges(device), NODES)


def lumpy_weights(device):
    """Skewed, a fifth of them 0, and all of those at node 3."""
    (src, dst), generator = lumpy_edges(), torch.Generator().manual_seed(2)
    weights = torch.rand(900, generator=generator) ** 4
    weights[(torch.arange(900) % 5 == 0) | (src == 3) | (dst == 3)] = 0
    return weights.to(device)


def methods_of(algorithm, device):
    on_host = devices.is_on_host(torch.empty(0, device=device))
    return [Method(algorithm, team) for team in (["thread"] if on_host else LANES)]


def on_cpu_kernels(function):
    """The result of ``function("cpu")`` from the Numba kernels, whatever the test's back end."""
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(devices, "KERNEL_DEVICE", "cuda")
        return function("cpu")
