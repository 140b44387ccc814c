"""Runs the CPU sampling kernels for tensors on the simulated GPU."""

from contextlib import contextmanager
from types import SimpleNamespace

import pytest
import torch

from adaptive_gnn.sampling import backends
from adaptive_gnn.sampling.adjacency import Adjacency
from adaptive_gnn.sampling.weights import Weights


def _tensors(values):
    for value in values:
        if isinstance(value, torch.Tensor):
            yield value
        elif isinstance(value, tuple):
            yield from _tensors(value)
        elif isinstance(value, Adjacency):
            yield from _tensors([value.offsets, value.neighbours, value.edge_ids])
        elif isinstance(value, Weights):
            yield from _tensors([value.adjacency, value.values])


@contextmanager
def simulated_sampling(gpu):
    """As a launch, a call does not wait, and all its tensors must be on one device."""
    load = backends._load

    def launcher(function):
        def launch(*arguments):
            places = {gpu.place(tensor) for tensor in _tensors(arguments)}
            assert len(places) == 1, f"{function.__name__} got tensors on {places}"
            with torch._C.DisableTorchFunction():
                return gpu.marked(function(*arguments), places.pop())

        return launch

    def simulated(on_host):
        functions = vars(load(True)).items()
        return SimpleNamespace(**{name: launcher(f) for name, f in functions if callable(f)})

    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(backends, "_load", simulated)
        yield
