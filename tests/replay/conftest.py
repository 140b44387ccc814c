import shutil

import pytest

from adaptive_gnn.device import devices
from adaptive_gnn.replaying import cuda_graphs
from cupy_kernels import runtime
from tests.conftest import GPU, forget_kernels
from tests.replay.stand_in import StandIn
from tests.support import emulator


@pytest.fixture(params=["stand-in", GPU])
def place(request, monkeypatch):
    """The device on which steps are captured."""
    if request.param == "cuda":
        monkeypatch.setattr(cuda_graphs.backend, "clock", lambda: 0.0)  # no race is lost
        return "cuda"
    monkeypatch.setattr(cuda_graphs, "backend", StandIn())
    return "cpu"


@pytest.fixture
def kernels(place, monkeypatch):
    """As ``place``, with the CUDA kernels emulated under the stand-in."""
    if place == "cpu":
        if shutil.which("g++") is None:
            pytest.skip("the host emulator needs g++")
        monkeypatch.setattr(devices, "KERNEL_DEVICE", "cpu")
        monkeypatch.setattr(runtime, "load", emulator.load)
    yield place
    if place == "cpu":
        forget_kernels()
