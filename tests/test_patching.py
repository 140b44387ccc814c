import subprocess
import sys
import types
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest
import torch
from torch_geometric import nn, utils

import adaptive_gnn as ag
from adaptive_gnn.capture import bindings as binding
from adaptive_gnn_pyg import seams
from tests.support.patched import NUM_NODES, edge_index, randn

ROOT = Path(__file__).parents[1]


def run_python(code):
    paths = [str(ROOT), str(ROOT / "integrations")]
    command = [sys.executable, "-c", f"import sys; sys.path[:0] = {paths}\n{code}"]
    done = subprocess.run(command, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    return done.stdout.strip()


def bindings():
    modules = [m for name, m in sys.modules.copy().items() if name.startswith("torch_geometric")]
    return {
        (owner, name): value
        for owner in (*modules, nn.MessagePassing)
        for name, value in vars(owner).items()
        if isinstance(value, types.FunctionType)
    }


@pytest.fixture(scope="module")
def fresh_process():
    """What one script prints, since starting it takes longer than all that it does."""
    code = """
import torch, adaptive_gnn as ag
ag.patch(strict=True)
heavy = {"cupy", "numba", "llvmlite", "lightgbm", "torch_geometric"} & set(sys.modules)
print(sorted(heavy), torch.cuda.is_initialized())
sys.modules["cupy"] = sys.modules["cupy_backends"] = None
from adaptive_gnn.device import availability
print(availability.obstacle("cuda"), availability.obstacle("cpu"))
from torch_geometric.nn import GCNConv
GCNConv(2, 2)(torch.ones(2, 2), torch.tensor([[0], [1]]))
print(ag.report().accelerated > 0)
"""
    return run_python(code).splitlines()


def test_patching_before_pyg_is_imported_loads_nothing_heavy(fresh_process):
    assert fresh_process[::2] == ["[] False", "True"]


def test_unpatch_restores_everything_even_after_two_patches():
    before = bindings()
    ag.patch()
    ag.patch(strict=True)
    assert bindings() != before
    late = types.ModuleType("imported_while_patched")
    late.alias = kept = utils.scatter
    sys.modules[late.__name__] = late
    ag.unpatch()
    del sys.modules[late.__name__]
    assert bindings() == before
    assert late.alias is utils.scatter
    assert kept(torch.ones(2), torch.tensor([0, 0])).tolist() == [2]
    assert (ag.report().accelerated, ag.report().fallbacks) == (0, 0)


def test_the_modules_that_other_tests_hide_from_the_patch_make_no_difference(monkeypatch):
    recognised = seams.CATALOGUE.recognised()

    def places():
        found = binding.Bindings(recognised, seams._DATA_PREPARATION)
        return [(id(names), key) for names, key, _ in found._places]

    found = places()
    monkeypatch.setattr(binding, "sys", sys)
    assert places() == found != []


def test_a_block_returns_to_the_state_before_it():
    layer, x, edges = nn.SimpleConv(), randn(NUM_NODES, 2), edge_index()

    def counts():
        ag.reset_report()
        layer(x, edges)
        return ag.report().accelerated > 0, ag.report().fallbacks > 0

    with ag.patch():
        with ag.patch(strict=True):
            assert counts() == (True, False)
        assert counts() == (False, True)
    assert counts() == (False, False)


def test_backward_after_unpatch():
    layer, x, edges = nn.GATConv(2, 2).double(), randn(NUM_NODES, 2), edge_index()
    with ag.patch(strict=True):
        out = layer(x, edges)
    grads = [torch.autograd.grad(y.square().sum(), x) for y in (out, layer(x, edges))]
    assert ag.report().accelerated > 0
    torch.testing.assert_close(*grads)


def test_report():
    layer, x, edges = nn.SimpleConv("mean"), randn(NUM_NODES, 2), edge_index()
    with ag.patch(strict=True):
        layer(x, edges)
    with ag.patch():
        utils.scatter(x, torch.arange(NUM_NODES))
    report = ag.report()
    ag.reset_report()
    data = report.to_dict()
    assert [module["class"] for module in data.pop("modules")] == ["SimpleConv", ""]
    assert data == {
        "accelerated": 1,
        "fallbacks": 1,
        "operators": [
            {"operator": "mean u -> v", "schedule": "cpu", "chosen_by": "rule", "calls": 1}
        ],
        "fallback_reasons": [{"where": "scatter", "reason": "small input", "calls": 1}],
    }
    assert ag.report().accelerated == 0


def test_missing_cupy_is_named(fresh_process):
    assert fresh_process[1] == "CuPy is not installed None"


@pytest.fixture
def restless_threads():
    interval = sys.getswitchinterval()
    sys.setswitchinterval(1e-6)
    with ThreadPoolExecutor(4) as pool:
        yield pool
    sys.setswitchinterval(interval)


def test_threads_lose_no_count(restless_threads):
    def count(_):
        for i in range(5000):
            ag.reporting.fall_back("here", f"reason {i % 500}")

    list(restless_threads.map(count, range(4)))
    assert ag.report().fallbacks == 20_000


def test_threads_that_patch_and_unpatch_while_others_compute(restless_threads):
    x, edges = randn(NUM_NODES, 4).detach(), edge_index()
    layers = [nn.GCNConv(4, 4).double(), nn.ResGatedGraphConv(4, 4).double()]
    before, expected = bindings(), [layer(x, edges) for layer in layers]

    def work(thread):
        for _ in range(15):
            if thread < 2:
                ag.unpatch()
                ag.patch(strict=True)
            else:
                torch.testing.assert_close([layer(x, edges) for layer in layers], expected)

    list(restless_threads.map(work, range(4)))
    work(2)
    assert ag.report().accelerated > 0
    ag.unpatch()
    assert bindings() == before
