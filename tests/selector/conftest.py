import random

import pytest

from adaptive_gnn.device import devices
from adaptive_gnn.planning.selector import choice, locations
from adaptive_gnn.planning.selector.break_even import BreakEven
from adaptive_gnn.planning.selector.model import write_model
from adaptive_gnn.tools.tuning import kernels, training
from tests.support import planted


@pytest.fixture(scope="session")
def measurements():
    rng = random.Random(0)
    families = ("uniform", "hubs", "citation")
    return [
        planted.measurement(planted.random_problem(rng), rng, families[i % 3]) for i in range(420)
    ]


@pytest.fixture(scope="session")
def model(measurements):
    return training.train(measurements)


@pytest.fixture
def new_process():
    """Forgets what the selector holds in memory."""

    def forget():
        choice.for_device.cache_clear()
        choice.for_gpu.cache_clear()

    forget()
    yield forget
    forget()


@pytest.fixture(autouse=True)
def own_folders(tmp_path, monkeypatch, new_process):
    """No model is shipped or tuned until a test says so, and every GPU has one name."""
    monkeypatch.setenv("ADAPTIVE_GNN_CACHE", str(tmp_path / "cache"))
    monkeypatch.delenv("ADAPTIVE_GNN_DATA", raising=False)
    monkeypatch.setattr(locations, "SHIPPED_FOLDER", tmp_path / "shipped")
    monkeypatch.setattr(locations, "SHIPPED_CAPABILITIES", ())
    monkeypatch.setattr(devices, "describe", lambda index: planted.GPU)
    monkeypatch.setattr(kernels, "compile_ahead", lambda source, capability: None)


@pytest.fixture
def shipped(model, monkeypatch):
    monkeypatch.setattr(locations, "SHIPPED_CAPABILITIES", (90,))
    path = locations.shipped_model(planted.GPU)
    write_model(path, model, [planted.GPU.name], BreakEven())
    return path
