"""``site`` patches PyG strictly, and says where the data is put and where mini-batches arrive."""

from contextlib import ExitStack, contextmanager
from typing import Any, NamedTuple

import pytest
import torch

import adaptive_gnn as ag
from adaptive_gnn.sampling import pinned
from tests.support.simulated_gpu import simulated_gpu
from tests.support.simulated_sampling import simulated_sampling


class Site(NamedTuple):
    home: str
    device: str
    simulation: Any

    def calls(self, operator):
        rows = ag.report().to_dict()["operators"]
        assert {row["schedule"] for row in rows if row["operator"] == operator} == {self.device}
        return sum(row["calls"] for row in rows if row["operator"] == operator)

    def check(self, batch):
        """The mini-batch, on the host."""
        for store in batch.stores:
            for key, value in store.items():
                if isinstance(value, torch.Tensor):
                    assert value.device.type == ("cpu" if key == "input_id" else self.device), key
        return batch.cpu()


@contextmanager
def simulated_device():
    """Its view of pinned memory is the host's memory, marked."""

    def device_view(tensor, device):
        return gpu.marked(torch.from_numpy(tensor.numpy()), device)

    with simulated_gpu() as gpu, simulated_sampling(gpu), pytest.MonkeyPatch.context() as patch:
        patch.setattr(pinned, "device_view", device_view)
        patch.setattr(pinned, "finish_reading", lambda device: None)
        patch.setattr(torch.cuda, "is_available", lambda: True)
        yield gpu


@contextmanager
def open_site(device, mode):
    """Without a GPU, the modes that need one run on a simulated device."""
    with ExitStack() as stack:
        simulates = mode != "host" and device == "cpu"
        simulation = stack.enter_context(simulated_device()) if simulates else None
        stack.enter_context(ag.patch(strict=True, sample_on="cuda" if mode == "pinned" else None))
        home = "cuda" if mode == "resident" else "cpu"
        yield Site(home, "cpu" if mode == "host" else "cuda", simulation)


@pytest.fixture(params=["host", "resident"])
def site(request, device):
    if (request.param, device) == ("host", "cuda"):
        pytest.skip("needs no GPU")
    with open_site(device, request.param) as opened:
        yield opened


@pytest.fixture(params=["resident", "pinned"])
def gpu_site(request, device):
    with open_site(device, request.param) as opened:
        yield opened


@pytest.fixture
def host():
    with open_site("cpu", "host") as opened:
        yield opened
