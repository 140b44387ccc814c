import pytest
import torch

from tests.support.emulator import emulated
from tests.support.simulated_gpu import simulated_gpu
from tests.support.simulated_sampling import simulated_sampling

GPU = pytest.param("cuda", marks=pytest.mark.gpu)


def _device(kind):
    if kind != "simulated":
        yield kind
        return
    from adaptive_gnn_dgl.build import HAS_CUDA

    if HAS_CUDA or torch.cuda.is_available():
        pytest.skip("the simulation stands in for a GPU and a DGL without CUDA")
    # A CUDA build of PyTorch would hand a recurrent layer's weights to cuDNN.
    with torch.backends.cudnn.flags(False), simulated_gpu() as gpu, simulated_sampling(gpu):
        yield "cuda"


@pytest.fixture(params=["cpu", "simulated", GPU])
def place(request):
    """As ``device``, and also a simulated GPU."""
    yield from _device(request.param)


@pytest.fixture(params=["simulated", GPU])
def gpu(request):
    yield from _device(request.param)


@pytest.fixture(params=["simulated", "emulator", GPU])
def site(request, monkeypatch):
    """As ``gpu``, and also the host, with the CUDA sources on the emulator."""
    yield from emulated(monkeypatch) if request.param == "emulator" else _device(request.param)


@pytest.fixture(params=["all weights", "an excerpt"])
def either_reading(request, monkeypatch):
    """The two ways in which a neighbour sampler reads weights; the graph's size picks one."""
    from adaptive_gnn.planning import sampling_policy

    reads_all = request.param == "all weights"
    monkeypatch.setattr(sampling_policy, "all_weights_pay", lambda *_: reads_all)
