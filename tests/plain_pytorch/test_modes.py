"""Plain graph code under whatever else PyTorch may have switched on."""

import subprocess
import sys
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest
import torch
from torch.autograd import forward_ad
from torch.fx.experimental.proxy_tensor import make_fx
from torch.utils.checkpoint import checkpoint
from torch.utils.flop_counter import FlopCounterMode

import adaptive_gnn as ag
from adaptive_gnn_torch import kernels
from tests.support.plain_code import NODES, WIDTH, assert_same, edges, is_lazy, randn


def layer(x, pair):
    src, dst = pair[0], pair[1]
    return torch.zeros_like(x).index_add(0, dst, x[src] * x.index_select(0, dst).tanh())


class Layer(torch.nn.Module):
    def forward(self, x, pair):
        return layer(x, pair)


def dual(x, pair):
    with forward_ad.dual_level():
        return forward_ad.unpack_dual(layer(forward_ad.make_dual(x, x), pair)).tangent


def counted(x, pair):
    with FlopCounterMode(display=False):
        return layer(x, pair)


def functional(x, pair):
    with torch.inference_mode():
        return torch.func.functionalize(layer)(x, pair)


LEFT_ALONE = {
    "vmap": lambda x, p: torch.vmap(layer, (0, None))(torch.stack([x, 2 * x]), p),
    "vmap of a constant": lambda x, p: torch.vmap(lambda s: s * layer(x, p))(x[0]),
    "grad": lambda x, p: torch.func.grad(lambda y: layer(y, p).sum())(x),
    "jvp": lambda x, p: torch.func.jvp(lambda y: layer(y, p), (x,), (x,)),
    "functionalize": functional,
    "dual": dual,
    "dispatch mode": counted,
    "script": lambda x, p: torch.jit.script(layer)(x, p),
    "trace": lambda x, p: torch.jit.trace(layer, (x, p), check_trace=False)(2 * x, p.flip(1)),
    "make_fx": lambda x, p: make_fx(layer, tracing_mode="symbolic")(x, p)(2 * x, p),
    "export": lambda x, p: torch.export.export(Layer(), (x, p)).module()(2 * x, p),
    "compiled vmap": lambda x, p: torch.compile(
        lambda: torch.vmap(lambda s: s * layer(x, p))(x[0]), fullgraph=True, backend="aot_eager"
    )(),
}


@pytest.mark.parametrize("name", LEFT_ALONE)
def test_transforms_and_tracers_get_stock_code(name, device):
    x, pair = randn(NODES, WIDTH, device=device), edges(device)
    expected = LEFT_ALONE[name](x, pair)
    torch.compiler.reset()
    with ag.patch(strict=True):
        torch.testing.assert_close(LEFT_ALONE[name](x, pair), expected)
    assert ag.report().accelerated == 0


def test_the_compiler_traces_no_kernel(device):
    x, pair, graphs = randn(NODES, 2, device=device), edges(device), []

    def record(graph, _):
        graphs.append(graph)
        return graph

    def scatter(rows):
        return torch.zeros_like(x).index_add_(0, pair[1], rows)

    eager, rows = torch.compiler.disable(scatter, recursive=False), x[pair[0]]
    with ag.patch(strict=True):
        out = torch.compile(lambda: eager(rows), backend=record)()
        assert ag.report().accelerated > 0
    torch.testing.assert_close(out, scatter(rows))
    assert graphs == []


@pytest.mark.parametrize("reentrant", [True, False])
@pytest.mark.parametrize("is_paired", [True, False])
def test_checkpoints(is_paired, reentrant, backend):
    pair = torch.randint(600, (2, 1500), device=backend)
    x, pair = randn(600, WIDTH, device=backend), pair if is_paired else [*map(torch.clone, pair)]

    def gradient():
        x.grad = None
        hidden = checkpoint(lambda y: layer(y, pair), x, use_reentrant=reentrant)
        layer(hidden, pair).sum().backward()  # which finds evidence between the two runs
        return x.grad

    assert_same(gradient)


def test_inference_mode(backend):
    x = randn(NODES, WIDTH, device=backend)
    with torch.inference_mode():
        pair = edges(backend)
        assert_same(lambda: layer(x + 1, pair))
    assert (ag.report().accelerated, ag.report().fallbacks) == (2, 0)


def test_autocast(device):
    x, pair = randn(NODES, WIDTH, device=device, dtype=torch.float32), edges(device)
    with torch.autocast(device, torch.bfloat16):
        assert_same(lambda: layer(x @ x[:WIDTH] / 8, pair), x, tolerance=0.1)


def test_a_default_device(device):
    x, pair = randn(NODES, WIDTH, device=device), edges(device)
    with torch.device(device):
        assert_same(lambda: layer(x, pair), x)


def test_threads(device):
    x, pairs = randn(NODES, WIDTH, device=device), [edges(device).roll(i, 1) for i in range(16)]

    def gradient(pair):
        return torch.autograd.grad(layer(x, pair).square().sum(), x)

    expected = list(map(gradient, pairs))
    with ag.patch(strict=True), ThreadPoolExecutor(4) as pool:
        torch.testing.assert_close(list(pool.map(gradient, pairs)), expected)
    assert ag.report().fallbacks == 0 < ag.report().accelerated


def test_unpatch_restores_the_kernels():
    def tables():
        names = ("index.Tensor", "index_add_", "addmm", "_sparse_mm")
        return [torch._C._dispatch_dump_table(f"aten::{name}") for name in names]

    before, x, pair = tables(), randn(NODES, WIDTH), edges()
    with ag.patch(strict=True):
        rows = x[pair[0]]
        assert tables() != before
    assert tables() == before
    assert is_lazy(rows) and rows.equal(x[pair[0]])


def test_an_older_pytorch_is_listed(monkeypatch):
    monkeypatch.delattr(torch.library, "get_kernel")
    with ag.patch(strict=True):
        assert not is_lazy(randn(NODES, WIDTH)[edges()[0]])
    assert kernels.obstacle() in str(ag.report()).partition("Not patched")[2]
    monkeypatch.undo()
    with ag.patch():
        assert "torch: " not in str(ag.report())


SCRIPT = """
import os, torch, adaptive_gnn as ag
ag.patch(strict=True)
x, pair = torch.ones(4, 8), torch.randint(4, (2, 9))
rows = x[pair[0]]
if not os.fork():
    os._exit(int(x.index_add(0, pair[1], x[pair[0]]).sum()))
print(type(rows).__name__, os.waitstatus_to_exitcode(os.wait()[1]))
"""


def test_a_script_forks_and_exits_in_silence():
    root = Path(__file__).parents[2]
    code = f"import sys; sys.path[:0] = {[str(root), str(root / 'integrations')]}" + SCRIPT
    command = [sys.executable, "-W", "ignore::DeprecationWarning", "-c", code]
    done = subprocess.run(command, capture_output=True, text=True, timeout=300)
    assert (done.returncode, done.stdout, done.stderr) == (0, "Lazy 104\n", "")


def test_deterministic_mode_takes_one_route_from_the_first_call(device):
    x = randn(600, WIDTH, device=device)
    pair = [torch.randint(600, (1500,), device=device) for _ in range(2)]
    torch.use_deterministic_algorithms(True)
    counts = []
    with ag.patch(strict=True):
        for ends in (pair, pair, torch.stack(pair)):
            ag.reset_report()
            layer(x, ends)
            counts.append(ag.report().accelerated)
    assert counts[0] == counts[1] < counts[2]


def test_kernels_are_not_removed_under_a_thread_that_may_be_calling_them():
    def is_overridden():
        return "kernels.py" in torch._C._dispatch_dump("aten::index_select")

    (src, _), x, lock = edges(), randn(NODES, 5), threading.Lock()

    def busy():
        with lock:
            pass

    ag.patch(strict=True)
    with lock:
        (thread := threading.Thread(target=busy)).start()
        while sys._current_frames()[thread.ident].f_code is not busy.__code__:
            time.sleep(0.001)
        ag.unpatch()
        assert is_overridden() and not is_lazy(x[src])
        ag.patch(strict=True)
        assert is_lazy(x[src])
    thread.join()
    ag.unpatch()
    assert not is_overridden()
