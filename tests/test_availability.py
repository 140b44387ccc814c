"""A GPU on which kernels do not compile or load costs one warning, and gets stock code."""

import copy
import time
import warnings
from concurrent.futures import ThreadPoolExecutor
from functools import cache
from types import SimpleNamespace

import pytest
import torch
from torch_geometric import loader, nn
from torch_geometric.data import Data

import adaptive_gnn as ag
from adaptive_gnn.device import availability
from adaptive_gnn.planning import policy
from adaptive_gnn.tools.cli import doctor
from cupy_kernels import diagnosis, runtime
from cupy_kernels.errors import KernelError
from cupy_kernels.source import Source, ids_source
from tests.conftest import forget_kernels
from tests.support import emulator
from tests.support.patched import NUM_NODES, edge_index, randn

needs_nvrtc = pytest.mark.skipif(bool(runtime.missing_requirement()), reason="no NVRTC")
FIRST, SECOND = torch.device("cuda", 0), torch.device("cuda", 1)
LOAD = runtime.load


class DriverError(RuntimeError):
    def __init__(self, status):
        super().__init__(f"CUDA error {status}")
        self.status = status


@pytest.fixture(autouse=True)
def nothing_known(monkeypatch):
    monkeypatch.setattr(runtime, "failures", {})
    monkeypatch.setattr(runtime, "_loaded", {})
    monkeypatch.setattr(availability, "_usable", set())
    monkeypatch.setattr(availability, "_warned", {})
    monkeypatch.setattr(availability, "_probe", cache(availability._probe.__wrapped__))
    forget_kernels()
    yield
    forget_kernels()


@pytest.fixture
def machine(monkeypatch):
    """Two GPUs that are not there, of which the process uses the first. NVRTC is real."""
    state = SimpleNamespace(gpus=[(9, 0), (9, 0)], loaded=[], error=None, is_capturing=False)

    def load(source, device):
        time.sleep(0.01)  # lets other threads in
        if state.error:
            raise state.error
        state.loaded.append(device)
        return object()

    monkeypatch.setattr(runtime, "_load", load)
    monkeypatch.setattr(torch.cuda, "is_available", lambda: True)
    monkeypatch.setattr(torch.cuda, "device_count", lambda: len(state.gpus))
    monkeypatch.setattr(torch.cuda, "get_device_capability", lambda gpu: state.gpus[gpu])
    monkeypatch.setattr(torch.cuda, "is_current_stream_capturing", lambda: state.is_capturing)
    monkeypatch.setattr(torch._C, "_cuda_hasPrimaryContext", lambda gpu: gpu == 0, raising=False)
    from cupy_backends.cuda.libs import nvrtc

    monkeypatch.setattr(nvrtc, "getVersion", lambda: (13, 0))
    monkeypatch.setattr(nvrtc, "getSupportedArchs", lambda: (75, 80, 90))
    monkeypatch.setattr(torch.version, "cuda", "13.0")
    return state


@needs_nvrtc
@pytest.mark.parametrize(("gpu", "fix"), [((6, 1), "newer GPU"), ((7, 0), r"CUDA 12.*\[cu12\]")])
def test_an_old_gpu_leaves_the_other_alone(machine, gpu, fix):
    machine.gpus[1] = gpu
    assert f"sm_{gpu[0]}{gpu[1]}" in availability.obstacle(SECOND)
    assert availability.obstacle(FIRST) is None
    assert availability.obstacle("cuda") == availability.obstacle(SECOND)
    with pytest.warns(RuntimeWarning, match=fix) as caught:
        for _ in range(2):
            availability.warn_once_of_missing_kernels()
    assert (len(caught), machine.loaded) == (1, [0])


@needs_nvrtc
@pytest.mark.parametrize(
    ("error", "cuda", "fix"),
    [
        (DriverError(35), "13.0", "update NVIDIA's driver to the newest for CUDA 13"),
        (DriverError(35), "12.8", r"\[cu12\]"),
        (DriverError(2), "13.0", "memory"),
        (ImportError("libcudart.so.13"), "13.0", r"\[cu13\]"),
        (FileNotFoundError("No usable temporary directory"), "13.0", "TMPDIR"),
    ],
)
def test_a_kernel_that_does_not_load(machine, monkeypatch, error, cuda, fix):
    machine.error = error
    monkeypatch.setattr(torch.version, "cuda", cuda)
    assert str(error) in availability.obstacle("cuda")
    with pytest.warns(RuntimeWarning, match=fix):
        availability.warn_once_of_missing_kernels()


@needs_nvrtc
def test_nothing_is_loaded_in_a_capture_or_on_an_unused_gpu(machine):
    machine.is_capturing = True
    assert (availability.obstacle("cuda"), machine.loaded) == (None, [])
    machine.is_capturing = False
    assert (availability.obstacle("cuda"), machine.loaded) == (None, [0])


@needs_nvrtc
def test_a_later_failure_counts_for_its_gpu(machine):
    assert availability.obstacle(FIRST) is availability.obstacle(SECOND) is None
    with pytest.raises(ag.Unsupported, match=r"broken does not compile.*error.*To fix it"):
        runtime.try_compiling(Source("broken", "no C++"), 1, 90)
    assert availability.obstacle(FIRST) is None
    assert "broken" in availability.obstacle(SECOND)


@needs_nvrtc
def test_threads_load_a_kernel_once(machine):
    with ThreadPoolExecutor(4) as pool:
        launches = set(pool.map(runtime.load, [ids_source("bound_ids", "int32")] * 4, [0] * 4))
    assert (len(launches), machine.loaded) == (1, [0])


@needs_nvrtc
def test_doctor_names_the_fix(machine, monkeypatch):
    machine.gpus, machine.error = [(6, 1), (9, 0)], DriverError(35)
    monkeypatch.setattr(doctor, "_gpu", lambda device: doctor._Finding(str(device), "a GPU"))
    monkeypatch.setattr(doctor, "describe", lambda index: None)
    monkeypatch.setattr(doctor, "_selector", lambda gpu: ())
    monkeypatch.setattr(doctor, "_check_patch", lambda framework, device: str(device))
    failed = {found.subject: found.fix for found in doctor._examine() if found.level == "FAIL"}
    assert list(failed) == ["cuda:0 kernel", "cuda:1 kernel"]
    assert "newer GPU" in failed["cuda:0 kernel"]
    assert "driver" in failed["cuda:1 kernel"]


@pytest.fixture
def failing(cuda_backend, monkeypatch):
    """Every new kernel fails once ``failing.now`` is set."""
    state = SimpleNamespace(now=False, device=cuda_backend)
    load = emulator.load if cuda_backend == "cpu" else runtime._load

    def load_or_fail(source, device):
        if state.now:
            raise DriverError(209)
        return load(source, device)

    monkeypatch.setattr(runtime, "_load", load_or_fail)
    monkeypatch.setattr(runtime, "load", LOAD)
    monkeypatch.setattr(policy, "is_large", lambda *_: True)
    return state


class Gated(nn.MessagePassing):
    def forward(self, x, edge_index):
        return self.propagate(edge_index, x=x)

    def message(self, x_i, x_j):
        return x_j * (x_i - x_j).sigmoid()


LAYERS = {
    "own": lambda: Gated("mean"),
    "gcn": lambda: nn.GCNConv(8, 8),
    "sage": lambda: nn.SAGEConv(8, 8, "max"),
    "gat": lambda: nn.GATConv(8, 4, 2),
    "transformer": lambda: nn.TransformerConv(8, 4, 2),
}


@needs_nvrtc
@pytest.mark.parametrize("fails_in", ["forward", "backward"])
@pytest.mark.parametrize("name", LAYERS)
def test_a_kernel_fails_in_the_middle_of_a_step(cuda_backend, failing, name, fails_in):
    layer = LAYERS[name]().double().to(failing.device)
    x, edges = randn(NUM_NODES, 8, device=failing.device), edge_index(failing.device)

    def step(fails_in=None):
        failing.now = fails_in == "forward"
        out = layer(x, edges)
        failing.now = fails_in is not None
        return out, torch.autograd.grad(out.square().sum(), [x, *layer.parameters()])

    expected = step()
    with ag.patch(), warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        torch.testing.assert_close(step(fails_in), expected)
        assert (ag.report().accelerated > 0) == (fails_in == "backward")
        torch.testing.assert_close(step(fails_in), expected)
    assert sum("To fix it" in str(warning.message) for warning in caught) == 1
    assert "CUDA error 209" in str(ag.report())


@needs_nvrtc
def test_public_operators_and_strict_mode_raise(cuda_backend, failing):
    x, edges = randn(NUM_NODES, 8, device=failing.device), edge_index(failing.device)
    g = ag.Graph.from_edges(*edges, NUM_NODES)
    failing.now = True
    with pytest.raises(ag.Unsupported, match=r"CUDA error 209.*To fix it"):
        ag.gspmm(g, "copy", "sum", x)
    with ag.patch(strict=True), pytest.raises(ag.Unsupported, match="CUDA error 209"):
        Gated()(x, edges)


def test_the_error_can_cross_between_processes():
    error = copy.deepcopy(KernelError("no kernel", diagnosis.install_hint("cu12")))
    assert str(error).startswith("no kernel. To fix it, uninstall")


@pytest.mark.gpu
@pytest.mark.parametrize("fault", ["no CuPy", "old GPU"])
def test_a_gpu_without_kernels_warns_once_and_runs_as_stock(monkeypatch, fault):
    if fault == "no CuPy":
        monkeypatch.setattr(runtime, "missing_requirement", lambda: "CuPy is not installed")
    else:
        monkeypatch.setattr(diagnosis, "OLDEST_GPU", 1000)
    layer, x = nn.GCNConv(2, 2).cuda().double(), randn(NUM_NODES, 2, device="cuda").detach()
    edges = edge_index("cuda")
    expected, data = layer(x, edges), Data(x=x.cpu(), edge_index=edges.cpu())
    with ag.patch(sample_on="cuda"), warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        for run in (layer, torch.compile(layer, backend="aot_eager"), ag.replay(layer)):
            for _ in range(4):
                with torch.no_grad():
                    torch.testing.assert_close(run(x, edges), expected)
        assert ag.report().accelerated == 0
        assert len(list(loader.NeighborLoader(data, [2], batch_size=NUM_NODES))) == 1
    torch.compiler.reset()
    assert sum("To fix it" in str(warning.message) for warning in caught) == 1
    with pytest.raises(ag.Unsupported, match="To fix it"):
        ag.Graph.from_edges(*edges)
