import gc
import os
from collections import defaultdict

import pytest
import torch

import adaptive_gnn as ag
from adaptive_gnn import import_hook
from adaptive_gnn.backends.cpu import compile_budget
from adaptive_gnn.capture import bindings
from adaptive_gnn.device import launcher, streams
from adaptive_gnn.planning import attention_rule
from cupy_kernels import runtime
from tests.support import emulator
from tests.support.short_scan import ShortScan

GPU = pytest.param("cuda", marks=pytest.mark.gpu)

os.environ.setdefault("DGLBACKEND", "pytorch")  # or DGL writes its choice to the home folder

if "PYTEST_XDIST_WORKER" in os.environ:
    torch.set_num_threads(1)

bindings.sys = ShortScan()
# Or which kernels a test runs would depend on the tests before it.
compile_budget.KERNELS_ON_TRUST = compile_budget.SHAPES_ON_TRUST = (
    attention_rule.MOST_ODD_SHAPES
) = 10**9


@pytest.hookimpl(wrapper=True)
def pytest_collection():
    """What the imports make stays to the end, so no garbage collection need look at it."""
    gc.disable()
    try:
        return (yield)
    finally:
        gc.freeze()
        gc.enable()


@pytest.hookimpl(tryfirst=True)
def pytest_warning_recorded(warning_message):
    """xdist imports a warning's class in its main process, where DGL is not repaired."""
    if warning_message.category.__module__.partition(".")[0] == "dgl":
        warning_message.category = UserWarning
        warning_message.message = UserWarning(str(warning_message.message))


def pytest_runtest_setup(item):
    if item.get_closest_marker("gpu"):
        if not torch.cuda.is_available():
            pytest.skip("no CUDA device")
        if reason := runtime.missing_requirement():
            pytest.skip(reason)


@pytest.fixture(scope="session", autouse=True)
def private_kernel_cache(tmp_path_factory):
    os.environ.setdefault("ADAPTIVE_GNN_CACHE", str(tmp_path_factory.mktemp("kernels")))


@pytest.fixture(autouse=True)
def clean_state():
    torch.manual_seed(0)
    ag.reset_report()
    yield
    ag.unpatch()
    import_hook.failures.clear()  # or every later patch() would bring the stand-ins back
    torch.use_deterministic_algorithms(False)


@pytest.fixture
def one_stream(monkeypatch):
    """Once an earlier test has used another stream, each new array is waited for."""
    monkeypatch.setattr(streams, "_devices", defaultdict(streams._Device))


def forget_kernels():
    launcher.load.cache_clear()


@pytest.fixture
def backend(request, monkeypatch):
    """The device to put tensors on. With ``emulator``, CPU tensors go to the CUDA sources."""
    yield from emulator.emulated(monkeypatch) if request.param == "emulator" else [request.param]


def pytest_generate_tests(metafunc):
    """``backend`` is each of the three; ``cuda_backend`` leaves out the CPU kernels, and
    ``device`` the emulator."""
    names = set(metafunc.fixturenames)
    for mark in metafunc.definition.iter_markers("parametrize"):
        names -= {mark.args[0]} if isinstance(mark.args[0], str) else set(mark.args[0])
    if "cuda_backend" in names:
        metafunc.parametrize("backend", ["emulator", GPU], indirect=True)
    elif "backend" in names:
        metafunc.parametrize("backend", ["cpu", "emulator", GPU], indirect=True)
    elif "device" in names:
        metafunc.parametrize("device", ["cpu", GPU])


@pytest.fixture
def cuda_backend(backend):
    return backend
