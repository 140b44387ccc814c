"""At kinks, ties, zeros and NaN, a fused message gives what the installed PyTorch gives."""

import math
from concurrent.futures import ThreadPoolExecutor

import pytest
import torch
import torch.nn.functional as F
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils.checkpoint import checkpoint
from torch_geometric import nn

import adaptive_gnn as ag
from adaptive_gnn.capture.lazy import calls
from adaptive_gnn.capture.lazy.tensor import HANDLERS
from adaptive_gnn.ops import asking, conventions
from tests.support.compiled import compile_anew, needs_custom_ops
from tests.support.message_layer import Layer
from tests.support.patched import reasons

VALUES = torch.tensor([-math.inf, -1, -0.0, 0, 1, 6, math.inf, math.nan])
MESSAGES = {
    "clamp": lambda x_i, x_j: x_j.clamp(min=0),
    "clamp_max": lambda x_i, x_j: torch.clamp_max(x_j, 1),
    "two bounds": lambda x_i, x_j: x_j.clip(0, 6),
    "equal bounds": lambda x_i, x_j: x_j.clamp(1, 1),
    "infinite bound": lambda x_i, x_j: x_j.clamp(0, math.inf),
    "a tensor for a bound": lambda x_i, x_j: x_j.clamp(max=x_i),
    "by keyword": lambda x_i, x_j: torch.clamp_min(min=x_i, input=x_j),
    "maximum": lambda x_i, x_j: torch.maximum(x_i, x_j),
    "minimum with itself": lambda x_i, x_j: x_j.minimum(x_j),
    "relu": lambda x_i, x_j: x_j.relu(),
    "relu6": lambda x_i, x_j: F.relu6(x_j),
    "elu": lambda x_i, x_j: F.elu(x_j),
    "leaky_relu": lambda x_i, x_j: F.leaky_relu(x_j),
    "product": lambda x_i, x_j: x_i * x_j,
    "quotient": lambda x_i, x_j: x_i / x_j,
    "number divided": lambda x_i, x_j: 2 / x_j,
    "root": lambda x_i, x_j: x_j.sqrt() + x_i**1.5,
    "softplus": lambda x_i, x_j: F.softplus(x_j, threshold=6),
    "abs": lambda x_i, x_j: x_j.abs(),
    "sign of a clamped zero": lambda x_i, x_j: x_j.clamp(min=0).reciprocal().sigmoid(),
    "sign of a tied zero": lambda x_i, x_j: x_i.minimum(x_j).reciprocal().sigmoid(),
    "sign of a rectified zero": lambda x_i, x_j: x_j.relu().reciprocal().sigmoid(),
}


@pytest.fixture(autouse=True)
def nothing_asked_yet(monkeypatch):
    monkeypatch.setattr(conventions, "_answers", {})


def results(layer, device="cpu", values=VALUES):
    """Each pair of values meets on an edge of its own."""
    pairs = torch.cartesian_prod(values, values).T.reshape(-1, 1)
    x = pairs.repeat(1, 16).to(device).requires_grad_()
    out = layer(x, torch.arange(len(x), device=device).view(2, -1))
    return out.detach(), torch.autograd.grad(out, x, torch.ones_like(out))[0]


def assert_same(actual, expected):
    """Which value that is not finite appears makes no difference."""
    finite = [[t.nan_to_num(-7, -7, -7) for t in side] for side in (actual, expected)]
    torch.testing.assert_close(*finite)


@pytest.mark.parametrize("name", MESSAGES)
def test_special_points(device, name):
    expected = results(Layer(MESSAGES[name]), device)
    with ag.patch(strict=True):
        assert_same(results(Layer(MESSAGES[name]), device), expected)
    assert ag.report().accelerated


def test_a_bound_that_varies_is_asked_about_once(monkeypatch):
    asked, apart = [], asking.apart
    monkeypatch.setattr(asking, "apart", lambda question: asked.append(1) or apart(question))
    for bound in (0.25, 0.3, 0.5):
        layer = Layer(lambda x_i, x_j, bound=bound: x_j.clamp(min=bound))
        values = torch.tensor([0, bound, 0.4, 1])
        expected = results(layer, values=values)
        with ag.patch(strict=True):
            assert_same(results(layer, values=values), expected)
    assert len(asked) == 1 and ag.report().accelerated


def rectifier_with(gradient, monkeypatch):
    """Stands for a ``relu`` of some other release."""

    def relu(x):
        if torch.overrides.has_torch_function((x,)):
            return torch.overrides.handle_torch_function(relu, (x,), x)
        return torch.where(x > 0, x, torch.where(x == 0, x * gradient, x.detach().relu()))

    monkeypatch.setitem(calls.FUNCTIONS, relu, calls.FUNCTIONS[torch.relu])
    monkeypatch.setitem(HANDLERS, relu, HANDLERS[torch.relu])
    return Layer(lambda x_i, x_j: relu(x_j))


@pytest.mark.parametrize(("gradient", "is_fused"), [(0.5, True), (0.25, False)])
def test_another_convention_is_followed_or_left_to_pytorch(
    no_bypass, monkeypatch, gradient, is_fused
):
    with ag.patch():
        layer = rectifier_with(gradient, monkeypatch)
        with torch.no_grad():
            layer(torch.ones(4, 16), torch.randint(4, (2, 50)))
        assert not reasons()
        actual = results(layer)
    assert reasons() == ("" if is_fused else "messages are built for relu")
    assert_same(actual, results(layer))


def test_asking_goes_unnoticed(device):
    class Record(TorchDispatchMode):
        def __torch_dispatch__(self, func, types, args=(), kwargs=None):
            seen.append(func)
            return func(*args, **(kwargs or {}))

    seen, place = [], torch.empty(0, device=device).device
    state, hooks = torch.get_rng_state(), (seen.append, lambda saved: saved)
    with (
        torch.autograd.set_detect_anomaly(True),
        torch.inference_mode(),
        torch.autocast(device),
        torch.autograd.graph.saved_tensors_hooks(*hooks),
        Record(),
    ):
        assert conventions.shares_ties(place) and conventions.has_our_leaky_relu(place)
    assert not seen and torch.equal(torch.get_rng_state(), state)


@pytest.mark.skipif(torch.__version__ < "2.8", reason="messages may be built in a checkpoint")
def test_a_checkpoint_may_ask_while_it_runs_again(no_bypass, device):
    layer = Layer(MESSAGES["clamp"])

    def checkpointed(x, edges):
        out = checkpoint(layer, x, edges, use_reentrant=False)
        conventions._answers.clear()
        return out

    expected = results(layer, device)
    with ag.patch():
        assert_same(results(checkpointed, device), expected)
    assert ag.report().accelerated and conventions._answers


def test_threads_may_ask_at_once():
    layers = [Layer(message) for message in MESSAGES.values()][:4] * 2
    expected = [results(layer) for layer in layers]
    with ag.patch(strict=True), ThreadPoolExecutor(4) as pool:
        for actual, stock in zip(pool.map(results, layers), expected, strict=True):
            assert_same(actual, stock)
    assert ag.report().accelerated


@pytest.mark.parametrize("name", ["relu", "leaky_relu", "relu6", "abs", "clamp", "maximum"])
def test_a_second_derivative_is_zero_or_missing_as_in_pytorch(name):
    def is_missing():
        x, scale = torch.randn(9, 16, requires_grad=True), torch.ones(9, 16, requires_grad=True)
        out = Layer(MESSAGES[name])(x, torch.randint(9, (2, 40)))
        (grad,) = torch.autograd.grad(out, x, scale, create_graph=True)
        (second,) = torch.autograd.grad(grad.square().sum(), x, allow_unused=True)
        assert second is None or not second.any()
        return second is None

    expected = is_missing()
    with ag.patch(strict=True):
        assert is_missing() == expected
    assert ag.report().accelerated


@needs_custom_ops
@pytest.mark.parametrize("compiler", ["aot_eager", "inductor"])
def test_compiled_messages_follow_stock_compiled_code(monkeypatch, compiler):
    """Inductor's formulas are kept, and its slow C++ compiler is not."""
    formulas_only = torch._dynamo.lookup_backend("aot_eager_decomp_partition")
    monkeypatch.setattr(
        "torch._inductor.compile_fx.compile_fx",
        lambda graph, inputs, **_: formulas_only(graph, inputs),
    )
    layer = Layer(lambda x_i, x_j: F.relu6(x_j) + x_i.clamp(min=0))
    found = []
    for patched in (False, True):
        torch.compiler.reset()
        if patched:
            ag.patch(strict=True)
        found.append(results(torch.compile(layer, backend=compiler, fullgraph=True)))
    assert ag.report().accelerated
    assert_same(*found)


@needs_custom_ops
@pytest.mark.parametrize("make", [lambda: nn.SAGEConv(4, 4, "max"), lambda: nn.GATConv(4, 4)])
def test_a_compiled_layer_is_stock_where_pytorch_answers_otherwise(monkeypatch, make):
    monkeypatch.setattr(asking, "apart", lambda question: None)
    layer, x, edges = make(), torch.randn(9, 4), torch.randint(9, (2, 40))
    expected = layer(x, edges)
    with ag.patch(strict=True):
        compiled, record = compile_anew(layer, "eager", fullgraph=False)
        torch.testing.assert_close(compiled(x, edges), expected)
    assert record.graphs
    assert not any("'gat'" in graph.code or "'max'" in graph.code for graph in record.graphs)


@pytest.mark.parametrize("make", [lambda: nn.SAGEConv(4, 4, "max"), lambda: nn.SimpleConv("min")])
def test_another_rule_for_ties_is_left_to_pytorch(no_bypass, monkeypatch, make):
    monkeypatch.setattr(conventions, "_TIES", (((0.0, -1.0), (1, 0)),))
    layer, x, edges = make(), torch.randn(9, 4), torch.randint(9, (2, 40))
    expected = layer(x, edges)
    with ag.patch():
        torch.testing.assert_close(layer(x, edges), expected)
    assert "another rule for ties" in reasons()
